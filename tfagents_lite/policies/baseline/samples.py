"""Files hold no code, so they know their rule by its actions on some stored observations."""

from __future__ import annotations

import base64
import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfagents_lite.errors import first_line
from tfagents_lite.policies.baseline.rule import Advisor, Rule
from tfagents_lite.spaces import unpacking
from tfagents_lite.spaces.advice import CODES
from tfagents_lite.spaces.description import describe_codec, rebuild_codec
from tfagents_lite.spaces.observations import Codec

MOST_ROWS, MOST_BYTES = 128, 2**18
TOLERANCE = 1e-4  # in codes; another machine may round differently


@dataclasses.dataclass(frozen=True, eq=False)
class RuleSample:
    """The first observations of one environment, in order. Episodes begin where `is_first`."""

    codec: Codec
    blocks: Sequence[np.ndarray]
    is_first: np.ndarray

    @classmethod
    def empty(cls, codec: Codec) -> RuleSample:
        return cls(codec, codec.empty(0), np.zeros(0, bool))

    @property
    def is_full(self) -> bool:
        return len(self.is_first) >= _capacity(self.codec)

    def extended(self, codec: Codec, blocks: Sequence[np.ndarray], is_first: Any) -> RuleSample:
        pairs, most = (
            zip(codec.relay(self.blocks, self.codec), blocks, strict=True),
            _capacity(codec),
        )
        joined = [np.concatenate(pair)[:most] for pair in pairs]
        return RuleSample(codec, joined, np.concatenate([self.is_first, is_first])[:most])

    def to_json(self, rule: Rule) -> dict[str, Any]:
        """With no answers from a rule that draws its actions, or that cannot read these copies."""
        answers = None
        with contextlib.suppress(Exception):
            advisor = Advisor(rule)
            first, second = self._answers(advisor), self._answers(advisor)
            answers = first.tolist() if np.array_equal(first, second) else None
        return {
            "spaces": describe_codec(self.codec),
            "blocks": [base64.b64encode(block.tobytes()).decode() for block in self.blocks],
            "is_first": self.is_first.tolist(),
            "answers": answers,
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], rule: Rule) -> RuleSample:
        """Raises ValueError if `rule` does not give the stored answers."""
        codec = rebuild_codec(stored["spaces"])
        blocks = [
            np.frombuffer(base64.b64decode(text), dtype).reshape(-1, width)
            for text, (width, dtype) in zip(stored["blocks"], codec.blocks, strict=True)
        ]
        sample = cls(codec, blocks, np.array(stored["is_first"], bool))
        if stored["answers"]:
            sample._require_answers(rule, np.array(stored["answers"], np.float32))
        return sample

    def _require_answers(self, rule: Rule, wanted: np.ndarray) -> None:
        problem = "this baseline is not the rule that the agent was trained on"
        try:
            found = self._answers(Advisor(rule))
        except Exception as error:
            raise ValueError(f"{problem}: it raised {first_line(error)}") from error
        if len(rows := np.flatnonzero((np.abs(found - wanted) > TOLERANCE).any(1))):
            given, expected = self.codec.actions.decode(np.stack([found, wanted])[:, rows[0]])
            raise ValueError(
                f"{problem}: they differ on {len(rows)} of {len(wanted)} stored observations, "
                f"first with {given!r:.80} for {expected!r:.80}. A changed rule needs a new agent"
            )

    def _answers(self, advisor: Advisor) -> np.ndarray:
        codec, floats = self.codec, self.blocks[0].copy()
        assert codec.advice
        advisor.restart(0)
        rows = zip(floats, unpacking.rows(codec, self.blocks), self.is_first, strict=True)
        for row, seen, is_first in rows:
            if is_first:
                advisor.restart(0)
            advisor.advise(codec, row, 0, *seen)
        return floats[:, codec.advice.columns][:, CODES]


def _capacity(codec: Codec) -> int:
    return min(MOST_ROWS, MOST_BYTES // (4 * codec.float_width + codec.byte_width) + 1)
