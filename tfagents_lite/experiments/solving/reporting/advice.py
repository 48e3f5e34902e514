"""What to try next, where `solve` has not succeeded."""

from __future__ import annotations

from collections.abc import Sequence

from tfagents_lite.experiments.solving.candidates import Candidate
from tfagents_lite.experiments.solving.finalists import Finalist, PolicyKind
from tfagents_lite.experiments.solving.probing import Probe
from tfagents_lite.experiments.solving.task import Task

MORE_EPISODES = (
    "It is ahead, but too few episodes were played for a verdict. Score result.policy and its "
    "rival on more, with tfl.evaluate and the same seed, cases and limits for both."
)


def ideas(
    task: Task, found: Probe, trained: Candidate, entrants: Sequence[Finalist], has_space: bool
) -> list[str]:
    """Those that this call has not used, the likeliest first."""
    has_planned = any(own.kind is PolicyKind.PLANNER for own in entrants)
    has_limits, has_rule = bool(task.settings.get("limits")), task.baseline is not None
    table = [
        (
            trained.is_improving,
            f"{trained.label} was still improving. Allow a larger budget: with directory=, a "
            "second call goes on where the first ended.",
        ),
        (not has_rule, "Pass a rule that works as baseline=, for an agent to build on."),
        (
            has_rule and not has_space,
            "If the baseline has numbers to set, give their ranges as space=, to have them tuned.",
        ),
        (
            not (found.can_plan or has_limits),
            "If the simulator can be copied, give it a method resample(), so that a planner can "
            "be tried.",
        ),
        (
            found.can_plan and not (has_planned or has_limits),
            "A planner could not be scored within this budget. Give more minutes and no steps, or "
            "try tfl.Planner(result.policy) yourself.",
        ),
        (
            found.has_amounts and not found.is_compiled,
            "Write the simulator as a TensorFlowEnv, so that SHAC can learn from its gradient.",
        ),
        (
            True,
            "Check that the observation holds all that a good decision depends on. "
            "tfl.check_env finds common faults.",
        ),
    ]
    return [text for applies, text in table if applies]
