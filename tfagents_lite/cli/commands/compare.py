"""usage: tfagents-lite compare --agents=A2C,PPO --envs=CartPole-v1 --seeds=10 --directory=results

Trains every agent on every environment with every seed, and prints a Markdown table of the final
policies' scores. A setting goes to each agent that has it.
"""

from __future__ import annotations

import functools
import math

from tfagents_lite.cli import cluster, hyperparameters, parsing, values
from tfagents_lite.errors import SettingError
from tfagents_lite.experiments import compare
from tfagents_lite.settings import checks


def run(line: parsing.CommandLine) -> None:
    line.text("agents", None, "names or module:Class, with commas between them")
    line.text("policies", None, "fixed rows: random, exported files or module:function")
    line.text("envs", None, "ids or module:Id, with commas between them")
    passed = line.keywords_of(compare, "steps episodes explore keep_agents processes")
    line.value("seeds", 5, "how many seeds", checks.integer())
    line.value("first_seed", 0, "the first of those seeds", checks.integer(0))
    line.switch("preset", True, "start from tuned settings where they exist")
    other = values.per_name("evaluate_on", str)
    line.text("evaluate_on", None, "another environment to score on, or ENV=OTHER,...", other)
    number = functools.partial(values.read, "solved_at", check=checks.number(-math.inf))
    scores = values.per_name("solved_at", number)
    line.text("solved_at", None, "a score or ENV=SCORE,...; by default Gymnasium's", scores)
    cluster.define_run_flags(line)
    agents = hyperparameters.agent_classes(line.peek("agents"))
    settings = hyperparameters.parse_with_settings(line, agents, without=["seed"])
    policies = [values.named(name) for name in values.names(line["policies"])]
    if not (agents or policies) or not line["envs"]:
        raise SettingError("compare needs --agents and --envs.")
    with cluster.joined(line["ray_address"]) as backend:
        comparison = compare(
            [*agents, *policies],
            values.names(line["envs"]),
            seeds=range(line["first_seed"], line["first_seed"] + line["seeds"]),
            presets=line["preset"],
            backend=backend,
            **line.given(*passed, "cases", "directory", "evaluate_on", "solved_at"),
            **settings,
        )
    print(comparison)
    if line["plot"]:
        comparison.plot(line["plot"])
