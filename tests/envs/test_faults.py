"""Environments with loose habits train like tidy ones; broken ones get an error that points."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv, VectorWrapper

import tfagents_lite as tfl
from tests.envs.probes import Scribe, Walk, assert_same
from tfagents_lite.errors import EnvError

OBSERVATION, REWARD, TERMINATED, TRUNCATED, INFO = range(5)


class Converted(gymnasium.Wrapper):
    def __init__(self, observation=None, reward=None, flag=None):
        super().__init__(Walk())
        self.converters = observation, reward, flag, flag, None

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        values = observation, 2 * reward, *rest
        return [c(v) if c else v for c, v in zip(self.converters, values, strict=True)]


@pytest.fixture(scope="module")
def tidy():
    return Scribe(Converted).collect()


@pytest.mark.parametrize(
    "habits",
    [
        {"observation": np.ndarray.tolist, "reward": int, "flag": int},
        {"observation": np.float64, "reward": np.float32, "flag": np.bool_},
        {"observation": np.float16, "reward": lambda r: np.array([r]), "flag": float},
        {"observation": np.uint8, "reward": np.int16, "flag": lambda f: np.array([f])},
    ],
)
def test_types_of_observations_rewards_and_flags_do_not_matter(tidy, habits):
    assert_same(Scribe(Converted, env_kwargs=habits).collect(), tidy)


class Drift(gymnasium.Env):
    observation_space = spaces.Dict(at=spaces.Box(-np.inf, np.inf, (2,)))
    action_space = spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at, self.time = self.np_random.normal(size=2).astype("f4"), 0
        return self.observe(), {}

    def step(self, action):
        self.at += action
        self.time += 1
        return self.observe(), -float(self.at @ self.at), False, self.time == 3, {}

    def observe(self):
        return {"at": self.at.copy()}


class Careless(Drift):
    def __init__(self):
        self.shown = {"at": np.zeros(2, "f4")}

    def step(self, action):
        result = super().step(action)
        action *= 0
        return result

    def observe(self):
        self.shown["at"][:] = self.at
        return self.shown


@pytest.mark.parametrize(
    ("agent", "settings"),
    [
        ("A2C", {"rollout_length": 4}),
        ("SAC", {"train_every": 4, "learning_starts": 0, "batch_size": 8, "buffer_size": 64}),
    ],
)
def test_overwritten_arrays_and_edited_actions_give_the_twins_weights(agent, settings):
    weights = []
    for env in (Drift, Careless):
        twin = getattr(tfl, agent)(env, n_envs=2, seed=0, hidden=(4,), run_eagerly=True, **settings)
        start = twin.network.get_weights()
        twin.fit(8, verbose=0)
        weights.append(twin.network.get_weights())
    assert_same(*weights)
    assert not all(map(np.array_equal, start, weights[1]))


class Faulty(gymnasium.Env):
    """On its third step, and only then, one part of the result is replaced."""

    observation_space = spaces.Dict(
        arm=spaces.Box(-1, 1, (2,)),
        cell=spaces.Discrete(3, start=5),
        light=spaces.Box(0, 255, (1,), np.uint8),
    )
    action_space = spaces.Discrete(2)

    def __init__(self, part=None, value=None, when=3):
        self.part, self.value, self.countdown = part, value, when

    def reset(self, *, seed=None, options=None):
        observation = {"arm": np.zeros(2, "f4"), "cell": 5, "light": np.zeros(1, "u1")}
        return observation, {"action_mask": [1, 1]}

    def step(self, action):
        observation, info = self.reset()
        result = [observation, 1.0, False, False, info]
        self.countdown -= 1
        if self.countdown == 0:
            if isinstance(self.value, Exception):
                raise self.value
            place = info if self.part == "action_mask" else observation
            (result if isinstance(self.part, int) else place)[self.part] = self.value
        return tuple(result)


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize(
    ("part", "value", "message"),
    [
        ("arm", [0, np.nan], r"observation\['arm'\] contains NaN"),
        ("arm", [-np.inf, 0], r"observation\['arm'\] contains infinity"),
        ("arm", [1e300, 0], r"observation\['arm'\] contains infinity"),
        ("arm", np.zeros((1, 2)), r"observation\['arm'\] has shape \(1, 2\).* has \(2,\)"),
        ("arm", 0.0, r"observation\['arm'\] has shape \(\)"),
        ("arm", [0, [1]], r"observation\['arm'\] is ragged"),
        ("arm", None, r"observation\['arm'\] is not numeric"),
        ("cell", 8, r"observation\['cell'\] holds 8, which is outside Discrete\(3, start=5\)"),
        ("cell", 4, r"observation\['cell'\] holds 4"),
        ("cell", 5.5, r"observation\['cell'\] is 5.5"),
        ("light", [256], r"observation\['light'\] has values that its uint8 cannot hold"),
        (OBSERVATION, {"arm": [0, 0], "light": [0]}, "observation has no key 'cell'"),
        (OBSERVATION, [0, 0, 5], "observation should be a dict"),
        (REWARD, np.nan, "reward is NaN"),
        (REWARD, -np.inf, "reward is -inf"),
        (REWARD, [1, 2], "reward must be one number"),
        (TERMINATED, None, "terminated must be one number"),
        (TRUNCATED, np.nan, "truncated is NaN"),
        (INFO, {}, "action_mask is missing"),
        ("action_mask", [0, 0], "action_mask leaves no legal action"),
        ("action_mask", [1, 1, 1], "action_mask needs 2 flags"),
        ("action_mask", [0, -np.inf], "action_mask must hold only 0 and 1"),
    ],
)
def test_a_bad_value_is_named_with_its_environment_step_and_field(part, value, message):
    env = SyncVectorEnv([Faulty, lambda: Faulty(part, value)])
    agent = Scribe(env)
    # Steps count over both environments, so the second one's third step is the sixth.
    with pytest.raises(EnvError, match=r"\(environment 1\), step 6: " + message):
        agent.fit(1, verbose=0)
    assert not agent.rollouts


def test_a_bad_value_in_any_other_vector_environment_is_named_too():
    env = VectorWrapper(SyncVectorEnv([Faulty, lambda: Faulty("arm", [0, np.nan])]))
    with pytest.raises(EnvError, match=r"\(environment 1\), step 6: observation\['arm'\]"):
        Scribe(env).collect()


def test_a_bad_first_observation_is_blamed_on_reset():
    class BadStart(Walk):
        def observe(self):
            return super().observe() if self.time else [np.nan, 0]

    with pytest.raises(EnvError, match=r"BadStart .*after reset, observation contains NaN"):
        Scribe(BadStart).collect()


@pytest.mark.parametrize(
    ("agent", "settings", "value", "error"),
    [
        ("PPO", {"rollout_length": 4, "batch_size": 4, "epochs": 1}, np.nan, EnvError),
        ("DQN", {"train_every": 4, "learning_starts": 0, "buffer_size": 64}, OSError(), OSError),
    ],
)
def test_after_a_fault_the_agent_can_be_saved_and_trained_on(
    agent, settings, value, error, tmp_path
):
    env = Faulty(REWARD, value, when=6)
    agent = getattr(tfl, agent)(env, seed=0, hidden=(4,), run_eagerly=True, **settings)
    with pytest.raises(error) as caught:
        agent.fit(100, verbose=0)
    assert caught.value is value or "Faulty (environment 0), step 6" in str(caught.value)
    assert agent.steps == 4
    agent.save(tmp_path / "agent")
    loaded = tfl.load(tmp_path / "agent", env=Faulty())
    assert_same(loaded.network.get_weights(), agent.network.get_weights())
    agent.fit(4, verbose=0)
    assert all(np.isfinite(weight).all() for weight in agent.network.get_weights())
