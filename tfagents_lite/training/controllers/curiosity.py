"""When the rewards show no way forward, a bonus for novelty does, until a reward is found."""

from __future__ import annotations

import copy
import dataclasses
import math

import numpy as np

from tfagents_lite.data.layout import FIRST, INFO, REWARD, TERMINATED, VALID

SAMPLE, LEAST_ROWS, MOST_ENVS = 1024, 64, 16  # of the first steps, by which a task is judged
FINDS, RELAPSE = 32, 256  # good episodes that end a search; bad ones in a row that start another
LONGEST, FADE = 300_000, 0.5  # the steps of a vain search; the share of its length that it fades
SLOW_FADE = 4.0  # where effort costs and rest is free, a young skill needs the bonus for longer
HALF_LIFE = 6000  # steps, of the bonus where time is charged for
FLAT_UNIT = 1e-4  # for rewards that were all 0: so small that the first prize outweighs it


@dataclasses.dataclass(eq=False)
class Curiosity:
    """The size of the novelty bonus. It is set anew every `SAMPLE` steps."""

    is_open: bool = True  # whether a bonus may yet be given
    sample: np.ndarray | None = None  # the first outcomes, until there are enough to judge
    unit: float | None = None  # an everyday reward's size, once they are judged
    highest: float = 0.0  # of the everyday rewards
    lowest: float = 0.0
    news: int = 0  # steps with a penalty of a new size, or an end to paying for time
    prizes: int = 0  # steps with a positive reward
    began: int | None = None  # the step at which this search did
    first: int = 0  # and its first episode
    length: int | None = None  # its steps until it began to fade
    is_resting: bool = False  # it has faded, and returns if the gains stop
    safe_until: int = 0  # an episode before which it does not return
    share: float = 0.0  # of its first size
    weight: float = 0.0  # of the bonus, in the rewards' units; 0 while there is none

    def update(
        self, outcomes: np.ndarray, steps: int, returns: np.ndarray, size: float | None
    ) -> Curiosity:
        """From the `outcomes` of the steps up to `steps`, and all episodes' `returns`."""
        if not self.is_open or (not size and self.unit is None):
            return Curiosity(is_open=False)
        new = copy.copy(self)
        new._observe(outcomes)
        is_due = steps // SAMPLE > (steps - math.prod(outcomes.shape[:2])) // SAMPLE
        if is_due and new.is_open and new.unit is not None and new._wakes(steps, returns):
            new._set_weight(steps, returns, size)
        return new

    def _observe(self, outcomes: np.ndarray) -> None:
        if self.unit is None:
            length = max(math.ceil(SAMPLE / outcomes.shape[1]), LEAST_ROWS)
            width = min(outcomes.shape[1], MOST_ENVS)  # which a load may have changed
            kept = [] if self.sample is None or self.sample.shape[1] != width else [self.sample]
            new, outcomes = np.split(outcomes, [length - sum(map(len, kept))])
            self.sample = sample = np.concatenate([*kept, new[:, :width, :INFO]], dtype=np.float32)
            if len(sample) < length:
                return
            self.sample, (self.unit, self.highest, self.lowest) = None, _judge(sample)
            self._count(sample)
            self.is_open = self.unit > 0 and self.news + self.prizes < FINDS
        self._count(outcomes)

    def _count(self, outcomes: np.ndarray) -> None:
        steps = outcomes[outcomes[..., VALID] > 0]
        rewards, ends = steps[:, REWARD], steps[:, TERMINATED] > 0
        self.news += int(np.sum((rewards < 2 * self.lowest) | (ends & (self.highest < 0))))
        self.prizes += int(np.sum(rewards > 0))

    def _wakes(self, steps: int, returns: np.ndarray) -> bool:
        """False while it goes on resting."""
        if not self.is_resting:
            return True
        if self.news and self.highest < 0:  # where time is charged for, ends are goals
            self.news, self.safe_until = 0, len(returns) + RELAPSE // 4
        if (returns[-RELAPSE:] > 0).any() or len(returns) < self.safe_until:
            return False
        self.is_resting, self.length, self.began = False, None, steps
        self.first, self.news, self.prizes = len(returns), 0, 0
        return True

    def _set_weight(self, steps: int, returns: np.ndarray, size: float | None) -> None:
        self.began = steps if self.began is None else self.began
        # A prize alone may not be worth its cost, and the agent would then give it up.
        age, gains = steps - self.began, int(np.sum(returns[self.first :] > 0))
        is_done = self.news + gains + self.prizes / 256 >= FINDS or age >= LONGEST
        self.length = age if is_done and self.length is None else self.length
        length = math.inf if self.length is None else self.length
        is_effort = self.lowest < self.highest == 0
        fade = min(SLOW_FADE * length, LONGEST) if is_effort else FADE * length
        share = 1.0 if age < length else 1 - (age - length) / fade if length else 0.0
        # Once goals or prizes turn up, they should lead, and the bonus only help.
        share /= (1 + self.news / 8) * (2.5 if self.prizes else 1)
        if self.highest < 0:  # a goal ends the episode, and with it the bonus
            share *= max(1 / (1 + age / HALF_LIFE), 0.2)
        self.share = max(share, 0.0) if size else 0.0
        self.weight = (size or 0.0) * (self.unit or 0.0) * self.share
        if not self.share:  # it may yet fall back into the trap
            goals = self.news if self.highest < 0 else 0
            self.is_open = self.is_resting = bool(gains + goals >= FINDS and size)


def _judge(outcomes: np.ndarray) -> tuple[float, float, float]:
    """The bonus's unit, which is 0 if the rewards are a guide; their highest and their lowest.

    They are no guide if they charge for time alone, or for effort: a cost that one step can
    wholly avoid, whatever the step before it paid.
    """
    rewards = outcomes[..., REWARD].astype(float)
    is_plain = (outcomes[..., VALID] > 0) & (outcomes[..., TERMINATED] == 0) & (rewards <= 0)
    is_pair = is_plain[:-1] & is_plain[1:] & (outcomes[1:, :, FIRST] == 0)
    if is_pair.sum() < SAMPLE / 4:
        return 0.0, 0.0, 0.0
    usual = rewards[is_plain]
    highest, spread = float(usual.max()), float(usual.std())
    share = np.mean(usual == highest)
    if share == 1 or (share >= 0.75 and highest < 0):
        # A charge for time needs no outbidding, but the fear of a rare penalty does.
        unit = max(-0.1 * highest, 0.3 * spread) or FLAT_UNIT
    else:
        can_rest = -highest < 0.03 * spread and -usual.mean() < 2 * spread
        # An agent that learns at every step soon has habits, which its rewards echo.
        was_white = len(rewards) == SAMPLE and _echo(rewards[:257], is_pair[:256]) < 0.15
        is_white = was_white or _echo(rewards, is_pair) < 0.1
        unit = spread * (share < 0.75 and can_rest and is_white)
    return float(unit), highest, float(usual.min())


def _echo(rewards: np.ndarray, is_pair: np.ndarray) -> float:
    """The size of the correlation between one reward and the next."""
    pairs = rewards[:-1][is_pair], rewards[1:][is_pair]
    return abs(np.corrcoef(pairs)[0, 1]) if is_pair.any() and np.ptp(pairs, 1).all() else 1.0
