"""The output grid: its shape, the meaning of its channels, and the boxes that it describes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from yolov1_jax.core.boxes import from_centres
from yolov1_jax.errors import UserError, require_at_least

T = TypeVar("T")
MAX_MATCHED_BOXES = 4  # matching tries all B! orders


class Cell(NamedTuple):
    """A cell's channels by name. K is 1, or B with class probabilities per box."""

    centres: Array  # (B, 2): x and y, in cells, from the cell's top left corner
    sizes: Array  # (B, 2): width and height, as fractions of the image
    confidences: Array  # (B,)
    classes: Array  # (K, C)


@dataclass(frozen=True)
class Grid:
    """An S×S grid of cells with B boxes each and C classes. The defaults are the paper's."""

    size: int = 7
    boxes: int = 2
    classes: int = 20
    # Each box has its own class probabilities, so that a cell holds up to B objects.
    class_per_box: bool = False
    # An object also goes to the cells inside its box within this many cells of its centre.
    neighbours: float = 0.0

    def __post_init__(self) -> None:
        require_at_least(1, "grid", size=self.size, boxes=self.boxes, classes=self.classes)
        require_at_least(0, "grid", neighbours=self.neighbours)
        if self.class_per_box and self.boxes > MAX_MATCHED_BOXES:
            raise UserError(
                f"grid.boxes is {self.boxes}, but class_per_box allows at most {MAX_MATCHED_BOXES}"
            )

    @property
    def objects_per_cell(self) -> int:
        return self.boxes if self.class_per_box else 1

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.size, self.size, 5 * self.boxes + self.objects_per_cell * self.classes

    def checked(self, values: ArrayLike, name: str) -> Array:
        """`values` in float32, or an error if they do not have this grid's shape."""
        values = jnp.asarray(values, jnp.float32)
        if values.shape[-3:] != self.shape:
            expected = ", ".join(map(str, self.shape))
            raise UserError(
                f"expected {name} of shape (..., {expected}) for {self}, got {values.shape}; "
                "pass grid=Grid(size, boxes, classes) for another shape"
            )
        return values

    @property
    def corners(self) -> np.ndarray:
        """(S, S, 2): the x and y of each cell's top left corner, in cells."""
        steps = np.arange(self.size, dtype=np.float32)
        return np.stack(np.meshgrid(steps, steps), axis=-1)

    def split(self, channels: Array) -> Cell:
        """One cell's channels by name. Leading axes are kept."""
        boxes_shape = (*channels.shape[:-1], self.boxes, -1)
        if self.class_per_box:
            boxes, classes = jnp.split(channels.reshape(boxes_shape), [5], axis=-1)
        else:
            boxes, classes = jnp.split(channels, [5 * self.boxes], axis=-1)
            boxes, classes = boxes.reshape(boxes_shape), classes[..., None, :]
        return Cell(boxes[..., :2], boxes[..., 2:4], boxes[..., 4], classes)

    def join(self, cell: Cell) -> Array:
        """The inverse of `split`."""
        boxes = jnp.concatenate([cell.centres, cell.sizes, cell.confidences[..., None]], axis=-1)
        flat = (*boxes.shape[:-2], -1)
        if self.class_per_box:
            return jnp.concatenate([boxes, cell.classes], axis=-1).reshape(flat)
        return jnp.concatenate([boxes.reshape(flat), cell.classes[..., 0, :]], axis=-1)

    def cell_boxes(self, cell: Cell) -> Array:
        """(B, 4): corners in fractions of the image, measured from the cell's top left corner."""
        # Darknet squares its output, so a negative size means its magnitude.
        return from_centres(cell.centres / self.size, jnp.abs(cell.sizes))


PAPER_GRID = Grid()


@partial(jax.jit, static_argnames="grid")
def decode_predictions(predictions: ArrayLike, grid: Grid = PAPER_GRID) -> tuple[Array, Array]:
    """Turn a grid into a list of boxes, each with a score for every class.

    Args:
      predictions: (..., S, S, channels).

    Returns:
      Unclipped boxes (..., S·S·B, 4), and confidence × class probability (..., S·S·B, C).
    """

    def one_image(channels: Array) -> tuple[Array, Array]:
        cells = grid.split(channels)
        boxes = grid.cell_boxes(cells._replace(centres=cells.centres + grid.corners[:, :, None]))
        # Without the floor, two negative outputs would multiply to a detection.
        scores = jnp.maximum(cells.confidences, 0)[..., None] * cells.classes
        return boxes.reshape(-1, 4), scores.reshape(-1, grid.classes)

    predictions = grid.checked(predictions, "predictions")
    return over_leading_axes(one_image, predictions.ndim - 3)(predictions)


def over_leading_axes(function: Callable[..., T], count: int) -> Callable[..., T]:
    """A function of one image or cell, for arguments with `count` more axes in front."""
    for _ in range(count):
        function = jax.vmap(function)
    return function
