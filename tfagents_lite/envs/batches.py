"""Lists of environments and vector environments of any autoreset mode, behind one interface.

Results are yielded one environment at a time, so that the caller copies each observation before
the next call can overwrite it. A mask from `action_masks()` is moved into the info dict.
"""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from tfagents_lite.envs import native
from tfagents_lite.envs.arcade import Atari
from tfagents_lite.envs.info import info_of, ragged_infos
from tfagents_lite.envs.players import games
from tfagents_lite.envs.players.parallel import ParallelBatch
from tfagents_lite.envs.players.seat import Seat
from tfagents_lite.errors import EnvError, TrainingWarning
from tfagents_lite.spaces import tree
from tfagents_lite.spaces.observations import MASK_KEY, holds_mask

Start = tuple[int, Any, Mapping[str, Any]]
OLD_API = (
    "That is the old Gym API. Return (observation, info) from reset(seed=None, options=None) and "
    "(observation, reward, terminated, truncated, info) from step, or wrap the environment with "
    "the shimmy package"
)
_WITH_COST = (
    "step returned six values, as Safety-Gymnasium's does. Wrap the environment in "
    'safety_gymnasium.wrappers.SafetyGymnasium2Gymnasium, which moves the cost to info["cost"], '
    'and bound that with limits={"cost": ...}'
)
_SEQUENCES = (tuple, list)


def _reset(env: Any, **arguments: Any) -> tuple[Any, Any]:
    try:
        result = env.reset(**arguments)
    except TypeError as error:
        if not any(f"unexpected keyword argument '{n}'" in str(error) for n in ("seed", "options")):
            raise
        raise EnvError(f"{error}. {OLD_API}.") from error
    # The vector wrapper DictInfoToList gives a list of infos.
    infos = (Mapping, list) if isinstance(env, VectorEnv) else Mapping
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], infos)):
        raise EnvError(f"reset did not return (observation, info). {OLD_API}.")
    return result[0], result[1]


def _step(env: Any, action: Any) -> Any:
    try:
        result = env.step(action)
        if (count := len(result) if isinstance(result, _SEQUENCES) else 0) == 5:
            return result
    except ValueError as error:
        # Under a wrapper such as TimeLimit, it is the wrapper that trips over the count.
        if "values to unpack (expected 5" not in str(error):
            raise
        count = 6 if "too many" in str(error) else 4
    raise EnvError(_WITH_COST if count == 6 else f"step did not return five values. {OLD_API}")


def _mask_method(env: Any) -> Any:
    while not hasattr(env, "action_masks") and hasattr(env, "env"):
        env = env.env
    method = getattr(env, "action_masks", None)
    if method is not None and not callable(method):
        raise EnvError(f"{type(env).__name__}.action_masks must be a method that returns the mask.")
    return method


def _refuse_late_mask(info: Any) -> None:
    """Masks are found at reset. One that comes only with `step` would be ignored in silence."""
    if info and MASK_KEY in info:
        raise EnvError('step gives info["action_mask"] but reset does not; return it from both')


def is_broken(env: Any) -> bool:
    """An AsyncVectorEnv ends the process of a member that raises."""
    core = getattr(env, "unwrapped", None)
    return (
        isinstance(core, AsyncVectorEnv)
        and not core.closed
        and (None in core.parent_pipes or not all(p.is_alive() for p in core.processes))
    )


def require_distinct(envs: Sequence[Any]) -> None:
    if len({id(getattr(env, "unwrapped", env)) for env in envs}) < len(envs):
        raise EnvError(
            "The factory returned the same environment twice. Build a new one in each call, "
            "as in lambda: gymnasium.make(...), or pass the environment itself."
        )


class EnvList:
    """Plain environments, stepped one after another."""

    def __init__(self, envs: Sequence[Any], owned: bool, check: bool = True) -> None:
        self.envs, self._owned, self.size = list(envs), owned, len(envs)
        for name in ("observation_space", "action_space", "reset", "step"):
            if not hasattr(envs[0], name):
                raise EnvError(
                    f"{type(envs[0]).__name__} has no {name}, so it is no Gymnasium environment."
                )
        # Until all have been reset, the first may be ahead in setting up its space.
        for env in envs[1:] if check else ():
            self._require_action_space(env)
        self._action_spaces: dict[int, Any] = {}  # as each one's latest reset left it
        self._masks = [_mask_method(env) for env in envs]
        self.has_mask_method = self._masks[0] is not None
        self._run_at_once = all(isinstance(env, Atari) for env in envs)
        self._began_unmasked = False

    @property
    def observation_space(self) -> Any:
        return self.envs[0].observation_space

    @property
    def action_space(self) -> Any:
        return self.envs[0].action_space

    def reset(self, seeds: Sequence[int], options: Any = None) -> Iterator[Start]:
        for index, seed in enumerate(seeds):
            start = self._start(index, **games.reset_arguments(seed, options))
            self._began_unmasked = MASK_KEY not in start[2]
            yield start

    def step(self, actions: Sequence[Any]) -> Iterator[Any]:
        look_for_mask, self._began_unmasked = self._began_unmasked, False
        if self._run_at_once:
            for env, action in zip(self.envs, actions, strict=True):
                env.send(action)
        for env, masks, action in zip(self.envs, self._masks, actions, strict=True):
            result = _step(env, action)
            if look_for_mask and not holds_mask(self.observation_space):
                _refuse_late_mask(result[4])
            yield (*result[:4], {**result[4], MASK_KEY: masks()}) if masks else result

    def restart(self, ended: Sequence[int]) -> Iterator[Start]:
        """Start new episodes. An environment left out will spend its next step on the reset."""
        return map(self._start, ended)

    def close(self) -> None:
        with contextlib.ExitStack() as closers:
            for env in self.envs if self._owned else ():
                closers.callback(getattr(env, "close", lambda: None))

    def _start(self, index: int, **arguments: Any) -> Start:
        observation, info = _reset(self.envs[index], **arguments)
        space, before = self.envs[index].action_space, self._action_spaces.get(index)
        if space is not before:
            self._action_spaces[index] = space
            if before is None and index:
                self._require_action_space(self.envs[index])
            elif before is not None and space != before:
                warnings.warn(
                    "A later reset changed action_space, but the agent keeps the one from the "
                    "first. Declare every action, and mask those that are illegal.",
                    TrainingWarning,
                    stacklevel=2,
                )
        masks = self._masks[index]
        return index, observation, {**info, MASK_KEY: masks()} if masks else info

    def _require_action_space(self, env: Any) -> None:
        if env.action_space != self.action_space:
            raise EnvError(
                f"The factory made the action spaces {self.action_space} and "
                f"{env.action_space}. All copies need the same one."
            )


class SyncBatch(EnvList):
    """The members of a plain `SyncVectorEnv`, stepped directly.

    Its own `step` casts bad values unseen, and loses a final observation that `reset` overwrites.
    """

    def __init__(self, env: SyncVectorEnv, owned: bool) -> None:
        super().__init__(env.envs, owned, check=False)
        self._env = env
        self._first_space = env.envs[0].observation_space

    @property
    def observation_space(self) -> Any:
        space = super().observation_space
        return self._env.single_observation_space if space is self._first_space else space

    def close(self) -> None:
        if self._owned:
            self._env.close()


class VectorBatch:
    """Any other `gymnasium.vector.VectorEnv`."""

    def __init__(self, env: VectorEnv, owned: bool) -> None:
        self.envs, self._env, self._owned, self.size = [env], env, owned, env.num_envs
        self.observation_space = env.single_observation_space
        self.action_space = env.single_action_space
        core: Any = env.unwrapped
        # A pool's `observation_space` is that of one copy.
        self._batch_space = (
            batch_space(self.observation_space, self.size) if native.is_pool(core) else None
        )
        if is_broken(env):
            raise EnvError(
                "An error has ended a process of this AsyncVectorEnv. Save the agent and load it "
                "with a new one as env=. A function that makes the vector environment is called "
                "again by itself."
            )
        declared = getattr(core, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        self._mode = AutoresetMode(declared or AutoresetMode.NEXT_STEP)
        self._standard = isinstance(core, SyncVectorEnv | AsyncVectorEnv)
        # Resetting early saves the wasted step. Wrappers may refuse it, and without shared memory
        # AsyncVectorEnv would reset a second time.
        can_reset_early = self._standard and core is env and getattr(core, "shared_memory", True)
        if self._mode == AutoresetMode.NEXT_STEP and can_reset_early:
            self._mode = AutoresetMode.DISABLED
        seen = self.observation_space
        has_sets = isinstance(seen, tree.SETS) or tree.has_part(seen, tree.SETS)
        self._is_ragged = self._standard and has_sets
        self._masks = _mask_method(env)
        if (
            not self._masks
            and self._standard
            and all(core.call("has_wrapper_attr", "action_masks"))
        ):
            self._masks = functools.partial(core.call, "action_masks")
        self.has_mask_method = self._masks is not None
        self._began_unmasked = False
        if self.has_mask_method and self._mode == AutoresetMode.SAME_STEP:
            raise EnvError(
                "Under SAME_STEP autoreset, action_masks() cannot give an episode's last mask. "
                'Use another autoreset mode, or put the mask in info["action_mask"].'
            )

    def reset(self, seeds: Sequence[int], options: Any = None) -> Iterator[Start]:
        seed: Any = list(seeds) if self._standard else seeds[0]
        if native.is_native(self._env):
            seed = native.seed_for(self._env, seeds)
        core: Any = self._env.unwrapped
        arguments = games.reset_arguments(seed, options)
        starts = self._latest = self._separate(*self._call(_reset, **arguments))
        self.action_space = self._env.single_action_space
        self.observation_space = self._env.single_observation_space
        if self._standard and (late := core.call("action_space")[0]) != core.single_action_space:
            raise EnvError(
                f"reset changed action_space to {late}, but the vector environment keeps "
                f"{core.single_action_space}. Set it in __init__, or reset in the members' factory."
            )
        self._began_unmasked = MASK_KEY not in starts[0][2]
        return iter(starts)

    def step(self, actions: Sequence[Any]) -> Iterator[Any]:
        empty: Any = create_empty_array(self.action_space, self.size)
        result = self._call(_step, concatenate(self.action_space, actions, empty))
        observations, rewards, terminated, truncated, infos = result
        self._latest = self._separate(observations, infos)
        if self._began_unmasked and not holds_mask(self.observation_space):
            _refuse_late_mask(self._latest[0][2])
        self._began_unmasked = False
        for i, observation, info in self._latest:
            if self._mode == AutoresetMode.SAME_STEP and (terminated[i] or truncated[i]):
                if "final_obs" not in info:
                    raise EnvError('SAME_STEP autoreset needs info["final_obs"] as an episode ends')
                observation, info = info["final_obs"], info.get("final_info", {})
            yield observation, rewards[i], terminated[i], truncated[i], info

    def restart(self, ended: Sequence[int]) -> Iterator[Start]:
        if self._mode == AutoresetMode.NEXT_STEP:
            return iter(())
        if self._mode == AutoresetMode.DISABLED:
            options = {"reset_mask": np.isin(np.arange(self.size), ended)}
            self._latest = self._separate(*self._call(_reset, options=options))
        return (self._latest[index] for index in ended)

    def close(self) -> None:
        if self._owned and is_broken(self._env):
            with contextlib.suppress(Exception):  # it may wait for an answer from the dead
                self._env.close(terminate=True)
        elif self._owned:
            self._env.close()

    def _call(self, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        with ragged_infos(self._env.unwrapped) if self._is_ragged else contextlib.nullcontext():
            return function(self._env, *arguments, **keywords)

    def _separate(self, observations: Any, infos: Mapping[str, Any]) -> list[Start]:
        try:
            space = self._env.observation_space if self._batch_space is None else self._batch_space
            singles = list(iterate(space, observations))
        except KeyError as error:
            raise EnvError(f"observation has no key {error}") from None
        if len(singles) != self.size:
            raise EnvError(f"got {len(singles)} observations from {self.size} environments")
        own = [info_of(infos, i) for i in range(self.size)]
        for info, mask in zip(own, self._masks() if self._masks else (), strict=False):
            info[MASK_KEY] = mask
        return list(zip(range(self.size), singles, own, strict=True))


class LivesBatch(VectorBatch):
    """An `AtariVectorEnv` with `life_loss_info`, which flags a lost life but resets nothing."""

    def __init__(self, env: VectorEnv, owned: bool, whole_games: bool) -> None:
        super().__init__(env, owned)
        self._whole_games = whole_games

    def step(self, actions: Sequence[Any]) -> Iterator[Any]:
        before, self._alive = self._latest, set()
        for i, (*seen, terminated, truncated, info) in enumerate(super().step(actions)):
            if not truncated and 0 < self._latest[i][2]["lives"] < before[i][2]["lives"]:
                self._alive.add(i)
            yield (
                *seen,
                terminated and not (self._whole_games and i in self._alive),
                truncated,
                info,
            )

    def restart(self, ended: Sequence[int]) -> Iterator[Start]:
        yield from (self._latest[i] for i in ended if i in self._alive)
        yield from super().restart([i for i in ended if i not in self._alive])


EnvBatch = EnvList | VectorBatch | ParallelBatch


def batch_of(envs: Sequence[Any], owned: bool) -> EnvBatch:
    """Plain environments, or games."""
    kind = games.kind_of(envs[0])
    if kind == games.PARALLEL:
        return ParallelBatch(envs, owned)
    return EnvList([*map(Seat, envs)] if kind else envs, owned)


def as_batch(env: Any, owned: bool, whole_games: bool = False) -> EnvBatch:
    """One environment or one vector environment. `close` closes it only if it is `owned`."""
    native.require_usable(env)
    if not isinstance(env, VectorEnv):
        return batch_of([env], owned)
    if isinstance(env.unwrapped, SyncVectorEnv):
        require_distinct(env.unwrapped.envs)
    if (option := native.life_option(env.unwrapped)) == "life_loss_info":
        return LivesBatch(env, owned, whole_games)
    if option and whole_games:
        raise EnvError(
            "With episodic_life, this AtariVectorEnv ends a game at its first lost life, so it has "
            "no game's score. Use life_loss_info=True in its place, make it with "
            "gymnasium.make_vec, or evaluate with env= one that has neither."
        )
    return SyncBatch(env, owned) if type(env) is SyncVectorEnv else VectorBatch(env, owned)
