"""Which of a cell's boxes is responsible for which of its objects."""

import itertools
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from yolov1_jax.core.boxes import iou, squared_length
from yolov1_jax.core.grid import Grid, Planes


def match(predicted: Planes, wanted: Planes, grid: Grid) -> Planes:
    """The targets, rearranged so that each box faces the object that it is responsible for.

    The result's confidences are 1 for responsible boxes and 0 for the others. A box takes an
    object by the highest IoU or, failing any overlap, by nearness; ties go to the first box.
    """
    predicted = jax.lax.stop_gradient(predicted)
    cells_last = wanted._replace(classes=wanted.classes.T)
    objects = [_slot(cells_last, index) for index in range(grid.objects_per_cell)]
    costs = [_costs(predicted, one, grid) * one.confidences for one in objects]

    # An order names a box for each object. Sums and `argmin` over so few would run as own loops.
    orders = list(itertools.permutations(range(grid.boxes), len(objects)))
    totals = [sum(cost[box] for cost, box in zip(costs, order, strict=True)) for order in orders]
    lowest, takers = totals[0], [jnp.asarray(box) for box in orders[0]]
    for order, total in zip(orders[1:], totals[1:], strict=True):
        takers = [jnp.where(total < lowest, *pair) for pair in zip(order, takers, strict=True)]
        lowest = jnp.minimum(lowest, total)

    def per_box(*values: Array) -> Array:
        takes = (np.arange(grid.boxes)[:, None] == taker for taker in takers)
        return reduce(jnp.add, (jnp.where(*pair, 0) for pair in zip(takes, values, strict=True)))

    facing = jax.tree.map(per_box, *objects)
    if not grid.class_per_box:
        return wanted._replace(confidences=facing.confidences)
    return facing._replace(classes=facing.classes.T)


def _slot(planes: Planes, index: int) -> Planes:
    return jax.tree.map(lambda values: values[..., index : index + 1, :], planes)


def _costs(predicted: Planes, one: Planes, grid: Grid) -> Array:
    """(B, P): minus each box's IoU with the cell's one object, or else their squared distance."""
    overlaps = iou(grid.cell_boxes(predicted), grid.cell_boxes(one), axis=0)
    distances = squared_length(predicted.centres - one.centres, axis=0) / grid.size**2
    distances += squared_length(jnp.abs(predicted.sizes) - one.sizes, axis=0)
    return jnp.where(overlaps > 0, -overlaps, distances)
