"""Rollouts and sequences against exact answers, and the planner as users call it."""

import functools
import itertools
import subprocess
import sys
import types

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from PIL import Image

import tfagents_lite as tfl
from benchmarks.decisions.tours import Tours, TwoOpt, nearest_neighbour
from tests.policies.planning.tasks import Lock, Once, RedrawnCoins, Table, first
from tfagents_lite.errors import EnvError, SettingError
from tfagents_lite.policies.planning import budget


def decisions(env, policy, count, *arguments, **options):
    planner = tfl.Planner(policy, *arguments, seed=0, **options)
    observation, info = env.reset(seed=0)
    mask = info.get("action_mask")
    return [planner.act(env, observation, action_mask=mask) for _ in range(count)]


def test_rollouts_make_one_step_of_exact_policy_improvement():
    env, planner, changed = Table(3), tfl.Planner(first, 400, seed=0), 0
    q = env.q_of_always(0)
    for at in itertools.product(range(env.STEPS), range(env.STATES)):
        action = planner.act(env, env.reset(options={"at": at})[0])
        assert q[at][action] > q[at].max() - 0.3
        changed += q[at][0] < q[at].max() - 0.3 and q[at].argmax() != env.rewards[at[1]].argmax()
    assert changed  # somewhere, neither the policy nor the next reward gives the answer


def test_futures_are_shared_so_that_luck_cancels():
    env = Once(spaces.Discrete(5), lambda a, noise: 0.01 * (a == 3) + 100 * noise.normal())
    assert decisions(env, first, 5) == [3] * 5


def test_noise_alone_seldom_changes_the_action():
    env = Once(spaces.Discrete(8), lambda action, noise: noise.normal(size=8)[action])
    assert np.count_nonzero(decisions(env, first, 40, 60)) <= 8  # 2 are expected, and 35 by luck


def test_a_task_whose_chance_comes_only_off_the_policys_path_is_not_taken_as_certain():
    env = Once(spaces.Discrete(2), lambda action, noise: action and noise.normal(-1, 3))
    assert np.count_nonzero(decisions(env, first, 12, 40)) <= 1


def test_chance_from_outside_the_copy_is_noticed():
    class Outside(Once):
        def step(self, action):
            return 0, action and outside().normal(-1, 3), True, False, {}

    outside = functools.cache(lambda: np.random.default_rng(0))  # whose state no copy holds
    assert np.count_nonzero(decisions(Outside(spaces.Discrete(9), None), first, 10, 40)) <= 1


def test_small_tours_are_the_shortest_by_brute_force():
    env = Tours(6)
    found = tfl.evaluate(tfl.Planner(nearest_neighbour, 80), env, episodes=5)
    for seed, total in zip(found.seeds, found.returns, strict=True):
        seen, _ = env.reset(seed=seed)
        orders = itertools.permutations(seen["cities"])
        routes = np.array([[seen["home"], *order, seen["home"]] for order in orders])
        shortest = np.linalg.norm(np.diff(routes, axis=1), axis=-1).sum(1).min()
        assert -total == pytest.approx(shortest, rel=1e-5)
    assert found.mean > tfl.evaluate(nearest_neighbour, env, episodes=5).mean


@pytest.mark.parametrize(("rule", "simulations"), [(nearest_neighbour, 3), (TwoOpt(), 4)])
def test_without_chance_no_episode_is_worse_than_the_policys(rule, simulations):
    planner = tfl.Planner(rule, simulations)
    planned, plain = (tfl.evaluate(x, Tours(9), episodes=6).returns for x in (planner, rule))
    assert (planned >= plain - 1e-6).all()


def test_a_good_sequence_is_kept_though_the_policy_would_not_find_it_again():
    env = Lock()
    digit, _ = env.reset(seed=0)
    answers = itertools.chain([digit] * env.STEPS, itertools.repeat((digit + 1) % 3))
    planner = tfl.Planner(lambda observation: next(answers), 2, seed=0)
    rewards = [env.step(planner.act(env, 3 if time else digit))[1] for time in range(env.STEPS)]
    assert rewards[-1] == 1


def test_a_plan_is_dropped_when_the_user_acts_otherwise():
    env, planner = Tours(9), tfl.Planner(nearest_neighbour, 20, seed=0)
    for size in (9, 3):  # the old plan's picks would be out of range
        env.size = size
        observation, _ = env.reset(seed=1)
        assert planner.act(env, observation) < size - 1


class Remembers:
    """It repeats the digit that it saw, but gets the first step wrong."""

    def reset(self):
        self.digit, self.calls = None, 0

    def __call__(self, observation):
        self.digit, self.calls = observation if self.digit is None else self.digit, self.calls + 1
        assert self.calls <= Lock.STEPS
        return (self.digit + (self.calls == 1)) % 3


def test_each_rollout_has_its_own_copy_of_a_rules_memory():
    rule = Remembers()
    assert tfl.evaluate(tfl.Planner(rule, 6), Lock, episodes=6).mean == 1
    assert not vars(rule)
    assert tfl.evaluate(rule, Lock, episodes=6).mean == 0


@pytest.mark.parametrize("noise", [0, 1])
@pytest.mark.parametrize(
    ("space", "start", "loss", "most"),
    [
        (spaces.Discrete(4, start=-2), 0, lambda a: abs(a + 2), 0),
        (spaces.MultiDiscrete([2, 3]), [0, 0], lambda a: abs(a - [1, 2]).sum(), 0),
        (spaces.Box(0, 60, (1,), np.int64), [30], lambda a: abs(a[0] - 32), 1),
        (spaces.Box(-5, 5, (1,)), [0.0], lambda a: abs(a[0] - 2), 1.5),
        (spaces.Box(-np.inf, np.inf, (2,)), [0.0, 0.0], lambda a: abs(a - 1).sum(), 1.9),
        (
            spaces.Dict(kind=spaces.Discrete(2), size=spaces.Box(0, 1, (1,))),
            {"kind": 0, "size": np.float32([0.5])},
            lambda a: 1 - a["kind"] + abs(a["size"][0] - 0.5),
            0.5,
        ),
    ],
)
def test_every_kind_of_action_is_improved(space, start, loss, most, noise):
    start = np.array(start, space.dtype) if isinstance(start, list) else start
    env = Once(space, lambda action, random: (noise and random.normal()) - loss(action))
    (action,) = decisions(env, lambda observation: start, 1, 300)
    assert space.contains(action) and loss(action) <= most < loss(start)


def only_legal(action, noise):
    assert action != 3
    return action + noise.normal()


def test_masks_are_kept_wherever_they_come_from():
    class WithMethod(Once):
        def action_masks(self):
            return [1, 1, 1, 0]

    masked = Once(spaces.Discrete(4), only_legal, np.int8([1, 1, 1, 0]))
    assert decisions(masked, first, 1) == [2]
    assert decisions(masked, "random", 3) == [2] * 3
    assert decisions(WithMethod(spaces.Discrete(4), only_legal), first, 1) == [2]
    with pytest.raises(EnvError, match="Pass action_mask="):
        tfl.Planner(first).act(masked, 0)


class Late(Lock):
    """The first action costs 1, and pays 5 at the end."""

    def step(self, action):
        self.right, self.time = self.right if self.time else action == 1, self.time + 1
        is_over = self.time == 70
        return 3, self.right * (5.0 * is_over - (self.time == 1)), is_over, False, {}


def test_rollouts_go_to_the_end_unless_there_is_a_horizon():
    assert decisions(Late(), first, 1, 8) == [1]
    assert decisions(Late(), first, 1, 8, horizon=69) == [0]
    assert decisions(gymnasium.wrappers.TimeLimit(Late(), 69), first, 1, 8) == [0]


class Counting:
    """A rule that notes its calls, and a clock on which each takes a millisecond."""

    calls = 0

    def __call__(self, observation):
        self.calls += 1
        return 0

    def perf_counter(self):
        return self.calls / 1000


@pytest.mark.parametrize("env", [RedrawnCoins(), Lock()])
def test_simulations_and_seconds_bound_a_decision(env, monkeypatch):
    for simulations in (1, 2, 37):
        decisions(env, rule := Counting(), 1, simulations, horizon=2)
        assert simulations - 1 <= rule.calls - 1 <= simulations  # one call in each
    for seconds, least in [(0.001, 0), (0.5, 0.35)]:
        monkeypatch.setattr(budget, "time", rule := Counting())
        decisions(env, rule, 1, seconds=seconds)
        assert least <= rule.perf_counter() <= seconds + 0.001


def test_a_decision_without_a_choice_does_not_end_planning_by_the_clock(monkeypatch):
    monkeypatch.setattr(budget, "time", rule := Counting())
    env = Once(spaces.Discrete(4), only_legal, np.int8([1, 1, 1, 0]))
    monkeypatch.setattr(env, "step", lambda a: (0, a + np.random.rand(), False, False, {}))
    planner = tfl.Planner(rule, seconds=0.1, horizon=2, seed=0)
    masks = [1, 1, 1, 0], [1, 0, 0, 0], [1, 1, 1, 0]
    assert [planner.act(env, 0, action_mask=mask) for mask in masks] == [2, 0, 2]


def test_evaluate_collect_and_vector_environments_play_the_same_episodes():
    planner, make = tfl.Planner(first, 30), lambda: Table(3)
    returns = tfl.evaluate(planner, make, episodes=4, seed=5).returns
    assert returns.mean() > tfl.evaluate(first, make, episodes=4, seed=5).mean
    collected = tfl.collect(planner, make, 4 * Table.STEPS, seed=5)
    np.testing.assert_allclose(collected.episode_returns, returns, rtol=1e-5)
    several = gymnasium.vector.SyncVectorEnv([make] * 3)
    np.testing.assert_array_equal(
        tfl.evaluate(planner, several, episodes=4, seed=5).returns, returns
    )


class Drawn(Lock):
    """It sets up its drawing as it is made."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}

    def __init__(self, render_mode=None):
        self.render_mode, self.canvas = render_mode, render_mode and np.ones((8, 8, 3), np.uint8)

    def render(self):
        return self.canvas * (40 * self.right)


def test_any_policy_can_be_filmed(tmp_path):
    def frames(policy):
        with Image.open(tfl.record(policy, Drawn, tmp_path / "film.gif").path) as film:
            return film.n_frames  # equal ones are merged

    assert frames(Remembers()) == Lock.STEPS
    assert frames(tfl.Planner(Remembers(), 6)) == Lock.STEPS + 1


def test_a_window_that_render_has_opened_is_no_obstacle(tmp_path):
    pytest.importorskip("pygame")
    planner = tfl.Planner("random", 3, horizon=2, fully_observed=True)
    assert tfl.record(planner, "CartPole-v1", tmp_path / "film.gif", max_steps=3).path.exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"simulations": 0}, "simulations"),
        ({"seconds": 0}, "seconds"),
        ({"horizon": 1.5}, "horizon"),
        ({"fully_observed": "no"}, "fully_observed"),
        ({"policy": 3}, "policy must be"),
        ({"policy": tfl.Planner(first)}, "cannot improve a planner"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(SettingError, match=message):
        tfl.Planner(**{"policy": first, **arguments})


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("CartPole-v1", "needs the environment itself"),
        (Lock, "needs the environment itself"),
        (types.SimpleNamespace(), "needs the environment itself"),
        (gymnasium.vector.SyncVectorEnv([Lock]), "several actions at once"),
        (tfl.TensorFlowEnv(), "as_gymnasium"),
    ],
)
def test_act_needs_one_live_environment(env, message):
    with pytest.raises(SettingError, match=message):
        tfl.Planner(first).act(env, 0)


def test_planning_with_a_rule_loads_no_tensorflow():
    code = (
        "import sys, tfagents_lite as tfl; from tests.policies.planning.tasks import Lock, first; "
        "tfl.evaluate(tfl.Planner(first, 3), Lock, episodes=1); "
        "assert 'tensorflow' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
