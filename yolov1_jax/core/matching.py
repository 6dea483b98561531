"""Which of a cell's boxes is responsible for which of its objects."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from yolov1_jax.core.boxes import iou, squared_length
from yolov1_jax.core.grid import Cell, Grid


def match(predicted: Cell, target: Cell, grid: Grid) -> Cell:
    """One cell's target, rearranged so that each box faces the object that it is responsible for.

    The result's confidences are 1 for responsible boxes and 0 for the others. A box takes an
    object by the highest IoU or, failing any overlap, by nearness; ties go to the first box.
    """
    objects = jax.tree.map(lambda values: values[: grid.objects_per_cell], target)
    costs = jax.vmap(lambda one: _costs(jax.lax.stop_gradient(predicted), one, grid))(objects)
    # (ways, objects, boxes): every way to give each object a box of its own.
    orders = list(itertools.permutations(range(grid.boxes), grid.objects_per_cell))
    ways = np.eye(grid.boxes, dtype=np.float32)[orders]
    best = jnp.asarray(ways)[jnp.argmin((ways * costs).sum((1, 2)))]

    def per_box(values: Array) -> Array:
        return jnp.einsum("ob,o...->b...", best, values, precision="highest")

    if grid.class_per_box:
        return jax.tree.map(per_box, objects)
    return target._replace(confidences=per_box(objects.confidences))


def _costs(predicted: Cell, one: Cell, grid: Grid) -> Array:
    """(B,): minus each box's IoU with one object, or else their squared distance."""
    overlaps = iou(grid.cell_boxes(predicted), grid.cell_boxes(one))
    distances = squared_length((predicted.centres - one.centres) / grid.size)
    distances += squared_length(jnp.abs(predicted.sizes) - one.sizes)
    return one.confidences * jnp.where(overlaps > 0, -overlaps, distances)
