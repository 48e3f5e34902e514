"""Tree search in a turn-based game, with the policy as the prior and its value at the leaves."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from tfagents_lite.policies.planning.budget import SearchOver
from tfagents_lite.policies.planning.futures import Futures
from tfagents_lite.policies.planning.games.nodes import HASTE, Node
from tfagents_lite.policies.planning.games.positions import GameState
from tfagents_lite.policies.planning.games.tactics import Tactics
from tfagents_lite.policies.planning.rollouts import Decision
from tfagents_lite.policies.planning.simulators import Listed, key_of

LEAVES = 16  # that go through a network together, at most
FEWEST_BATCHES = 12  # so that a small search can still follow what it finds
MOST_MOVES = 16  # at one turn, where an action has several parts or is continuous
# The prior's share that follows a policy's probabilities, or else its one move. The rest is even.
BY_PROBABILITIES, BY_MOVE = 0.5, 0.25
# PUCT's constant, for returns that span 1. Playing a game out is noisier than asking for its value.
EXPLORATION, EXPLORATION_BY_PLAY = 0.4, 2.5
PROBES = 2  # moves of a new turn that are played, only to see whether they end the game
# Where exact search follows: the tree's share, and that search's copies for each simulation.
TREE_SHARE, TACTICAL_COPIES = 0.6, 4


@dataclasses.dataclass
class GameFacts:
    """What simulations have shown of a game. PettingZoo declares none of it."""

    has_chance: bool = False  # or hidden information, which `resample` draws
    is_zero_sum: bool | None = None  # and for two; None until a game has been won
    lowest: float = math.inf
    highest: float = -math.inf


class _Surprise(Exception):
    """The tree was built on what has turned out to be false."""


@dataclasses.dataclass
class _Walk:
    """One simulation, from the root to a new turn or to the game's end."""

    position: GameState
    memories: list[np.ndarray]  # by seat
    path: list[tuple[Node, int, list[float]]]  # the turn, the move, and what each seat got for it
    seat: Any = None  # of the new turn, or None at the end
    key: Hashable = None
    seen: Any = None
    sure: float = -math.inf  # what its mover is proven to get at least


def choose(decision: Decision, futures: Futures, game: Any, lessons: GameFacts) -> Any:
    search = _TreeSearch(decision, futures, game, lessons)
    with contextlib.suppress(SearchOver):
        while decision.budget.room(search.share) and len(search.root.actions) > 1:
            try:
                search.grow()
            except _Surprise:
                search = _TreeSearch(decision, futures, game, lessons)
        search.check_tactics()
    return search.root.actions[search.root.best_move()] if search.size else decision.action


class _TreeSearch:
    """Without chance, a turn is known by the moves that lead to it. With chance, it is known by
    what its mover has seen and done, so that nobody acts on what they cannot know.
    """

    def __init__(self, decision: Decision, futures: Futures, game: Any, lessons: GameFacts) -> None:
        self._decision, self._futures, self._lessons = decision, futures, lessons
        self._guide, self._nodes, self.size = decision.guide, dict[Hashable, Node](), 0
        self._seats = {player: seat for seat, player in enumerate(game.possible_agents)}
        self._memories = [self._guide.blank()] * len(self._seats)
        self._winners = [collections.Counter[Hashable]() for _ in self._seats]  # moves, by seat
        if len(self._seats) != 2:
            lessons.is_zero_sum = False
        seat, seen = self._seats[game.agent_selection], (decision.observation, decision.mask)
        (self.root,), values = self._new_turns([seat], Listed([seen]), decision.memory_before)
        self._has_values = values is not None

    @property
    def share(self) -> float:
        """Of the budget, for the tree."""
        return TREE_SHARE if self.size and self._has_tactics() else 1.0

    def check_tactics(self) -> None:
        if self.size and self._has_tactics() and max(self.root.low) <= 0:
            Tactics(self._decision, self._copy, TACTICAL_COPIES * self.size).settle(self.root)

    def _has_tactics(self) -> bool:
        is_exact = self._lessons.is_zero_sum and not self._lessons.has_chance
        return bool(is_exact and self._decision.options.is_one_choice)

    def _copy(self, seed: int = 0) -> GameState:
        return GameState(self._futures.draw(seed), self._seats)

    def grow(self) -> None:
        budget = self._decision.budget
        room = max(budget.room(self.share), 1)
        together = (self.size + room) // FEWEST_BATCHES if self._guide.is_network else 1
        seeds = self._decision.seeds(min(max(together, 1), LEAVES, room)).tolist()
        walks = [self._descend(seed) for seed in seeds]
        going = [walk for walk in walks if walk.seat is not None]
        ahead = dict(zip(map(id, going), self._appraise(going) if going else (), strict=True))
        budget.spend(len(walks))
        self._take_note(walks)
        for walk in walks:
            self._back_up(walk, ahead.get(id(walk)))
        self.size += len(walks)

    def _descend(self, seed: int) -> _Walk:
        self._decision.budget.check_clock()
        position = self._copy(seed)
        walk, node = _Walk(position, self._memories[:], []), self.root
        lessons = self._lessons
        weight = EXPLORATION if self._has_values and lessons.is_zero_sum else EXPLORATION_BY_PLAY
        weight *= max(lessons.highest - lessons.lowest, 0) or 1.0
        stories: list[Hashable] = [*range(len(self._seats))]  # by seat
        while True:
            move = node.next_move(weight)
            walk.memories[node.seat] = node.memory
            walk.path.append((node, move, position.move(node.actions[move])))
            walk.seat = seat = position.seat
            if seat is None:
                return walk
            if lessons.has_chance:
                walk.seen = position.seen()
                stories[node.seat] = stories[node.seat], move
                walk.key = stories[seat] = stories[seat], key_of(walk.seen)
            else:
                walk.key = id(node), move
            if (known := self._nodes.get(walk.key)) is None:
                walk.seen = walk.seen or position.seen()
                return walk
            node = known

    def _appraise(self, walks: list[_Walk]) -> list[list[float]]:
        """Adds the turns that these have reached. Gives each seat's return from there on."""
        seats = [walk.seat for walk in walks]
        memories = np.concatenate([x.memories[seat] for x, seat in zip(walks, seats, strict=True)])
        nodes, values = self._new_turns(seats, Listed([walk.seen for walk in walks]), memories)
        if values is not None and self._lessons.is_zero_sum:
            ahead = [
                [x, -x] if seat == 0 else [-x, x] for x, seat in zip(values, seats, strict=True)
            ]
            if not self._lessons.has_chance:
                for walk, node in zip(walks, nodes, strict=True):
                    self._probe(walk, node)
        else:  # the mover's value says nothing of the others'
            ahead = self._play_out(walks)
        for walk, node, returns in zip(walks, nodes, ahead, strict=True):
            if (sure := max(node.low)) > returns[node.seat]:
                returns[:] = [-sure, sure] if node.seat else [sure, -sure]
            walk.sure = sure
            self._nodes.setdefault(walk.key, node).add(returns[node.seat])
        return ahead

    def _probe(self, walk: _Walk, node: Node) -> None:
        """Values overlook wins in one. A move that won elsewhere in the tree often wins here."""
        winners, keys = self._winners[node.seat], [*map(key_of, node.actions)]
        order = sorted(range(len(keys)), key=lambda move: -winners[keys[move]] - node.priors[move])
        position = walk.position
        for index, move in enumerate(order[:PROBES]):
            if index:
                position = self._copy()
                for earlier, taken, _ in walk.path:
                    position.move(earlier.actions[taken])
            paid = position.move(node.actions[move])[node.seat]
            if position.seat is None and paid > 0 and not position.has_drawn():
                node.prove(move, paid, paid)
                node.learn(move, paid)
                winners[keys[move]] += 1
                return

    def _new_turns(
        self, seats: Sequence[int], seen: Listed, memories: np.ndarray
    ) -> tuple[list[Node], list[float] | None]:
        guide, options = self._guide, self._decision.options
        views = guide.views(seen, memories)
        probabilities = views.get("action_probabilities") if options.is_one_choice else None
        if probabilities is None or guide.has_memory:
            usual, memories = guide.act(seen, guide.branched(memories))
        nodes, trust = [], BY_MOVE if probabilities is None else BY_PROBABILITIES
        for row, (seat, here) in enumerate(zip(seats, seen.rows(), strict=True)):
            if probabilities is None:
                most = 2**16 if options.is_one_choice else MOST_MOVES - 1
                actions = [usual[row], *options.others(usual[row], *here, most)]
                shares = [1.0] + [0.0] * (len(actions) - 1)
            else:
                actions, places = options.every(*here)
                shares = probabilities[row, places].tolist()
            priors = [trust * share + (1 - trust) / len(shares) for share in shares]
            nodes.append(Node(seat, actions, priors, memories[row : row + 1]))
        return nodes, views["value"].tolist() if "value" in views else None

    def _play_out(self, walks: list[_Walk]) -> list[list[float]]:
        """The policy plays every seat, to the game's end or to the horizon."""
        guide, before = self._guide, np.array([walk.position.returns for walk in walks])
        going = [(walk.position, [*map(guide.branched, walk.memories)]) for walk in walks]
        for _ in range(self._decision.horizon):
            self._decision.budget.check_clock()
            seats: list[Any] = [position.seat for position, _ in going]
            memories = np.concatenate([x[seat] for (_, x), seat in zip(going, seats, strict=True)])
            actions, memories = guide.act(Listed([x.seen() for x, _ in going]), memories)
            for row, (position, own) in enumerate(going):
                own[seats[row]] = memories[row : row + 1]
                position.move(actions[row])
            if not (going := [pair for pair in going if pair[0].seat is not None]):
                break
        return ([walk.position.returns for walk in walks] - before).tolist()

    def _take_note(self, walks: list[_Walk]) -> None:
        lessons, positions = self._lessons, [walk.position for walk in walks]
        assumed = lessons.has_chance, lessons.is_zero_sum
        lessons.has_chance = (
            lessons.has_chance
            or any(position.has_drawn() for position in positions)
            or self._futures.have_drawn_globally()
        )
        for returns in (x.returns for x in positions if x.seat is None and any(x.returns)):
            cancel = math.isclose(returns[0], -returns[-1], rel_tol=1e-4)
            lessons.is_zero_sum = cancel and lessons.is_zero_sum is not False
        if lessons.has_chance != assumed[0] or (assumed[1] and not lessons.is_zero_sum):
            raise _Surprise

    def _back_up(self, walk: _Walk, ahead: list[float] | None) -> None:
        """`ahead` is None at the game's end."""
        lessons = self._lessons
        can_prove = lessons.is_zero_sum and not lessons.has_chance
        low, high = (0.0, 0.0) if ahead is None else (walk.sure, math.inf)
        low, high = (-high, -low) if walk.seat else (low, high)  # for the first seat
        ahead = ahead or [0.0] * len(self._seats)
        for node, move, paid in reversed(walk.path):
            ahead = [now + HASTE * later for now, later in zip(paid, ahead, strict=True)]
            if not can_prove:
                node.learn(move, ahead[node.seat])
                continue
            low, high = paid[0] + HASTE * low, paid[0] + HASTE * high
            low, high = (-high, -low) if node.seat else (low, high)
            node.prove(move, low, high)
            node.learn(move, value := ahead[node.seat])
            low, high = max(node.low), max(node.high)
            value = min(max(value, low), high)
            low, high, value = (-high, -low, -value) if node.seat else (low, high, value)
            ahead = [value, -value]
        lessons.lowest, lessons.highest = min(lessons.lowest, *ahead), max(lessons.highest, *ahead)
