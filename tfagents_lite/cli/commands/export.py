"""usage: tfagents-lite export RUN_FOLDER_OR_FILE policy.tflite

Writes a saved agent's policy as a .tflite or .onnx file or, by any other name, a SavedModel.
"""

from __future__ import annotations

from tfagents_lite.cli import parsing, saved
from tfagents_lite.errors import SettingError
from tfagents_lite.settings import checks


def run(line: parsing.CommandLine) -> None:
    line.text("output", None, "what to write, in place of the second argument")
    line.switch("explore", False, "write the exploring policy and not the greedy one")
    line.value("max_items", None, "the most rows that it takes in a set", checks.integer())
    saved.define_flags(line)
    paths = [*line.parse(positional=True), *line.given("output").values()]
    if len(paths) != 2:
        raise SettingError("export takes a saved agent and what to write: export PATH x.tflite.")
    with saved.open_named(line, paths[0], None) as agent:
        agent.export(paths[1], explore=line["explore"], max_items=line["max_items"])
    print(f"Wrote {paths[1]}")
