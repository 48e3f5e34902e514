"""What may be passed as `env`, and what is refused before training."""

import gymnasium
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import TimeLimit

import tfagents_lite as tfl
from tests.envs.probes import Sampler, Scribe, Walk
from tfagents_lite.envs.maker import EnvMaker
from tfagents_lite.errors import EnvError, SettingError

VECTOR, CHOICE = spaces.Box(-1, 1, (2,)), spaces.Discrete(2)


class Closable(Walk):
    closed = False

    def close(self):
        self.closed = True


def test_a_factory_that_returns_one_instance_is_refused():
    env = Closable()
    for factory in (lambda: env, lambda: TimeLimit(env, 9)):
        with pytest.raises(EnvError, match="same environment twice"):
            tfl.A2C(factory, n_envs=3)
    assert not env.closed


def test_a_factory_must_return_environments_with_one_action_space():
    with pytest.raises(EnvError, match="must return an environment, but returned None"):
        tfl.PPO(lambda: None)
    sizes = iter(range(2, 9))
    with pytest.raises(EnvError, match=r"Discrete\(2\) and Discrete\(3\)"):
        tfl.PPO(lambda: Sampler(VECTOR, spaces.Discrete(next(sizes))), n_envs=2)


def test_close_closes_what_the_agent_made_and_fit_makes_it_again():
    made = []

    class Simulated(Walk):
        def __init__(self):
            made.append(self)

        def close(self):
            made.remove(self)

    for env in (Simulated, lambda: SyncVectorEnv([Simulated] * 2)):
        agent = Scribe(env)
        agent.close()
        agent.evaluate(episodes=1)
        assert not made
        agent.collect()
        agent.evaluate(episodes=1)
        assert len(made) == 2
        agent.close()
    own = Closable()
    Scribe(own, n_envs=1).close()
    assert not own.closed


@pytest.mark.parametrize(
    ("text", "name", "is_tensor_env"),
    [
        ("CartPole-v1", "CartPole-v1", False),
        ("CartPole", "CartPole-v1", False),
        ("tf/CartPole-v1", "tf/CartPole-v1", True),
        ("tf/CartPole", "tf/CartPole-v1", True),
        ("tfagents_lite.envs:tfl/Beacon-v0", "tfl/Beacon-v0", False),
        ("tests.envs.probes:TensorWalk", "tests.envs.probes:TensorWalk", True),
    ],
)
def test_ids_name_the_environment_they_say(text, name, is_tensor_env):
    source = EnvMaker(text)
    assert (source.name, source.tensor_env is not None) == (name, is_tensor_env)


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("Cartpole-v1", {}, "Did you mean 'CartPole-v1'"),
        ("Zzzzzzzz", {}, 'No environment has the id.*"module:Id"'),
        ("no_such_module:Thing-v0", {}, "Cannot import 'no_such_module'"),
        ("CartPole-v1", {"env_kwargs": {"colour": 1}}, "Cannot make CartPole-v1.*colour"),
        (Sampler, {"env_kwargs": {"colour": 1}}, "colour.*Check env_kwargs"),
        (7, {}, "env must be a Gymnasium id"),
        (Walk(), {"env_kwargs": {"colour": 1}}, "env_kwargs needs an id or a factory"),
        (Walk(), {"n_envs": 4}, "n_envs=4 needs an id or a factory"),
    ],
)
def test_an_env_that_cannot_be_made_says_what_to_change(env, settings, message):
    with pytest.raises((EnvError, SettingError), match=message):
        tfl.A2C(env, **settings)


class OldReset(Walk):
    def reset(self):
        return super().reset()[0]


class OldResetResult(Walk):
    def reset(self, **options):
        return super().reset(**options)[0]


class OldStep(Walk):
    def step(self, action):
        return *super().step(action)[:3], {}


@pytest.mark.parametrize(
    "env", [OldReset, OldResetResult, OldStep, lambda: TimeLimit(OldStep(), 9)]
)
def test_the_old_gym_api_is_named_with_its_remedy(env):
    with pytest.raises(EnvError, match=r"old Gym API.*terminated, truncated.*shimmy"):
        Scribe(env).collect()


def test_a_mistake_inside_reset_is_not_taken_for_the_old_api():
    class Mistaken(Walk):
        def reset(self, **options):
            return self.observe(colour=1)

    with pytest.raises(TypeError, match="colour"):
        Scribe(Mistaken)


@pytest.mark.parametrize(
    ("observations", "actions", "message"),
    [
        (spaces.Text(5), CHOICE, "observation is a Text space.*Wrap"),
        (VECTOR, spaces.Tuple([CHOICE, spaces.Sequence(CHOICE)]), "no fixed size.*Pick"),
        (None, CHOICE, "observation space must come from gymnasium.spaces"),
        (spaces.Dict(), CHOICE, "empty part"),
        (VECTOR, spaces.Box(0, 1, (0,)), "empty part"),
        (spaces.Discrete(10**12), CHOICE, "observation has 1,000,000,000,000 options"),
        (VECTOR, spaces.Discrete(10**12), "action space has 1,000,000,000,000 options"),
    ],
)
def test_unusable_spaces_are_refused(observations, actions, message):
    with pytest.raises(EnvError, match=message):
        tfl.A2C(Sampler(observations, actions))


@pytest.mark.parametrize(
    ("agent", "actions", "message"),
    [
        ("TD3", CHOICE, "Use SAC, PPO, A2C or DQN"),
        ("SAC", spaces.Box(-float("inf"), 0, (1,)), "finite bounds.*PPO"),
        ("DQN", spaces.Box(0, float("inf"), (1,)), "finite bounds.*A2C or PPO"),
        ("NStepQ", spaces.Box(-1, 1, (6,)), "117,649 actions.*grid_points"),
        ("GaussianQ", spaces.MultiBinary(20), "1,048,576 actions.*PPO"),
        ("DQN", tfl.envs.Beacon().action_space, "CompositeAction; use A2C or PPO"),
    ],
)
def test_an_agent_that_cannot_serve_a_space_names_one_that_can(agent, actions, message):
    with pytest.raises(SettingError, match=message):
        getattr(tfl, agent)(Sampler(VECTOR, actions))


@pytest.mark.parametrize("env_id", ["FrozenLake-v1", "Blackjack-v1", "Taxi-v4", "LunarLander-v3"])
def test_gymnasiums_own_environments_are_taken_unwrapped(env_id):
    agent = Scribe(env_id, n_envs=1)
    steps = agent.collect()
    assert ("mask" in steps) == (env_id == "Taxi-v4")
    env = gymnasium.make(env_id)
    observation, info = env.reset(seed=0)
    assert env.action_space.contains(agent.act(observation, action_mask=info.get("action_mask")))
