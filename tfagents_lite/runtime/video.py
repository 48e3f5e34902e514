"""Films of a policy."""

from __future__ import annotations

import base64
import contextlib
import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tfagents_lite import checks
from tfagents_lite.envs.batches import Batch, EnvList
from tfagents_lite.envs.source import EnvSource
from tfagents_lite.errors import EnvError, SettingError, first_line, import_extra
from tfagents_lite.runtime.policy import Policy
from tfagents_lite.spaces.observations import MASK_KEY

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
    own: EnvSource,
    policy: Policy,
    path: str | os.PathLike[str],
    env: Any,
    episodes: int,
    seed: int | None,
    max_steps: int,
) -> Video:
    target = Path(path).expanduser()
    if target.suffix.lower() not in (".gif", ".mp4"):
        raise SettingError(f"A video's name must end in .gif or .mp4, not {target.name!r}.")
    episodes = checks.checked("episodes", episodes, checks.integer())
    max_steps = checks.checked("max_steps", max_steps, checks.integer())
    imageio = import_extra("imageio.v2", "video")
    with contextlib.closing(
        _renderable(own if env is None else EnvSource(env), env is None)
    ) as envs:
        fps = getattr(envs.envs[0], "metadata", {}).get("render_fps") or 30
        frames = _frames(envs, policy, episodes, seed, max_steps)
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.suffix.lower() == ".gif":
            skip = int(-(-fps // MAX_GIF_FPS))
            kept = [frame for index, frame in enumerate(frames) if index % skip == 0]
            imageio.mimsave(target, kept, duration=1000 * skip / fps, loop=0)
        else:
            import_extra("imageio_ffmpeg", "video")
            with imageio.get_writer(
                target, fps=fps, macro_block_size=2, ffmpeg_log_level="error"
            ) as film:
                for frame in frames:
                    film.append_data(frame)
    return Video(target)


def _renderable(source: EnvSource, is_training: bool) -> Batch:
    if source.tensor_env:
        return EnvList([source.tensor_env.as_gymnasium("rgb_array")], owned=True)
    if source.factory and source.instance is None:
        # A factory that takes no render_mode may still set it itself.
        with contextlib.suppress(TypeError, EnvError):
            return EnvList([source.factory(render_mode="rgb_array")], owned=True)
    return source.separate_batch() if is_training else source.only_batch()


def _frames(
    envs: Batch, policy: Policy, episodes: int, seed: int | None, cap: int
) -> Iterator[Any]:
    if not isinstance(envs, EnvList):
        raise EnvError(
            'Pass one environment with render_mode="rgb_array" as env=, not a VectorEnv.'
        )
    for episode_seed in np.random.SeedSequence(seed).generate_state(episodes):
        policy.reset()
        _, observation, info = next(envs.reset([int(episode_seed) >> 1]))
        yield _render(envs.envs[0])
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
    return frame.astype(np.uint8)
