"""The interface of environments that are made of tensor operations."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import gymnasium

if TYPE_CHECKING:
    import numpy as np
    import tensorflow as tf

    from tfagents_lite.ops import Random


class TensorFlowEnv:
    """A batch of environments as pure functions of a state, which lets XLA compile training whole.

    A state is a tensor, or a nest of tensors, whose first axis is the batch. The spaces describe
    one environment. The package adds resets, the time limit and episode statistics. For a
    `Planner`, define `resample(state, random)`: the state, with all that is not known drawn anew.
    """

    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    max_episode_steps: int | None = None
    render_fps: int = 30

    def reset(self, n: int, random: Random) -> Any:
        """The starting state of `n` environments."""
        raise NotImplementedError(f"{type(self).__name__} must define reset(n, random).")

    def step(self, state: Any, action: Any, random: Random) -> tuple[Any, tf.Tensor, tf.Tensor]:
        """The next state, rewards `[n]` and terminations `[n]`. Actions are int32 or float32."""
        raise NotImplementedError(f"{type(self).__name__} must define step(state, action, random).")

    def observe(self, state: Any) -> Any:
        """What the agent sees; by default the state itself."""
        return state

    def action_mask(self, state: Any) -> tf.Tensor | None:
        """`[n, options]`, true where legal; None if all actions always are."""
        return None

    def info(self, state: Any) -> dict[str, tf.Tensor]:
        """Named `[n]` values, which may be nested, for `info_keys`."""
        return {}

    def render(self, state: Any) -> np.ndarray:
        """An RGB picture of one environment, whose state is NumPy without the batch axis."""
        raise NotImplementedError(f"{type(self).__name__} has no render method.")

    def as_gymnasium(self, render_mode: str | None = None) -> gymnasium.Env:
        """One copy of this environment with Gymnasium's interface."""
        from tfagents_lite.envs.as_gymnasium import GymnasiumView  # it needs TensorFlow

        return GymnasiumView(self, render_mode)
