"""A decision tree that is fitted to a policy's actions, and is run as the Python that it prints."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from tfagents_lite.errors import import_extra
from tfagents_lite.experiments.explaining.parts import ObservedPart, parts_of
from tfagents_lite.experiments.explaining.watching import Lesson
from tfagents_lite.policies.scores import Evaluation
from tfagents_lite.spaces import tree
from tfagents_lite.spaces.actions import ActionCodec, ActionLeaf
from tfagents_lite.spaces.declared import Position
from tfagents_lite.spaces.observations import Codec

MOST_FEATURES = 512
LEAST_SHARE = 0.005  # of the steps, in one leaf
_PICKING = """
def policy(observation, action_mask=None):
    rows = {rows}
    legal = [i for i in range(len(rows)) if action_mask is None or action_mask[i]]
    return max(legal, key=lambda i: priority(rows[i], observation), default=0)
"""
_FIRST_LEGAL = """
def first_legal(ranking, action_mask, start=0):
    return next(option for option in ranking if action_mask[start + option])
"""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class DecisionTree:
    """A policy. `str` gives its `code`, which needs only NumPy, and `score` is its own."""

    code: str
    leaves: int
    score: Evaluation | None = None

    def __post_init__(self) -> None:
        names: dict[str, Any] = {}
        exec(self.code, names)  # our own code, in which the user's names are quoted
        vars(self)["_policy"] = names["policy"]

    def __call__(self, observation: Any, action_mask: Any = None) -> Any:
        if action_mask is None and isinstance(observation, dict):
            action_mask = observation.get("action_mask")
        flags = None if action_mask is None else tree.flags(action_mask)
        return vars(self)["_policy"](observation, flags)

    def __reduce__(self) -> tuple[Any, ...]:
        return DecisionTree, (self.code, self.leaves, self.score)

    def __repr__(self) -> str:
        return self.code


class Grower:
    """Fits trees for one task. `is_able` says whether a tree can serve its spaces."""

    def __init__(self, codec: Codec) -> None:
        self._actions, self._is_masked = codec.actions, bool(codec.mask_source)
        self.features = _features(codec.observation_space)
        picks = [leaf.path for leaf in codec.actions.leaves if leaf.path is not None]
        self._rows = next((x for x in parts_of(codec.observation_space) if x.path in picks), None)
        is_plain = not (picks or tree.has_one_of(codec.actions.space))
        if self._rows and codec.actions.width == 1 and _is_table(self._rows.space):
            columns = self._rows.space.feature_space.shape[0]
            self.features, is_plain = [f"row[{i}]" for i in range(columns)] + self.features, True
        self.is_able = is_plain and 0 < len(self.features) <= MOST_FEATURES

    def table(self, lessons: Sequence[Lesson]) -> tuple[np.ndarray, np.ndarray]:
        """The features and the actions' codes. For a pick, each row's, and how it was preferred."""
        read = eval(f"lambda observation, row: [{', '.join(self.features)}]", {"np": np})
        if not self._rows:
            seen = [read(lesson.observation, None) for lesson in lessons]
            return np.array(seen, float), _codes(self._actions, lessons)
        seen, preferred = [], []
        for observation, mask, action in lessons:
            rows = self._rows.of(observation)
            legal = [i for i in range(len(rows)) if mask is None or mask[i]]
            seen += [read(observation, rows[i]) for i in legal]
            preferred += [[(i == action) - 1 / len(legal)] for i in legal]
        return np.array(seen, float), np.array(preferred, float)

    def fit(self, features: np.ndarray, codes: np.ndarray, leaves: int) -> DecisionTree:
        parts = [codes] if self._rows else [_targets(x, codes) for x in self._actions.leaves]
        scaled = [part / (np.sqrt(part.var(0).sum()) or 1) for part in parts]
        fitter = import_extra("sklearn.tree", "estimate").DecisionTreeRegressor(
            max_leaf_nodes=leaves,
            min_samples_leaf=math.ceil(LEAST_SHARE * len(codes)),
            random_state=0,
        )
        fitted = fitter.fit(features, np.hstack(scaled)).tree_

        def answer(rows: np.ndarray) -> str:
            means = [part[rows].mean(0) for part in parts]
            return _number(means[0][0]) if self._rows else self._action(means)

        body = _branches(fitted, 0, np.arange(len(codes)), features, self.features, answer)
        head = (
            "priority(row, observation)" if self._rows else "policy(observation, action_mask=None)"
        )
        code = "\n    ".join([f"def {head}:", *body]) + "\n"
        if self._rows:
            code += "\n" + _PICKING.format(rows=self._rows.code)
        elif self._is_masked:
            code += "\n" + _FIRST_LEGAL
        imports = "import numpy as np\n\n\n" * ("np." in code)
        return DecisionTree(imports + code, sum(line.strip().startswith("return") for line in body))

    def _action(self, means: Sequence[np.ndarray]) -> str:
        """Python for the action that has these mean `_targets`."""
        masked = len(self._actions.mask_sizes) * self._is_masked
        starts = np.cumsum([0, *self._actions.sizes])
        leaves = zip(self._actions.leaves, means, strict=True)
        texts = (_leaf_action(leaf, mean, starts, masked) for leaf, mean in leaves)
        return _nested(self._actions.space, texts)


def _features(space: Any) -> list[str]:
    """Python for each number, for the sum of each vector, and for the size of each set."""
    found = [element.code for part in parts_of(space) for element in part.elements()]
    for part in [ObservedPart((), space)] if isinstance(space, tree.LEAVES) else parts_of(space):
        if isinstance(part.space, spaces.Box) and math.prod(part.space.shape) > 1:
            found.append(f"np.sum({part.code})")
        elif _is_table(part.space):
            found.append(f"len({part.code})")
    return found


def _is_table(space: Any) -> bool:
    is_stacked = isinstance(space, spaces.Sequence) and space.stack
    return is_stacked and len(space.feature_space.shape or ()) == 1


def _codes(actions: ActionCodec, lessons: Sequence[Lesson]) -> np.ndarray:
    values = zip(*(tree.split(actions.space, x.action, "action") for x in lessons), strict=True)
    pairs = zip(actions.leaves, values, strict=True)
    return actions.encode(
        [np.reshape([*map(np.ravel, x)], (-1, *leaf.space.shape)) for leaf, x in pairs]
    )


def _targets(leaf: ActionLeaf, codes: np.ndarray) -> np.ndarray:
    """Amounts as they are, and for each choice a flag for each option."""
    own = codes[:, leaf.columns]
    if isinstance(leaf.space, spaces.Box):
        return own
    return np.hstack([own[:, [i]] == np.arange(size) for i, size in enumerate(leaf.sizes)]) * 1.0


def _leaf_action(leaf: ActionLeaf, mean: np.ndarray, starts: np.ndarray, masked: int) -> str:
    """The first `masked` of all choices, whose flags begin at `starts`, must be legal."""
    space, texts = leaf.space, []
    if not leaf.sizes:
        values = np.clip(
            mean * leaf.radius.ravel() + leaf.center.ravel(), leaf.low.ravel(), leaf.high.ravel()
        )
        texts = [str(round(x)) if leaf.integral else _number(x) for x in values]
    shares = iter(np.split(mean, np.cumsum(leaf.sizes, dtype=int)))
    for index, size in enumerate(leaf.sizes):
        is_amount, choice = isinstance(space, spaces.Box), leaf.columns.start + index
        merits = -np.abs(np.arange(size) - mean[index]) if is_amount else next(shares)
        ranking, low = np.argsort(-merits, kind="stable").tolist(), int(leaf.low.ravel()[index])
        start = f", {starts[choice]}" * bool(choice)
        legal = f"{low} + " * bool(low) + f"first_legal({ranking}, action_mask{start})"
        texts.append(legal if choice < masked else str(low + ranking[0]))
    if isinstance(space, Position):
        return f"np.array(divmod({texts[0]}, {space.nvec[1]}))"
    if isinstance(space, spaces.Discrete):
        return texts[0]
    shape = "" if len(space.shape) == 1 else f".reshape({space.shape})"
    return f"np.array([{', '.join(texts)}], np.{space.dtype.type.__name__}){shape}"


def _nested(space: Any, texts: Iterator[str]) -> str:
    if isinstance(space, tree.LEAVES):
        return next(texts)
    parts = {key: _nested(part, texts) for key, part in tree.children(space)}
    if isinstance(space, spaces.Dict):
        return "{" + ", ".join(f"{key!r}: {text}" for key, text in parts.items()) + "}"
    return f"({', '.join(parts.values())},)"


def _branches(
    fitted: Any,
    node: int,
    rows: np.ndarray,
    features: np.ndarray,
    names: Sequence[str],
    answer: Callable[[np.ndarray], str],
) -> list[str]:
    """The lines of Python for one node, which these `rows` reach."""
    if (left := fitted.children_left[node]) < 0:
        return [f"return {answer(rows)}"]
    values = features[rows, fitted.feature[node]]
    is_low = np.float32(values) <= fitted.threshold[node]
    low, high = (
        _branches(fitted, child, own, features, names, answer)
        for child, own in ((left, rows[is_low]), (fitted.children_right[node], rows[~is_low]))
    )
    if low == high:
        return low
    test = (
        f"{names[fitted.feature[node]]} <= {_between(values[is_low].max(), values[~is_low].min())}"
    )
    return [f"if {test}:", *(f"    {line}" for line in low), *high]


def _between(below: float, above: float) -> str:
    """The shortest number from one value up to the next, so that the text splits as the tree."""
    for digits in range(1, 17):
        if below <= (rounded := float(f"{(below + above) / 2:.{digits}g}")) < above:
            return repr(rounded)
    return repr(float(below))


def _number(value: float) -> str:
    return repr(float(f"{value:.4g}"))
