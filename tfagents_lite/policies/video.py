"""Films of a policy."""

from __future__ import annotations

import base64
import contextlib
import dataclasses
import itertools
import math
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from gymnasium.vector import VectorEnv

from tfagents_lite.envs import native
from tfagents_lite.envs.batches import EnvBatch
from tfagents_lite.errors import EnvError, SettingError, first_line, import_extra
from tfagents_lite.policies.episodes import Episodes
from tfagents_lite.policies.playing import Watcher, play
from tfagents_lite.policies.simulator import Simulator
from tfagents_lite.system.files import local_path, replacing
from tfagents_lite.system.quiet import quiet_stderr

MAX_GIF_FPS = 25  # viewers slow faster GIFs down
AddFrame = Callable[[np.ndarray], None]


@dataclasses.dataclass(frozen=True)
class Video:
    """A written film. As the last value of a notebook cell it plays inline."""

    path: Path

    def __fspath__(self) -> str:
        return str(self.path)

    def _repr_html_(self) -> str:
        data = base64.b64encode(self.path.read_bytes()).decode()
        if self.path.suffix.lower() == ".gif":
            return f'<img src="data:image/gif;base64,{data}" alt="the policy playing">'
        return f'<video controls loop autoplay muted src="data:video/mp4;base64,{data}"></video>'


def film(policy: Any, simulator: Simulator, episodes: Episodes, target: Path) -> Video:
    """In a game, the policy plays every seat. Raises `NoPicture` if the environment draws none."""
    with replacing(target) as file, contextlib.ExitStack() as stack:
        writer = _gif_writer if target.suffix.lower() == ".gif" else _mp4_writer
        camera = _Camera(lambda fps: stack.enter_context(writer(file, fps)))
        play(policy, simulator, episodes, camera)
    return Video(target)


def check_destination(path: str | os.PathLike[str]) -> Path:
    target = local_path(path)
    if target.suffix.lower() not in (".gif", ".mp4"):
        raise SettingError(f"A video's name must end in .gif or .mp4, not {target.name!r}.")
    return target


class _Camera(Watcher):
    draws = True

    def __init__(self, open_writer: Callable[[float], AddFrame]) -> None:
        self._open_writer = open_writer
        self._add: AddFrame | None = None

    def start(self, envs: EnvBatch, observation: Any, info: Mapping[str, Any]) -> None:
        self._shoot(envs.envs[0], observation)

    def step(self, envs: EnvBatch, action: Any, result: Sequence[Any]) -> None:
        self._shoot(envs.envs[0], result[0])

    def glance(self, game: Any) -> None:
        self._shoot(game, None)

    def _shoot(self, env: Any, observation: Any) -> None:
        frame = _render(env, observation)
        if self._add is None:
            fps = getattr(env, "metadata", {}).get("render_fps")
            self._add = self._open_writer(fps or (15 if native.is_ale(env) else 30))
        self._add(frame)


@contextlib.contextmanager
def _gif_writer(file: IO[bytes], fps: float) -> Iterator[AddFrame]:
    # Pillow itself, whose pictures with a palette take a third of a frame's memory.
    image, skip = import_extra("PIL.Image", "video"), math.ceil(fps / MAX_GIF_FPS)
    pictures, is_shown = list[Any](), itertools.cycle([True] + [False] * (skip - 1))

    def add(frame: np.ndarray) -> None:
        if next(is_shown):
            pictures.append(image.fromarray(frame).convert("P", palette=image.Palette.ADAPTIVE))

    yield add
    pictures[0].save(
        file, "GIF", save_all=True, append_images=pictures[1:], duration=1000 * skip / fps, loop=0
    )


@contextlib.contextmanager
def _mp4_writer(file: IO[bytes], fps: float) -> Iterator[AddFrame]:
    imageio = import_extra("imageio.v2", "video")
    import_extra("imageio_ffmpeg", "video")

    def add(frame: np.ndarray) -> None:
        to_even = [(0, size % 2) for size in frame.shape[:2]]  # as H.264 needs
        writer.append_data(np.pad(frame, [*to_even, (0, 0)], "edge"))

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "film.mp4")
        options = {"fps": fps, "macro_block_size": 1, "ffmpeg_log_level": "error"}
        with imageio.get_writer(path, **options) as writer:
            yield add
        file.write(path.read_bytes())


class NoPicture(EnvError):
    def __init__(self, cause: str = "") -> None:
        super().__init__(
            f"The environment draws no pictures{cause}. Pass env= with "
            'render_mode="rgb_array" and a render method that returns pixels.'
        )


def _render(env: Any, observation: Any) -> np.ndarray:
    try:
        if native.is_ale(getattr(env, "unwrapped", env)):  # it shows nothing but its observations
            frame = np.array(observation[-1])
        else:
            with quiet_stderr():  # SDL complains without a display, which it does not need
                drawn: Any = env.render()
            frame = np.array(drawn[0] if isinstance(env, VectorEnv) else drawn)
    except Exception as error:
        if "pygame" in str(error):
            import_extra("pygame", "video")
        raise NoPicture(f" ({type(error).__name__}: {first_line(error)})") from error
    if frame.ndim not in (2, 3):
        raise NoPicture
    if frame.dtype.kind in "fb" and frame.max() <= 1:
        frame = frame * 255
    frame = np.atleast_3d(frame).astype(np.uint8)
    return frame.repeat(3, axis=2) if frame.shape[2] == 1 else frame[..., :3]
