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
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from gymnasium.vector import VectorEnv

from tfagents_lite.acting.policy import Policy
from tfagents_lite.envs import native
from tfagents_lite.envs.batches import Batch, EnvList, Start
from tfagents_lite.envs.maker import EnvMaker, check_cases, episode_count
from tfagents_lite.envs.players.match import Match, game_in
from tfagents_lite.envs.separate import open_separate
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
    run: Any,
    policy: Policy,
    path: str | os.PathLike[str],
    env: Any,
    episodes: int | None,
    seed: int | None,
    max_steps: int,
    cases: Any = None,
) -> Video:
    target = check_destination(path)
    cases = checks.checked("cases", cases, check_cases)
    episodes = episode_count(episodes, cases, 1)
    max_steps = checks.checked("max_steps", max_steps, checks.integer())
    seeds = [int(x) >> 1 for x in np.random.SeedSequence(seed).generate_state(episodes)]
    starts = list(itertools.zip_longest(seeds, cases))

    def film(source: EnvMaker) -> Video:
        with _renderable(run, source) as envs, replacing(target) as file:
            game = game_in(envs)
            frames = (_game_frames if game else _frames)(game or envs, policy, starts, max_steps)
            shown = game or envs.envs[0]
            fps = getattr(shown, "metadata", {}).get("render_fps")
            write = _write_gif if target.suffix.lower() == ".gif" else _write_mp4
            write(file, frames, fps or (15 if native.is_ale(shown) else 30))
        return Video(target)

    source = run.maker.variant(env)
    if cases:
        source.require_options()
    try:
        return film(source)
    except _NoPicture as error:
        try:  # it may set up its drawing only as it is made
            drawing = source.variant(None, {"render_mode": "rgb_array"})
        except Exception:
            raise error from error.__cause__
    if source is run.maker:
        run.warn(
            f"{source.name} draws only if it is made to, so this films a new one, without any "
            "change that training's have had.",
            'Train with env_kwargs={"render_mode": "rgb_array"}.',
        )
    return film(drawing)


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


def _renderable(run: Any, source: EnvMaker) -> contextlib.AbstractContextManager[Batch]:
    if source.tensor_env:
        return contextlib.closing(
            EnvList([source.tensor_env.as_gymnasium("rgb_array")], owned=True)
        )
    return open_separate(run, source, render=True)


def _game_frames(game: Any, policy: Policy, starts: list[Any], cap: int) -> Iterator[Any]:
    """The policy plays every seat."""
    policies: dict[int, Policy] = {}

    def choose(seat: int, observation: Any, info: Any, is_new: bool) -> Any:
        if is_new:
            policies[seat] = copy.copy(policy)
            policies[seat].reset()
        return policies[seat](observation, action_mask=info.get(MASK_KEY))

    for seed, options in starts:
        for _ in Match(game, choose).play(seed, cap, options):
            yield _render(game)


def _frames(envs: Batch, policy: Policy, starts: list[Any], cap: int) -> Iterator[Any]:
    """Of the first copy. Those of a vector environment must play along."""
    envs = EnvList(envs.envs[:1], owned=False) if isinstance(envs, EnvList) else envs
    policies, actions = [copy.copy(policy) for _ in range(envs.size)], [None] * envs.size

    def begin(begun: Iterable[Start]) -> list[Any]:
        seen = []
        for index, observation, info in begun:
            policies[index].reset()
            actions[index] = policies[index](observation, action_mask=info.get(MASK_KEY))
            seen.append(observation)
        return seen

    for seed, options in starts:
        yield _render(envs.envs[0], begin(envs.reset([seed] * envs.size, options))[0])
        for _ in range(cap):
            results = list(envs.step(actions))
            yield _render(envs.envs[0], results[0][0])
            ended = [index for index, result in enumerate(results) if any(result[2:4])]
            if 0 in ended:
                break
            for index, (observation, *_, info) in enumerate(results):
                if index not in ended:
                    actions[index] = policies[index](observation, action_mask=info.get(MASK_KEY))
            begin(envs.restart(ended) if ended else ())


class _NoPicture(EnvError):
    def __init__(self, cause: str = "") -> None:
        super().__init__(
            f"The environment draws no pictures{cause}. Pass env= with "
            'render_mode="rgb_array" and a render method that returns pixels.'
        )


def _render(env: Any, observation: Any = None) -> np.ndarray:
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
        raise _NoPicture(f" ({type(error).__name__}: {first_line(error)})") from error
    if frame.ndim not in (2, 3):
        raise _NoPicture
    if frame.dtype.kind in "fb" and frame.max() <= 1:
        frame = frame * 255
    frame = np.atleast_3d(frame).astype(np.uint8)
    return frame.repeat(3, axis=2) if frame.shape[2] == 1 else frame[..., :3]
