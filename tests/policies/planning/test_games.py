"""Tree search against games whose best play is known."""

import numpy as np
import pytest
from gymnasium import spaces

import tfagents_lite as tfl
from tfagents_lite.errors import SettingError

pettingzoo = pytest.importorskip("pettingzoo")


class Game(pettingzoo.AECEnv):
    """`play` gives the players' rewards once the game is over."""

    metadata = {"name": "game"}
    possible_agents = ["a", "b"]
    OBSERVATIONS, ACTIONS = spaces.Discrete(30), spaces.Discrete(3)

    def observation_space(self, agent):
        return self.OBSERVATIONS

    def action_space(self, agent):
        return self.ACTIONS

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.moves = self.possible_agents[:], "a", []
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in "12")
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in "12")
        self.infos, self.generator = {x: {} for x in self.agents}, np.random.default_rng(seed)
        self.begin()

    def begin(self):
        pass

    def resample(self):
        pass

    def step(self, action):
        if self.terminations[self.agent_selection]:
            return self._was_dead_step(action)
        self.moves.append(action)
        if (rewards := self.play(action)) is not None:
            self.rewards = dict(zip(self.agents, rewards, strict=True))
            self.terminations = dict.fromkeys(self.agents, True)
            self._accumulate_rewards()
        self.agent_selection = self.agents[len(self.moves) % len(self.agents)]


class Nim(Game):
    """Take one to three. Whoever takes the last wins, so the winner leaves a multiple of four."""

    def __init__(self, stones=9):
        self.stones = stones

    def begin(self):
        self.left = self.stones
        self.mask()

    def mask(self):
        self.infos = {x: {"action_mask": np.int8(np.arange(3) < self.left)} for x in self.agents}

    def observe(self, agent):
        return self.left

    def play(self, action):
        assert action < self.left
        self.left -= action + 1
        self.mask()
        return None if self.left else (1, -1) if self.agent_selection == "a" else (-1, 1)


def takes_one(observation):
    return 0


def perfect(left):
    return max(left % 4 - 1, 0)


def opening(game, policy, simulations):
    game.reset(seed=0)
    return tfl.Planner(policy, simulations, seed=0).act(game, game.observe("a"))


@pytest.mark.parametrize("policy", [takes_one, "random"])
@pytest.mark.parametrize("stones", [2, 3, 6, 7, 9, 10])
def test_it_finds_nims_winning_moves(stones, policy):
    assert opening(game := Nim(stones), policy, 300) == perfect(stones)
    assert game.left == stones and not game.moves


def test_it_plays_as_the_policy_and_as_the_opponent():
    planner = tfl.Planner(takes_one, 100)
    assert tfl.evaluate(planner, Nim(7), opponent=perfect, episodes=2).outcomes.tolist() == [1, -1]
    assert tfl.evaluate(perfect, Nim(7), opponent=planner, episodes=2).outcomes.tolist() == [1, -1]
    assert tfl.evaluate(takes_one, Nim(7), opponent=planner, episodes=2).losses == 2
    assert tfl.evaluate(planner, Nim(7), opponent=planner, episodes=2).outcomes.tolist() == [1, -1]


class Cards(Game):
    """One player names the card that only the other has seen, whose move has no effect."""

    def begin(self):
        self.card = int(self.generator.integers(3))

    def resample(self):
        if self.agent_selection == "a":
            self.begin()

    def observe(self, agent):
        return self.card if agent == "b" else 3

    def play(self, action):
        if len(self.moves) == 2:
            return (1, -1) if self.moves[0] == self.card else (-1, 1)


def test_a_hidden_card_is_not_seen():
    class Unshuffled(Cards):
        def resample(self):
            pass

    def wins(game):
        found = tfl.evaluate(tfl.Planner(takes_one, 20), game, opponent=takes_one, episodes=40)
        return (found.outcomes[found.seats == 0] > 0).sum()

    assert wins(Unshuffled) == 20
    assert wins(Cards) < 16  # which chance reaches once in 40,000


class Gamble(Cards):
    """Settle for a draw with 0, or go on to name the card after the other's move."""

    def play(self, action):
        if self.moves == [0]:
            return 0, 0
        if len(self.moves) == 3:
            return (1, -1) if action == self.card else (-1, 1)


def test_later_moves_in_the_tree_do_not_see_the_card_either():
    assert opening(Gamble(), "random", 400) == 0


class Together(Game):
    """All get 1 if all play 1. Against a foe, the safe 0 would be the better start."""

    ACTIONS = spaces.Discrete(2)

    def observe(self, agent):
        return 1 + self.moves[0] if self.moves else 0

    def play(self, action):
        if len(self.moves) == len(self.agents):
            paid = 0.3 if self.moves[0] == 0 else float({*self.moves} == {1})
            return [paid] * len(self.agents)


@pytest.mark.parametrize("players", ["ab", "abc"])
def test_each_player_seeks_its_own_return(players):
    game = Together()
    game.possible_agents = [*players]
    assert opening(game, takes_one, 600) == 1


def test_a_parallel_game_is_refused():
    with pytest.raises(SettingError, match="several actions at once"):
        tfl.Planner(takes_one, fully_observed=True).act(pettingzoo.ParallelEnv(), 0)


class Ladder(Game):
    """One of eight moves wins by force at its third move. Whatever else is played is a draw.

    With `is_trap`, every first move but one lets the other player win in that way.
    """

    ACTIONS = spaces.Discrete(8)

    def __init__(self, is_trap):
        self.is_trap = is_trap

    def observe(self, agent):
        return len(self.moves)

    def play(self, action):
        first, *rest = self.moves
        if self.moves == [0, 0]:  # an early win, which shows that the game is zero-sum
            return -1, 1
        if self.is_trap and first != 5 and rest[::2] == [6, 7]:
            return -1, 1
        if not self.is_trap and self.moves[::2] == [5, 7]:
            return 1, -1
        return (0, 0) if len(self.moves) == 4 else None


@pytest.mark.parametrize("is_trap", [False, True])
def test_a_forced_win_that_the_tree_is_too_small_for_is_found(is_trap):
    (game := Ladder(is_trap)).reset()
    moves = [tfl.Planner(lambda _: 0, 200, seed=seed).act(game, 0) for seed in range(3)]
    assert moves == [5, 5, 5]
