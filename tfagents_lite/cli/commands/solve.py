"""usage: tfagents-lite solve --env=shop.py:Inventory --minutes=5

Tries the methods that suit the task, and scores the winner on fresh episodes. It writes report.html
and best.agent, the best trained agent, in --directory. The same command then goes on from there.
The exit status is 0 whatever the verdict.
"""

from __future__ import annotations

import time

from tfagents_lite.cli import cluster, hyperparameters, parsing, values
from tfagents_lite.errors import SettingError
from tfagents_lite.experiments import solve
from tfagents_lite.experiments.running.cells import TASK_SETTINGS
from tfagents_lite.system import files


def run(line: parsing.CommandLine) -> None:
    line.text("env", None, "an id, or module:Id for an id, class or factory in that module")
    passed = line.keywords_of(solve, "minutes steps seed processes")
    line.text("baseline", None, "a policy to beat: module:function, or an export", values.named)
    line.repeated(
        "space", "the baseline's parameters to tune: name=(low,high) or name=[choice,...]"
    )
    line.switch("fully_observed", False, "try a planner, although there is no resample()")
    line.repeated("variations", "other env_kwargs to score the winner under: name=[3,8]")
    line.repeated("cases", values.CASES, values.cases)
    line.text("directory", None, "by default a new folder in runs/")
    line.text("export", None, "also write that agent's policy, such as policy.onnx")
    line.text("ray_address", None, "train on this Ray cluster: HOST:PORT or auto")
    classes = hyperparameters.agent_classes("PPO")
    others = [name for name in hyperparameters.all_settings() if name not in TASK_SETTINGS]
    settings = hyperparameters.parse_with_settings(line, classes, without=others)
    if not line["env"]:
        raise SettingError("solve needs --env, and --minutes or --steps.")
    folder = files.local_path(line["directory"] or time.strftime("runs/solve-%Y%m%d-%H%M%S"))
    given = line.given(*passed, "baseline", "space", "fully_observed", "variations", "cases")
    if line["export"]:
        files.require_writable(line["export"])
    with cluster.joined(line["ray_address"]) as backend:
        result = solve(line["env"], directory=folder, backend=backend, **given, **settings)
    print(result)
    result.agent.save(folder / "best.agent")
    result.report(folder / "report.html")
    print(f"Wrote {folder / 'best.agent'} and {folder / 'report.html'}")
    if line["export"]:
        result.agent.export(line["export"])
