"""usage: tfagents-lite compare --agents=A2C,PPO --envs=CartPole-v1 --seeds=10 --directory=results

Trains every agent on every environment with every seed, and prints a Markdown table of the final
greedy policies' scores. A setting goes to each agent that has it.
"""

from __future__ import annotations

import math
from typing import Any

from tfagents_lite.cli import cluster, hyperparameters, parsing, values
from tfagents_lite.errors import SettingError
from tfagents_lite.experiments import compare
from tfagents_lite.reporting import plots
from tfagents_lite.settings import checks


def run(line: parsing.CommandLine) -> None:
    line.text("agents", None, "names or module:Class, with commas between them")
    line.text("envs", None, "ids or module:Id, with commas between them")
    line.value("steps", None, "each run's budget; by default the preset's", checks.integer())
    line.value("seeds", 5, "how many seeds", checks.integer())
    line.value("first_seed", 0, "the first of those seeds", checks.integer(0))
    line.switch("preset", True, "start from tuned settings where they exist")
    line.value("episodes", 20, "evaluation episodes behind each score", checks.integer())
    line.text("solved_at", None, "a score or ENV=SCORE,...; by default Gymnasium's threshold")
    line.path("directory", None, "keeps each finished run; the same command then goes on from it")
    line.path("plot", None, "a picture to write, such as comparison.png")
    line.value("processes", None, "runs at a time; by default one per core", checks.integer(0))
    line.text("ray_address", None, "spread the runs over this Ray cluster: HOST:PORT or auto")
    agents = hyperparameters.agent_classes(line.peek("agents"))
    settings = hyperparameters.parse_with_settings(line, agents, without=["seed"])
    if not agents or not line["envs"]:
        raise SettingError("compare needs --agents and --envs.")
    if line["plot"]:
        plots.check_destination(line["plot"])
    with cluster.joined(line["ray_address"]):
        comparison = compare(
            agents,
            values.names(line["envs"]),
            steps=line["steps"],
            seeds=range(line["first_seed"], line["first_seed"] + line["seeds"]),
            presets=line["preset"],
            episodes=line["episodes"],
            solved_at=_solved_at(line["solved_at"]),
            directory=line["directory"],
            processes=line["processes"],
            backend="ray" if line["ray_address"] else "process",
            **settings,
        )
    print(comparison)
    if line["plot"]:
        comparison.plot(line["plot"])


def _solved_at(text: str | None) -> Any:
    if text is None:
        return None
    if "=" in text:
        return values.keywords("solved_at", [text])
    return values.read("solved_at", text, checks.optional(checks.number(-math.inf)))
