"""Which of a cell's boxes is responsible for which of its objects."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from yolov1_jax.boxes import iou
from yolov1_jax.grid import Cells, Grid


def match(predicted: Cells, wanted: Cells, grid: Grid) -> Cells:
    """The targets, rearranged so that each box faces the object that it is responsible for.

    The result's confidences are 1 for responsible boxes and 0 for the others. A box takes an
    object by the highest IoU or, failing any overlap, by nearness; ties go to the first box.
    """
    objects = grid.objects_per_cell
    costs = _costs(jax.lax.stop_gradient(predicted), wanted, grid)[..., :objects]
    costs *= wanted.confidences[..., None, :objects]

    # (orders, B, K): 1 where an order gives object k to box b.
    orders = np.array(list(itertools.permutations(range(grid.boxes), objects)))
    pairings = np.eye(grid.boxes, dtype=np.float32)[orders].swapaxes(1, 2)
    totals = jnp.sum(costs[..., None, :, :] * pairings, axis=(-2, -1))
    pairing = jnp.asarray(pairings)[jnp.argmin(totals, axis=-1)]

    def per_box(values: Array) -> Array:
        return jnp.sum(pairing[..., None] * values[..., None, :objects, :], axis=-2)

    responsible = per_box(wanted.confidences[..., None])[..., 0]
    if not grid.class_per_box:
        return wanted._replace(confidences=responsible)
    return Cells(
        per_box(wanted.centres), per_box(wanted.sizes), responsible, per_box(wanted.classes)
    )


def _costs(predicted: Cells, wanted: Cells, grid: Grid) -> Array:
    """(..., B, B): for each box and object, minus their IoU, or else their squared distance."""
    overlaps = iou(
        grid.image_boxes(predicted)[..., :, None, :], grid.image_boxes(wanted)[..., None, :, :]
    )

    def squared_gap(ours: Array, theirs: Array) -> Array:
        return jnp.sum((ours[..., :, None, :] - theirs[..., None, :, :]) ** 2, axis=-1)

    distances = squared_gap(predicted.centres, wanted.centres) / grid.size**2
    distances += squared_gap(jnp.abs(predicted.sizes), wanted.sizes)
    return jnp.where(overlaps > 0, -overlaps, distances)
