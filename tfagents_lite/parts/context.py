"""What an agent's parts share: its settings, counters, encoder and networks' blueprint."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfagents_lite import optimizers
from tfagents_lite.errors import SettingError
from tfagents_lite.networks.custom import CustomNetwork
from tfagents_lite.networks.layers import clone, copy_state, layers_of
from tfagents_lite.networks.trunks import Trunks
from tfagents_lite.parts.encoder import Encoder
from tfagents_lite.parts.normalizers import RewardScaler
from tfagents_lite.parts.state import Part, State, find_leaves, find_state, variable
from tfagents_lite.spaces.observations import Codec

HISTOGRAM_SIZE = 1024


class Context:
    def __init__(
        self,
        agent: Any,
        values: dict[str, Any],
        resolved: dict[str, Any],
        codec: Codec,
        make_env: Callable[[], Any],
    ) -> None:
        self.agent, self.values, self.codec, self.make_env = agent, values, codec, make_env
        self.resolved = resolved  # what None, or the Keras configuration, stood for; it is saved
        self.read: set[str] = set()
        self.fixed: frozenset[str] = frozenset()  # the settings that `build` read
        self.steps = keras.Variable(np.int64(0), dtype="int64", trainable=False)
        self.draws = variable(dtype=tf.int64)
        self.encoder = Encoder(
            codec, values["normalize_observations"], values["n_envs"], values["normalize_images"]
        )
        scales = values["normalize_rewards"]
        self.reward_scaler = RewardScaler(values["n_envs"]) if scales else None
        self.parts: list[Part] = [self.encoder, *filter(None, [self.reward_scaler])]
        self.updaters: list[Any] = []
        self.updater: Any = None  # the one with `agent.optimizer`
        network = values["network"]
        self.custom = None if network is None else CustomNetwork(network, codec, resolved)
        self.first_trunk: tuple[Any, Any] | None = None  # its symbolic inputs and features
        self.penalties: list[tf.Tensor] = []  # from layers, for the next optimizer step
        self.samples: dict[str, tf.Variable] = {}
        self.rollout_length = 0  # until a part or the agent's setting decides it
        self.steps_until_learning: Callable[[], int] = int
        self.state_is_noise = False  # so that greedy play needs no state
        self.rehearsal: Any = None  # what `imitate` and `fit_offline` leave for `minimize`
        self.as_acted: Any = None  # if the rollout was acted with older weights, a scope with those
        self.calls_python = False  # whether learning leaves XLA on its way

    def setting(self, name: str, default: Any) -> Any:
        self.read.add(name)
        return vars(self.agent).get(name, self.values.get(name, default))

    def trunks(self, extra: Mapping[str, int] | None = None) -> Trunks:
        inputs, values = self.encoder.inputs(extra or {}), self.values
        layers = values["hidden"], values["activation"], values["layer_norm"]
        trunks = Trunks(
            inputs, *layers, self.custom, self._keep_trunk, values["image_convolutions"]
        )
        if trunks.hidden is None:
            trunks.hidden = tuple(self.resolved.setdefault("hidden", trunks.default_widths()))
        return trunks

    def copy_trunk(self) -> keras.Model:
        if self.first_trunk is None:
            raise SettingError("This agent made no network with make_network, so it has no trunk.")
        original = keras.Model(*self.first_trunk)
        copy_state(original, copy := clone(original))
        inputs = tf.nest.map_structure(
            lambda x: keras.Input(x.shape[1:], name=x.name), self.first_trunk[0]
        )
        if isinstance(inputs, dict):
            return keras.Model(
                inputs, copy({k: self.encoder.frozen(k, x) for k, x in inputs.items()})
            )
        return keras.Model(inputs, copy(self.encoder.frozen(self.codec.fields[0].key, inputs)))

    def new_optimizer(self) -> keras.Optimizer:
        optimizer = optimizers.create(self.values["optimizer"])
        is_bare = optimizers.inner(optimizer) is optimizer and not optimizer.loss_scale_factor
        if is_bare and self.resolved["dtype_policy"] == "mixed_float16":
            return keras.optimizers.LossScaleOptimizer(optimizer)  # as Keras's `compile` does
        return optimizer

    def reward_scale(self) -> tf.Tensor | float:
        return self.reward_scaler.scale() if self.reward_scaler else 1.0

    def record(self, name: str, values: tf.Tensor) -> None:
        """Keep a sample of a tensor for its histogram."""
        if self.values["histograms"]:
            spread = tf.reshape(values, [-1])[
                :: math.ceil(math.prod(values.shape) / HISTOGRAM_SIZE)
            ]
            if name not in self.samples or self.samples[name].shape != spread.shape:
                with tf.init_scope():
                    self.samples[name] = variable(spread.shape)
            self.samples[name].assign(spread)

    def state(self) -> list[State]:
        return find_state(*self._holdings())

    def models(self) -> dict[str, keras.Layer]:
        leaves = find_leaves(*self._holdings())
        return {name: leaf for name, _, leaf in leaves if isinstance(leaf, keras.Layer)}

    def layers(self) -> list[keras.Layer]:
        return [layer for model in self.models().values() for layer in layers_of(model)]

    def _holdings(self) -> list[Mapping[str, Any]]:
        agent = self.agent
        own = {
            "network": agent.network,
            "optimizer": agent.optimizer,
            "steps": self.steps,
            "draws": self.draws,
            "encoder": self.encoder,
            "reward_scaler": self.reward_scaler,
        }
        try:
            named = agent.named_state()
        except AttributeError:  # a subclass that replaces `build` has none of what its base names
            named = {}
        given = {name: value for name, value in self.values.items() if name not in own}
        return [own, named, given, vars(agent), {"updater": self.updater}]

    def _keep_trunk(self, inputs: Any, features: Any) -> None:
        self.first_trunk = self.first_trunk or (inputs, features)
