"""The policies that `solve` can hand over, and which of two is to be preferred."""

from __future__ import annotations

import dataclasses
import enum
from typing import Any

from tfagents_lite.experiments.solving.candidates import Candidate
from tfagents_lite.experiments.solving.standings import is_ahead
from tfagents_lite.policies.scores import Evaluation


class PolicyKind(enum.Enum):
    """Each value says how to ship such a policy."""

    AGENT = (
        'result.agent.export("policy.tflite") writes it as a file, which tfl.load_policy runs '
        "without TensorFlow."
    )
    AGENT_ON_RULE = (
        'It asks your rule at each step. Write it with result.agent.export("policy.tflite"), and '
        'open it with tfl.load_policy("policy.tflite", baseline=rule).'
    )
    TUNED_RULE = "It is your rule with other parameters, so ship the rule with those."
    PLANNER = (
        "It needs the simulator at each step: result.policy.act(env, observation). For a network "
        "that keeps much of its gain, record it with tfl.collect and have an agent imitate that."
    )
    BASELINE = "Keep the baseline that you have."


@dataclasses.dataclass(frozen=True, eq=False)
class Finalist:
    """`code` makes such a policy. A planner improves its `base`."""

    candidate: Candidate
    kind: PolicyKind
    policy: Any
    code: str
    base: Finalist | None = None


def is_preferred(score: Evaluation, other: Evaluation) -> bool:
    """By the limits, and then by a return that is ahead on the same episodes."""
    if score.excess != other.excess:
        return score.excess < other.excess
    return is_ahead(score.returns, other.returns)
