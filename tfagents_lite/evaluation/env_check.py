"""`check_env`: a trial run under the checks of training, and some that training cannot afford."""

from __future__ import annotations

import contextlib
import importlib
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfagents_lite.data.layout import REWARD, TERMINATED, TRUNCATED, VALID, Layout, Plan
from tfagents_lite.envs.batches import Batch, EnvList
from tfagents_lite.envs.maker import EnvMaker, discover_codec
from tfagents_lite.envs.players.match import game_in
from tfagents_lite.envs.players.seat import Opponent, seats_in
from tfagents_lite.errors import TrainingWarning
from tfagents_lite.evaluation.evaluating import evaluate
from tfagents_lite.settings import checks
from tfagents_lite.sources.collector import Collector


def check_env(
    env: Any, *, steps: int = 1000, env_kwargs: Any = None, wrappers: Any = None
) -> list[str]:
    """Play random legal actions, and say what is wrong with an environment and how to mend it.

    Raises `EnvError` for a fault that would stop training. Returns, and also gives as warnings,
    whatever would only make learning hard; an empty list means that all is well.
    """
    steps = checks.checked("steps", steps, checks.integer())
    source = EnvMaker(env, env_kwargs, wrappers)
    impurity = None
    if source.tensor_env:
        # Imported here, so that checking a Gymnasium environment needs no TensorFlow.
        batches = importlib.import_module("tfagents_lite.envs.tensor_batch")
        collectors = importlib.import_module("tfagents_lite.sources.tensor_collector")
        # An odd size, so that a mix-up of the batch axis with another is unlikely to fit.
        batch = batches.TensorBatch(source.tensor_env, 13, source.name)
        collectors.require_compilable(batch)
        impurity = batch.impurity
        envs: Batch = EnvList([source.tensor_env.as_gymnasium()], owned=True)
    else:
        envs = source.batch(1)
    with contextlib.closing(envs):
        codec = discover_codec(envs, 0)
        layout = Layout(codec, 0, ())
        length = max(1, min(steps, 2**28 // (layout.bytes_per_step * envs.size)))
        actions = codec.actions
        plan = Plan(source.name, layout, length, range(envs.size), envs.size, 0, actions.noise_size)

        def draw(blocks: Sequence[np.ndarray], state: np.ndarray, noise: np.ndarray) -> Any:
            masks = blocks[0][:, codec.mask_columns] if codec.mask_source else None
            return actions.draw(masks, noise), state

        for seat in seats_in(envs):
            seat.draw = lambda _: Opponent(codec, draw, 0, actions.noise_size)
        collector = Collector(plan, envs, draw)
        first = [rows.copy() for rows in collector.collect(0, restart=True)]
        second = collector.collect(0, restart=True)
        if seats_in(envs):  # training leaves a game as the learner's part in it ends
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", TrainingWarning)
                evaluate("random", game_in(envs), episodes=2, max_steps=steps)
    findings = _findings(layout, first)
    if not impurity and not all(map(np.array_equal, first, second)):
        findings.append(
            "The same seed gave different episodes. Call super().reset(seed=seed) and draw all "
            "randomness from self.np_random."
        )
    for finding in findings:
        warnings.warn(f"{source.name}: {finding}", TrainingWarning, stacklevel=2)
    return [*findings, impurity] if impurity else findings


def _findings(layout: Layout, rows: list[np.ndarray]) -> list[str]:
    findings = []
    pairs = zip(layout.observations(rows), layout.observations(rows, following=True), strict=True)
    is_real = rows[0][..., layout.outcome][..., VALID] > 0
    blocks = [np.concatenate([block[is_real] for block in pair]) for pair in pairs]
    if not any(np.ptp(block, axis=0).any() for block in blocks):
        findings.append("Observations never changed. Check that step returns the new state.")
    for field in layout.codec.fields:
        if field.kind == "discrete":
            continue
        values, slack = blocks[field.block][:, field.columns], 1e-5
        low, high = (bound.ravel().astype(np.float64) for bound in (field.low, field.high))
        if ((values < low - slack * abs(low)) | (values > high + slack * abs(high))).any():
            findings.append(f"{field.label} left the bounds of {field.space}. Widen them, or clip.")
        if field.kind == "planes" and (values % 1 > 0)[:, np.isfinite(high)].any():
            findings.append(f'{field.label} has fractions in a categorical plane. Use "scalar".')
    actions = layout.codec.actions
    can_vary = any(not leaf.sizes and (leaf.low < leaf.high).any() for leaf in actions.leaves)
    if not can_vary and max(actions.sizes, default=1) == 1:
        findings.append(f"{actions.space} has one action, so there is nothing to choose. Widen it.")
    elif layout.codec.mask_source and not can_vary and actions.mask_sizes == actions.sizes:
        masks = layout.observations(rows)[0][is_real][:, layout.codec.mask_columns]
        if (masks.sum(1) == len(actions.sizes)).all():
            findings.append(
                "Every mask left one action, so there is nothing to choose. 1 is legal."
            )
    outcomes, steps = rows[0][..., layout.outcome][is_real], len(is_real)
    rewards = outcomes[..., REWARD]
    if not outcomes[..., [TERMINATED, TRUNCATED]].any():
        findings.append(f"No episode ended in {steps:,} steps. If none ever does, add a TimeLimit.")
    if not np.ptp(rewards) and not (rewards.any() and outcomes[..., TERMINATED].any()):
        findings.append(
            f"Every reward was {rewards.flat[0]:g} in {steps:,} random steps. If that is meant, "
            "expect exploration to be hard."
        )
    return findings
