"""From an image's objects to the grid that the network should output."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from yolov1_jax.boxes import area, centre, size
from yolov1_jax.errors import UserError
from yolov1_jax.grid import PAPER_GRID, Cells, Grid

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
    encode = jnp.vectorize(partial(_encode_image, grid=grid), signature="(n,4),(n)->(s,s,d)")
    return encode(boxes.astype(jnp.float32), labels.astype(jnp.int32))


def _encode_image(boxes: Array, labels: Array, grid: Grid) -> Array:
    if not labels.size:
        return jnp.zeros(grid.shape, jnp.float32)
    chosen, held = _choose_objects(_ranks(boxes, labels, grid), grid.objects_per_cell)
    per_box = (grid.size, grid.size, grid.boxes)
    held_boxes = boxes[jnp.broadcast_to(chosen, per_box)]
    present = jnp.broadcast_to(held, per_box)
    offsets = centre(held_boxes) * grid.size - grid.corners()[:, :, None]
    if not grid.neighbours:
        # On a cell's border, a fused multiply-add can round to just outside it.
        offsets = jnp.clip(offsets, 0, 1)
    return grid.join(
        Cells(
            centres=jnp.where(present[..., None], offsets, 0),
            sizes=jnp.where(present[..., None], size(held_boxes), 0),
            confidences=present.astype(jnp.float32),
            classes=jax.nn.one_hot(
                jnp.where(held, labels[chosen], -1), grid.classes, dtype=jnp.float32
            ),
        )
    )


def _ranks(boxes: Array, labels: Array, grid: Grid) -> Array:
    """(S, S, N): how strong each object's claim on each cell is. Lowest wins; inf is none."""
    corners = grid.corners()[:, :, None]
    centres = centre(boxes) * grid.size
    home = jnp.clip(jnp.floor(centres), 0, grid.size - 1)
    at_home = _both(home == corners)
    ranks = jnp.where(at_home, 0.0, jnp.inf)
    if grid.neighbours:
        reach = jnp.minimum(size(boxes) * grid.size / 2, grid.neighbours)
        near = _both(jnp.abs(corners + 0.5 - centres) < reach)
        # A centre beats a neighbour. Otherwise the smaller object wins, as it has fewer cells.
        ranks = jnp.minimum(ranks, jnp.where(near, 2.0, jnp.inf)) + area(boxes)
    return jnp.where(labels >= 0, ranks, jnp.inf)


def _both(xy: Array) -> Array:
    return xy[..., 0] & xy[..., 1]


def _choose_objects(ranks: Array, count: int) -> tuple[Array, Array]:
    """Each cell's `count` best objects, (S, S, count), and whether each one exists."""
    # `argmin` takes the first of equals on every backend, which a scatter does not.
    chosen, held = [], []
    for _ in range(count):
        chosen.append(jnp.argmin(ranks, axis=-1))
        held.append(jnp.min(ranks, axis=-1) < jnp.inf)
        ranks = jnp.where(jnp.arange(ranks.shape[-1]) == chosen[-1][..., None], jnp.inf, ranks)
    return jnp.stack(chosen, axis=-1), jnp.stack(held, axis=-1)
