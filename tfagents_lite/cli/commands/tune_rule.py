"""usage: tfagents-lite tune-rule --rule=shop.py:order --env=shop.py:Shop --steps=100000
                               --space="level=(0,60) cap=(1,12)"

Searches for a rule's parameters, and compares the best with the untuned rule on fresh episodes.
The exit status is 0 whatever the verdict.
"""

from __future__ import annotations

import json

from tfagents_lite.cli import parsing, values
from tfagents_lite.errors import SettingError
from tfagents_lite.experiments import tune_rule
from tfagents_lite.system import files


def run(line: parsing.CommandLine) -> None:
    line.text("rule", None, "a function or a class, as module:name", values.imported)
    line.text("env", None, "an id, or module:Id for an id, class or factory in that module")
    line.repeated("space", "name=(low,high) or name=[choice,...], for each parameter")
    passed = line.keywords_of(tune_rule, "steps minutes seed")
    line.repeated("limits", "to keep, such as cost:1.0")
    line.repeated("env_kwargs", "its arguments: name=value,name=value or a JSON object")
    line.text("wrappers", None, "Gymnasium's by name, or module:name,...", values.wrappers)
    line.text("opponent", None, "in a game: random, module:function or an export", values.named)
    line.text("output", None, "a JSON file to write the parameters to")
    line.parse()
    if not (line["rule"] and line["env"] and line["space"]):
        raise SettingError("tune-rule needs --rule, --env, --space, and --steps or --minutes.")
    if line["output"]:
        files.require_writable(line["output"])
    given = line.given(*passed, "space", "limits", "env_kwargs", "wrappers", "opponent")
    result = tune_rule(line["rule"], line["env"], **given)
    print(result)
    if line["output"]:
        with files.replacing(line["output"]) as file:
            file.write(f"{json.dumps(result.parameters, indent=2)}\n".encode())
        print(f"Wrote {line['output']}")
