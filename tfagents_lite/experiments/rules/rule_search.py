"""The three stages of tuning a rule: CMA-ES, a race of its best candidates, and a fresh check."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable

import cmaes
import numpy as np

from tfagents_lite.evidence import FEWEST_EPISODES, NORMAL_BOUND, allowance
from tfagents_lite.experiments.rules.rule_space import Parameters, RuleSpace
from tfagents_lite.experiments.rules.rule_trials import Trials
from tfagents_lite.experiments.running.spending import Budget, Overspent
from tfagents_lite.policies.scores import Evaluation, joined

FIRST_SPREAD = 0.25  # of each range
SEARCH_SHARE = 0.6  # of the budget. The race has what the search and the check leave
CHECK_SHARES = (0.1, 0.3)  # the least, and the most that it takes for a verdict
FINALISTS = 8  # from the last generations, beside the neighbours of the last
MOST_FAILURES = 30  # before any candidate has played a whole episode
BLOCKS = 8  # in which the check is played, so that the budget's end loses few episodes


def tuned(space: RuleSpace, trials: Trials, seed: int) -> tuple[Parameters, int]:
    """The best parameters, and the number of generations. The check's share is left over."""
    with contextlib.suppress(Overspent):
        trials.score(space.untuned, trials.fresh(1), trials.budget)  # shows what an episode costs
    leaders, generations = _search(space, trials, trials.budget * SEARCH_SHARE, seed)
    until = trials.budget * (1 - _check_share(trials))
    finalists = [*leaders[:FINALISTS], *space.neighbours(leaders[0])] if leaders else []
    if trials.is_stopped:
        return (leaders[0] if leaders else space.untuned), generations
    return _race(_distinct([*finalists, space.untuned]), trials, until), generations


def check(candidates: list[Parameters], trials: Trials) -> list[Evaluation | None]:
    """Scores on the same fresh episodes, from the rest of the budget. None for one that fails."""
    scores: dict[int, list[Evaluation]] = {index: [] for index in range(len(candidates))}
    size = trials.affordable(trials.budget) / len(candidates) / BLOCKS
    with contextlib.suppress(Overspent):
        while scores:
            episodes = trials.fresh(min(size, trials.affordable(trials.budget) / len(scores) / 2))
            block = {i: trials.score(candidates[i], episodes, trials.budget) for i in scores}
            scores = {i: [*scores[i], score] for i, score in block.items() if score}
    return [joined(scores[i]) if scores.get(i) else None for i in range(len(candidates))]


def rank(score: Evaluation | None) -> tuple[float, float]:
    """Lower is better: first by how far the limits may be broken, and then by the return."""
    if score is None:
        return math.inf, math.inf
    overshoot = 0.0
    for key, limit in score.limits.items():
        costs = score.costs[key]
        doubt = NORMAL_BOUND * costs.std() / math.sqrt(len(costs))
        over = costs.mean() - min(limit, allowance(limit) - doubt)
        overshoot += max(over, 0.0) / (abs(limit) or 1)
    return overshoot, -score.mean


def _check_share(trials: Trials) -> float:
    needed = 2.2 * FEWEST_EPISODES  # for two policies, and some to spare
    share = needed / trials.budget.affords(trials.episode_cost or trials.budget)
    return float(np.clip(share, *CHECK_SHARES))


def _search(
    space: RuleSpace, trials: Trials, until: Budget, seed: int
) -> tuple[list[Parameters], int]:
    """Each generation's mean and its best candidate, the latest first; and how many there were.

    A generation's candidates share their episodes. Later ones differ less, and so get more.
    """
    size = len(space.start)
    planned, fewest = 10 * (size + 1), 4 + int(3 * math.log(size))
    population = math.sqrt(max(trials.affordable(until), 0) / planned)
    optimizer = cmaes.CMA(
        space.start,
        FIRST_SPREAD,
        bounds=np.tile([0.0, 1.0], (size, 1)),
        seed=seed % 2**32,
        population_size=int(np.clip(population, fewest, 4 * fewest)),
    )
    leaders: list[Parameters] = []
    with contextlib.suppress(Overspent):
        for generation in range(1, planned + 1):
            share = generation / sum(range(generation, planned + 1))
            episodes = trials.fresh(share * trials.affordable(until) / optimizer.population_size)
            points = [optimizer.ask() for _ in range(optimizer.population_size)]
            candidates = [space.parameters(point) for point in points]
            ranks = {
                repr(candidate): rank(trials.score(candidate, episodes, until))
                for candidate in _distinct(candidates)
            }
            order = sorted(range(len(points)), key=lambda i: ranks[repr(candidates[i])])
            optimizer.tell([(points[index], place) for place, index in enumerate(order)])
            leaders = [space.parameters(optimizer.mean), candidates[order[0]], *leaders]
            if not trials.episode_cost and len(trials.failures) >= MOST_FAILURES:
                break
    return _distinct(leaders), optimizer.generation


def _race(candidates: list[Parameters], trials: Trials, until: Budget) -> Parameters:
    """Successive halving on shared episodes. Without any evidence, the first wins."""
    scores: dict[int, list[Evaluation]] = {index: [] for index in range(len(candidates))}
    with contextlib.suppress(Overspent):
        while len(scores) > 1:
            rounds = math.ceil(math.log2(len(scores)))
            episodes = trials.fresh(0.9 * trials.affordable(until) / rounds / len(scores))
            block = {i: trials.score(candidates[i], episodes, until) for i in scores}
            played = {i: [*scores[i], score] for i, score in block.items() if score}
            order = sorted(played, key=lambda i: rank(joined(played[i])))
            scores = {i: played[i] for i in order[: math.ceil(len(scores) / 2)]}
    return candidates[next(iter(scores), 0)]


def _distinct(candidates: Iterable[Parameters]) -> list[Parameters]:
    return list({repr(candidate): candidate for candidate in candidates}.values())
