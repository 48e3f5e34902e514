"""From stored observation blocks to what a network takes."""

from __future__ import annotations

import contextlib
import itertools
import math
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfagents_lite.errors import SettingError
from tfagents_lite.networks.inputs import Input
from tfagents_lite.ops.shapes import to_rows
from tfagents_lite.parts.normalizers import ADVICE, Background, Extent, Moments
from tfagents_lite.parts.state import Stateful
from tfagents_lite.spaces import advice, sets, tensors
from tfagents_lite.spaces.fields import Field
from tfagents_lite.spaces.observations import Codec
from tfagents_lite.spaces.tensors import Observations, encode_field, one_hot

CLIP = 10.0
LEAST_VARIANCE = 1e-16


class FieldEncoder(Stateful):
    """Encodes fields of a fixed size: those of an observation, or those of each row of a set.

    Continuous fields and images can be normalised; the others lie between 0 and 1. Like fields are
    treated as one block, so that a hundred of them cost little more than one.
    """

    def __init__(
        self, fields: Sequence[Field], normalize: bool, n_envs: int, images: bool = False
    ) -> None:
        self._fields = fields
        self._continuous = [f for f in fields if normalize and f.kind == "continuous"]
        self._owners = np.array([f.key for f in self._continuous for _ in range(f.low.size)])
        window = max(4096, 512 * n_envs)
        self.moments = Moments(len(self._owners), window=window) if self._continuous else None
        self._images = [f for f in fields if images and f.kind == "image"]
        self.backgrounds = {field.key: Background(field.low.size) for field in self._images}
        self._reals = [f for f in fields if f.kind in ("continuous", "image") and not f.is_bytes]
        self._extent = Extent(sum(f.low.size for f in self._reals)) if self._reals else None
        self._width = sum(math.prod(_describe(field).shape) for field in fields)
        self.raw: Collection[str] = ()  # fields that the network preprocesses itself
        self._tied: Sequence[str] = ()

    def named_state(self) -> Mapping[str, Any]:
        return {"moments": self.moments, "backgrounds": self.backgrounds, "extent": self._extent}

    def extents(self) -> dict[str, np.ndarray]:
        """The least and greatest stored values of each real-valued field that has been seen."""
        if self._extent is None or (bounds := self._extent.read()) is None:
            return {}
        pieces = np.split(bounds, np.cumsum([field.low.size for field in self._reals])[:-1], 1)
        return {  # a picture's pixels share their units
            field.key: np.array([[x.min()], [x.max()]]) if field.kind == "image" else x
            for field, x in zip(self._reals, pieces, strict=True)
        }

    def encode(self, blocks: Sequence[tf.Tensor], raw: Collection[str]) -> dict[str, tf.Tensor]:
        """The fields in `raw` are not normalised."""
        fields, encoded = self._fields, {}
        if self.moments:
            values = _columns(blocks[0], self._continuous)
            scaled = (values - self.moments.mean) * tf.math.rsqrt(self._variance())
            scaled = tf.clip_by_value(scaled, -CLIP, CLIP)
            if raw:
                scaled = tf.where(np.isin(self._owners, [*raw]), values, scaled)
            pieces = _split(scaled, [field.low.size for field in self._continuous])
            for field, piece in zip(self._continuous, pieces, strict=True):
                encoded[field.key] = encode_field(field, piece)
        if discrete := [field for field in fields if field.kind == "discrete"]:
            flags = one_hot(
                _columns(blocks[0], discrete), np.concatenate([*map(_counts, discrete)])
            )
            pieces = _split(flags, [_counts(field).sum() for field in discrete])
            encoded.update(zip((field.key for field in discrete), pieces, strict=True))
        for field in fields:
            if field.key not in encoded:
                values = blocks[field.block][:, field.columns]
                if field.key in self.backgrounds and field.key not in raw:
                    values = self.backgrounds[field.key].remove(values, _divisor(field))
                encoded[field.key] = encode_field(field, values)
        return {field.key: encoded[field.key] for field in fields}

    def update(self, observations: Observations, weights: tf.Tensor) -> None:
        if self._extent:
            reals = _columns(to_rows(observations[0]), self._reals)
            self._extent.update(reals, tf.reshape(weights, [-1]))
        for field in self._images:
            pixels = to_rows(observations[field.block])[:, field.columns]
            self.backgrounds[field.key].update(pixels, tf.reshape(weights, [-1]))
        if not self.moments:
            return
        rows, weights = (
            _columns(to_rows(observations[0]), self._continuous),
            tf.reshape(weights, [-1]),
        )
        if self._tied:
            order = np.arange(len(self._owners))
            one, other = (np.flatnonzero(self._owners == key) for key in self._tied)
            order[one], order[other] = other, one
            rows, weights = (
                tf.concat([rows, tf.gather(rows, order, axis=1)], 0),
                tf.tile(weights, [2]),
            )
        self.moments.update(rows, weights)

    def frozen(self, key: str, values: Any) -> Any:
        """A symbolic input, normalised by today's statistics as `__call__` would."""
        for field in self._images:
            if field.key == key and key not in self.raw:
                background = self.backgrounds[key]
                mean = np.array(encode_field(field, background.mean[None])[0]).tolist()
                variance = float(background.spread(_divisor(field)) / _divisor(field)) ** 2
                variances = np.full(values.shape[1:], variance).tolist()
                return keras.layers.Normalization((1, 2, 3), mean, variances, dtype="float32")(
                    values
                )
        if self.moments is None or key not in self._owners or key in self.raw:
            return values
        own, shape = self._owners == key, values.shape[1:]
        mean, variance = (
            np.array(x)[own].reshape(shape) for x in (self.moments.mean, self._variance())
        )
        (field,) = (field for field in self._continuous if field.key == key)
        mean = field.read(mean.ravel(), np.float64).reshape(shape)
        axes = tuple(range(1, len(shape) + 1))
        layer = keras.layers.Normalization(axes, mean.tolist(), variance.tolist(), dtype="float32")
        return keras.ops.clip(layer(values), -CLIP, CLIP)

    def warnings(self) -> Iterator[tuple[str, str]]:
        keys = self._owners[self.moments.outliers(1000)] if self.moments else ()
        for field in self._continuous:
            if field.key in keys:
                yield f"{field.label} held a value over 1,000 deviations from its mean.", ADVICE

    def _variance(self) -> tf.Tensor:
        assert self.moments
        return self.moments.variance + LEAST_VARIANCE


class Encoder(FieldEncoder):
    """Gives one tensor for a plain space, and a dict for a nested one or one with sets.

    A set's rows share their statistics, to which only those that are present contribute. A
    baseline's action is one more field, and where it picks a row, one more feature of each row.
    """

    def __init__(
        self, codec: Codec, normalize: bool, n_envs: int = 1, images: bool = False
    ) -> None:
        super().__init__([f for f in codec.fields if f.kind != "set"], normalize, n_envs, images)
        self._codec, self._reading = codec, threading.local()
        tables = [table for table in codec.tables.values() if table.features]
        self._rows = {x.key: FieldEncoder(x.features, normalize, n_envs) for x in tables}
        # Of the trust region. It is averaged and shipped with the weights that learnt under it.
        self.radius = (
            keras.Variable(0.0, dtype="float32", trainable=False) if codec.advice else None
        )

    @property
    def codec(self) -> Codec:
        return getattr(self._reading, "codec", None) or self._codec

    @contextlib.contextmanager
    def reading(self, codec: Codec) -> Iterator[None]:
        """Meanwhile, this thread's observations come in this layout. No statistic depends on it."""
        before, self._reading.codec = getattr(self._reading, "codec", None), codec
        try:
            yield
        finally:
            self._reading.codec = before

    def _relay(self, codec: Codec, old: Codec) -> None:
        self._codec = codec

    @property
    def width(self) -> int:
        """The number of values in an encoded observation."""
        tables = self.codec.tables
        return self._width + sum(x._width * tables[k].capacity for k, x in self._rows.items())

    def named_state(self) -> Mapping[str, Any]:
        return {**super().named_state(), "rows": self._rows, "radius": self.radius}

    def extents(self) -> dict[str, np.ndarray]:
        groups = super().extents(), *(own.extents() for own in self._rows.values())
        return {key: bounds for group in groups for key, bounds in group.items()}

    def inputs(self, extra: Mapping[str, int], names_rows: bool = False) -> Any:
        """The description of what `__call__` returns, given extra vectors of these widths.

        With `names_rows`, a `Discrete` action may name a row of any set, and not only of `items`.
        """
        options = sets.discrete_options(self.codec.actions)
        can_name = any(options) and not any(self.codec.actions.picks)
        added = [(key, Input((width,))) for key, width in extra.items()]
        if self.codec.advice:
            width = self._advice(tf.zeros([1, self.codec.float_width])).shape[1]
            added.append((advice.KEY, Input((width,))))
        for field in self.codec.sets:
            first, *edges = field.tables
            for table in field.tables:
                if table.features:
                    shape, graph = (None, self._row_width(table.key)), field.key * len(edges)
                    is_named = can_name and table is first and (names_rows or table.is_padded)
                    named_by = options if is_named else ()
                    rows = Input(shape, is_set=table is first, graph=graph, named_by=named_by)
                    added.append((table.key, rows))
                added.append((f"{table.key}_present", Input((None,))))
            added += [(f"{field.key}_links", Input((None, 2)))] * len(edges)
        described = {field.key: _describe(field) for field in self._fields}
        for key, addition in added:
            if described.setdefault(key, addition) is not addition:
                raise SettingError(f"The observation already has a field named {key!r}.")
        return self._arrange(described)

    def __call__(self, observations: Observations, extra: Mapping[str, tf.Tensor]) -> Any:
        """Inputs with all leading dimensions merged into one."""
        blocks = [*map(to_rows, observations)]
        encoded = self.encode(blocks, self.raw) | {key: to_rows(x) for key, x in extra.items()}
        if self.codec.advice:
            encoded[advice.KEY] = self._advice(blocks[0])
        for field in self.codec.sets:
            for table in field.tables:
                rows, present = tensors.rows(self.codec, table, blocks[0])
                encoded[f"{table.key}_present"], shape = present, [-1, table.capacity]
                if own := self._rows.get(table.key):
                    raw = [x.key for x in table.features if table.key in self.raw]
                    parts = [*own.encode([rows], raw).values()]
                    parts += self._advised_rows(table.key, blocks[0])
                    flat = tf.concat(
                        [tf.reshape(x, [-1, math.prod(x.shape[1:])]) for x in parts], 1
                    )
                    width = self._row_width(table.key)
                    encoded[table.key] = tf.reshape(flat, [*shape, width]) * present[..., None]
                if table is not field.tables[0]:
                    encoded[f"{field.key}_links"] = tf.reshape(rows[:, -2:], [*shape, 2])
        return self._arrange(encoded)

    def mask(self, observations: Observations) -> tf.Tensor | None:
        return tensors.permitted(self.codec, observations[0])

    def tie(self, *keys: str) -> None:
        """Give two fields of one shape the same centre and statistics."""
        self._tied = keys if set(keys) <= set(self._owners) else ()
        self.codec.centre_on(keys[0], keys)

    def update(self, observations: Observations, weights: tf.Tensor) -> None:
        super().update(observations, weights)
        for key, own in self._rows.items():
            rows, present = tensors.rows(
                self.codec, self.codec.tables[key], to_rows(observations[0])
            )
            # Each observation weighs the same, however many rows it has.
            shares = present / tf.maximum(tf.reduce_sum(present, 1, keepdims=True), 1.0)
            own.update((rows,), shares * tf.reshape(weights, [-1, 1]))

    def warnings(self) -> Iterator[tuple[str, str]]:
        return itertools.chain(super().warnings(), *(x.warnings() for x in self._rows.values()))

    def _row_width(self, key: str) -> int:
        picks = self.codec.actions.picks if self.codec.advice else []
        return self._rows[key]._width + picks.count(key)

    def _advice(self, floats: tf.Tensor) -> tf.Tensor:
        """The baseline's choices but for picks, its amounts, and the trust region."""
        codec, actions = self.codec, self.codec.actions
        assert codec.advice
        own = floats[:, codec.advice.columns]
        choices = zip(tensors.advised(codec, floats), actions.picks, strict=True)
        amounts = tf.clip_by_value(own[:, len(actions.sizes) : actions.width], -CLIP, CLIP)
        plain = [flags for flags, table in choices if not table]
        return tf.concat([*plain, *[amounts] * bool(actions.continuous), own[:, advice.RADIUS]], 1)

    def _advised_rows(self, key: str, floats: tf.Tensor) -> list[tf.Tensor]:
        if not self.codec.advice:
            return []
        choices = zip(tensors.advised(self.codec, floats), self.codec.actions.picks, strict=True)
        return [tf.reshape(flags, [-1, 1]) for flags, table in choices if table == key]

    def _arrange(self, inputs: dict[str, Any]) -> Any:
        return inputs if self.codec.is_nested or len(inputs) > 1 else inputs.popitem()[1]


def _columns(block: tf.Tensor, fields: Sequence[Field]) -> tf.Tensor:
    if all(a.columns.stop == b.columns.start for a, b in itertools.pairwise(fields)):
        return block[:, fields[0].columns.start : fields[-1].columns.stop]
    return tf.gather(block, np.r_[tuple(field.columns for field in fields)], axis=1)


def _split(values: tf.Tensor, widths: Sequence[int]) -> list[tf.Tensor]:
    return [values] if len(widths) == 1 else tf.split(values, [*map(int, widths)], 1)


def _counts(field: Field) -> np.ndarray:
    return (field.high - field.low + 1).ravel()


def _describe(field: Field) -> Input:
    if field.kind == "discrete":
        return Input((int(_counts(field).sum()),), options=_counts(field).tolist())
    shape = encode_field(field, tf.zeros([1, field.low.size])).shape[1:]
    categories = field.space.categories if field.kind == "planes" else ()
    return Input(tuple(shape), field.kind == "image", categories, _divisor(field))


def _divisor(field: Field) -> float:
    return max(float(field.high.max()), 1.0) if field.kind in ("scaled", "image") else 1.0
