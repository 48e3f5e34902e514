"""usage: tfagents-lite check-env --env=module:Id

Plays random actions, and says what is wrong with the environment and how to mend it. The exit
status is 1 for a fault that would stop training, and 0 if there is only advice or nothing to say.
"""

from __future__ import annotations

import warnings

from tfagents_lite.cli import parsing, values
from tfagents_lite.envs.maker import EnvMaker
from tfagents_lite.errors import SettingError, TrainingWarning
from tfagents_lite.programs.starting import import_tensorflow_quietly
from tfagents_lite.settings import checks
from tfagents_lite.training.env_check import check_env


def run(line: parsing.CommandLine) -> None:
    line.text("env", None, "an id, or module:Id for an id, class or factory in that module")
    line.repeated("env_kwargs", "its arguments: name=value,name=value or a JSON object")
    line.text("wrappers", None, "Gymnasium's by name, or module:name,...", values.wrappers)
    line.value("steps", 1000, "how many to play", checks.integer())
    envs = [*line.parse(positional=True), *line.given("env").values()]
    if len(envs) != 1:
        raise SettingError("check-env takes one environment, such as --env=CartPole-v1.")
    if envs[0].startswith("tf/") or ":" in envs[0]:  # these may load TensorFlow
        import_tensorflow_quietly()
    source = EnvMaker(envs[0], line["env_kwargs"], line["wrappers"])
    if not source.tensor_env:
        source.only_batch().close()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", TrainingWarning)  # they are printed below
        findings = check_env(source.factory, steps=line["steps"])
    verdict = "can be trained on, but:" if findings else "passes every check."
    print(f"{source.name} {verdict}", *(f"- {finding}" for finding in findings), sep="\n")
