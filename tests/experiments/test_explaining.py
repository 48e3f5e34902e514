"""`explain`, on rules whose reasons are known."""

import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import tfagents_lite as tfl
from tfagents_lite.errors import SettingError
from tfagents_lite.policies.scores import Evaluation

UNIT = spaces.Box(0, 1, (1,))
ODD = "a'$\\x$\"\n"  # which must stay text, in code and in plots


class Quiz(gymnasium.Env):
    """Five steps on random observations, each paid by `pay(observation, action)`."""

    def __init__(self, observation_space, action_space, pay, mask=None):
        self.observation_space, self.action_space = observation_space, action_space
        self.pay, self.mask = pay, mask

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.clock = 0
        return self.look()

    def look(self):
        self.seen = self.observation_space.sample()
        return self.seen, {"action_mask": self.mask(self.seen)} if self.mask else {}

    def step(self, action):
        reward, self.clock = float(self.pay(self.seen, action)), self.clock + 1
        observation, info = self.look()
        return observation, reward, self.clock == 5, False, info


def threshold(observation):
    return int(observation[1] > 0.5)


def three_numbers():
    return Quiz(spaces.Box(0, 1, (3,)), spaces.Discrete(2), lambda x, a: a == threshold(x))


def test_a_threshold_is_found_and_only_its_element_matters():
    found = tfl.explain(threshold, three_numbers)
    # Shuffled, it is right by chance: in half of five steps.
    assert found.importance == {
        "observation[1]": pytest.approx(2.5, abs=0.3),
        "observation[0]": 0,
        "observation[2]": 0,
    }
    assert (
        found.score.returns.tolist()
        == tfl.evaluate(threshold, three_numbers, episodes=100).returns.tolist()
    )
    assert found.tree.leaves == 2 and "if observation[1] <= 0.5" in str(found.tree)
    assert found.tree.score.versus(found.score).mean > -0.05
    exec(str(found.tree), names := {})
    for copy in (names["policy"], pickle.loads(pickle.dumps(found.tree))):
        assert tfl.evaluate(copy, three_numbers, episodes=100).mean == found.tree.score.mean


def test_nested_fields_and_actions_keep_their_names_and_masks(tmp_path):
    observations = spaces.Dict({ODD: UNIT, "shop": spaces.Tuple([spaces.Discrete(2), UNIT])})
    actions = spaces.Dict(amount=spaces.Box(0, 10, (1,)), supplier=spaces.Discrete(3, start=1))

    def mask(seen):
        return np.int8([1, 1, seen["shop"][0]])

    def pay(seen, action):
        assert actions.contains(action) and mask(seen)[action["supplier"] - 1]
        return action["supplier"] - abs(action["amount"][0] - (8 if seen[ODD][0] > 0.3 else 2))

    def rule(seen, action_mask):
        return {
            "amount": np.float32([8 if seen[ODD][0] > 0.3 else 2]),
            "supplier": 2 + int(action_mask[2]),
        }

    found = tfl.explain(rule, lambda: Quiz(observations, actions, pay, mask), episodes=30)
    assert [*found.importance] == [ODD, "shop/0", "shop/1"] and not found.importance["shop/1"]
    assert found.tree.score.mean == pytest.approx(found.score.mean, abs=0.5)
    figure = found.plot(tmp_path / "why.png")
    assert (figure.axes[1].get_xlabel(), figure.axes[1].get_ylabel()) == (ODD, "amount")


class Drift(gymnasium.Env):
    """The policy holds still at 0 from 0, so only a pupil's errors show what it does elsewhere."""

    observation_space = spaces.Dict(place=spaces.Box(-9, 9, ()), wind=spaces.Box(-1, 1, ()))
    action_space = spaces.Box(-2, 2, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.clock = 0.0, 0
        return self.look(), {}

    def look(self):
        self.wind = self.np_random.uniform(-0.3, 0.3)
        return {"place": round(self.place, 6), "wind": self.wind}

    def step(self, action):
        self.place, self.clock = 1.2 * self.place + self.wind + float(action[0]), self.clock + 1
        return self.look(), -abs(self.place), False, self.clock == 30, {}


def test_the_tree_learns_on_the_states_that_it_visits_itself():
    found = tfl.explain(lambda seen: [-1.2 * seen["place"] - seen["wind"]], Drift, episodes=10)
    assert "'place'" in found.tree.code and found.tree.score.mean > -10


def test_a_pick_gets_a_priority_for_each_row():
    jobs = spaces.Sequence(spaces.Box(0, 1, (2,)), stack=True)

    class Queue(Quiz):
        def look(self):
            self.seen = {
                "jobs": self.np_random.random((self.np_random.integers(2, 6), 2), np.float32)
            }
            return self.seen, {}

    def queue():
        return Queue(spaces.Dict(jobs=jobs), tfl.spaces.Pick("jobs"), lambda x, i: x["jobs"][i, 1])

    found = tfl.explain(lambda seen: int(seen["jobs"][:, 1].argmax()), queue, episodes=40)
    assert "row[1]" in found.tree.code
    assert found.importance["jobs"] == pytest.approx(found.score.mean - 2.5, abs=0.3)
    assert found.tree.score.mean > found.score.mean - 0.3


def test_a_planner_is_explained_through_its_tree():
    planner = tfl.Planner(lambda _: 0, simulations=60, fully_observed=True)

    class Plain(Quiz):
        def look(self):
            self.seen = self.np_random.random(3, np.float32)
            return self.seen, {}

        def step(self, action):
            return *super().step(action)[:2], True, False, {}

    found = tfl.explain(
        planner,
        lambda: Plain(spaces.Box(0, 1, (3,)), spaces.Discrete(2), _is_right),
        episodes=20,
        leaves=2,
    )
    assert next(iter(found.importance)) == "observation[1]"


def _is_right(seen, action):
    return action == threshold(seen)


def test_pictures_get_an_importance_and_no_tree():
    pixels = spaces.Box(0, 255, (24, 24, 1), np.uint8)
    found = tfl.explain(
        "random", lambda: Quiz(pixels, spaces.Discrete(2), lambda x, a: a), episodes=2
    )
    assert found.importance == {"observation": 0} and found.tree is None
    assert "Shuffling" in str(found)


@pytest.mark.long
def test_an_agent_brings_its_own_task():
    agent = tfl.PPO("tf/CartPole-v1", seed=0)
    agent.fit(30_000, verbose=0)
    found = tfl.explain(agent, episodes=5)
    assert found.importance["observation[3]"] > 100 and found.tree.score.mean > 100


def test_the_worst_share_of_episodes():
    score = Evaluation(np.float64([5, 1, 3, 2, 4]), np.ones(5))
    assert [score.worst(x) for x in (0.05, 0.4, 0.5, 1)] == pytest.approx([1, 1.5, 1.8, 3])
    for share in (0, 5):
        with pytest.raises(SettingError, match="share"):
            score.worst(share)
