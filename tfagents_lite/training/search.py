"""When the rewards show no way forward, a bonus for novelty does, until a reward is found."""

from __future__ import annotations

import base64
import math
from typing import Any

import numpy as np

from tfagents_lite.data.layout import FIRST, INFO, REWARD, TERMINATED, VALID
from tfagents_lite.parts.exploration import Novelty
from tfagents_lite.reporting.history import tables
from tfagents_lite.system.interrupts import uninterrupted
from tfagents_lite.training.callback import Callback, Logs

SAMPLE, LEAST_ROWS, MOST_ENVS = 1024, 64, 16  # of the first steps, by which a task is judged
FINDS, RELAPSE = 32, 256  # good episodes that end a search; bad ones in a row that start another
LONGEST, FADE = 300_000, 0.5  # the steps of a vain search; the share of its length that it fades
SLOW_FADE = 4.0  # where effort costs and rest is free, a young skill needs the bonus for longer
HALF_LIFE = 6000  # steps, of the bonus where time is charged for
FLAT_UNIT = 1e-4  # for rewards that were all 0: so small that the first prize outweighs it


class Search(Callback):
    """Its state is in the agent's `progress`, so that a run may be cut and saved anywhere."""

    def __init__(self, runtime: Any) -> None:
        self._runtime = runtime

    @property
    def every(self) -> int:  # type: ignore[override]
        return SAMPLE if self._notes.get("is_open", self._is_wanted) else 2**62

    def observe(self, outcomes: np.ndarray) -> None:
        notes = self._notes
        if not notes.setdefault("is_open", self._is_wanted):
            return
        if "unit" not in notes:
            length = max(math.ceil(SAMPLE / outcomes.shape[1]), LEAST_ROWS)
            width = min(outcomes.shape[1], MOST_ENVS)  # which a load may have changed
            kept = base64.b64decode(notes.pop(f"sample of {width}", ""))
            sample = np.frombuffer(kept, np.float32).reshape(-1, width, INFO)
            new, outcomes = np.split(outcomes, [length - len(sample)])
            sample = np.concatenate([sample, new[:, :width, :INFO]], dtype=np.float32)
            if len(sample) < length:
                notes[f"sample of {width}"] = base64.b64encode(sample.tobytes()).decode()
                return
            notes.update(_judge(sample))
            notes["news"], notes["prizes"] = _count(sample, notes)
            notes["is_open"] = notes["unit"] > 0 and notes["news"] + notes["prizes"] < FINDS
        news, prizes = _count(outcomes, notes)
        notes.update(news=notes["news"] + news, prizes=notes["prizes"] + prizes)

    def on_period(self, logs: Logs) -> None:
        notes, runtime = self._notes, self._runtime
        if not (notes.get("is_open") and "unit" in notes):
            return
        episodes = tables(runtime.recorder.history)["episodes"]
        if notes.get("is_resting"):
            if notes["news"] and notes["highest"] < 0:  # where time is charged for, ends are goals
                notes.update(news=0, safe_until=len(episodes) + RELAPSE // 4)
            has_gains = (episodes.column("return", -RELAPSE) > 0).any()
            if has_gains or len(episodes) < notes.get("safe_until", 0):
                return
            del notes["is_resting"], notes["length"]
            notes.update(began=runtime.steps, first=len(episodes), news=0, prizes=0)
        age = runtime.steps - notes.setdefault("began", runtime.steps)
        # A prize alone may not be worth its cost, and the agent would then give it up.
        gains = np.count_nonzero(episodes.column("return", notes.get("first", 0)) > 0)
        if notes["news"] + gains + notes["prizes"] / 256 >= FINDS or age >= LONGEST:
            notes.setdefault("length", age)
        length = notes.get("length", math.inf)
        is_effort = notes["lowest"] < notes["highest"] == 0
        fade = min(SLOW_FADE * length, LONGEST) if is_effort else FADE * length
        share = 1.0 if age < length else 1 - (age - length) / fade if length else 0.0
        # Once goals or prizes turn up, they should lead, and the bonus only help.
        share /= (1 + notes["news"] / 8) * (2.5 if notes["prizes"] else 1)
        if notes["highest"] < 0:  # a goal ends the episode, and with it the bonus
            share *= max(1 / (1 + age / HALF_LIFE), 0.2)
        with uninterrupted():
            if share <= 0 or not self._is_wanted:
                self.end()
                goals = notes["news"] if notes["highest"] < 0 else 0
                if gains + goals >= FINDS and self._is_wanted:  # it may yet fall back into the trap
                    self._notes.update(notes, is_on=False, is_resting=True)
                return
            if runtime.context.novelty is None:
                with runtime.on_device():
                    runtime.context.novelty, notes["is_on"] = Novelty(runtime.codec), True
                runtime.recompile()
            runtime.context.novelty.weight.assign(runtime.agent.curiosity * notes["unit"] * share)
        logs["curiosity"] = share

    def end(self) -> None:
        context = self._runtime.context
        context.progress["search"] = {"is_open": False}
        if context.novelty:
            context.novelty = None
            self._runtime.recompile()

    @property
    def _notes(self) -> dict[str, Any]:
        return self._runtime.context.progress.setdefault("search", {})

    @property
    def _is_wanted(self) -> bool:
        return bool(self._runtime.agent.curiosity)


def _judge(outcomes: np.ndarray) -> dict[str, float]:
    """The range of everyday rewards, and the bonus's `unit`, which is 0 if they are a guide.

    They are no guide if they charge for time alone, or for effort: a cost that one step can
    wholly avoid, whatever the step before it paid.
    """
    rewards = outcomes[..., REWARD].astype(float)
    is_plain = (outcomes[..., VALID] > 0) & (outcomes[..., TERMINATED] == 0) & (rewards <= 0)
    is_pair = is_plain[:-1] & is_plain[1:] & (outcomes[1:, :, FIRST] == 0)
    if is_pair.sum() < SAMPLE / 4:
        return {"unit": 0.0, "highest": 0.0, "lowest": 0.0}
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
    return {"unit": float(unit), "highest": highest, "lowest": float(usual.min())}


def _echo(rewards: np.ndarray, is_pair: np.ndarray) -> float:
    """The size of the correlation between one reward and the next."""
    pairs = rewards[:-1][is_pair], rewards[1:][is_pair]
    return abs(np.corrcoef(pairs)[0, 1]) if is_pair.any() and np.ptp(pairs, 1).all() else 1.0


def _count(outcomes: np.ndarray, notes: dict[str, Any]) -> tuple[int, int]:
    """Steps with a penalty of a new size or an end to paying for time, and those with a prize."""
    steps = outcomes[outcomes[..., VALID] > 0]
    rewards, ends = steps[:, REWARD], steps[:, TERMINATED] > 0
    is_news = (rewards < 2 * notes["lowest"]) | (ends & (notes["highest"] < 0))
    return int(is_news.sum()), int((rewards > 0).sum())
