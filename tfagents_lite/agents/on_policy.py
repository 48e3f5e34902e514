"""What agents that learn straight from each rollout share."""

from __future__ import annotations

from tfagents_lite.agent import Agent
from tfagents_lite.settings import checks
from tfagents_lite.settings.declaring import setting


class RolloutAgent(Agent):
    rollout_length: int = setting(
        default=5, help="steps of each environment per update", check=checks.integer()
    )
    n_step: int | None = setting(
        default=None,
        help="rewards in a target before it bootstraps; None goes to the rollout's end",
        check=checks.optional(checks.integer()),
    )
    gae_lambda: float = setting(
        default=1.0,
        help="below 1, mixes in shorter horizons: less variance, more bias",
        check=checks.number(0, 1),
    )
    accumulate: int = setting(
        default=1, help="rollouts whose gradients are summed per update", check=checks.integer()
    )
