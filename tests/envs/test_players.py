import functools
import types

import numpy as np
import pytest
from gymnasium import spaces
from PIL import Image

import tfagents_lite as tfl
from tfagents_lite.agents.core.agent import runtime_of
from tfagents_lite.cli.main import main
from tfagents_lite.data.layout import FIRST, REWARD, TERMINATED, TRUNCATED, VALID, Layout, Plan
from tfagents_lite.envs.ids import is_safe_id
from tfagents_lite.envs.maker import EnvMaker, discover_codec
from tfagents_lite.errors import EnvError, SettingError, TrainingWarning
from tfagents_lite.policies.policy import Policy
from tfagents_lite.training.acting import self_play
from tfagents_lite.training.sources.collector import Collector

wrappers = pytest.importorskip("pettingzoo.utils.wrappers")
from tests.envs.games import Nim, Relay, Shifts, perfect_nim  # noqa: E402


def always(code):
    return lambda blocks, state, noise: (np.full((len(state), 1), code, np.float32), state)


def collect(env, size, length, actor, opponent=None):
    batch = EnvMaker(env).batch(size)
    layout = Layout(codec := discover_codec(batch, 0), 0, ())
    program = types.SimpleNamespace(state_size=0, noise_size=0, actor=lambda *_: opponent)
    for seat in batch.envs if opponent else ():
        seat.draw = lambda generator: functools.partial(
            Policy, codec, program, np.zeros(0), False, generator
        )
    rows = Collector(Plan("game", layout, length, range(size), size, 0, 0), batch, actor).collect(
        0, restart=True
    )
    now, then = (layout.observations(rows, following)[0][..., 0] for following in (False, True))
    return now, rows[0][..., layout.action.start], then, rows[0][..., layout.outcome]


def test_players_leave_and_join():
    now, _, then, outcomes = collect(Shifts, 6, 10, always(1))
    for copy, player in enumerate(Shifts.possible_agents * 2):
        for t in range(10):
            time, times, outcome = t % 5, Shifts.TIMES[player], outcomes[t, copy]
            assert outcome[VALID] == (time in times)
            if time in times:
                assert (now[t, copy], then[t, copy]) == (time, time + 1)
                assert outcome[REWARD] == Shifts.WAGES[player]
                assert outcome[FIRST] == (time - 1 not in times)
                assert outcome[TRUNCATED] == (time == 4)
                assert outcome[TERMINATED] == (time + 1 not in times and time < 4)


def test_a_step_runs_from_turn_to_turn_and_holds_only_the_players_own_move():
    # The player takes 1 stone and the other two take 2 each, which pays it 0.25 a stone.
    def two(blocks, state, noise):
        return np.minimum(blocks[0][:, :1] - 1, 1), state

    now, actions, then, outcomes = collect(lambda: Nim(3, tip=0.25), 2, 60, always(0), two)
    assert not actions.any() and outcomes[..., VALID].all()
    np.testing.assert_array_equal(then, np.maximum(now - 5, 0))
    np.testing.assert_array_equal(outcomes[..., TERMINATED], then == 0)
    result = np.where(now == 1, 1, np.where(then == 0, -1, 0))
    later = outcomes[..., FIRST] == 0
    assert (outcomes[..., REWARD] == 0.25 * (now - 1 - then) + result)[later].all()
    now, _, _, outcomes = collect(lambda: Nim(3, stones=11, tip=0.25), 1, 60, always(0), two)
    first = outcomes[..., FIRST] > 0  # in every seat, with the tips from before its first move
    assert {*zip(now[first], outcomes[first][:, REWARD], strict=True)} == {
        (11, 1),
        (9, 1.5),
        (7, 2),
    }


def test_players_leave_and_join_a_turn_based_game():
    now, _, then, outcomes = collect(Relay, 1, 80, always(1), always(0))
    flags = outcomes[:, 0, [FIRST, TERMINATED, TRUNCATED]]
    assert {tuple(row) for row in np.hstack([now, then, flags])} == {
        *[(0, 2, 1, 0, 0), (2, 3, 0, 1, 0)],
        *[(1, 3, 1, 0, 0), (3, 5, 0, 0, 0), (5, 7, 0, 0, 0), (7, 8, 0, 0, 1)],
        *[(4, 6, 1, 0, 0), (6, 8, 0, 0, 1)],
    }
    assert (outcomes[..., REWARD] == 1).all()
    result = tfl.evaluate(lambda _: 1, Relay, episodes=3, opponent=lambda _: 1)
    assert result.returns.tolist() == [2, 4, 2] and result.outcomes.tolist() == [-1, 1, -1]


def test_evaluation_takes_each_seat_in_turn():
    # With best play, whoever starts on a multiple of four loses.
    options = {"episodes": 5, "opponent": perfect_nim, "info_keys": {"pile": "max"}}
    result = tfl.evaluate(perfect_nim, Nim(stones=8), **options)
    assert result.seats.tolist() == [0, 1, 0, 1, 0]
    assert result.returns.tolist() == result.outcomes.tolist() == [-1, 1, -1, 1, -1]
    assert (result.wins, result.draws, result.losses, result.mean) == (2, 0, 3, -0.2)
    assert result.lengths.tolist() == [2] * 5 and result.info["pile"].tolist() == [4, 3, 4, 3, 4]
    assert "wins=2, draws=0, losses=3" in repr(result)
    by_default = tfl.evaluate(perfect_nim, Nim(stones=9), episodes=40)
    assert (by_default.outcomes[::2] == 1).all() and by_default.outcomes[1::2].mean() > 0
    with pytest.warns(TrainingWarning, match="were cut"):
        cut = tfl.evaluate(lambda _: 0, Nim(2, 9, 1), episodes=2, opponent=lambda _: 0, max_steps=2)
    assert cut.returns.tolist() == [2, 2] and cut.draws == 2


def test_a_parallel_game_is_scored_by_its_players_mean():
    class Tiring:
        def reset(self):
            self.is_fresh = True

        def __call__(self, observation):
            action, self.is_fresh = int(self.is_fresh), False
            return action

    result = tfl.evaluate(Tiring(), Shifts, episodes=2, info_keys=["time"])
    assert result.returns.tolist() == [211 / 3] * 2 and result.lengths.tolist() == [5, 5]
    assert result.info["time"][0] == (2 + 5 + 1 + 5) / 4 and not len(result.outcomes)
    against = tfl.evaluate(lambda _: 1, Shifts, episodes=3, opponent=lambda _: 0)
    assert against.returns.tolist() == [2, 30, 300] and against.wins == 3


class Lingering(Nim):
    def _was_dead_step(self, action):
        self.agent_selection = "ab"[self.agent_selection == "a"]
        self._clear_rewards()


class Hoarding(Nim):
    def step(self, action):
        mover, kept = self.agent_selection, self._cumulative_rewards[self.agent_selection]
        super().step(action)
        if action is not None:
            self._cumulative_rewards[mover] += kept


class Withholding(Nim):
    def _accumulate_rewards(self):
        pass


@pytest.mark.parametrize(
    ("game", "message"),
    [(Lingering, "still in agents"), (Hoarding, "has paid it"), (Withholding, "has paid it")],
)
def test_a_game_that_breaks_pettingzoos_contract_is_refused(game, message):
    with pytest.raises(EnvError, match=message):
        tfl.evaluate("random", game(stones=11, tip=1), max_steps=50)
    with pytest.raises(EnvError, match=message):
        tfl.check_env(game(stones=11, tip=1), steps=20)


def test_what_a_parallel_game_pays_a_player_without_a_move_is_not_dropped():
    class Generous(Shifts):
        def step(self, actions):
            observations, rewards, *rest = super().step(actions)
            return (
                observations,
                {**rewards, **{2: {"late": 7}, 5: {"early": 3}}.get(self.time, {})},
                *rest,
            )

    assert tfl.evaluate(lambda _: 0, Generous, episodes=1).mean == pytest.approx(10 / 3)
    with pytest.warns(TrainingWarning, match="pays 'early' after their last move"):
        outcomes = collect(Generous, 3, 5, always(0))[3]
    assert outcomes[:, 1, REWARD].tolist() == [0, 0, 7, 0, 0]


@pytest.mark.parametrize("move", [0, 9, -1])
def test_an_opponents_illegal_move_is_an_error_and_no_win(move):
    def first_free(observation, mask):
        return np.flatnonzero(mask)[0]

    with pytest.raises(EnvError, match=f"opponent in seat 1, the move {move} is illegal"):
        tfl.evaluate(first_free, "aec/classic/tictactoe-v3", opponent=lambda _: move)


def test_refusals():
    class Unequal(Shifts):
        def observation_space(self, agent):
            return spaces.Box(0, 5, (1 + (agent == "late"),))

    class Faulty(Shifts):
        def step(self, actions):
            return super().step(actions)[:4]

    with pytest.raises(EnvError, match=r"'late' is Box.*PadObservationsParallelV1"):
        tfl.PPO(Unequal)
    assert EnvMaker(Unequal, None, [wrappers.PadObservationsParallelV1]).batch(3).size == 3
    with pytest.raises(EnvError, match="step 1: step must return"):
        tfl.check_env(Faulty)
    with pytest.raises(SettingError, match="workers=0"):
        tfl.PPO(Nim, workers=1)
    with pytest.raises(SettingError, match="several players"):
        tfl.evaluate("random", "CartPole-v1", opponent="random")
    with pytest.raises(SettingError, match="opponent must be"):
        tfl.callbacks.Evaluate(opponent="randm")
    with pytest.raises(EnvError, match="Did you mean 'aec/classic/tictactoe-v3'"):
        EnvMaker("aec/tictactoe")
    with pytest.raises(EnvError, match="Did you mean 'aec/classic/tictactoe-v3'"):
        EnvMaker("classic/tictactoe_v3")
    with pytest.raises(SettingError, match=r"tictactoe_v3\.env"):
        EnvMaker(pytest.importorskip("pettingzoo.classic.tictactoe_v3"))
    with pytest.raises(EnvError, match="game 0: for the opponent in seat 1"):
        tfl.evaluate("random", Nim(stones=9), opponent=tfl.A2C("CartPole-v1"))
    assert is_safe_id("aec/classic/tictactoe-v3") and not is_safe_id("aec/os:aec/classic/go")
    assert tfl.check_env(Nim, steps=50) == tfl.check_env(Shifts, steps=50) == []


def test_past_copies_stay_spread_over_the_whole_run():
    times = [-1] * 8
    for now in range(0, 100_001, 1000):
        times[self_play.vacancy(times, now)] = now
    assert (min(times), max(times)) == (0, 100_000) and np.diff(sorted(times)).max() < 30_000


@pytest.mark.long
@pytest.mark.parametrize("actor", ["litert", "tensorflow"])
def test_past_copies_play_as_the_agent_did_and_are_saved(actor, tmp_path, monkeypatch):
    def insist(agent, action):
        head = agent.network.get_layer("q_head")
        head.set_weights([np.zeros(head.kernel.shape), np.eye(3)[action]])

    monkeypatch.setattr(self_play, "MIN_GAP", 10**6)
    game = Nim(stones=11)
    options = {"epsilon": 0, "learning_rate": 0, "dueling": False, "learning_starts": 0}
    agent = tfl.DQN(game, seed=0, actor=actor, train_every=200, **options)
    insist(agent, 2)
    agent.fit(200, verbose=0)
    insist(agent, 0)
    agent.save(tmp_path / "a.agent")
    agent = tfl.load(tmp_path / "a.agent", game)
    game.log.clear()
    history = agent.fit(200, verbose=0)
    openings = [action for _, pile, action in game.log if pile == 11]
    # The past copy has the first seat in a quarter of the games.
    assert set(openings) == {0, 2} and 0.1 < openings.count(2) / len(openings) < 0.45
    assert set(history.episode_returns) == {-1, 1}
    wider = runtime_of(tfl.load(tmp_path / "a.agent", lambda: Nim(stones=11), n_envs=2))
    assert wider.source.past.named_state()["taken"].numpy()[:2].tolist() == [0, -1]


@pytest.mark.long
def test_self_play_finds_nims_winning_moves():
    agent = tfl.PPO(Nim, seed=0, entropy_weight=0.02)
    agent.fit(40_000, verbose=0)
    for pile in (1, 2, 3, 5, 6, 7, 9, 10, 11):
        assert agent.act(pile, action_mask=np.arange(3) < pile) == perfect_nim(pile)


@pytest.mark.long
@pytest.mark.parametrize(
    "name, env, settings",
    [
        ("A2C", Nim, {"recurrent": "lstm"}),
        ("DQN", Nim, {"recurrent": "gru", "learning_starts": 100}),
        ("NStepQ", Nim, {"run_eagerly": True, "n_envs": 32}),
        ("GaussianQ", Nim, {}),
        ("PPO", Shifts, {"recurrent": "gru", "rollout_length": 8}),
        ("DQN", Shifts, {"learning_starts": 100}),
        ("SAC", Shifts, {"env_kwargs": {"continuous": True}, "learning_starts": 100}),
        ("TD3", Shifts, {"env_kwargs": {"continuous": True}, "learning_starts": 100}),
    ],
)
def test_every_agent_trains_is_filmed_and_exported(name, env, settings, tmp_path):
    agent = getattr(tfl, name)(env, seed=0, **settings)
    evaluating = tfl.callbacks.Evaluate(200, episodes=4, opponent=agent)
    history = agent.fit(300, callbacks=[evaluating], log_dir=tmp_path, verbose=0)
    assert len(history.episode_returns) > 20
    assert sum(history.evaluations[key][-1] for key in ("wins", "draws", "losses")) == 4
    assert Image.open(agent.record(tmp_path / "a.gif", seed=0).path).n_frames > 1
    agent.export(tmp_path / "a.tflite")
    options = {"seed": 0, "opponent": "random", "env_kwargs": settings.get("env_kwargs")}
    exported = tfl.evaluate(tmp_path / "a.tflite", env, **options)
    np.testing.assert_allclose(exported.returns, agent.evaluate(**options).returns, rtol=1e-3)


@pytest.mark.long
def test_a_shared_policy_learns_and_is_steered_through_wrappers(tmp_path):
    agent = tfl.A2C(Shifts, seed=0, n_envs=4, wrappers=[wrappers.BaseParallelWrapper])
    agent.fit(6000, verbose=0)
    assert agent.n_envs == 6 and agent.evaluate(episodes=1).mean == pytest.approx(332 / 3)
    agent.envs.set_attr("bonus", [3, 3])
    assert agent.evaluate(episodes=1).mean == pytest.approx(332 / 3 + 8)
    assert tfl.A2C(Shifts()).n_envs == 3


@pytest.mark.long
def test_self_play_repeats_and_goes_on_after_configure():
    agents = [tfl.A2C(Nim, seed=0) for _ in range(2)]
    agents[0].fit(3200, verbose=0)
    agents[1].fit(1600, verbose=0)
    agents[1].configure(actor="litert")
    agents[1].fit(agents[0].steps - agents[1].steps, verbose=0)
    np.testing.assert_array_equal(*(agent.history.episode_returns for agent in agents))
    assert np.sum(runtime_of(agents[0]).source.past.named_state()["taken"].numpy() >= 0) > 2


@pytest.mark.long
def test_with_overlap_a_past_copy_does_not_depend_on_which_thread_is_first():
    # Whether the update has finished or not yet begun, the copy is of the weights that act.
    agent = tfl.A2C(Nim, seed=0, overlap=True)
    runtime = runtime_of(agent)
    past, first = runtime.source.past, runtime.acting.choosing.read()
    agent.fit(400, verbose=0)
    assert not np.array_equal(first, runtime.acting.choosing.read())
    past.prepare(first, 10_000)
    stacks = past.named_state()["weights"].values()
    assert all(np.array_equal(stack[0], stack[1]) for stack in stacks)


@pytest.mark.long
def test_a_registered_game_on_the_command_line(tmp_path, capsys):
    options = "--env=aec/classic/tictactoe_v3 --steps=100 --episodes=2"
    assert not main(["train", *options.split(), f"--log_dir={tmp_path}"])
    capsys.readouterr()
    assert not main(["evaluate", str(tmp_path), "--episodes=4", f"--opponent={tmp_path}"])
    # An agent that plays itself greedily wins from one seat what it loses from the other.
    assert "mean return 0 " in (out := capsys.readouterr().out) and " draws, " in out
