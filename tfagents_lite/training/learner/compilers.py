"""The explicit key under which built-in agents share their programs."""

from __future__ import annotations

import functools
import json
from collections.abc import Hashable
from typing import Any

from tfagents_lite.parts.state import find_state
from tfagents_lite.programs import versions
from tfagents_lite.programs.compiling import Compiler
from tfagents_lite.programs.keys import is_data, key_of
from tfagents_lite.spaces.description import describe_codec
from tfagents_lite.training.learner.algorithm import Algorithm
from tfagents_lite.training.learner.holdings import layers_in, state_of

# Settings that neither `build` nor a traced function reads.
_HOST_ONLY = frozenset({
    "actor", "baseline", "budget", "curiosity", "device", "env_kwargs", "info_keys", "limits",
    "seed", "shipped", "worker_backend", "worker_restarts", "worker_timeout", "workers", "wrappers",
})  # fmt: skip
_METHODS = ("build", "choose", "learn", "inspect", "imitation_loss", "minimize")
_UNTRACED_OPTIONS = {"name": None, "learning_rate": None}  # of an optimizer


def is_built_in(agent_class: type) -> bool:
    return agent_class.__module__.startswith("tfagents_lite.")


def compiler_for(agent: Algorithm) -> Compiler:
    """For the agent as it is now. With any code of the user's, it has no key."""
    context = agent.part_context
    states = [*state_of(agent), *find_state({"rehearsal": context.rehearsal})]
    variables = [state.variable for state in states] + context.unsaved_variables()
    shapes = tuple((tuple(variable.shape), variable.dtype) for variable in variables)
    device, key = context.draws.device, functools.partial(_key, agent)
    compiler = Compiler(agent.run_eagerly, device, key, variables, context.settings)
    return compiler.including((device, shapes))


def plain_attributes(agent: Algorithm) -> Hashable:
    """What an agent and its parts hold, which traced code may have taken as constants."""
    own = {name: value for name, value in vars(agent).items() if name != "settings"}
    return key_of([own, *map(vars, agent.part_context.parts)])


def _key(agent: Algorithm) -> Hashable:
    context, cls = agent.part_context, type(agent)
    # Hindsight traces the environment's own `compute_reward`.
    if not is_built_in(cls) or context.blueprint.custom or context.settings.get("hindsight"):
        return None
    if not (constants := versions.constants(filter(is_built_in, cls.__mro__))):
        return None
    layers = layers_in(agent)
    weights = [weight for layer in layers for weight in layer.weights]
    data = key_of(
        [
            {n: v for n, v in context.settings.plain_values().items() if n not in _HOST_ONLY},
            context.blueprint.facts,
            json.dumps(describe_codec(context.codec)),
            context.cost_keys,
            context.is_skilled,
            context.rehearsal and context.rehearsal.sizes,
            # All that follows can be changed by hand, as on any Keras object.
            [vars(agent).get(name) for name in _METHODS],
            [(w.trainable, w.regularizer, type(w.constraint).__name__) for w in weights],
            [(layer.trainable, layer.activity_regularizer) for layer in layers],
            [
                (u.optimizer.get_config() | _UNTRACED_OPTIONS, u.undecayed())
                for u in context.updaters
            ],
        ]
    )
    activations = (getattr(layer, "activation", None) for layer in layers)
    code: Any = cls, constants, *activations
    return (code, data) if is_data(data) else None
