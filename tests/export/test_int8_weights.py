import jax
import numpy as np
import onnxruntime
import pytest

from yolov1_jax import UserError
from yolov1_jax.backends import Backend
from yolov1_jax.export import onnx_int8
from yolov1_jax.export.int8_weights import balance_channels
from yolov1_jax.export.onnx_operators import translate

RNG = np.random.default_rng(0)
# Smooth and far from zero, as maps after a ReLU are, so that rounding errors add up.
IMAGES = [
    (4 + RNG.random((1, 3, 1, 1)) + RNG.random((1, 3, 8, 8)) / 9).astype("f") for _ in range(8)
]


def network(outlier):
    """A residual block, one of whose channels is `outlier` times as large as the others."""
    rng, backend = np.random.default_rng(1), Backend()
    shapes = (3, 3, 3, 16), (3, 3, 1, 16), (1, 1, 16, 16), (1, 1, 16, 4)
    first, depthwise, mix, last = (rng.standard_normal(shape, np.float32) / 4 for shape in shapes)
    first[..., 0] *= outlier
    mix[:, :, 0] /= outlier
    last[:, :, 0] /= outlier

    def function(images):
        x = backend.conv(images, first) + np.float32(np.arange(16) / 16)
        x += backend.conv(jax.nn.relu(backend.depthwise(x, depthwise)), mix)
        return {"result": backend.conv(x, last)}

    return translate(function, "images", 8, any_batch=False)


def run(model):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return np.stack([session.run(None, {"images": image})[0] for image in IMAGES])


def test_balancing_changes_the_weights_but_not_the_function():
    model = network(outlier=50)
    balance_channels(model, IMAGES)
    assert model != network(outlier=50)
    np.testing.assert_allclose(run(model), run(network(outlier=50)), atol=1e-4)


@pytest.mark.parametrize(
    ("step", "outlier"), [("balance_channels", 50), ("compensate_rounding", 1)]
)
def test_each_step_lowers_the_error(step, outlier, monkeypatch):
    def error():
        quantised = onnx_int8.quantise(network(outlier), IMAGES, symmetric=False)
        return np.mean((run(quantised) - run(network(outlier))) ** 2)

    with_step = error()
    monkeypatch.setattr(onnx_int8, step, lambda *_, **__: None)
    assert with_step < 0.7 * error()


def test_an_unknown_primitive_is_named():
    with pytest.raises(UserError, match="uses sin, which ONNX export lacks"):
        translate(lambda x: {"result": jax.numpy.sin(x)}, "images", 8, any_batch=False)
