"""Candidates train in rounds, and after each round the worse half drops out."""

from __future__ import annotations

import dataclasses
import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tfagents_lite.errors import LoadError
from tfagents_lite.experiments import store
from tfagents_lite.experiments.cells import make_cells
from tfagents_lite.experiments.executors import Executor, Job
from tfagents_lite.experiments.solving.legs import Leg
from tfagents_lite.experiments.solving.probing import Candidate, Probe
from tfagents_lite.experiments.solving.task import Task
from tfagents_lite.system import files

LONGEST_LEG, SHORTEST_LEG = 60.0, 4.0  # seconds; a kill loses no more than one leg
SCORING_SHARE, MOST_EPISODES = 0.08, 1000  # of a leg
OVERHEAD = 1e-4  # seconds for acting on a step


class Race:
    """With a `folder`, it goes on with the candidates that are kept there."""

    def __init__(
        self, task: Task, found: Probe, entrants: list[Candidate], folder: Path | None
    ) -> None:
        self._task, self._found, self._folder = task, found, folder
        self.candidates, self.saved = entrants, dict[str, bytes]()
        if folder and (path := folder / "candidates.json").exists():
            try:
                kept = store.read(path, "candidates")["candidates"]
                self.candidates = [Candidate(**fields) for fields in kept]
            except TypeError as error:
                raise LoadError(f"{path} is damaged ({error}). Delete it to go on.") from error
            paths = {own.label: self._path(own) for own in self.candidates if own.steps}
            self.saved = {label: x.read_bytes() for label, x in paths.items() if x.exists()}
        agents = {
            own.label: (own.agent, {**own.settings, **task.settings}) for own in self.candidates
        }
        cells = make_cells(agents, {found.name: task.env}, {}, 1, None, use_presets=False)
        self.cells = {cell.label: cell for cell in cells}
        self.used = 0

    def ranked(self) -> list[Candidate]:
        """Those still in. Limits come before returns, and among equals the likelier kind."""
        live = (own for own in self.candidates if not own.is_out)
        # One that still searches is no worse than one that has learnt to do nothing.
        return sorted(live, key=lambda own: (own.excess, -max(own.score, self._found.floor)))

    def run(
        self, executor: Executor, deadline: float, steps: float, show: Callable[[str], None]
    ) -> None:
        # Time is spent on every core anyway, but steps are better spent on one.
        fewest = executor.size if steps == math.inf else 1
        while True:
            live = self.ranked()
            rounds = 1 + max(math.ceil(math.log2(len(live) / fewest)), 0)
            seconds = (deadline - time.monotonic()) / rounds
            self._round(executor, seconds, (steps - self.used) / rounds, rounds > 1, show)
            if rounds == 1:
                return
            for own in self.ranked()[math.ceil(len(live) / 2 / fewest) * fewest :]:  # no idle core
                own.is_out = True

    def _round(
        self,
        executor: Executor,
        seconds: float,
        steps: float,
        may_overrun: bool,
        show: Callable[[str], None],
    ) -> None:
        """Legs for all who are still in, until next to nothing is left of the time or the steps."""
        end, most = time.monotonic() + seconds, self.used + steps
        turns = math.ceil(len(self.ranked()) / executor.size)
        while not self.saved or (
            end - time.monotonic() > SHORTEST_LEG * turns and most - self.used >= 0.1 * steps > 0
        ):
            live, before = self.ranked(), sum(own.steps for own in self.candidates)
            length = min((end - time.monotonic()) / turns, LONGEST_LEG)
            jobs = self._jobs(live, length, (most - self.used) / len(live), end, may_overrun)
            for index, leg in executor.run(jobs):
                self._keep(index, leg)
                own = leg.candidate
                score = f", score {own.score:.4g}" if own.score > -math.inf else ""
                show(f"{own.label}: {own.steps:,} steps{score}")
                if leg.was_interrupted:
                    raise KeyboardInterrupt
            if sum(own.steps for own in self.candidates) == before:
                return

    def _jobs(
        self, live: list[Candidate], length: float, allowance: float, end: float, may_overrun: bool
    ) -> Iterator[Job]:
        found, trial = self._found, None
        step_seconds = found.step_seconds + OVERHEAD
        if len(live) > 1:
            room = SCORING_SHARE * min(allowance, length / step_seconds)
            episodes = int(min(max(room / found.longest, 2), MOST_EPISODES))
            longest = int(min(max(found.longest, room / episodes), allowance / 4 / episodes)) or 1
            trial = {"episodes": episodes, "max_steps": longest, "seed": self._task.seed + 1}
        for own in live:  # each is made only as it can start, so it knows the time that is left
            cell, saved = self.cells[own.label], self.saved.get(own.label)
            # A candidate that is slow to compile must not drop out before it has trained.
            is_owed = may_overrun and saved is None and time.monotonic() < end + length
            seconds = length if is_owed else min(length, end - time.monotonic())
            seconds *= 1 - SCORING_SHARE * bool(trial)
            if seconds > 0 or not self.saved:
                leg = Leg(
                    self._task, cell, own, saved, seconds, is_owed * seconds / 3, allowance, trial
                )
                yield Job(self.candidates.index(own), leg.run, [cell])

    def _keep(self, index: int, leg: Leg) -> None:
        own = self.candidates[index] = leg.candidate
        assert leg.saved
        self.saved[own.label], self.used = leg.saved, self.used + leg.used
        if self._folder:
            with files.replacing(self._path(own)) as file:
                file.write(leg.saved)
            content: Any = [*map(dataclasses.asdict, self.candidates)]
            store.write(self._folder / "candidates.json", {"candidates": content})

    def _path(self, own: Candidate) -> Path:
        assert self._folder
        return self._folder / f"candidate-{self.candidates.index(own) + 1}.agent"
