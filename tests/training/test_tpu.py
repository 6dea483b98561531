"""The real programs, lowered for a TPU. That needs no chip, and does not run them."""

import re
from functools import partial

import jax
import numpy as np
import pytest

from yolov1_jax import load_config
from yolov1_jax.backends import Backend
from yolov1_jax.core.augment import Sample
from yolov1_jax.inference.forward import detect
from yolov1_jax.models.network import Architecture, Network, variable_shapes
from yolov1_jax.training.state import new_state
from yolov1_jax.training.step import Constants, TrainStep, compile_step
from yolov1_jax.training.teacher import PROJECTION
from yolov1_jax.weights.model import flatten

pytestmark = pytest.mark.slow
Shape = jax.ShapeDtypeStruct


def on_tpu(name):
    config = load_config(name)
    return config, Network(Architecture.of(config), Backend("tpu", bfloat16=True))


def faults(function, *shapes, side):
    exported = jax.export.export(jax.jit(function), platforms=["tpu"])(*shapes)
    text = re.sub(r"(?m)^#loc.*", "", exported.mlir_module())
    # Attributes, such as a dimension's number, are 64-bit whatever the tensors are. JAX's own
    # random numbers count in ui64, on a TPU too.
    tensors = re.findall(r"tensor<([^>]*)>", re.sub(r"dense<[^>]*> : tensor<[^>]*>", "", text))
    gathered = re.findall(r"stablehlo.gather.*: \(tensor<([\dx]+)x", text)
    return {
        *(f"64-bit or dynamic: {x}" for x in tensors if re.search(r"(?<!u)[fi]64$|\?", x)),
        *re.findall(r"callback|stablehlo\.(?:send|recv|outfeed)", text),
        *(f"gather over {x}" for x in gathered if {str(side), str(2 * side)} & {*x.split("x")}),
        *([] if re.search(r"stablehlo.convolution.*bf16", text) else ["no bfloat16"]),
    }


@pytest.mark.parametrize(("name", "per_device"), [("voc", 1), ("paper", 8), ("voc_fast", 4)])
def test_the_training_step(name, per_device):
    config, network = on_tpu(name)
    weights, features = flatten(variable_shapes(network.architecture)), None
    stem = network.architecture.spec.stem if config.backbone.frozen_stem else ()
    frozen = {k: weights.pop(k) for k in list(weights) if k.split("/", 2)[2].startswith(stem)}
    rows = jax.device_count(), per_device
    if config.teacher.model:
        weights[PROJECTION] = Shape((2 * config.head.width, 384), np.float32)
        features = Shape((*rows, 28, 28, 384), np.uint8)
    batch = Sample(
        Shape((*rows, *network.architecture.image_shape), np.uint8),
        Shape((*rows, 42, 4), np.float32),
        Shape((*rows, 42), np.int32),
        features,
    )
    state = jax.eval_shape(partial(new_state, settings=config.optimizer), weights)
    constants = Constants(frozen, *np.int32([0, 100, config.epochs]))
    step = compile_step(TrainStep.of(network, config))
    assert not faults(step, state, constants, batch, side=config.image_size)


@pytest.mark.parametrize("name", ["voc", "paper", "voc_fast"])
def test_prediction(name):
    config, network = on_tpu(name)
    images = Shape((2, *network.architecture.image_shape), np.uint8)
    predict = partial(detect, network, threshold=0.2, iou=0.4)
    variables = variable_shapes(network.architecture)
    assert not faults(predict, variables, images, side=config.image_size)


def test_the_check_sees_a_gather_and_wide_types():
    def slow(image, places):
        return Backend("cpu").resample(image, places, places)

    with jax.enable_x64():
        found = faults(slow, Shape((32, 32, 3), np.uint8), Shape((8,), np.float64), side=32)
    assert {"gather over 32x32x3", "64-bit or dynamic: 8xf64", "no bfloat16"} <= found
