"""The candidates of one race, and their agents, which a folder keeps for a second call."""

from __future__ import annotations

import contextlib
import json
from pathlib import Path
from typing import Any

from tfagents_lite.errors import LoadError, SettingError
from tfagents_lite.experiments.running import documents, migrations, store
from tfagents_lite.experiments.running.identity import Sample, fingerprint
from tfagents_lite.experiments.running.runs import Result
from tfagents_lite.experiments.running.spending import Account
from tfagents_lite.experiments.solving.candidates import Candidate
from tfagents_lite.experiments.solving.probing import persistently
from tfagents_lite.experiments.solving.task import Task

ROSTER = "race.json"
_ENTRY = ("label", "agent", "settings", "on_baseline", "is_needed", "is_out")
_PROGRESS = ("score", "excess", "scored_steps", "length", "curve", "is_improving", "warnings")
_THE_TASK = ("env", "env_kwargs", "wrappers", "limits", "items")
# Parts of a fingerprint that a meter changes. One call may count steps, and the next not.
_METERED = ("env", "env_kwargs", "the classes of task", "the spec of task")
_SAMPLE = Sample(episodes=1, max_steps=20)  # small, as steps may be expensive


class Roster:
    """It starts with the candidates in `folder`, if any. `task` is `stated` under any meter."""

    def __init__(self, stated: Task, task: Task, folder: Path | None, account: Account) -> None:
        self._task, self._folder, self.seed = task, folder, task.seed
        self.tuned: dict[str, Any] = {}  # the rule's "parameters", and the "space" they are from
        self._rule = task.baseline
        self.enter([])
        if folder is None:
            return
        conditions = store.conditions(stated.cell("", "PPO", {}))
        self._conditions = store.outlined({name: conditions[name] for name in _THE_TASK})
        if (path := folder / ROSTER).exists():
            kept = documents.read(path, "conditions", "seed", "candidates")
            if any(folder.glob("task/*/seed-*.json")):
                store.require_conditions(folder, [kept["conditions"]], self._conditions, {})
                self.seed, self.tuned = kept["seed"], kept.get("tuned", {})
                self._enter_stored(path, kept["candidates"])
        cells, given = [task.cell("", "PPO", {})], (stated.env, stated.making)
        parts = persistently(lambda: fingerprint(cells, _SAMPLE, stated=given), account)
        now = {name: digest for name, digest in parts.items() if name not in _METERED}
        if not path.exists():
            self._adopt(folder)
        store.require_identity(folder, bool(self.candidates), now)
        self.write()

    def build_on(self, rule: Any, tuned: dict[str, Any]) -> None:
        """Candidates build on this tuned rule. A folder keeps parameters that JSON can hold."""
        self._rule, self.tuned = rule, {}
        with contextlib.suppress(TypeError):
            self.tuned = tuned if json.loads(json.dumps(tuned)) == tuned else {}
        self.enter(self.candidates)

    def enter(self, candidates: list[Candidate]) -> None:
        self.candidates, self.cells = candidates, {}
        for own in candidates:
            settings = own.settings | self.rule_of(own)
            self.cells[own.label] = self._task.cell(own.label, own.agent, settings)
        self._store = store.Store(self._folder, [*self.cells.values()])

    def rule_of(self, own: Candidate) -> dict[str, Any]:
        """The setting that its agent needs to be made or loaded."""
        return {"baseline": self._rule} if own.on_baseline else {}

    def has_agent(self, own: Candidate) -> bool:
        return self.seed in self._store.results[self.cells[own.label]]

    def saved(self, own: Candidate) -> bytes | None:
        return self._store.saved(self.cells[own.label], self.seed)

    def keep(self, own: Candidate, result: Result) -> None:
        """A leg that had no trial leaves the last score standing."""
        self.write()
        result = {name: getattr(own, name) for name in _PROGRESS} | result
        self._store.keep(self.cells[own.label], result)
        _update(own, result)

    def write(self) -> None:
        if self._folder:
            entries = [{name: getattr(own, name) for name in _ENTRY} for own in self.candidates]
            content = {"conditions": self._conditions, "seed": self.seed, "candidates": entries}
            documents.write(self._folder / ROSTER, {**content, "tuned": self.tuned})

    def _enter_stored(self, path: Path, entries: list[Result]) -> None:
        try:
            self.enter([Candidate(**entry) for entry in entries])
        except TypeError as error:
            raise documents.damaged(path, error) from error
        for own in filter(self.has_agent, self.candidates):
            _update(own, self._store.results[self.cells[own.label]][self.seed])

    def _adopt(self, folder: Path) -> None:
        """An older folder tells its task only by the spaces of its agents."""
        older = [(Candidate(**entry), result) for entry, result in migrations.candidates(folder)]
        self.enter([own for own, _ in older])
        for own, result in older:
            if result:
                try:
                    self.cells[own.label].open(result["agent"]).close()
                except LoadError as error:
                    raise SettingError(f"{folder} is for another task. {error}") from error
                progress = {**result, "seed": self.seed, "scored_steps": result["trained_steps"]}
                self._store.keep(self.cells[own.label], progress)
                _update(own, progress)


def _update(own: Candidate, result: Result) -> None:
    own.steps = result["trained_steps"]
    for name in result.keys() & _PROGRESS:
        setattr(own, name, result[name])
