"""What fixes the shapes of an agent's state, and makes networks to fit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfagents_lite.errors import SettingError
from tfagents_lite.networks.custom import CustomNetwork
from tfagents_lite.networks.layers import clone, copy_state
from tfagents_lite.networks.trunks import Trunks
from tfagents_lite.parts.encoder import Encoder
from tfagents_lite.parts.settings import Settings
from tfagents_lite.spaces.observations import Codec

_FIXED = ("rollout_length", "state_size", "state_is_noise", "calls_python", "shares_luck")


class Blueprint:
    """`build` and its parts fill it in, and `finish` fixes it."""

    def __init__(self, codec: Codec, network: Any, facts: dict[str, Any]) -> None:
        self._is_finished = False
        self.codec = codec  # as it was built; the encoder has today's capacities
        self.facts = facts  # what building found, such as Keras's precision; it is saved
        self.custom = None if network is None else CustomNetwork(network, codec, facts)
        self.rollout_length = self.state_size = 0
        self.state_is_noise = False  # so that greedy play needs no state
        self.calls_python = False  # whether learning leaves XLA on its way
        self.shares_luck = False  # whether groups of environments meet the same random draws
        self._first_trunk: tuple[Any, Any] | None = None  # its symbolic inputs and features

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _FIXED and self._is_finished and value != getattr(self, name):
            raise SettingError(f"{name} is fixed once the agent is built. Set it in build.")
        super().__setattr__(name, value)

    def finish(self, rollout_length: int, state_size: int, calls_python: bool) -> None:
        self.rollout_length, self.state_size = rollout_length, state_size
        self.calls_python, self._is_finished = calls_python, True

    def trunks(self, settings: Settings, encoder: Encoder, extra: Mapping[str, int]) -> Trunks:
        names = "hidden", "activation", "layer_norm", "unit_norm"
        layers = {name: settings[name] for name in names}
        picks = [key for key in self.codec.actions.picks if key]
        names_rows = bool(self.codec.sets) and self.facts.setdefault("names_rows", True)
        trunks = Trunks(
            encoder.inputs(extra, names_rows),
            **layers,
            custom=self.custom,
            on_trunk=self._keep_trunk,
            convolutions=settings["image_convolutions"],
            picks=picks,
        )
        trunks.hidden = tuple(settings.resolved("hidden", trunks.default_widths()))
        return trunks

    def copy_trunk(self, encoder: Encoder, values: Sequence[tuple[Any, Any]]) -> keras.Model:
        """With these values in the place of their variables."""
        if self._first_trunk is None:
            raise SettingError("This agent made no network with make_network, so it has no trunk.")
        if self.codec.sets:
            raise SettingError(
                "A trunk for sets cannot be copied. To move an agent to larger problems, use "
                "tfl.load(path, env)."
            )
        original = keras.Model(*self._first_trunk)
        given = {id(variable): value for variable, value in values}
        weights = [given.get(id(weight), weight.numpy()) for weight in original.weights]
        copy_state(original, copy := clone(original), weights)
        inputs = tf.nest.map_structure(
            lambda x: keras.Input(x.shape[1:], name=x.name), self._first_trunk[0]
        )
        with keras.StatelessScope(values):
            if isinstance(inputs, dict):
                frozen = {key: encoder.frozen(key, x) for key, x in inputs.items()}
            else:
                frozen = encoder.frozen(self.codec.fields[0].key, inputs)
        return keras.Model(inputs, copy(frozen))

    def _keep_trunk(self, inputs: Any, features: Any) -> None:
        self._first_trunk = self._first_trunk or (inputs, features)
