"""usage: tfagents-lite tune --agent=PPO --env=CartPole-v1 --steps=100000 --directory=search
       tfagents-lite train --flagfile=search/best.flags

Searches for settings, reruns the best few and the defaults on fresh seeds, and writes the winner as
a flag file. A setting that is given as a flag is fixed.
"""

from __future__ import annotations

from typing import Any

from tfagents_lite.cli import cluster, hyperparameters, parsing, values
from tfagents_lite.errors import SettingError
from tfagents_lite.experiments import tune
from tfagents_lite.system import files


def run(line: parsing.CommandLine) -> None:
    line.text("agent", None, "a name, or module:Class")
    line.text("env", None, "an id or module:Id; several, with commas, get one setting for all")
    names = "steps trials seeds seed episodes explore prune timeout processes"
    passed = [*line.keywords_of(tune, names), "cases", "directory", "space"]
    line.repeated("space", "name=(low,high), name=[choice,...] or module:name", _space)
    line.text("output", None, "the flag file; by default best.flags, in --directory if given")
    cluster.define_run_flags(line)
    classes = hyperparameters.agent_classes(line.peek("agent"))
    fixed = hyperparameters.parse_with_settings(line, classes, without=["seed"])
    if len(classes) != 1 or not (envs := values.names(line["env"])):
        raise SettingError("tune needs one --agent, and --env.")
    output = line["output"] or files.local_path(line["directory"] or ".") / "best.flags"
    files.require_writable(output)
    with cluster.joined(line["ray_address"]) as backend:
        result = tune(classes[0], envs, backend=backend, **line.given(*passed), **fixed)
    print(result.finals, "", result, sep="\n")
    found = {name: value for name, value in result.best.items() if name not in fixed}
    flags = [
        *line.spelled("agent", *["env"] * (len(envs) == 1), *fixed),
        *(f"--{name}={hyperparameters.spell(value)}" for name, value in found.items()),
        f"--steps={line['steps']}",
        "--nopreset",
    ]
    with files.replacing(output) as file:
        file.write(parsing.flag_file(flags).encode())
    print(f"Wrote {output}, for tfagents-lite train --flagfile")
    if line["plot"]:
        result.plot(line["plot"])


def _space(texts: list[str]) -> Any:
    if len(texts) == 1 and "=" not in texts[0] and "{" not in texts[0] and ":" in texts[0]:
        return values.imported(texts[0])
    return values.keywords("space", texts) or None
