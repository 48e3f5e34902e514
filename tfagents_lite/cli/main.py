"""The entry point: choose a subcommand, and turn a user's mistake into one line."""

from __future__ import annotations

import contextlib
import importlib
import os
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from absl import flags

from tfagents_lite._version import __version__
from tfagents_lite.cli.parsing import CommandLine, HelpWanted
from tfagents_lite.errors import Error, SettingError
from tfagents_lite.programs.starting import import_tensorflow_quietly

COMMANDS = {
    "solve": "choose, train and check a policy for a task, and write a report",
    "train": "train an agent, evaluate it and save it",
    "evaluate": "score a saved agent, or film it",
    "plot": "draw the learning curves of run folders",
    "export": "write a saved agent's policy as .tflite, .onnx or a SavedModel",
    "check-env": "say what is wrong with an environment",
    "check-device": "try and time each agent on this machine's CPU and GPU",
    "compare": "train agents x environments x seeds and tabulate the scores",
    "tune": "search for an agent's settings, and write the best as a flag file",
    "tune-rule": "search for the parameters of a rule of your own",
}
USAGE = "\n".join([
    "usage: tfagents-lite COMMAND [--flag=value ...]\n",
    *(f"  {name:<12} {purpose}" for name, purpose in COMMANDS.items()),
    "\ntfagents-lite COMMAND --help lists a command's flags.",
])  # fmt: skip
_NEED_TENSORFLOW = ("solve", "train", "evaluate", "export", "check-device")
_FILE_HANDLERS = {"tfagents_lite", "absl", "matplotlib", "PIL"}


class Stopped(KeyboardInterrupt):
    """SIGINT or SIGTERM, by number."""


def main(arguments: Sequence[str] | None = None) -> int:
    """The exit status: 0, 2 for a wrong flag or setting, 1 for another fault, 128 + a signal."""
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name in ("--help", "-h", "help", "--version"):
        print(__version__ if name == "--version" else USAGE)
        return 0
    try:
        if name.replace("_", "-") not in COMMANDS:
            raise SettingError(f"No command {name!r}. Choose from {', '.join(COMMANDS)}.")
        with _as_a_command():
            if name.replace("_", "-") in _NEED_TENSORFLOW:
                import_tensorflow_quietly()
            module = name.replace("-", "_")
            command = importlib.import_module(f"tfagents_lite.cli.commands.{module}")
            return command.run(CommandLine(command.__doc__ or "", rest)) or 0
    except HelpWanted as wanted:
        print(wanted)
        return 0
    except (Error, flags.Error, OSError) as error:
        if not isinstance(error, Error) and _passed_through_users_code(error):
            raise
        text = str(error)
        if isinstance(error, OSError) and error.filename:
            text = f"{error.filename}: {error.strerror}."
        print("error:", *text.split(), file=sys.stderr)
        return 2 if isinstance(error, SettingError | flags.Error) else 1
    except KeyboardInterrupt as stop:
        print("Stopped.", file=sys.stderr)
        return 128 + (stop.args[0] if isinstance(stop, Stopped) else signal.SIGINT)


def _passed_through_users_code(error: Exception) -> bool:
    """A simulator's missing file needs its traceback; a path in a flag does not."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    packages = {frame.f_globals.get("__name__", "").partition(".")[0] for frame in frames}
    return bool(packages - sys.stdlib_module_names - _FILE_HANDLERS)


@contextlib.contextmanager
def _as_a_command() -> Iterator[None]:
    received: list[int] = []

    def stop(number: int, frame: Any) -> None:
        # Supervisors and impatient hands send several, and a second one must not spoil the save.
        received.append(number)
        if len(received) == 1:
            raise Stopped(number)

    def show(message: Any, *where: Any, **more: Any) -> None:
        print("warning:", *str(message).split(), file=sys.stderr)

    with contextlib.ExitStack() as undo:
        undo.enter_context(warnings.catch_warnings())
        warnings.showwarning = show
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                undo.callback(signal.signal, number, signal.signal(number, stop))
        # So that module:Name finds a file in the current folder, as `python -m` would.
        sys.path.append(os.getcwd())
        undo.callback(sys.path.remove, sys.path[-1])
        yield
