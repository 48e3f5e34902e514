"""What a policy would have done in logged states, and whether the log did the same."""

from __future__ import annotations

import types
from typing import Any

import numpy as np

from tfagents_lite.data.steps import FINAL, Steps
from tfagents_lite.policies import players, witness
from tfagents_lite.policies.policy import NO_EPISODES, Policy
from tfagents_lite.spaces import columns, tree
from tfagents_lite.spaces.actions import ActionCodec
from tfagents_lite.spaces.observations import MASK_KEY

MEMORY_ROWS = 2000  # enough to see whether a policy's memory matters
WATCHED_ROWS = 200  # enough to see which agents a function calls
DRAWS, MOST_DRAWS = 16, 500_000  # of a policy that samples: the fewest a row, and the most in all


def playable(policy: Any, explore: bool, seed: int) -> Any:
    """An agent or a path as a `Policy`, whose draws leave the agent's own as they are."""
    policy = players.playable(policy, explore)
    if isinstance(policy, Policy):
        return policy._anew(policy._explore, np.random.default_rng(seed))
    return policy


def codes(steps: Steps, leaves: list[np.ndarray]) -> np.ndarray:
    """Equal for actions that do the same: arguments that a function ignores are 0."""
    actions = steps.codec.actions
    found = actions.encode(leaves)
    if actions.usage is not None:
        found[:, 1:] *= actions.usage[found[:, 0].astype(int)]
    return found


def chosen(
    policy: Any, steps: Steps, rows: np.ndarray, seed: int, recalls: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """The policy's codes, and what a `Policy` with memory holds after each row.

    Each row begins an episode, unless the policy `recalls` the earlier ones.
    """
    found, memories, codec = [], [], steps.codec
    is_plain = codec.actions.bounded and not tree.has_one_of(codec.actions.space)
    if isinstance(policy, str) and is_plain:  # random play, for all rows at once
        noise = np.random.default_rng(seed).uniform(1e-7, 1, (len(rows), codec.actions.noise_size))
        draws = codec.actions.draw(codec.legal(steps.observations[0][rows]), noise)
        return codes(steps, [leaf.decode(draws) for leaf in codec.actions.leaves]), np.zeros(0)
    player = players.player_maker(policy)(
        types.SimpleNamespace(action_space=codec.actions.space), 1
    )
    player.begin(seed)
    reset = getattr(policy, "reset", lambda: None)
    for piece in columns.pieces(len(rows), codec.float_width + codec.byte_width):
        seen, actions = steps.read_observations(rows[piece]), []
        masks = steps.read_masks(rows[piece]) if codec.mask_source == "info" else None
        if isinstance(policy, Policy) and not recalls:
            reset()
            actions = policy.act_batch(seen, action_masks=masks)
        else:
            for i, observation in enumerate(columns.members(codec.observation_space, seen)):
                if not recalls or steps.kinds[rows[piece][i] - 1] == FINAL:
                    reset()
                mask = None if masks is None else masks[i]
                if isinstance(policy, Policy):
                    actions.append(policy(observation, action_mask=mask))
                else:
                    player.see(0, observation, {} if mask is None else {MASK_KEY: mask})
                    actions.append(players.own_action(player.act()[0]))
                if recalls and is_recurrent(policy):
                    memories.append(policy._state[0].copy())
        leaves = columns.split(codec.actions.space, actions, "The policy's actions", bounded=True)
        found.append(codes(steps, [*leaves.values()]))
    reset()
    return np.concatenate(found), np.array(memories)


def drawn(
    policy: Any, steps: Steps, rows: np.ndarray, seed: int, recalls: bool, are_counted: bool
) -> tuple[np.ndarray, np.ndarray]:
    """As `chosen`, but the codes are `[draws, rows, width]`. One draw, unless the policy samples.

    If the draws `are_counted` for want of probabilities, there are more where few match the log.
    """
    first, memories = chosen(policy, steps, rows, seed, recalls)
    again = chosen(policy, steps, rows[:MEMORY_ROWS], seed + 1, recalls)[0]
    if np.allclose(first[:MEMORY_ROWS], again, atol=1e-4):
        return first[None], memories
    logged = codes(steps, [leaf[rows] for leaf in steps.actions])
    matched = (first == logged)[:, : len(steps.codec.actions.sizes)].all(1).mean()
    wanted = max(DRAWS, int(are_counted * DRAWS / max(matched, 1 / 64)))
    seeds = range(seed + 1, seed + min(wanted, MOST_DRAWS // len(rows)))
    return np.stack([first, *(chosen(policy, steps, rows, x, recalls)[0] for x in seeds)]), memories


def learnt_from(policy: Any, steps: Steps, seed: int) -> witness.LearntFrom:
    """The fingerprints of every agent and `Policy` that has a part in its actions."""
    rows = np.flatnonzero(steps.kinds != FINAL)
    with witness.watching() as called:
        chosen(policy, steps, np.random.default_rng(seed).permutation(rows)[:WATCHED_ROWS], seed)
    known = [found for found in called.values() if found is not None]
    return np.concatenate([NO_EPISODES, *known]) if len(known) == len(called) else None


def is_recurrent(policy: Any) -> bool:
    return isinstance(policy, Policy) and policy._program.state_size > 0


def hides_memory(policy: Any, steps: Steps, seed: int) -> bool:
    """Whether earlier observations change a function's actions by more than its randomness does."""
    if isinstance(policy, Policy) or not hasattr(policy, "reset"):
        return False
    rows = np.flatnonzero(steps.kinds != FINAL)[:MEMORY_ROWS]
    first, again, recalled = (chosen(policy, steps, rows, seed, i == 2)[0] for i in range(3))
    noise, change = ((np.abs(first - x) > 0.01).any(1).mean() for x in (again, recalled))
    return bool(change > noise + 0.01 + 4 * np.sqrt(noise / len(rows)))


def window(actions: ActionCodec, logged: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """How far a logged code may lie from the policy's to count as the same action.

    It narrows with more rows, and follows the scatter of the differences, so that a rule's logs
    do not pass for those of the same rule shifted.
    """
    scatter = 1.5 * (logged - wanted).std(0) * len(logged) ** (-1 / (actions.continuous + 4))
    widths = np.maximum(scatter, 0.02 * logged.std(0) + 1e-6)
    widths[: len(actions.sizes)] = 0.5
    return widths


def volumes(actions: ActionCodec, wanted: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """Of each window, within the bounds and in the actions' units. Densities are per unit."""
    found = np.ones(len(wanted))
    for leaf in (leaf for leaf in actions.leaves if not leaf.sizes):
        centre, radius = leaf.center.ravel(), leaf.radius.ravel()
        ends = ((wanted + side * widths)[:, leaf.columns] * radius + centre for side in (-1, 1))
        low, high = (np.clip(end, leaf.low.ravel(), leaf.high.ravel()) for end in ends)
        found *= np.where(radius > 0, high - low, 1).prod(1)
    return found
