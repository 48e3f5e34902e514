"""usage: tfagents-lite train --agent=PPO --env=CartPole-v1 --steps=100000 --seed=0
       tfagents-lite train --resume=runs/PPO_CartPole-v1_1

Trains an agent and evaluates its policy. The run folder gets the logs and last.agent, which
is saved periodically, at the end, and on SIGINT or SIGTERM.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import re
import shlex
import sys
from pathlib import Path
from typing import Any

from tfagents_lite import agents
from tfagents_lite.agents.core.agent import Agent, runtime_of
from tfagents_lite.callbacks import Callback, Checkpoint, Evaluate, StopAtReturn
from tfagents_lite.cli import cluster, hyperparameters, parsing, saved
from tfagents_lite.cli.commands.evaluate import describe
from tfagents_lite.errors import SettingError
from tfagents_lite.experiments.running.cells import agent_class
from tfagents_lite.settings import checks, presets
from tfagents_lite.system import files
from tfagents_lite.training.reporting.progress import verbosity

DEFAULT_AGENT, DEFAULT_STEPS = "A2C", 100_000


def run(line: parsing.CommandLine) -> None:
    _define_flags(line)
    classes = hyperparameters.agent_classes(line.peek("agent"))
    if len(classes) > 1:
        raise SettingError("train takes one --agent; the compare command takes several.")
    if not (is_setting := any("explore" in cls.declared for cls in classes)):
        line.switch("explore", False, "evaluate the exploring policy and not the greedy one")
    settings = hyperparameters.parse_with_settings(line, classes)
    explore = not is_setting and line["explore"]
    if line["ray_address"]:
        settings.setdefault("worker_backend", "ray")
    checkpoint = None
    if line["resume"] is not None:
        if not (source := line["resume"] or line["log_dir"]):
            raise SettingError("--resume needs a run folder: --resume=FOLDER, or --log_dir.")
        checkpoint = saved.find(source)
    folder = _named_folder(line["log_dir"], checkpoint)
    with contextlib.ExitStack() as stack:
        stack.enter_context(cluster.joined(line["ray_address"]))
        if checkpoint:
            agent, budget = _resume(line, checkpoint, classes, settings), None
        else:
            agent, budget = _start(line, (classes or [agent_class(DEFAULT_AGENT)])[0], settings)
            budget = agent.budget or budget
        recorder = runtime_of(stack.enter_context(agent)).recorder
        total = recorder.budget = line["steps"] or budget or recorder.budget  # saved for --resume
        if total is None:
            raise SettingError(
                f"{checkpoint} is at step {agent.steps:,}; give the total to reach as --steps."
            )
        if line["ray_address"] and not agent.workers:
            raise SettingError("--ray_address runs rollout workers on Ray; add --workers=N.")
        _fit(line, agent, total, folder, explore)
        if line["episodes"]:
            result = agent.evaluate(episodes=line["episodes"], explore=explore)
            print(f"Final evaluation: {describe(result)}")


def _define_flags(line: parsing.CommandLine) -> None:
    count, whole = checks.integer(), checks.integer(0)
    line.text(
        "agent", None, "A2C (default), PPO, DQN, NStepQ, GaussianQ, SAC, SHAC, TD3, module:Class"
    )
    line.text("env", None, "an id, or module:Id for an id, class or factory in that module")
    line.value("steps", None, f"train until this total: the preset's, or {DEFAULT_STEPS:,}", count)
    line.switch("preset", True, "start from tuned settings, if this agent and env have them")
    line.text("log_dir", None, "the run folder; by default a new one in runs/")
    pairs = itertools.pairwise([*line.words, "--"])  # absl has no flag with an optional value
    line.words = [word + "=" * (word == "--resume" and after[:2] == "--") for word, after in pairs]
    line.text("resume", None, "go on from this run folder or file; alone, from --log_dir")
    line.value("checkpoint_every", 50_000, f"steps between saves of {saved.LAST}", count)
    line.switch("save_replay", True, f"keep the replay buffer in {saved.LAST}")
    line.value("evaluate_every", None, f"steps between evaluations that keep {saved.BEST}", count)
    line.value("episodes", 20, "episodes per evaluation; 0 skips the final one", whole)
    line.value(
        "stop_at",
        None,
        "stop at this mean return: of an evaluation with --evaluate_every, else of training",
        checks.number(-math.inf),
    )
    line.value("verbose", "auto", "0 for no progress, 1 for a bar, 2 for ten lines", verbosity)
    line.text("ray_address", None, "run the --workers on this Ray cluster: HOST:PORT or auto")


def _start(
    line: parsing.CommandLine, cls: type[Agent], settings: dict[str, Any]
) -> tuple[Agent, int]:
    if not (env := line["env"]):
        raise SettingError("train needs --env, such as --env=CartPole-v1, or --resume.")
    found = line["preset"] and presets.find(cls.__name__, env, settings)
    if found and found.env != env and any(map(settings.get, ("env_kwargs", "wrappers", "network"))):
        found = None  # those were written for the environment as it is named
    if not found:
        return cls(env, **settings), DEFAULT_STEPS
    preset = f"the preset for {cls.__name__} on {found.env}"
    try:
        agent = cls(found.env, **found.settings)
    except SettingError as clash:  # a new preset must not stop a command that ran without it
        agent = cls(env, **settings)
        _say(f"Using the defaults, because your flags do not fit {preset}: {clash}")
        return agent, DEFAULT_STEPS
    _say(f"Using {preset}, tuned for {found.steps:,} steps. --nopreset uses the defaults.")
    return agent, found.steps


def _resume(
    line: parsing.CommandLine, path: Path, classes: list[type[Agent]], settings: dict[str, Any]
) -> Agent:
    agent = agents.load(path, line["env"], **settings)
    if classes and type(agent) is not classes[0]:
        raise SettingError(f"{path} holds {type(agent).__name__}, not {classes[0].__name__}.")
    saved.require_env(agent)
    return agent


def _named_folder(log_dir: str | None, checkpoint: Path | None) -> Path | None:
    if not log_dir:
        return checkpoint.parent if checkpoint and checkpoint.name == saved.LAST else None
    last = files.local_path(log_dir) / saved.LAST
    files.require_writable(last)
    if last.exists() and not (checkpoint and last.samefile(checkpoint)):
        raise SettingError(
            f"{log_dir} already holds a run. Add --resume, or choose another --log_dir."
        )
    return last.parent


def _new_folder(agent: Agent) -> Path:
    stem = re.sub(r"[^\w-]", "_", f"{type(agent).__name__}_{runtime_of(agent).maker.name}")
    Path("runs").mkdir(exist_ok=True)
    numbers = itertools.count(1)
    while True:
        # Making the folder claims it, also against a command started in the same moment.
        with contextlib.suppress(FileExistsError):
            (folder := Path("runs", f"{stem}_{next(numbers)}")).mkdir()
            return folder


def _fit(
    line: parsing.CommandLine, agent: Agent, total: int, folder: Path | None, explore: bool
) -> None:
    if agent.steps >= total:
        _say(f"This run is at step {agent.steps:,} already. A higher --steps trains it further.")
        return
    folder = folder or _new_folder(agent)
    callbacks: list[Callback] = []
    if every := line["evaluate_every"]:
        options = {"episodes": line["episodes"] or 20, "stop_at": line["stop_at"]}
        callbacks += [Evaluate(every, best_path=folder / saved.BEST, explore=explore, **options)]
    elif line["stop_at"] is not None:
        callbacks += [StopAtReturn(line["stop_at"])]
    last = Checkpoint(folder / saved.LAST, line["checkpoint_every"], replay=line["save_replay"])
    _say(f"{agent!r}: training to step {total:,} in {folder}")
    try:
        agent.fit(
            total - agent.steps,
            callbacks=[*callbacks, last],
            log_dir=folder,
            verbose=line["verbose"],
        )
    finally:
        if last.saved:
            _say(f"Saved {last.saved} at step {agent.steps:,}.")
        if last.saved and isinstance(sys.exc_info()[1], KeyboardInterrupt):
            kept = line.spelled(*(name for name in line if name not in ("resume", "log_dir")))
            _say(f"To go on: tfagents-lite train {shlex.join([*kept, f'--resume={folder}'])}")


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
