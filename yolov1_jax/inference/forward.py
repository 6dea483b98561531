"""The one path from pixels to boxes, which prediction, scoring and export all take."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from yolov1_jax.core.grid import Grid, decode_predictions
from yolov1_jax.core.nms import PaddedDetections, keep_best
from yolov1_jax.models.network import Network, Variables

_FEWEST_SCORED = 1000


def detect(
    network: Network,
    variables: Variables,
    inputs: Array,
    threshold: ArrayLike,
    iou: ArrayLike,
    every_class: bool = False,
) -> PaddedDetections:
    """The detections in a batch of `Network` inputs, with boxes clipped to [0, 1].

    A box counts for its best class or, as scoring wants it, for `every_class`.
    """
    grid = network.architecture.grid
    boxes, scores = decode_predictions(network.apply(variables, inputs), grid)
    count = most_detections(grid, every_class)
    if not every_class:
        is_best = jnp.arange(grid.classes) == jnp.argmax(scores, axis=-1)[..., None]
        scores = jnp.where(is_best, scores, 0)
    kept = keep_best(boxes, scores, threshold, iou, count, network.backend)
    return kept._replace(boxes=jnp.clip(kept.boxes, 0, 1))


def most_detections(grid: Grid, every_class: bool) -> int:
    boxes = grid.size**2 * grid.boxes
    return min(boxes * grid.classes, max(boxes, _FEWEST_SCORED)) if every_class else boxes
