"""What agents that learn from replay share."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import tensorflow as tf

from tfagents_lite.agent import Agent
from tfagents_lite.algorithm import Metrics
from tfagents_lite.data.rollout import Rollout
from tfagents_lite.ops.loops import once_if, repeat
from tfagents_lite.parts.replay import Batch, ReplayBuffer
from tfagents_lite.settings import checks
from tfagents_lite.settings.declaring import setting
from tfagents_lite.system.limits import require_memory


class ReplayAgent(Agent):
    n_envs: int = 1
    batch_size: int = setting(default=64, help="transitions per update", check=checks.integer())
    buffer_size: int = setting(
        default=100_000, help="rows of replay, over all environments", check=checks.integer()
    )
    learning_starts: int = setting(
        default=1000, help="steps in replay before the first update", check=checks.integer(0)
    )
    train_every: int = setting(
        default=4,
        help="steps of each environment between rounds of updates",
        check=checks.integer(),
    )
    updates_per_train: int = setting(
        default=1, help="updates in each of those rounds", check=checks.integer()
    )
    n_step: int = setting(
        default=1, help="rewards in a target before it bootstraps", check=checks.integer()
    )

    def _build_replay(self, prioritized: bool = False) -> None:
        width = 2 * (self._codec.float_width + self._codec.byte_width) + 4 * (self.n_step + 1)
        what = f"A batch of {self.batch_size:,} transitions"
        require_memory(4 * width * self.batch_size, what, "Lower batch_size.")
        self._replay = ReplayBuffer(
            self._codec, self.n_envs, self.buffer_size, self.train_every, self.n_step, prioritized
        )

    def _store_and_update(
        self, rollout: Rollout, update: Callable[[], Metrics], names: Sequence[str]
    ) -> Metrics:
        self._replay.add(rollout)
        is_ready = self._replay.added >= self.learning_starts
        # A loop copies the weights on entry; a branch would copy the priorities instead.
        if self.updates_per_train == 1 and not self._replay.priorities:
            return once_if(is_ready, update, names)
        return repeat(lambda _: update(), tf.where(is_ready, self.updates_per_train, 0), names)

    def _sample(self, beta: tf.Tensor | float = 1.0, clip: float | None = None) -> Batch:
        """Replay holds raw rewards, so that old ones are scaled like new ones."""
        batch = self._replay.sample(self.random(), self.batch_size, beta)
        rewards = batch.rewards if clip is None else tf.clip_by_value(batch.rewards, -clip, clip)
        return batch._replace(rewards=rewards / self._reward_scale())

    def _steps_per_env(self) -> int:
        return self.train_every

    def _steps_until_learning(self) -> int:
        missing, per_rollout = (
            self.learning_starts - int(self._replay.added),
            self.train_every * self.n_envs,
        )
        return max(0, math.ceil(missing / per_rollout) * per_rollout)
