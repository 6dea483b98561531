import dataclasses
import math
from functools import cache, partial

import chex
import jax
import numpy as np
import pytest

from yolov1_jax import Grid, Loss, UserError, yolo_loss
from yolov1_jax.backends import Backend
from yolov1_jax.config import Backbone, Config, Head
from yolov1_jax.models.backbones import BACKBONES
from yolov1_jax.models.network import Architecture, Network, variable_shapes
from yolov1_jax.weights.model import flatten, fold_batch_norm, for_prediction, nest

CONV = Head("conv", width=8, depth=1)
MINI = Architecture("mini", head=CONV, grid=Grid(2, 2, 3), image_size=32)
IMAGES = np.random.default_rng(0).integers(0, 256, (2, 32, 32, 3), np.uint8)


def count(tree):
    return sum(leaf.size for leaf in jax.tree.leaves(tree))


@cache
def random_weights(architecture):
    rng = np.random.default_rng(0)

    def draw(name, shape):
        if name.endswith(("/var", "/scale")):
            return rng.uniform(0.5, 1.5, shape)
        return rng.normal(0, math.prod(shape[:-1]) ** -0.5 if shape[:-1] else 0.1, shape)

    shapes = flatten(variable_shapes(architecture))
    return {name: np.float32(draw(name, leaf.shape)) for name, leaf in shapes.items()}


def predict(network, variables, inputs):
    return np.asarray(jax.jit(network.apply)(variables, inputs))


def traced_predictions(network):
    """The shapes of the predictions, the feature maps and the packed features."""

    def run(network, images):
        return network(images), network.features(images), network.packed_features(images)

    images = jax.ShapeDtypeStruct((2, *network.architecture.image_shape), np.uint8)
    return jax.eval_shape(
        lambda x: network.init_with_output(jax.random.key(0), x, method=run)[0], images
    )


def test_the_papers_parameter_count():
    assert count(variable_shapes(Architecture.of(Config()))) == 271_703_550


def test_fast_yolo_has_as_many_numbers_as_darknets_file():
    shapes = variable_shapes(Architecture("fast", head=Head(hidden=0)))
    assert count(shapes) == (108_399_816 - 16) // 4
    assert count(shapes["params"]) == 27_095_374


@pytest.mark.parametrize(
    "head",
    [
        Head(hidden=16),
        Head(local=4, hidden=0),
        Head(width=8, depth=1, hidden=0),
        Head("dense_projection", width=8, hidden=16),
        CONV,
    ],
    ids=["dense", "local", "refined dense", "dense_projection", "conv"],
)
def test_each_head_gives_the_grid_in_float32_from_bfloat16(head):
    architecture = Architecture("mini", 1, head, Grid(5, 3, 2, class_per_box=True), 48)
    predictions, _, _ = traced_predictions(Network(architecture, Backend("tpu", bfloat16=True)))
    assert (predictions.shape, predictions.dtype) == ((2, 5, 5, 21), np.float32)


QUICK = ("fast", "resnet18", "convnext_atto")


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n in QUICK else pytest.mark.slow) for n in BACKBONES]
)
def test_each_backbone_gives_the_maps_that_it_declares(name):
    architecture = Architecture.of(Config(backbone=Backbone(name, stages=4), head=CONV))
    predictions, maps, rows = traced_predictions(Network(architecture, Backend("tpu", True)))
    assert (predictions.shape, predictions.dtype) == ((2, 7, 7, 30), np.float32)
    assert [x.shape[1:] for x in maps] == architecture.map_shapes
    assert {x.dtype.name for x in maps} == {"bfloat16"}
    assert (rows.shape, rows.dtype) == ((2, architecture.packed_bytes), np.uint8)


@pytest.mark.parametrize(
    ("loss", "size", "scores"),
    [
        (Loss(), 0.36, [0.1, 0.1, 0.1]),
        (Loss(root="cube"), (0.25 ** (1 / 3) + 0.1) ** 3, [0.1, 0.1, 0.1]),
        (Loss(root="none"), 0.35, [0.1, 0.1, 0.1]),
        (Loss(boxes="iou", scores="cross_entropy"), 0.197816, [0.019840, 0.5, 0.5]),
    ],
)
def test_outputs_are_in_the_units_of_targets(loss, size, scores):
    config = Config(
        image_size=16, grid=Grid(1, 1, 2), backbone=Backbone("mini"), head=Head(hidden=0), loss=loss
    )
    output = {"kernel": np.zeros((96, 7), np.float32), "bias": np.full(7, 0.1, np.float32)}
    variables, features = {"params": {"head": {"output": output}}}, np.zeros((1, 96), np.uint8)
    cell = predict(Network(Architecture.of(config)), variables, features).ravel()
    np.testing.assert_allclose(cell, [0.6, 0.6, size, size, *scores], atol=1e-5)


def test_folding_batch_norm_keeps_the_predictions():
    weights = random_weights(MINI)
    folded = fold_batch_norm(weights)
    assert not [name for name in folded if "backbone" in name and "norm" in name]
    before, after = (predict(Network(MINI), nest(w), IMAGES) for w in (weights, folded))
    assert np.abs(before[0] - before[1]).max() > 0.01
    np.testing.assert_allclose(after, before, atol=1e-4)


@pytest.mark.parametrize("platform", ["cpu", "tpu"])
def test_bfloat16_stays_near_float32(platform):
    weights, backend = random_weights(MINI), Backend(platform, bfloat16=True)
    exact = predict(Network(MINI), nest(weights), IMAGES)
    rounded = predict(Network(MINI, backend), for_prediction(weights, backend), IMAGES)
    assert rounded.dtype == np.float32
    assert 0 < np.linalg.norm(rounded - exact) < 0.03 * np.linalg.norm(exact)


@pytest.mark.parametrize(
    "architecture",
    [
        MINI,
        pytest.param(
            Architecture("convnext_atto", 3, CONV, Grid(2, 2, 3), 32), marks=pytest.mark.slow
        ),
    ],
    ids=["one map", "three maps"],
)
def test_packed_features_predict_what_their_images_do(architecture):
    network, variables = Network(architecture), nest(random_weights(architecture))

    def both(network, images):
        return network(images), network(network.packed_features(images))

    direct, packed = jax.jit(lambda *x: network.apply(*x, method=both))(variables, IMAGES)
    # Packing rounds a feature by up to a sixteenth, and squaring a size doubles that.
    assert np.linalg.norm(packed - direct) < np.linalg.norm(direct) / 8
    assert np.linalg.norm(packed - direct) < 0.3 * np.linalg.norm(direct - direct[::-1])


def test_dropout_follows_each_images_key():
    architecture = Architecture("mini", 1, Head(hidden=32), Grid(1, 1, 1), 16)
    variables = nest(random_weights(architecture))
    keys = jax.random.wrap_key_data(np.uint32([[0, 1], [0, 2], [0, 1]]))
    ones = np.full((3, 96), 0x38, np.uint8)  # 1.0 in eight bits
    first, other, again = np.asarray(jax.jit(Network(architecture).apply)(variables, ones, keys))
    np.testing.assert_allclose(first, again, atol=1e-6)
    assert np.abs(first - other).max() > 0.01


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "side"),
    [
        ("fast", 64),
        ("resnet18", 64),
        ("convnext_atto", 32),
        ("dinov2_small", 28),
        ("mobilenetv4_small", 64),
    ],
)
def test_whole_networks_agree_on_every_backend(name, side):
    head = dataclasses.replace(CONV, separable="mobilenet" in name)
    architecture = Architecture(name, len(BACKBONES[name].maps), head, Grid(2, 2, 3), side)
    variables = nest(random_weights(architecture))
    images = np.random.default_rng(0).uniform(0, 255, (1, side, side, 3)).astype(np.float32)

    @partial(jax.jit, static_argnums=0)
    def predictions_and_gradient(network, variables, images):
        value, backward = jax.vjp(partial(network.apply, variables), images)
        (gradient,) = backward(value)
        return value, gradient / abs(gradient).max()

    results = [
        predictions_and_gradient(Network(architecture, Backend(platform)), variables, images)
        for platform in ("plain", "cpu", "gpu", "tpu")
    ]
    chex.assert_trees_all_close(*results, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"backbone": "vgg"}, "backbone.name must be one of paper"),
        ({"backbone": "dinov2_small", "image_size": 320}, "multiple of 14, such as 322"),
        ({"backbone": "resnet18", "stages": 2}, "head without width reads one"),
    ],
)
def test_impossible_networks_are_refused(fields, message):
    with pytest.raises(UserError, match=message):
        Architecture(**fields)


def test_a_confidently_wrong_network_still_has_a_gradient():
    grid, loss = Grid(1, 1, 2), Loss(scores="cross_entropy")
    architecture = Architecture("mini", 1, Head(hidden=0), grid, 16, scores="logit")
    weights, name = random_weights(architecture), "params/head/output/bias"
    empty, image = np.zeros((1, 1, 1, 7), np.float32), np.zeros((1, 16, 16, 3), np.uint8)
    second_class = empty + np.float32([0.5, 0.5, 0.2, 0.2, 1, 0, 1])

    @jax.jit
    @jax.grad
    def gradient(bias, targets):
        predictions = Network(architecture).apply(nest(weights | {name: bias}), image)
        return yolo_loss(predictions, targets, grid, loss)

    sure = np.float32([0, 0, 0, 0, 300, 300, -300])
    assert gradient(sure, empty)[4] == pytest.approx(loss.no_object, rel=0.01)
    np.testing.assert_allclose(gradient(sure, second_class)[5:], [1, -1], atol=0.01)
