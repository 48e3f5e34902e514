"""usage: tfagents-lite compare --agents=A2C,PPO --envs=CartPole-v1 --seeds=10 --directory=results

Trains every agent on every environment with every seed, and prints a Markdown table of the final
policies' scores. A setting goes to each agent that has it.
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
    line.text("policies", None, "fixed rows: random, exported files or module:function")
    line.text("envs", None, "ids or module:Id, with commas between them")
    line.value("steps", None, "each run's budget; by default the preset's", checks.integer())
    line.value("seeds", 5, "how many seeds", checks.integer())
    line.value("first_seed", 0, "the first of those seeds", checks.integer(0))
    line.switch("preset", True, "start from tuned settings where they exist")
    line.text("evaluate_on", None, "another environment to score on, or ENV=OTHER,...")
    line.text("solved_at", None, "a score or ENV=SCORE,...; by default Gymnasium's threshold")
    line.switch("keep_agents", False, "save each run's agent in --directory")
    cluster.define_run_flags(line)
    agents = hyperparameters.agent_classes(line.peek("agents"))
    settings = hyperparameters.parse_with_settings(line, agents, without=["seed"])
    policies = [values.policy(name) for name in values.names(line["policies"])]
    if not (agents or policies) or not line["envs"]:
        raise SettingError("compare needs --agents and --envs.")
    if line["plot"]:
        plots.check_destination(line["plot"])
    other, passed = line["evaluate_on"], "steps episodes explore directory keep_agents processes"
    with cluster.joined(line["ray_address"]) as backend:
        comparison = compare(
            [*agents, *policies],
            values.names(line["envs"]),
            seeds=range(line["first_seed"], line["first_seed"] + line["seeds"]),
            presets=line["preset"],
            evaluate_on=values.keywords("evaluate_on", [other]) if "=" in (other or "") else other,
            solved_at=_solved_at(line["solved_at"]),
            backend=backend,
            **{name: line[name] for name in passed.split()},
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
