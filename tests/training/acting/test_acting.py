"""Which engine acts, and that it acts as Keras would."""

import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from gymnasium import spaces

import tfagents_lite as tfl
from tests.agents import by_hand
from tests.agents.known_envs import Scripted, Step
from tfagents_lite.agents.core.agent import runtime_of
from tfagents_lite.training.acting import conversion

TOUR = [Step(state, 1.0, (state + 1) % 4, terminated=state == 3) for state in range(4)]
WARNING = tfl.errors.TrainingWarning


class Unconvertible(keras.layers.Layer):
    def call(self, inputs):
        return tf.math.bessel_i0e(inputs)  # XLA has this operation; LiteRT does not


def make(env, *layers, **settings):
    """Real-valued greedy actions show any difference in the network's arithmetic."""
    agent = tfl.A2C(
        env, network=lambda: keras.Sequential([keras.layers.Dense(5), *layers]), seed=0, **settings
    )
    generator = np.random.default_rng(0)
    agent.network.set_weights([generator.uniform(0.1, 1, w.shape) for w in agent.network.weights])
    return agent


class Echo(Scripted):
    """Pays the action, so that an evaluation's return is the sum of what was chosen."""

    def __init__(self):
        super().__init__(TOUR, action_space=spaces.Box(-np.inf, np.inf, ()))

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(action), *rest


def keras_return(agent):
    return agent.network(np.eye(4, dtype=np.float32))["policy"].numpy()[:, 0].sum()


@pytest.fixture
def litert_calls(monkeypatch):
    calls, invoke = [], Interpreter.invoke
    monkeypatch.setattr(Interpreter, "invoke", lambda self: calls.append(1) or invoke(self))
    return calls


@pytest.mark.filterwarnings("error::tfagents_lite.errors.TrainingWarning")
@pytest.mark.parametrize("actor", ["auto", "tensorflow"])
def test_acting_matches_keras_with_the_weights_of_the_moment(actor, litert_calls):
    layers = keras.layers
    agent = make(Echo, layers.BatchNormalization(), layers.Dropout(0.5), actor=actor)
    for _ in range(2):
        assert agent.evaluate(episodes=2).returns == pytest.approx([keras_return(agent)] * 2, 1e-5)
        agent.network.set_weights([2 * weight for weight in agent.network.get_weights()])
    assert bool(litert_calls) == (actor == "auto")


@pytest.mark.filterwarnings("error::tfagents_lite.errors.TrainingWarning")
@pytest.mark.parametrize(("calls", "xnnpack"), [(4, False), (16, True)])
def test_convolutions_act_through_xnnpack_where_weights_last(calls, xnnpack):
    layers = keras.layers
    image = [layers.Dense(1008), layers.Reshape((6, 7, 24)), layers.Conv2D(20, 3, use_bias=False)]
    image += [layers.BatchNormalization(), layers.Conv2D(3, (2, 1)), layers.Flatten()]
    agent = make(Echo, *image, rollout_length=calls)
    runtime, generator = runtime_of(agent).acting, np.random.default_rng(0)
    actor = runtime.training_actor(runtime.choosing.codec, 4)
    states, no_spread = np.float32([[0], [1], [2], [3]]), np.ones((4, runtime.noise_size), "f4")
    for _ in range(2):
        for weight in agent.network.trainable_weights:
            weight.assign(generator.normal(0, 0.3, weight.shape))
        actor.set_weights(runtime.choosing.read())
        codes, _ = actor([states], states[:, :0], no_spread)
        means = agent.network(np.eye(4, dtype=np.float32))["policy"].numpy()[:, 0]
        assert codes[:, 0] == pytest.approx(means, abs=1e-3)
    operations = {op["op_name"] for op in actor._interpreter._get_ops_details()}
    assert ("DELEGATE" in operations, "TRANSPOSE" in operations) == (xnnpack, False)


def test_a_large_network_acts_through_tensorflow_without_a_warning(litert_calls):
    with warnings.catch_warnings():
        warnings.simplefilter("error", WARNING)
        agent = tfl.NStepQ(lambda: Scripted(TOUR), hidden=(4, 200_000), layer_norm=False, seed=0)
        assert agent.evaluate(episodes=1).mean == 4
    assert not litert_calls


def test_a_model_that_does_not_convert_trains_through_tensorflow_with_one_warning():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        agent = make(Echo, Unconvertible(), n_envs=2, rollout_length=2)
        before = by_hand.flat_weights(agent)
        for _ in range(2):
            agent.fit(8, verbose=0)
        score = agent.evaluate(episodes=1).mean
    (message,) = (str(warning.message) for warning in caught if warning.category is WARNING)
    assert "LiteRT" in message
    assert 'actor="tensorflow"' in message
    assert (by_hand.flat_weights(agent) != before).any()
    assert score == pytest.approx(keras_return(agent), rel=1e-5)


def test_a_conversion_that_disagrees_with_keras_is_not_used(monkeypatch):
    class Wrong(conversion.LiteRTActor):
        def set_weights(self, weights):
            super().set_weights(-weights)

    monkeypatch.setattr(conversion, "LiteRTActor", Wrong)
    agent = make(Echo)
    with pytest.warns(WARNING, match="other actions than Keras"):
        score = agent.evaluate(episodes=1).mean
    assert score == pytest.approx(keras_return(agent), rel=1e-5)
