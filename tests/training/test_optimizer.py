import numpy as np
import pytest

from yolov1_jax.config import Optimizer
from yolov1_jax.training.optimizer import descent, learning_rate
from yolov1_jax.training.recipes import load_config

NAMES = ["backbone/conv0/kernel", "backbone/conv0/norm/scale", "head/out/kernel", "head/out/bias"]


def updates(settings, *gradients):
    """The last update of weights of 2, after these gradients."""
    params = {f"params/{name}": np.float32(2) for name in NAMES}
    optimizer = descent(settings)
    state = optimizer.init(params)
    for gradient in gradients:
        update, state = optimizer.update(dict.fromkeys(params, np.float32(gradient)), state, params)
    return [float(update[name]) for name in params]


@pytest.mark.parametrize(
    ("epoch", "rate"),
    [(0, 1e-3), (0.5, 5.5e-3), (1, 1e-2), (74.9, 1e-2), (75, 1e-3), (104.9, 1e-3), (105, 1e-4)],
)
def test_the_papers_schedule(epoch, rate):
    paper = load_config("paper")
    # Darknet descends half of the loss.
    assert 2 * learning_rate(paper.optimizer, epoch, paper.epochs) == pytest.approx(rate, rel=1e-5)


def test_the_cosine_falls_to_a_hundredth():
    rates = learning_rate(Optimizer(learning_rate=2, warmup_epochs=0), np.array([0, 5, 10]), 10)
    np.testing.assert_allclose(rates, [2, 1.01, 0.02], rtol=1e-5)


@pytest.mark.parametrize("name", ["sgd", "adamw"])
def test_only_kernels_decay(name):
    assert updates(Optimizer(name, weight_decay=0.1), 0) == pytest.approx([-0.2, 0, -0.2, 0])


def test_momentum_and_the_backbones_own_rate():
    settings = Optimizer("sgd", momentum=0.9, weight_decay=0, backbone_factor=0.1)
    assert updates(settings, 1, 2) == pytest.approx([-0.29, -0.29, -2.9, -2.9])


def test_muon_steps_equally_in_every_direction_of_a_kernel():
    gradient = np.diag(np.float32([4, 1, 0.25, 1]))[None, None]
    gradients = {"params/head/mix/kernel": gradient, "params/head/mix/bias": np.float32([3, -3])}
    optimizer = descent(Optimizer("muon", weight_decay=0))
    update, _ = optimizer.update(gradients, optimizer.init(gradients), gradients)
    # An orthogonal 4×4 matrix with a root mean square of 0.2, to the iteration's accuracy.
    np.testing.assert_allclose(update["params/head/mix/kernel"][0, 0], -0.4 * np.eye(4), atol=0.13)
    assert np.sign(update["params/head/mix/bias"]).tolist() == [-1, 1]


def test_clipping_limits_the_whole_gradient():
    assert updates(Optimizer("sgd", weight_decay=0, clip_norm=1), 50) == pytest.approx([-0.5] * 4)
