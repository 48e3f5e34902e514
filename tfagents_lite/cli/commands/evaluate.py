"""usage: tfagents-lite evaluate RUN_FOLDER_OR_FILE [--episodes=20] [--video=play.gif]

Scores a saved agent's policy on whole episodes, and films one if asked.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tfagents_lite.cli import parsing, saved, values
from tfagents_lite.errors import SettingError
from tfagents_lite.policies import video
from tfagents_lite.policies.scores import Evaluation
from tfagents_lite.settings import checks


def run(line: parsing.CommandLine) -> None:
    line.text("env", None, "an id or module:Id; by default the one it was trained on")
    line.repeated("env_kwargs", "replaces the stored ones: name=value,name=value or a JSON object")
    line.value("episodes", 20, "how many to score", checks.integer())
    line.repeated("cases", values.CASES, values.cases)
    line.repeated("limits", "to judge by, such as cost:1.0; by default the agent's")
    line.value("seed", None, "fixes the episodes", checks.integer(0))
    line.switch("explore", False, "score the exploring policy and not the greedy one")
    line.value("max_steps", None, "cut longer episodes", checks.integer())
    line.text("video", None, "a .gif or .mp4 to write, of one episode")
    line.text("info_keys", None, "to report: NAME,... or NAME=sum,NAME=max,...", values.info_keys)
    line.text("wrappers", None, "Gymnasium's by name, or module:name,...", values.wrappers)
    line.text("opponent", None, "in a game: random, a run folder, a saved agent or a .tflite file")
    saved.define_flags(line)
    paths = line.parse(positional=True)
    if len(paths) != 1:
        raise SettingError("evaluate takes one run folder or saved agent: evaluate PATH.")
    if line["video"]:
        video.check_destination(line["video"])
    overrides = line.given("env_kwargs", "wrappers")
    with saved.open_named(line, paths[0], line["env"], **overrides) as agent:
        saved.require_env(agent)
        options = line.given("seed", "max_steps", "explore")
        scoring = {} if line["cases"] else {"episodes": line["episodes"]}
        scoring |= line.given("episodes", "info_keys", "cases", "limits")
        result = agent.evaluate(opponent=_opponent(line), **scoring, **options)
        print(f"{type(agent).__name__} at step {agent.steps:,}: {describe(result)}")
        for case, earned in zip(result.cases, result.returns, strict=False):
            print(f"{earned:>12.5g}  {case}")
        if line["video"]:
            print(f"Wrote {agent.record(line['video'], **options).path}")


def _opponent(line: parsing.CommandLine) -> Any:
    text = line["opponent"]
    if not text or text == "random" or text.endswith(".tflite"):
        return text or None
    return saved.open_named(line, text, None)


def describe(result: Evaluation) -> str:
    tally = f"; {result.wins} wins, {result.draws} draws, {result.losses} losses"
    parts = [
        f"mean return {result.mean:.5g} +/- {result.std:.3g} over {len(result.returns)} episodes "
        f"(lowest {result.returns.min():.5g}, highest {result.returns.max():.5g})"
        f"{tally if len(result.outcomes) else ''}",
        *(f"mean {key} {_mean(found):.5g}" for key, found in result.info.items()),
        *(
            f"{key} {found.mean:.5g} (limit {result.limits[key]:g}: {found.words})"
            for key, found in result.limit_verdicts.items()
        ),
    ]
    return "; ".join(parts)


def _mean(found: np.ndarray) -> float:
    present = found[~np.isnan(found)]
    return present.mean() if len(present) else np.nan
