"""From the learner's variables to the weights and policies that users get. It assigns none."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfagents_lite.policies import witness
from tfagents_lite.policies.baseline.guided import AnyPolicy, BaselinePolicy
from tfagents_lite.policies.baseline.rule import Advisor, Rule, trust
from tfagents_lite.policies.policy import Policy
from tfagents_lite.programs.compiling import Call
from tfagents_lite.spaces.observations import Codec
from tfagents_lite.spaces.ranges import TrainedRange
from tfagents_lite.training.acting.actors import Acting
from tfagents_lite.training.acting.choosing import Values, size_of
from tfagents_lite.training.acting.views import Views
from tfagents_lite.training.acting.weights import ModelWeights
from tfagents_lite.training.controllers.state import TrainingState
from tfagents_lite.training.reporting.recorder import Recorder


class Shipment(NamedTuple):
    """What users get between fits, as long as the learner's weights have this `stamp`."""

    weights: np.ndarray
    stamp: bytes


class Emitter:
    """It looks at the variables on every call, and so notices weights that were set by hand."""

    def __init__(
        self, recorder: Recorder, state: TrainingState, acting: Acting, rule: Rule | None
    ) -> None:
        self._recorder, self._state, self._rule = recorder, state, rule
        self._shipment: Shipment | None = None
        self._is_learning = False
        self.renew(acting)

    def renew(self, acting: Acting) -> None:
        """Take the programs that the agent needs now."""
        choosing = acting.choosing
        self._acting, self._agent = acting, choosing.agent
        self.layout = ModelWeights(choosing.agent, choosing.compiler)
        self.views = Views(choosing, self.layout, self._advise)
        self._stamps = functools.cache(self._compile_stamps)
        self._latest: tuple[Any, np.ndarray] | None = None  # with all that they followed from
        self._policy: tuple[np.ndarray, Policy, float] | None = None

    def weights(self) -> np.ndarray:
        """Those that users get now. It is the same array for as long as nothing changes."""
        (stamp, others), state, steps = self._stamp(), self._state, self._recorder.steps
        shipment, is_best = self._shipment, self._agent.shipped == "best"
        causes = stamp, others, state.shipping, id(shipment), steps, is_best, self._is_learning
        if (latest := self._latest) and latest[0] == causes:
            return latest[1]
        if is_best and shipment and shipment.stamp == stamp:
            weights = shipment.weights[:]
        else:
            weights = self.layout.read(with_ema=self._is_learning)
            weights = state.shipping.choice(weights, steps) if is_best and not shipment else weights
        self._latest = causes, weights
        return weights

    def viewed_weights(self) -> np.ndarray:
        """`weights`, for values or probabilities, by which a user's function may choose."""
        witness.note(self._recorder.learnt_from)
        return self.weights()

    def policy(self, explore: bool, generator: np.random.Generator) -> AnyPolicy:
        weights = self.weights()
        if not (held := self._policy) or held[0] is not weights:
            own = self._own_policy(weights)
            own._watch_with(TrainedRange(own._codec, self._agent.part_context.encoder.extents()))
            held = self._policy = weights, own, self.trust_region(weights)
        policy = held[1]._anew(explore, generator)
        policy.learnt_from = self._recorder.learnt_from
        return self.on_rule(policy, held[2])

    def policy_of(self, weights: np.ndarray) -> AnyPolicy:
        """The greedy policy of any weights in the layout of `ModelWeights`."""
        return self.on_rule(self._own_policy(weights), self.trust_region(weights))

    def on_rule(self, policy: Policy, trust_region: float) -> AnyPolicy:
        """What the network's own policy comes to, with the baseline if there is one."""
        return BaselinePolicy(policy, self._rule, trust_region) if self._rule else policy

    def trust_region(self, weights: np.ndarray) -> float:
        return float(weights[self.layout.radius].sum())

    def as_rule(self, weights: np.ndarray) -> np.ndarray:
        """The same weights, with no room to depart from the baseline."""
        weights = weights.copy()
        weights[self.layout.radius] = 0
        return weights

    def values(self) -> Values:
        """Each variable that a policy may read, with the value that users get."""
        values = self.layout.values(self.weights())
        given = {id(variable) for variable, _ in values}
        read = [*self._agent.network.weights, *self._acting.choosing.weights]
        others = (weight for weight in read if id(weight) not in given)
        return [*values, *((weight, weight.numpy()) for weight in others)]

    def was_set_by_hand(self) -> bool:
        """Whether the weights have changed since learning stopped."""
        return self._shipment is not None and self._shipment.stamp != self._stamp()[0]

    def follow_learning(self) -> None:
        self._shipment, self._is_learning = None, True

    def ship(self, weights: np.ndarray) -> None:
        """Users get these until learning goes on, or the variables are changed."""
        self._shipment, self._is_learning = Shipment(weights, self._stamp()[0]), False
        self._latest = None

    def _own_policy(self, weights: np.ndarray) -> Policy:
        policy = self._acting.policy(self.layout.values(weights))
        policy._viewer = self.views.frozen(weights, policy._weights)
        return policy

    def _advise(self, weights: np.ndarray, codec: Codec, blocks: Sequence[np.ndarray]) -> None:
        if self._rule:
            Advisor(self._rule).advise_all(codec, blocks)
            trust(codec, blocks[0], self.trust_region(weights), True)

    def _stamp(self) -> tuple[bytes, bytes]:
        """Hashes of the models' weights, and of whatever else acting reads."""
        hashes, count = self._stamps()()[0].numpy(), len(self.layout.variables)
        return hashes[:count].tobytes(), hashes[count:].tobytes()

    def _compile_stamps(self) -> Call:
        choosing, own = self._acting.choosing, {*map(id, self.layout.variables)}
        variables = [*self.layout.variables, *(w for w in choosing.weights if id(w) not in own)]

        def stamps() -> list[tf.Tensor]:
            hashes = [tf.fingerprint(tf.reshape(v.value, [1, size_of(v)])) for v in variables]
            return [tf.concat([tf.zeros([0, 8], tf.uint8), *hashes], 0)]

        return choosing.compiler.compile("stamps", stamps, [], xla=False)
