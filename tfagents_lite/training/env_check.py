"""`check_env`: a trial run under the checks of training, and some that training cannot afford."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tfagents_lite.data.layout import REWARD, TERMINATED, TRUNCATED, VALID, Layout, Plan
from tfagents_lite.envs.batches import EnvBatch, EnvList
from tfagents_lite.envs.maker import EnvMaker, discover_codec
from tfagents_lite.envs.players.match import game_in
from tfagents_lite.envs.players.seat import seats_in
from tfagents_lite.errors import TrainingWarning
from tfagents_lite.policies.evaluating import evaluate
from tfagents_lite.policies.policy import NO_WEIGHTS, Actor, Policy
from tfagents_lite.settings import checks
from tfagents_lite.spaces import sets
from tfagents_lite.spaces.fields import Field
from tfagents_lite.spaces.observations import Codec
from tfagents_lite.training.sources.collector import Collector

MAX_TRIALS = 64  # an action with more numbers than this is tried a whole part at a time
Rows = list[np.ndarray]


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
        from tfagents_lite.envs.tensor_batch import TensorBatch

        # An odd size, so that a mix-up of the batch axis with another is unlikely to fit.
        batch = TensorBatch(source.tensor_env, 13, source.name)
        batch.require_compilable()
        impurity = batch.impurity
        envs: EnvBatch = EnvList([source.tensor_env.as_gymnasium()], owned=True)
    else:
        envs = source.batch(1)
    with contextlib.closing(envs):
        codec = discover_codec(envs, 0)
        layout = Layout(codec, 0, ())
        length = max(1, min(steps, 2**28 // (layout.bytes_per_step * envs.size)))
        actions = codec.actions
        piece = math.gcd(length, 10)  # so that a trial can stop at its first difference
        plan = Plan(source.name, layout, piece, range(envs.size), envs.size, 0, actions.noise_size)

        for seat in seats_in(envs):
            seat.draw = lambda generator: functools.partial(
                Policy, codec, _Random(actions.noise_size), NO_WEIGHTS, True, generator
            )

        def trial(changed: np.ndarray) -> Iterator[tuple[Layout, Rows]]:
            """The same episodes each time, but for other values in the `changed` action columns."""
            nonlocal plan
            widths = [1 if any(actions.picks) else size for size in actions.sizes]
            flips = np.repeat(changed, [*widths, *[1] * actions.continuous])
            collector = Collector(plan, envs, _random_actor(plan.layout.codec, flips))
            for done in range(0, length, piece):
                rows = collector.collect(done * envs.size, not done)
                while rows is None or not collector.actor:  # a set has grown
                    collector.actor = _random_actor(collector.plan.layout.codec, flips)
                    rows = rows or collector.proceed()
                plan = collector.plan
                yield plan.layout, [array.copy() for array in rows]

        runs = [list(trial(np.zeros(actions.width, bool))) for _ in range(2)]
        layout = plan.layout
        first, second = ([layout.relay(rows, own) for own, rows in run] for run in runs)
        repeats = all(map(np.array_equal, itertools.chain(*first), itertools.chain(*second)))
        del runs, second  # pictures fill hundreds of megabytes
        findings = _findings(layout, _joined(first))
        if repeats and not any("nothing to choose" in finding for finding in findings):
            findings += _idle_parts(layout, first, trial)
        if seats_in(envs):  # training leaves a game as the learner's part in it ends
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", TrainingWarning)
                evaluate("random", game_in(envs), episodes=2, max_steps=steps)
    if not impurity and not repeats:
        findings.append(
            "The same seed gave different episodes. Call super().reset(seed=seed) and draw all "
            "randomness from self.np_random."
        )
    for finding in findings:
        warnings.warn(f"{source.name}: {finding}", TrainingWarning, stacklevel=2)
    return [*findings, impurity] if impurity else findings


@dataclasses.dataclass
class _Random:
    """The program of a policy that plays legal actions at random."""

    noise_size: int
    state_size: int = 0

    def actor(self, weights: np.ndarray, codec: Codec, rows: int | None, explore: bool) -> Actor:
        return _random_actor(codec)


def _random_actor(codec: Codec, flips: Any = False) -> Actor:
    def act(blocks: Sequence[np.ndarray], state: np.ndarray, noise: np.ndarray) -> Any:
        return codec.actions.draw(codec.legal(blocks[0]), np.where(flips, 1 - noise, noise)), state

    return act


def _joined(pieces: list[Rows]) -> Rows:
    return [np.concatenate(arrays) for arrays in zip(*pieces, strict=True)]


def _idle_parts(layout: Layout, first: list[Rows], trial: Callable[..., Any]) -> list[str]:
    """Replays the episodes with other values in one part of the action at a time."""
    actions, idle = layout.codec.actions, []

    def is_idle(columns: range) -> bool:
        has_varied = False
        changed = np.isin(np.arange(actions.width), columns)
        for before, (own, after) in zip(first, trial(changed), strict=True):
            if own.codec.capacities != layout.codec.capacities:
                return False
            has_varied |= not np.array_equal(before[0], after[0])
            after[0][..., layout.action] = before[0][..., layout.action]
            if not all(map(np.array_equal, before, after)):
                return False
        return has_varied

    if is_idle(range(actions.width)):
        idle.append("the action")
    for leaf in actions.leaves if actions.width > 1 and not idle else ():
        columns = range(leaf.columns.start, leaf.columns.stop)
        if is_idle(columns):
            idle.append(leaf.key)
        elif len(columns) > 1 and actions.width <= MAX_TRIALS:
            idle += [f"{leaf.key}[{i}]" for i in range(len(columns)) if is_idle(columns[i : i + 1])]
    steps = sum(len(rows[0]) for rows in first)
    return [
        f"Other values of {', '.join(idle)} changed no observation, reward or ending in {steps:,} "
        "steps. Check that step passes them on to the simulator."
    ] * bool(idle)


def _findings(layout: Layout, rows: list[np.ndarray]) -> list[str]:
    findings = []
    pairs = zip(layout.observations(rows), layout.observations(rows, following=True), strict=True)
    is_real = rows[0][..., layout.outcome][..., VALID] > 0
    blocks = [np.concatenate([block[is_real] for block in pair]) for pair in pairs]
    if not any(np.ptp(block, axis=0).any() for block in blocks):
        findings.append("Observations never changed. Check that step returns the new state.")
    codec = layout.codec
    seen = [(field, blocks[field.block]) for field in codec.fields if field.kind != "set"]
    for table in codec.tables.values():
        seen += [(field, table.present_rows(blocks[0])) for field in table.features]
    for field, block in (pair for pair in seen if pair[0].kind != "discrete"):
        stored, slack = block[:, field.columns], 1e-5
        if not len(stored):
            continue
        # The extremes alone, since a thousand pictures in float64 would fill gigabytes.
        values = field.read(np.stack([stored.min(0), stored.max(0)]), float).reshape(2, -1)
        low, high = (bound.ravel().astype(np.float64) for bound in (field.low, field.high))
        if ((values < low - slack * abs(low)) | (values > high + slack * abs(high))).any():
            findings.append(f"{field.label} left the bounds of {field.space}. Widen them, or clip.")
        if field.kind == "planes" and (stored % 1 > 0)[:, np.isfinite(high)].any():
            findings.append(f'{field.label} has fractions in a categorical plane. Use "scalar".')
    actions = layout.codec.actions
    findings += _advice_on_sets(codec, blocks[0])
    can_vary = any(not leaf.sizes and (leaf.low < leaf.high).any() for leaf in actions.leaves)
    if not can_vary and max(actions.sizes, default=1) == 1:
        findings.append(f"{actions.space} has one action, so there is nothing to choose. Widen it.")
    elif layout.codec.mask_source and not can_vary and actions.mask_sizes == actions.sizes:
        masks = codec.legal(layout.observations(rows)[0][is_real])
        if masks is not None and (masks.sum(1) == len(actions.sizes)).all():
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


def _advice_on_sets(codec: Codec, floats: np.ndarray) -> Iterator[str]:
    """Where the number of rows suggests that an action names one of them."""
    options = sets.discrete_options(codec.actions)
    space = codec.input_space
    for key in sets.padded_tables(space, codec.actions):
        if (table := Field(key, key, space[key] if codec.is_nested else space)).kind != "image":
            is_exact = table.shape[0] in options
            yield (
                f"{key!r} has one row for each option of the action{' but one' * (not is_exact)}. "
                f"If those rows are items to pick from, pass items={key!r} to the agent, which "
                "then learns from all alike."
            )
    for field in () if any(codec.actions.picks) else codec.sets:
        if (most := int(field.tables[0].counts(floats).max(initial=0))) > 1 and most in options:
            yield (
                f"{field.tables[0].label} has up to {most} rows, and the action as many options. "
                "If it names one of them, make it a tfl.spaces.Pick, which serves any number."
            )
