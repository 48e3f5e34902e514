import keras
import numpy as np
import pytest
import tensorflow as tf

from tfagents_lite.networks.convolutions import as_products


@pytest.mark.parametrize("padding", ["valid", "same"])
@pytest.mark.parametrize(
    "options",
    [{"strides": (2, 3)}, {"strides": (2, 1)}, {"dilation_rate": (2, 1)}, {"strides": 1}],
    ids=str,
)
@pytest.mark.parametrize("filters", [1, 24], ids=["shifted products", "patches"])
def test_outputs_and_gradients_are_those_of_keras(padding, options, filters):
    layer = keras.layers.Conv2D(filters, (3, 2), padding=padding, activation="tanh", **options)
    images = tf.Variable(np.random.default_rng(0).normal(size=(2, 8, 7, 3)), dtype="float32")

    def results():
        with tf.GradientTape() as tape:
            outputs = layer(images)
        return [outputs, *tape.gradient(outputs, [images, layer.kernel])]

    theirs = results()
    with as_products([layer, layer]):
        ours = results()
        graph = tf.function(layer.call, autograph=False).get_concrete_function(images).graph
    assert not [op for op in graph.get_operations() if "Conv" in op.type]
    assert "convolution_op" not in vars(layer)
    for one, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(one, other, atol=1e-4)
