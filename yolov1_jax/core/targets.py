"""From an image's objects to the grid that the network should output."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from yolov1_jax.core.boxes import area, centre, size
from yolov1_jax.core.grid import PAPER_GRID, Cell, Grid, over_leading_axes
from yolov1_jax.errors import UserError

_FAR_OUTSIDE = 2  # a box may stick out of its image, but not by the image's whole size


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
    if boxes.shape[-1:] == (0,):  # `[]` has no last axis of four
        boxes = boxes.reshape(*boxes.shape, 4)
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
    if labels.shape[-1] == 0:
        return jnp.zeros((*labels.shape[:-1], *grid.shape), jnp.float32)
    encode = over_leading_axes(partial(_encode_image, grid=grid), labels.ndim - 1)
    return encode(boxes.astype(jnp.float32), labels.astype(jnp.int32))


def _encode_image(boxes: Array, labels: Array, grid: Grid) -> Array:
    """(S, S, channels) for one image's boxes (N, 4) and labels (N,)."""
    if grid.neighbours:  # the smaller object wins a cell, as it has fewer
        order = jnp.argsort(area(boxes))
        boxes, labels = boxes[order], labels[order]
    centres, sizes = centre(boxes) * grid.size, size(boxes)
    homes = jnp.clip(jnp.floor(centres), 0, grid.size - 1)
    reach = jnp.minimum(sizes * grid.size / 2, grid.neighbours)

    def encode_cell(corner: Array) -> Array:
        is_home = (labels >= 0) & _both(homes == corner)
        is_near = (labels >= 0) & _both(jnp.abs(corner + 0.5 - centres) < reach)
        chosen, present = _first_claims(is_home, is_near, grid.objects_per_cell)
        offsets = centres[chosen] - corner
        if not grid.neighbours:
            # On a cell's border, a fused multiply-add can round to just outside it.
            offsets = jnp.clip(offsets, 0, 1)
        # A lone object is repeated in all B boxes.
        in_box = jnp.broadcast_to(present, grid.boxes)
        cell = Cell(
            centres=jnp.where(in_box[:, None], offsets, 0),
            sizes=jnp.where(in_box[:, None], sizes[chosen], 0),
            confidences=in_box.astype(jnp.float32),
            classes=jax.nn.one_hot(
                jnp.where(present, labels[chosen], -1), grid.classes, dtype=jnp.float32
            ),
        )
        return grid.join(cell)

    return jax.vmap(jax.vmap(encode_cell))(jnp.asarray(grid.corners))


def _both(xy: Array) -> Array:
    return xy[:, 0] & xy[:, 1]


def _first_claims(is_home: Array, is_near: Array, count: int) -> tuple[Array, Array]:
    """The `count` objects that a cell keeps, centres before neighbours, and which are real."""
    total = len(is_home)
    ranks = jnp.arange(total) + total * jnp.where(is_home, 0, jnp.where(is_near, 1, 2))
    lowest = []
    for _ in range(count):
        lowest.append(ranks.min())
        ranks = jnp.where(ranks == lowest[-1], 2 * total, ranks)
    return jnp.stack(lowest) % total, jnp.stack(lowest) < 2 * total
