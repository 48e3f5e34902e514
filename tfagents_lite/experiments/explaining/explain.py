"""`explain`: what a policy goes by, and a decision tree that acts like it."""

from __future__ import annotations

import dataclasses
import functools
import types
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfagents_lite.envs.maker import discover_codec
from tfagents_lite.errors import import_extra
from tfagents_lite.evidence import significant, standard_error
from tfagents_lite.experiments.explaining import pictures
from tfagents_lite.experiments.explaining.parts import ObservedPart, parts_of
from tfagents_lite.experiments.explaining.trees import DecisionTree, Grower
from tfagents_lite.experiments.explaining.watching import Lesson, Watched
from tfagents_lite.policies import players
from tfagents_lite.policies.episodes import Episodes
from tfagents_lite.policies.playing import play
from tfagents_lite.policies.scores import Evaluation
from tfagents_lite.policies.simulator import Simulator
from tfagents_lite.settings import checks
from tfagents_lite.training.reporting.plots import Destination

USUAL_STEPS, FEWEST, MOST = 10_000, 5, 100  # of one score: its steps, and its episodes


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """What `explain` found.

    `importance` is the mean return that the policy loses when a part of the observation is
    shuffled, the largest first. `tree` is a policy, or None where no tree can serve the spaces.
    `score` is the policy's own, on the same episodes as `tree.score`.
    """

    importance: dict[str, float]
    tree: DecisionTree | None
    score: Evaluation
    _views: Sequence[pictures.View]

    def plot(self, path: Destination = None) -> Any:
        """The importances, and the action against the parts that matter most."""
        return pictures.draw(self.importance, self._views, path)

    def __repr__(self) -> str:
        width = max(map(len, self.importance), default=0)
        lines = [f"The policy earns {significant(self.score.mean)}. Shuffling a field loses:"]
        lines += [f"  {name:<{width}}  {significant(x)}" for name, x in self.importance.items()]
        if self.tree and self.tree.score:
            earned = significant(self.tree.score.mean)
            lines += [
                "",
                f"This tree of {self.tree.leaves} leaves earns {earned}:",
                "",
                self.tree.code,
            ]
        return "\n".join(lines)


def explain(
    policy: Any,
    env: Any = None,
    *,
    episodes: int | None = None,
    leaves: int = 16,
    seed: int = 0,
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Any = None,
    opponent: Any = None,
    limits: Mapping[str, float] | None = None,
) -> Explanation:
    """Find what a policy's return depends on, and fit a small decision tree to it.

    Args:
        policy: whatever `evaluate` plays, on `env` as there.
        episodes: of each score. By default as many as take 10,000 steps, from 5 to 100. It plays
            them once for each field of the observation, and about ten times more.
        leaves: the most in the tree. A smaller one is taken if it does about as well.
        limits: to judge the policy and the tree by. An agent brings its own.
    """
    import_extra("sklearn", "estimate")
    leaves = checks.checked("leaves", leaves, checks.integer(2))
    limits = (
        getattr(policy, "limits", None) if limits is None and players.is_agent(policy) else limits
    )
    subject, simulator = (
        players.playable(policy),
        players.simulator_for(policy, env, env_kwargs, wrappers),
    )
    study = _Study(
        simulator, Episodes(episodes or FEWEST, [seed], None, (), opponent, limits=limits)
    )
    if episodes is None:
        length = study.play(study.watched(subject), 1).lengths.mean()
        study.count = int(np.clip(USUAL_STEPS / length, FEWEST, MOST))
    score = study.play(watched := study.watched(subject))
    tree = study.tree(subject, leaves)
    # A planner reads the simulator and not the observation, so its tree speaks for it.
    if tree and tree.score and players.is_planner(subject):
        importance = study.importance(tree, tree.score, watched.lessons)
    else:
        importance = study.importance(subject, score, watched.lessons)
    views = pictures.views([*importance], study.codec.actions, watched.lessons)
    return Explanation({part.name: lost for part, lost in importance.items()}, tree, score, views)


class _Study:
    def __init__(self, simulator: Simulator, like: Episodes) -> None:
        self._simulator, self._like, self.count = simulator, like, like.count
        with simulator.open() as envs:
            self.codec = discover_codec(envs, like.seed[0] % 2**31)
        self._spaces = types.SimpleNamespace(
            observation_space=self.codec.observation_space, action_space=self.codec.actions.space
        )

    def watched(self, policy: Any, **options: Any) -> Watched:
        return Watched(policy, self._spaces, **options)

    def play(self, policy: Any, *path: int) -> Evaluation:
        """Without a `path`, on the episodes that `evaluate` plays for the seed."""
        seed = [*self._like.seed, *path]
        episodes = dataclasses.replace(
            self._like, count=self.count, seed=seed, info_keys=(), cases=None
        )
        return play(policy, self._simulator, episodes)

    def importance(
        self, policy: Any, score: Evaluation, lessons: Sequence[Lesson]
    ) -> dict[ObservedPart, float]:
        seen, found = [lesson.observation for lesson in lessons], {}
        for part in parts_of(self.codec.observation_space):
            random = np.random.default_rng(self._like.seed)
            distort = functools.partial(part.shuffled, seen=seen, random=random)
            found[part] = score.mean - self.play(self.watched(policy, distort=distort)).mean
        return dict(sorted(found.items(), key=lambda item: -item[1]))

    def tree(self, policy: Any, most_leaves: int) -> DecisionTree | None:
        """By DAgger (Ross et al., 2011): each tree plays, and the policy says what it would do."""
        if not (grower := Grower(self.codec)).is_able:
            return None
        sizes = sorted({min(size, most_leaves) for size in (2, 4, 8)} | {most_leaves})
        self.play(watched := self.watched(policy), 2)
        tables, tried = [grower.table(watched.lessons)], []
        for leaves in (*sizes[::-1], *sizes[1:]):
            features, codes = map(np.concatenate, zip(*tables, strict=True))
            tree = grower.fit(features, codes, leaves)
            tried.append((tree, self.play(watched := self.watched(policy, stand_in=tree), 3)))
            tables.append(grower.table(watched.lessons))
        best = max((score for _, score in tried), key=lambda score: (-score.excess, score.mean))
        tree, _ = min(
            (pair for pair in tried if _is_as_good(pair[1], best)),
            key=lambda pair: (pair[0].leaves, -pair[1].mean),
        )
        return dataclasses.replace(tree, score=self.play(tree))


def _is_as_good(score: Evaluation, best: Evaluation) -> bool:
    gaps = best.returns - score.returns
    return score.excess <= best.excess and bool(gaps.mean() <= standard_error(gaps))
