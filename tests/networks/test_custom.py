import gymnasium
import keras
import numpy as np
import pytest
from gymnasium import spaces
from keras import layers

import tfagents_lite as tfl
from tfagents_lite.errors import SettingError, TrainingWarning

pytestmark = pytest.mark.filterwarnings("error::tfagents_lite.errors.TrainingWarning")
STATE = np.float32([0.1, -0.2, 0.05, 0.3])


def make(network, agent=tfl.A2C, env="CartPole-v1", **settings):
    pinned = {"n_envs": 2, "seed": 0, "run_eagerly": True, "normalize_observations": False}
    return agent(env, network=network, **{**pinned, **settings})


def sequential():
    return keras.Sequential([layers.Dense(7, "tanh")])


def functional():
    inputs = keras.Input((4,))
    return keras.Model(inputs, keras.Sequential([layers.Dense(7, "tanh")])(inputs))


class Subclassed(keras.Model):
    def __init__(self, units=7, **kwargs):
        super().__init__(**kwargs)
        self.dense = layers.Dense(units, "tanh")

    def build(self, shape):
        self.dense.build(shape)

    def call(self, inputs):
        return self.dense(inputs)


def kernels(agent):
    return [w for w in agent.network.trainable_weights if tuple(w.shape) == (4, 7)]


@pytest.mark.parametrize("build", [sequential, functional, Subclassed, lambda: layers.Dense(7)])
def test_a_model_is_used_itself_and_copied_for_a_second_trunk(build):
    model = build()
    own, copy = kernels(make(model, shared_trunk=False))
    assert own is model.weights[0]
    assert copy is not own
    np.testing.assert_array_equal(copy, own)


@pytest.mark.parametrize("network", [functional, lambda: lambda: Subclassed(name="trunk")])
def test_sac_gets_three_trunks_of_one_name(network):
    def pendulum():
        space = spaces.Box(-9, 9, (4,))
        return gymnasium.wrappers.TransformObservation(
            gymnasium.make("Pendulum-v1"), lambda x: np.resize(x, 4), space
        )

    agent = make(network(), tfl.SAC, pendulum, hidden=(3,), buffer_size=100)
    weights = agent.network.weights + agent.critics.weights
    assert len({id(w) for w in weights if tuple(w.shape) == (4, 7)}) == 3


def test_the_agent_adds_only_a_head_and_trains_all_but_frozen_layers():
    frozen, trained = layers.Dense(6, "tanh", trainable=False), layers.Dense(7, "tanh")
    model = keras.Sequential([frozen, trained])
    agent = make(model, tfl.NStepQ, rollout_length=2, normalize_rewards=False)
    before = frozen.kernel.numpy(), trained.kernel.numpy()
    agent.fit(4, verbose=0)
    np.testing.assert_array_equal(frozen.kernel, before[0])
    assert (trained.kernel.numpy() != before[1]).any()
    kernel, bias = agent.network.get_weights()[-2:]
    expected = model(STATE[None]).numpy()[0] @ kernel + bias
    np.testing.assert_allclose(agent.q_values(STATE), expected, atol=1e-6)


def test_regularizers_and_constraints_of_weights_apply():
    def kernel_after_a_step(**options):
        layer = layers.Dense(7, "tanh", kernel_initializer="ones", **options)
        settings = {"optimizer": "sgd", "learning_rate": 0.1, "max_grad_norm": None}
        make(keras.Sequential([layer]), tfl.NStepQ, rollout_length=1, **settings).fit(2, verbose=0)
        return layer.kernel.numpy()

    plain = kernel_after_a_step()
    decayed = kernel_after_a_step(kernel_regularizer=keras.regularizers.L2(0.5))
    np.testing.assert_allclose(plain - decayed, 0.1, atol=1e-5)
    limited = kernel_after_a_step(kernel_constraint=keras.constraints.MaxNorm(0.3))
    np.testing.assert_allclose(np.linalg.norm(limited, axis=0), 0.3, atol=1e-5)


def test_a_function_is_called_for_each_trunk_under_the_agents_seed():
    first, second = kernels(make(sequential, shared_trunk=False))
    assert not np.array_equal(first, second)
    np.testing.assert_array_equal(kernels(make(sequential, shared_trunk=False))[0], first)
    assert not np.array_equal(kernels(make(sequential, seed=1))[0], first)


class Nested(gymnasium.Env):
    observation_space = spaces.Dict(
        camera=spaces.Box(0, 255, (3, 8, 6), np.uint8),
        arm=spaces.Tuple([spaces.Discrete(5), spaces.Box(-1, 1, (2,))]),
    )
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}


def test_a_function_gets_the_encoded_shapes_and_its_inputs_are_matched_by_name():
    seen = []

    def build(shapes):
        seen.append(shapes)
        inputs = {key: keras.Input(shapes[key], name=key) for key in reversed(shapes)}
        flat = [layers.Flatten()(inputs[key]) for key in ("arm_0", "camera", "arm_1")]
        return keras.Model(inputs, layers.Concatenate()(flat))

    agent = make(build, tfl.NStepQ, Nested)
    assert seen == [{"arm_0": (5,), "arm_1": (2,), "camera": (8, 6, 3)}]
    observation = Nested().reset()[0]
    (choice, angles), pixels = observation["arm"], observation["camera"].transpose(1, 2, 0)
    encoded = np.concatenate([np.eye(5)[choice], pixels.ravel() / 255, angles])
    kernel, bias = agent.network.get_weights()
    np.testing.assert_allclose(agent.q_values(observation), encoded @ kernel + bias, atol=1e-5)


@pytest.mark.parametrize(
    "ending",
    [
        lambda: [layers.Dense(2)],
        lambda: [layers.Dense(1, "tanh")],
        lambda: [layers.Dense(2), layers.Activation("linear")],
        lambda: [layers.Dense(9, "softmax")],
        lambda: [keras.Sequential([layers.Dense(9), layers.Softmax()])],
    ],
)
def test_a_network_that_ends_in_a_head_gets_one_warning(ending):
    with pytest.warns(TrainingWarning, match="looks like an output head") as caught:
        make(lambda: keras.Sequential([layers.Dense(7, "relu"), *ending()]), shared_trunk=False)
    assert [warning.category for warning in caught].count(TrainingWarning) == 1


def test_one_model_in_two_agents_gets_a_warning():
    model = sequential()
    make(model)
    with pytest.warns(TrainingWarning, match="already part of another agent"):
        make(model)


def two_outputs():
    inputs = keras.Input((4,))
    return keras.Model(inputs, [layers.Dense(7)(inputs), layers.Dense(7)(inputs)])


class Uncopyable(Subclassed):
    def get_config(self):
        raise NotImplementedError("no configuration")


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (lambda: "MlpPolicy", "must be a Keras 3 model"),
        (lambda: lambda: None, "returned a NoneType"),
        (lambda: lambda x: layers.Dense(7)(x), r"network\(\(4,\)\) must return a Keras model"),
        (lambda: keras.Sequential([layers.Conv2D(4, 3)]), r"shape \(4,\).*(ndim|[Kk]ernel)"),
        (lambda: keras.Sequential([keras.Input((5,)), layers.Dense(7)]), r"shape \(4,\).*5"),
        (two_outputs, "one tensor of features"),
        (Uncopyable, "cannot copy it .no configuration.*Pass a function"),
    ],
)
def test_a_network_that_cannot_work_says_why(network, message):
    with pytest.raises(SettingError, match=message):
        make(network(), shared_trunk=False)
