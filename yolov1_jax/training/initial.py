"""The weights that a run starts from: random, pretrained or an earlier model's."""

import dataclasses
import logging
from typing import NamedTuple

import jax
import numpy as np

from yolov1_jax.backends import Backend
from yolov1_jax.config import Config
from yolov1_jax.errors import UserError
from yolov1_jax.models.head import OUTPUT_LAYERS
from yolov1_jax.models.network import Architecture, Network, Variables, blank_image, variable_shapes
from yolov1_jax.training.features import weights_digest
from yolov1_jax.training.teacher import initial_projection
from yolov1_jax.weights import pretrained
from yolov1_jax.weights.model import Weights, backbone_of, flatten, nest, require_shapes
from yolov1_jax.weights.model_file import load_model

logger = logging.getLogger(__name__)


class Start(NamedTuple):
    trained: Weights  # only their shapes, if a checkpoint has the values
    frozen: Weights
    frozen_checksum: str  # of the frozen weights that come from a file


def starting_weights(config: Config, classes: tuple[str, ...], resuming: bool) -> Start:
    architecture, backbone = Architecture.of(config), config.backbone
    stem = architecture.spec.stem if backbone.frozen_stem else ()

    def frozen_of(weights: Weights) -> Weights:
        layers = backbone_of(weights).items()
        return {k: v for k, v in layers if backbone.frozen or k.split("/", 2)[2].startswith(stem)}

    if resuming and not (backbone.frozen or stem):
        given, weights = {}, flatten(variable_shapes(architecture))
    else:
        given = given_weights(config, classes)
        weights = complete(given, architecture, jax.random.key(config.seed))
    frozen = frozen_of(weights)
    if not (given or resuming) and (frozen or config.optimizer.backbone_factor < 1):
        logger.warning(
            "%s has no pretrained weights, yet the config %s. To train it fully, set "
            "backbone.frozen and frozen_stem to false, and optimizer.backbone_factor to 1.",
            backbone.name,
            "freezes random ones" if frozen else "lowers its learning rate",
        )
    trained = {name: value for name, value in weights.items() if name not in frozen}
    if config.teacher.model:
        trained |= initial_projection(load_model(config.teacher.model), config)
    return Start(trained, frozen, weights_digest(frozen_of(given)) if frozen_of(given) else "")


def given_weights(config: Config, classes: tuple[str, ...] | None) -> Weights:
    """The initial weights that come from a file. Unnamed `classes` are compared by their count."""
    architecture = Architecture.of(config)
    shapes = flatten(variable_shapes(architecture))
    if config.init_from:
        return _from_earlier_model(config.init_from, architecture, classes, shapes)
    source = pretrained.weights_source(config.backbone)
    if source is None:
        return {}
    weights = pretrained.read_backbone(architecture.backbone, pretrained.locate(source))
    expected = backbone_of(shapes)
    if architecture.spec.family == "darknet":  # only its first layers are pretrained
        expected = {name: shape for name, shape in expected.items() if name in weights}
    require_shapes(weights, expected, source)
    if extra := weights.keys() - expected.keys():
        raise UserError(f"{source} is not a {architecture.backbone}: it also has {min(extra)}")
    logger.info("Backbone: %s from %s.", architecture.backbone, source)
    return weights


def create_network(
    config: Config, key: jax.Array, axis_name: str | None = None
) -> tuple[Network, Variables]:
    """The config's Flax module and its variables, pretrained where the config says so.

    Under `pmap`, give its `axis_name` to share batch normalisation's statistics among devices.
    """
    backend = dataclasses.replace(Backend.fastest(config.precision), axis_name=axis_name)
    network = Network(Architecture.of(config), backend)
    weights = complete(given_weights(config, None), network.architecture, key)
    return network, {"batch_stats": {}} | nest(jax.device_put(weights))


def complete(given: Weights, architecture: Architecture, key: jax.Array) -> Weights:
    """`given`, and random weights for the rest, on the host."""

    def missing(key: jax.Array) -> Weights:
        weights = flatten(dict(Network(architecture).init(key, blank_image(architecture))))
        return {name: value for name, value in weights.items() if name not in given}

    return given | jax.device_get(jax.jit(missing)(key))


def _from_earlier_model(
    source: str, architecture: Architecture, classes: tuple[str, ...] | None, shapes: Weights
) -> Weights:
    earlier = load_model(source)
    if earlier.architecture.backbone != architecture.backbone:
        raise UserError(
            f"{source} has the backbone {earlier.architecture.backbone}, and this run has "
            f"{architecture.backbone}; add --config.backbone.name={earlier.architecture.backbone}"
        )
    weights = {
        name: np.asarray(value)
        for name, value in earlier.weights.items()
        if name in shapes and value.shape == shapes[name].shape
    }
    logger.info("Starting from %s.", source)
    classes = classes or earlier.classes[: architecture.grid.classes]
    if earlier.classes != classes or earlier.architecture.output_units != architecture.output_units:
        outputs = tuple(f"params/head/{layer}/" for layer in OUTPUT_LAYERS)
        weights = {name: value for name, value in weights.items() if not name.startswith(outputs)}
        logger.info("Its classes or outputs differ, so the output layer starts afresh.")
        shapes = {name: value for name, value in shapes.items() if not name.startswith(outputs)}
    unfit = {name.split("/")[2] for name in shapes.keys() - weights.keys()}
    if unfit:
        logger.info(
            "These layers have other shapes, and start afresh: %s.", ", ".join(sorted(unfit))
        )
    return weights
