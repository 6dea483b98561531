"""Learning a larger model's features beside the labels.

The teacher sees each image once. Its map is then cropped and flipped along with the image.
"""

import dataclasses
import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from yolov1_jax.backends import Backend
from yolov1_jax.config import Config
from yolov1_jax.data import cache
from yolov1_jax.data.dataset import Record
from yolov1_jax.models.head import CELL_FEATURES
from yolov1_jax.models.network import Architecture, Network, Variables, blank_image, variable_shapes
from yolov1_jax.runtime.parallel import AXIS
from yolov1_jax.runtime.prefetch import ordered_map
from yolov1_jax.runtime.progress import track
from yolov1_jax.training.features import weights_digest
from yolov1_jax.weights.model import Model, Weights, backbone_of, for_prediction

logger = logging.getLogger(__name__)
# From the head's last map to the teacher's channels. It is trained, but is no part of the model.
PROJECTION = "params/teacher/kernel"
_STEPS_PER_DEVIATION = 16  # of the bytes that hold a feature


def teacher_maps(teacher: Model, records: Sequence[Record], budget: float) -> cache.Rows:
    """The last map of the teacher's backbone for each image, (images, side, side, channels)."""
    network = Network(dataclasses.replace(teacher.architecture, stages=1), Backend.fastest())
    backbone, size = backbone_of(teacher.weights), teacher.architecture.image_size
    variables = jax.device_put(for_prediction(backbone, network.backend))
    images, count = cache.decoded_images(records, size), network.backend.images_per_call
    batches = np.resize(np.arange(len(records)), (-(-len(records) // count), count))

    def maps(indices: Iterable[int]) -> np.ndarray:
        return np.asarray(_as_bytes(network, variables, cache.take(images, indices)))

    def all_maps() -> Iterator[np.ndarray]:
        pieces = ordered_map(maps, batches, network.backend.calls_at_once)
        return track("The teacher's features: batch", pieces, len(batches))

    key = cache.digest("teacher", cache.images_key(records, size), weights_digest(backbone), count)
    shape = (batches.size, *network.architecture.map_shapes[-1])
    if cache.has_room(key, needed := math.prod(shape), budget):
        return cache.cached_rows(key, shape, all_maps, budget)[: len(records)]
    logger.info(
        "The teacher's features (%.1f GB) do not fit the cache, so each step computes them.",
        needed / 1e9,
    )
    return cache.ComputedRows((len(records), *shape[1:]), lambda index: maps([index])[0])


def initial_projection(teacher: Model, config: Config) -> Weights:
    architecture = Architecture.of(config)
    apply = partial(Network(architecture).apply, mutable=CELL_FEATURES)
    _, shown = jax.eval_shape(apply, variable_shapes(architecture), blank_image(architecture))
    shape = shown[CELL_FEATURES]["head"]["map"].shape[-1], teacher.architecture.map_shapes[-1][-1]
    draws = np.random.default_rng(config.seed).standard_normal(shape, np.float32)
    return {PROJECTION: draws / np.float32(shape[0] ** 0.5)}


def imitation_loss(params: Weights, shown: Variables, wanted: Array, backend: Backend) -> Array:
    """The mean cosine distance of the cells' features from the teacher's."""
    # Without what all places share, the distance is about what tells them apart.
    wanted -= jax.lax.pmean(wanted.mean((0, 1, 2)), AXIS)
    wanted *= jax.lax.rsqrt(jax.lax.pmean((wanted**2).mean((0, 1, 2)), AXIS) + 1)
    ours = backend.dense(shown[CELL_FEATURES]["head"]["map"], params[PROJECTION], jnp.float32)
    lengths = (ours**2).sum(-1) * (wanted**2).sum(-1)
    return 1 - jnp.mean((ours * wanted).sum(-1) * jax.lax.rsqrt(lengths + 1e-6))


@partial(jax.jit, static_argnums=0)
def _as_bytes(network: Network, variables: Variables, images: Array) -> Array:
    features = jnp.asarray(network.apply(variables, images, method=Network.features)[0])
    steps = jax.nn.standardize(features.astype(jnp.float32)) * _STEPS_PER_DEVIATION
    return jnp.clip(steps.round() + 128, 0, 255).astype(jnp.uint8)
