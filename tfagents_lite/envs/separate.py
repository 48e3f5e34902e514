"""Which environment an evaluation or a film plays."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from tfagents_lite.envs import lending, native
from tfagents_lite.envs.batches import Batch, as_batch
from tfagents_lite.envs.maker import EnvMaker
from tfagents_lite.envs.steering import OBSERVATION_STATISTICS, Request, parts
from tfagents_lite.errors import EnvError


@contextlib.contextmanager
def open_separate(run: Any, source: EnvMaker, render: bool = False) -> Iterator[Batch]:
    """For an agent's runtime: what its source lends, or an environment of another `source`."""
    source.require()
    is_own, names = source is run.maker, run.maker.statistics_names
    if is_own and (twin := native.one_like(source.instance, source.factory)):
        opened: Any = contextlib.closing(twin)
    elif is_own or run.maker.holds(source.first_product()):
        opened = run.source.lend(render, None if is_own else source.first_product())
    else:
        opened = _opened(source, render, {n: run.source.send(Request(n))[0] for n in names})
    with opened as env:
        if run.catch_up and run.maker.factory is None and run.maker.holds(env):
            raise EnvError(
                f"{run.maker.name} cannot be copied, and your own loop is in the middle of an "
                "episode. Evaluate after interact has ended, or pass another one as env=."
            )
        if not is_own and OBSERVATION_STATISTICS in {*names} - {*source.statistics_names}:
            run.warn(
                "Training's observations pass through NormalizeObservation, and this "
                "environment's do not.",
                "Wrap it likewise, and it gets training's statistics.",
            )
        if run.steps and any(lending.is_untrained(p, n) for p in parts(env) for n in names):
            run.warn(
                "A wrapper's normaliser starts from nothing, as this agent's file holds none.",
                "Restore it in the factory, or train with normalize_observations and "
                "normalize_rewards in place of the wrappers.",
            )
        yield as_batch(env, owned=False, whole_games=True)


@contextlib.contextmanager
def open_alone(source: EnvMaker) -> Iterator[Batch]:
    """For a policy that does not train."""
    with _opened(source, False, {}) as env:
        yield as_batch(env, owned=False, whole_games=True)


@contextlib.contextmanager
def _opened(source: EnvMaker, render: bool, statistics: Mapping[str, Any]) -> Iterator[Any]:
    with contextlib.ExitStack() as stack:
        env = source.first_product()
        if source.factory and hasattr(env, "close"):
            stack.callback(env.close)
        if twin := native.one_like(env):  # which can be seeded
            env = stack.enter_context(contextlib.closing(twin))
        stack.enter_context(lending.staged(env, render, statistics))
        yield env
