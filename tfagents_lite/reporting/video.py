"""Films of a policy."""

from __future__ import annotations

import base64
import contextlib
import copy
import dataclasses
import itertools
import math
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from tfagents_lite.acting.policy import Policy
from tfagents_lite.envs.batches import Batch, EnvList
from tfagents_lite.envs.maker import EnvMaker
from tfagents_lite.envs.players.match import Match, game_in
from tfagents_lite.envs.separate import Run, open_separate
from tfagents_lite.errors import EnvError, SettingError, first_line, import_extra
from tfagents_lite.settings import checks
from tfagents_lite.spaces.observations import MASK_KEY
from tfagents_lite.system.files import local_path, replacing
from tfagents_lite.system.quiet import quiet_stderr

MAX_GIF_FPS = 25  # viewers slow faster GIFs down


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


def record(
    run: Run,
    policy: Policy,
    path: str | os.PathLike[str],
    env: Any,
    episodes: int,
    seed: int | None,
    max_steps: int,
) -> Video:
    target = check_destination(path)
    episodes = checks.checked("episodes", episodes, checks.integer())
    max_steps = checks.checked("max_steps", max_steps, checks.integer())
    with _renderable(run, run.maker.variant(env)) as envs:
        seeds = [int(x) >> 1 for x in np.random.SeedSequence(seed).generate_state(episodes)]
        if (shown := game_in(envs)) is not None:
            frames = _game_frames(shown, policy, seeds, max_steps)
        elif isinstance(envs, EnvList):
            shown, frames = envs.envs[0], _frames(envs, policy, seeds, max_steps)
        else:
            raise EnvError(
                'Pass one environment with render_mode="rgb_array" as env=, not a VectorEnv.'
            )
        fps = getattr(shown, "metadata", {}).get("render_fps") or 30
        write = _write_gif if target.suffix.lower() == ".gif" else _write_mp4
        with replacing(target) as file:
            write(file, frames, fps)
    return Video(target)


def check_destination(path: str | os.PathLike[str]) -> Path:
    target = local_path(path)
    if target.suffix.lower() not in (".gif", ".mp4"):
        raise SettingError(f"A video's name must end in .gif or .mp4, not {target.name!r}.")
    return target


def _write_gif(file: IO[bytes], frames: Iterator[np.ndarray], fps: float) -> None:
    # Pillow itself, because it takes frames one by one and keeps a third of each.
    image, skip = import_extra("PIL.Image", "video"), math.ceil(fps / MAX_GIF_FPS)
    pictures = map(image.fromarray, itertools.islice(frames, 0, None, skip))
    next(pictures).save(
        file, "GIF", save_all=True, append_images=pictures, duration=1000 * skip / fps, loop=0
    )


def _write_mp4(file: IO[bytes], frames: Iterator[np.ndarray], fps: float) -> None:
    imageio = import_extra("imageio.v2", "video")
    import_extra("imageio_ffmpeg", "video")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "film.mp4")
        with imageio.get_writer(
            path, fps=fps, macro_block_size=1, ffmpeg_log_level="error"
        ) as film:
            for frame in frames:
                to_even = [(0, size % 2) for size in frame.shape[:2]]  # as H.264 needs
                film.append_data(np.pad(frame, [*to_even, (0, 0)], "edge"))
        file.write(path.read_bytes())


def _renderable(run: Run, source: EnvMaker) -> contextlib.AbstractContextManager[Batch]:
    if source.tensor_env:
        return contextlib.closing(
            EnvList([source.tensor_env.as_gymnasium("rgb_array")], owned=True)
        )
    return open_separate(run, source, render=True)


def _game_frames(game: Any, policy: Policy, seeds: list[int], cap: int) -> Iterator[Any]:
    """The policy plays every seat."""
    policies: dict[int, Policy] = {}

    def choose(seat: int, observation: Any, info: Any, is_new: bool) -> Any:
        if is_new:
            policies[seat] = copy.copy(policy)
            policies[seat].reset()
        return policies[seat](observation, action_mask=info.get(MASK_KEY))

    for seed in seeds:
        for _ in Match(game, choose).play(seed, cap):
            with quiet_stderr():
                frame = _render(game)
            yield frame


def _frames(envs: EnvList, policy: Policy, seeds: list[int], cap: int) -> Iterator[Any]:
    for seed in seeds:
        policy.reset()
        _, observation, info = next(envs.reset([seed]))
        with quiet_stderr():  # SDL complains as it starts without a display, which it does not need
            first = _render(envs.envs[0])
        yield first
        for _ in range(cap):
            action = policy(observation, action_mask=info.get(MASK_KEY))
            observation, _, terminated, truncated, info = next(envs.step([action]))
            yield _render(envs.envs[0])
            if terminated or truncated:
                break


def _render(env: Any) -> np.ndarray:
    advice = 'Pass env= with render_mode="rgb_array" and a render method that returns pixels.'
    if getattr(env, "render_mode", "rgb_array") is None:
        raise EnvError(f"The environment draws no pictures. {advice}")
    try:
        frame = np.array(env.render())
    except NotImplementedError as error:
        raise EnvError(f"The environment draws no pictures. {advice}") from error
    except Exception as error:
        if "pygame" not in str(error):
            raise
        import_extra("pygame", "video")
        raise EnvError(first_line(error)) from error
    if frame.ndim not in (2, 3):
        raise EnvError(f"render returned no picture. {advice}")
    if frame.dtype.kind in "fb" and frame.max() <= 1:
        frame = frame * 255
    frame = np.atleast_3d(frame).astype(np.uint8)
    return frame.repeat(3, axis=2) if frame.shape[2] == 1 else frame[..., :3]
