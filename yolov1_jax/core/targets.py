"""From an image's objects to the grid that the network should output."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from yolov1_jax.core.boxes import area, centre, size
from yolov1_jax.core.grid import PAPER_GRID, Grid, Planes
from yolov1_jax.errors import UserError

_FAR_OUTSIDE = 2  # a box may stick out of its image, but not by the image's whole size
_NOBODY = np.iinfo(np.int32).max


def encode_targets(boxes: ArrayLike, labels: ArrayLike, grid: Grid = PAPER_GRID) -> Array:
    """Give each object to the cell that holds its centre. A full cell keeps the first.

    Args:
      boxes: (..., N, 4), as (xmin, ymin, xmax, ymax) in [0, 1].
      labels: (..., N) class ids, with -1 for padding.

    Returns:
      (..., S, S, channels) in float32.
    """
    # Values on a device are not looked at: that would make the host wait.
    if not isinstance(labels, Array):
        labels = np.asarray(labels)
        if np.any(labels >= grid.classes):
            raise UserError(f"expected labels below {grid.classes} for {grid}, got {labels.max()}")
    if not isinstance(boxes, Array):
        boxes = np.asarray(boxes, np.float32)
    if labels.ndim == 0 or boxes.shape != (*labels.shape, 4):
        raise UserError(
            "expected boxes of shape (..., N, 4) and labels of shape (..., N), "
            f"got {boxes.shape} and {labels.shape}"
        )
    if isinstance(boxes, np.ndarray) and isinstance(labels, np.ndarray):
        largest = np.abs(boxes[labels >= 0]).max(initial=0)
        if not largest <= _FAR_OUTSIDE:
            raise UserError(
                f"expected boxes in [0, 1], got {largest:g}; divide pixels by the image's size"
            )
    return _encode_images(boxes, labels, grid)


@partial(jax.jit, static_argnames="grid")
def _encode_images(boxes: Array, labels: Array, grid: Grid) -> Array:
    shape = (*labels.shape[:-1], *grid.shape)
    if 0 in labels.shape:
        return jnp.zeros(shape, jnp.float32)
    labels = labels.astype(jnp.int32).reshape(-1, labels.shape[-1])
    boxes = boxes.astype(jnp.float32).reshape(*labels.shape, 4)
    if grid.neighbours:  # the smaller object wins a cell, as it has fewer
        order = jnp.argsort(area(boxes))
        labels = jnp.take_along_axis(labels, order, axis=1)
        boxes = jnp.take_along_axis(boxes, order[..., None], axis=1)
    boxes = boxes.reshape(-1, 4).T
    centres, sizes = centre(boxes, axis=0) * grid.size, size(boxes, axis=0)

    winners = _winners(*_claims(centres, sizes, labels, grid), labels.shape[0], grid)
    held, chosen = winners != _NOBODY, winners % labels.size
    present = jnp.broadcast_to(held, (grid.boxes, held.shape[1]))

    def of_chosen(values: Array) -> Array:
        return values.at[..., chosen].get(mode="promise_in_bounds")

    shape_of_cells = labels.shape[0], grid.size, grid.size
    rows, columns = (jax.lax.broadcasted_iota("float32", shape_of_cells, i).ravel() for i in (1, 2))
    offsets = jnp.stack([of_chosen(centres[0]) - columns, of_chosen(centres[1]) - rows])
    if not grid.neighbours:
        # On a cell's border, a fused multiply-add can round to just outside it.
        offsets = jnp.clip(offsets, 0, 1)
    classes = jnp.where(held, of_chosen(labels.ravel()), -1)
    planes = Planes(
        centres=jnp.where(present, offsets, 0),
        sizes=jnp.where(present, jnp.stack([of_chosen(side) for side in sizes]), 0),
        confidences=present.astype(jnp.float32),
        classes=jax.nn.one_hot(classes.T, grid.classes, dtype=jnp.float32),
    )
    return grid.from_planes(planes).reshape(shape)


def _claims(centres: Array, sizes: Array, labels: Array, grid: Grid) -> tuple[Array, Array]:
    """The cell of each claim, counted through all images, and its rank. The lowest rank wins.

    A centre's rank is its object's number. A neighbour's is that plus the count of objects.
    """
    reach = math.ceil(min(grid.neighbours + 0.5, grid.size)) - 1
    steps = np.indices((2 * reach + 1,) * 2, np.float32).reshape(2, -1, 1) - reach
    cells = jnp.clip(jnp.floor(centres), 0, grid.size - 1)[:, None] + steps
    is_neighbour = steps.any(axis=0)
    claimed = labels.ravel() >= 0
    if reach:
        limits = jnp.minimum(sizes * grid.size / 2, grid.neighbours)
        near = jnp.abs(cells + 0.5 - centres[:, None]) < limits[:, None]
        near &= (cells >= 0) & (cells < grid.size)
        claimed &= (near[0] & near[1]) | ~is_neighbour
    numbers = jnp.arange(labels.size)
    column, row = cells.astype(jnp.int32)
    places = (numbers // labels.shape[1] * grid.size + row) * grid.size + column
    ranks = jnp.where(claimed, jnp.where(is_neighbour, numbers + labels.size, numbers), _NOBODY)
    return places.ravel(), ranks.ravel()


def _winners(places: Array, ranks: Array, images: int, grid: Grid) -> Array:
    """(K, P): the lowest ranks that each cell got."""
    nobody = jnp.full(images * grid.size**2, _NOBODY)
    winners = []
    for _ in range(grid.objects_per_cell):
        # A minimum does not depend on the order of a scatter, which differs between backends.
        winners.append(nobody.at[places].min(ranks, mode="drop"))
        ranks = jnp.where(ranks == winners[-1][places], _NOBODY, ranks)
    return jnp.stack(winners)
