"""Atari games with the standard preprocessing, and the `atari/` ids."""

from __future__ import annotations

import difflib
import math
import re
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from tfagents_lite.errors import EnvError, SettingError, import_extra
from tfagents_lite.settings import checks

PREFIX = "atari/"
RAW_ID = re.compile(r"ALE/\w+(-v\d+)?|\w+NoFrameskip(-v\d+)?")
_FOR_TWO_PLAYERS = {"combat", "joust", "maze_craze", "warlords"}  # ALE exits on loading these
_SCREEN = {"img_height": 210, "img_width": 160, "grayscale": False, "stack_num": 1}


def atari(
    game: str,
    *,
    frame_size: int = 84,
    frame_stack: int = 4,
    frame_skip: int = 4,
    grayscale: bool = True,
    sticky_actions: float = 0.25,
    max_noops: int = 30,
    max_frames: int = 108_000,
    full_action_space: bool = False,
    render_mode: str | None = None,
) -> gymnasium.Env:
    """An Atari game with the standard preprocessing. An episode is a whole game, with raw rewards.

    An agent makes `n_envs` copies of it, exactly as from the id "atari/Pong" and `env_kwargs`.

    Args:
        game: such as "Pong", "space_invaders" or "ALE/Pong-v5".
        frame_skip: the frames for which an action is held. The last two are merged.
        sticky_actions: the probability that a frame repeats the action of the one before.
        max_noops: a game starts with a random number of idle frames, fewer than this.
        max_frames: where a game is truncated.
    """
    given = {
        "frame_size": (frame_size, _between(1, 256)),
        "frame_stack": (frame_stack, _between(1, 64)),
        "frame_skip": (frame_skip, _between(1, 1000)),
        "grayscale": (grayscale, checks.flag),
        "sticky_actions": (sticky_actions, checks.number(0, 1)),
        "max_noops": (max_noops, _between(0, 1000)),
        "max_frames": (max_frames, _between(1, 2**30)),
        "full_action_space": (full_action_space, checks.flag),
    }
    options = {name: checks.checked(name, *pair) for name, pair in given.items()}
    checks.checked("render_mode", render_mode, checks.optional(checks.one_of("rgb_array")))
    return Atari(_rom(game), options, render_mode)


def _between(low: int, high: int) -> checks.Check:
    return lambda value: checks.integer(low)(checks.number(low, high)(value))


def full_id(game: str) -> str:
    return PREFIX + _title(_rom(game))


def _rom(game: Any) -> str:
    if not isinstance(game, str):
        raise SettingError(f'game must be a name such as "Pong"; got {game!r:.80}.')
    known = import_extra("ale_py.roms", "atari").get_all_rom_ids()
    roms = {rom.replace("_", ""): rom for rom in known if rom not in _FOR_TWO_PLAYERS}
    name = re.sub(r"^(ale|atari)/|(noframeskip)?-v\d+$|[_ ]", "", game.lower())
    if name not in roms:
        nearest = [_title(roms[found]) for found in difflib.get_close_matches(name, roms, n=1)]
        advice = f"Did you mean {nearest[0]!r}?" if nearest else 'Name one such as "Pong".'
        raise EnvError(f"There is no Atari game {game!r} for one player. {advice}")
    return roms[name]


def _title(rom: str) -> str:
    return rom.title().replace("_", "")


class Atari(gymnasium.Env):
    """One copy in ale-py's vector environment, which preprocesses in C++ on a thread of its own."""

    spec: EnvSpec
    takes_options = False

    def __init__(self, rom: str, options: dict[str, Any], render_mode: str | None) -> None:
        self._rom, self.options, self.render_mode = rom, options, render_mode
        skip = options["frame_skip"]
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": 60 / skip}
        self.spec = EnvSpec(
            PREFIX + _title(rom),
            f"{__name__}:atari",
            max_episode_steps=math.ceil(options["max_frames"] / skip),
            kwargs={"game": rom, **options},
        )
        self._is_sent = False
        self._screen: Any = None  # None until the first reset
        self._open()
        self.observation_space = self._consoles[0].single_observation_space
        self.action_space = self._consoles[0].single_action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if self._is_sent:
            self._receive()
        if not self._consoles:
            self._open()
        # Only when needed, as a seed reloads the cartridge.
        if seed is not None or self._screen is None:
            seed = int(self.np_random.integers(2**31 - 1))
        results = [console.reset(seed=seed) for console in self._consoles]
        self._screen = results[-1][0]
        return results[0][0][0], {"lives": int(results[0][1]["lives"][0])}

    def send(self, action: Any) -> None:
        """Begin the step that `step` then waits for, so that several games can run at once."""
        if self._screen is None:
            raise gymnasium.error.ResetNeeded("Call reset before step.")
        if not 0 <= action < self.action_space.n:  # type: ignore[attr-defined]
            raise EnvError(f"The action {action} is not in {self.action_space}")
        for console in self._consoles:
            console.send(np.array([action], np.int64))
        self._is_sent = True

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not self._is_sent:
            self.send(action)
        frames, reward, terminated, truncated, info = self._receive()
        flags = bool(terminated[0]), bool(truncated[0])
        return frames[0], float(reward[0]), *flags, {"lives": int(info["lives"][0])}

    def render(self) -> Any:
        return self._screen[0, 0] if self.render_mode and self._screen is not None else None

    def close(self) -> None:
        if self._is_sent:
            self._receive()
        self._consoles: list[Any] = []
        self._screen = None

    def __getstate__(self) -> dict[str, Any]:
        """A copy starts at its next `reset`."""
        return {**vars(self), "_consoles": [], "_screen": None, "_is_sent": False}

    def _receive(self) -> Any:
        self._is_sent = False
        results = [console.recv() for console in self._consoles]
        self._screen = results[-1][0]
        return results[0]

    def _open(self) -> None:
        options = self.options
        arguments = {
            "img_height": options["frame_size"],
            "img_width": options["frame_size"],
            "stack_num": options["frame_stack"],
            "frameskip": options["frame_skip"],
            "maxpool": options["frame_skip"] > 1,
            "grayscale": options["grayscale"],
            "repeat_action_probability": options["sticky_actions"],
            "noop_max": options["max_noops"],
            "max_num_frames_per_episode": options["max_frames"],
            "full_action_space": options["full_action_space"],
            "reward_clipping": False,
        }
        # ale-py shows only what it has preprocessed, so films come from a twin with the same seed.
        make = import_extra("ale_py", "atari").AtariVectorEnv
        views = [{}, _SCREEN] if self.render_mode else [{}]
        self._consoles = [make(self._rom, 1, **{**arguments, **view}) for view in views]
