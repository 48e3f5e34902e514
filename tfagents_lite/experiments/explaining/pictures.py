"""An explanation's plots."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfagents_lite.errors import import_extra
from tfagents_lite.experiments.explaining.parts import ObservedPart
from tfagents_lite.experiments.explaining.watching import Lesson
from tfagents_lite.spaces import tree
from tfagents_lite.spaces.actions import ActionCodec
from tfagents_lite.training.reporting.plots import Destination, finish

MOST_VIEWS, MOST_POINTS, MOST_BARS, MOST_NUMBERS = 3, 2000, 12, 64


class View(NamedTuple):
    """One number of the action against one of the observation."""

    seen: str
    taken: str
    points: np.ndarray


def views(
    parts: Sequence[ObservedPart], actions: ActionCodec, lessons: Sequence[Lesson]
) -> list[View]:
    """For each of the first parts, its number and the action's that go together most."""
    lessons, found = lessons[:: len(lessons) // MOST_POINTS + 1], []
    taken = _action_numbers(actions, lessons)
    for part in parts[:MOST_VIEWS]:
        numbers, pairs = part.elements()[:MOST_NUMBERS], []
        for number in numbers:
            seen = np.array([number.of(lesson.observation) for lesson in lessons], float)
            label = part.name + f"{list(number.index or ())}" * (len(numbers) > 1)
            pairs += [View(label, name, np.stack([seen, x])) for name, x in taken.items()]
        found += [max(pairs, key=_correlation)] if pairs else []
    return found


def draw(importance: Mapping[str, float], shown: Sequence[View], path: Destination) -> Any:
    pyplot = import_extra("matplotlib.pyplot", "plot")
    size, text = 1 + len(shown), {"parse_math": False}  # a field's name may hold dollar signs
    figure = pyplot.figure(figsize=(4.6, 2.4 * size), layout="constrained")
    bars, *others = figure.subplots(size, squeeze=False)[:, 0]
    names = [*importance][:MOST_BARS][::-1]
    bars.barh(range(len(names)), [importance[name] for name in names])
    bars.set_yticks(range(len(names)), names, **text)
    bars.set_xlabel("return lost when shuffled")
    for axis, view in zip(others, shown, strict=True):
        axis.plot(*view.points, ".", ms=3, alpha=0.3)
        axis.set_xlabel(view.seen, **text)
        axis.set_ylabel(view.taken, **text)
    return finish(figure, path)


def _action_numbers(actions: ActionCodec, lessons: Sequence[Lesson]) -> dict[str, np.ndarray]:
    """Without picks, whose numbers say nothing."""
    leaves = zip(*(tree.split(actions.space, x.action, "action") for x in lessons), strict=True)
    numbers = {}
    for leaf, values in zip(actions.leaves, leaves, strict=True):
        columns = np.array([*map(np.ravel, values)], float).T
        for index, column in enumerate(columns[: MOST_NUMBERS * (leaf.path is None)]):
            numbers[leaf.key + f"[{index}]" * (len(columns) > 1)] = column
    return numbers


def _correlation(view: View) -> float:
    return abs(np.corrcoef(view.points)[0, 1]) if view.points.std(1).all() else 0.0
