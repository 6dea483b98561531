"""The output grid: its shape, the meaning of its channels, and the boxes that it describes."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from yolov1_jax.core.boxes import from_centres
from yolov1_jax.errors import UserError, require_at_least

MAX_MATCHED_BOXES = 4  # matching tries all B! orders


class Cells(NamedTuple):
    """A grid's channels by name. K is 1, or B with class probabilities per box."""

    centres: Array  # (..., S, S, B, 2): x and y, in cells, from the cell's top left corner
    sizes: Array  # (..., S, S, B, 2): width and height, as fractions of the image
    confidences: Array  # (..., S, S, B)
    classes: Array  # (..., S, S, K, C)


class Planes(NamedTuple):
    """`Cells` for all P cells of all images, with the boxes' axes reversed.

    Arithmetic then runs in whole vectors along P, several times faster than along x and y.
    """

    centres: Array  # (2, B, P)
    sizes: Array  # (2, B, P)
    confidences: Array  # (B, P)
    classes: Array  # (P, K, C)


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

    def split(self, values: Array) -> Cells:
        boxes, classes = self._boxes_and_classes(values)
        return Cells(boxes[..., :2], boxes[..., 2:4], boxes[..., 4], classes)

    def join(self, cells: Cells) -> Array:
        """The inverse of `split`."""
        boxes = jnp.concatenate([cells.centres, cells.sizes, cells.confidences[..., None]], axis=-1)
        return self._joined(boxes, cells.classes)

    def to_planes(self, values: Array) -> Planes:
        boxes, classes = self._boxes_and_classes(values.reshape(-1, self.shape[-1]))
        centres, sizes, confidences = jnp.split(boxes.T, [2, 4])
        return Planes(centres, sizes, confidences[0], classes)

    def from_planes(self, planes: Planes) -> Array:
        """(images, S, S, channels): the inverse of `to_planes`."""
        boxes = jnp.concatenate([planes.centres, planes.sizes, planes.confidences[None]]).T
        return self._joined(boxes, planes.classes).reshape(-1, *self.shape)

    def _boxes_and_classes(self, values: Array) -> tuple[Array, Array]:
        """(..., B, 5) and (..., K, C)."""
        per_cell = values.shape[:-1]
        if self.class_per_box:
            boxes = values.reshape(*per_cell, self.boxes, 5 + self.classes)
            return boxes[..., :5], boxes[..., 5:]
        boxes, classes = jnp.split(values, [5 * self.boxes], axis=-1)
        return boxes.reshape(*per_cell, self.boxes, 5), classes[..., None, :]

    def _joined(self, boxes: Array, classes: Array) -> Array:
        per_cell = (*boxes.shape[:-2], -1)
        if self.class_per_box:
            return jnp.concatenate([boxes, classes], axis=-1).reshape(per_cell)
        return jnp.concatenate([boxes.reshape(per_cell), classes[..., 0, :]], axis=-1)

    def cell_boxes(self, planes: Planes) -> Array:
        """(4, B, P): as `image_boxes`, but measured from each cell's top left corner."""
        return from_centres(planes.centres / self.size, jnp.abs(planes.sizes), axis=0)

    def image_boxes(self, cells: Cells) -> Array:
        """(..., S, S, B, 4): the cells' boxes as corners, in fractions of the image."""
        steps = jnp.arange(self.size, dtype=jnp.float32)
        corners = jnp.stack(jnp.meshgrid(steps, steps), axis=-1)
        centres = (cells.centres + corners[:, :, None]) / self.size
        # Darknet squares its output, so a negative size means its magnitude.
        return from_centres(centres, jnp.abs(cells.sizes))


PAPER_GRID = Grid()


@partial(jax.jit, static_argnames="grid")
def decode_predictions(predictions: ArrayLike, grid: Grid = PAPER_GRID) -> tuple[Array, Array]:
    """Turn a grid into a list of boxes, each with a score for every class.

    Args:
      predictions: (..., S, S, channels).

    Returns:
      Unclipped boxes (..., S·S·B, 4), and confidence × class probability (..., S·S·B, C).
    """
    predictions = grid.checked(predictions, "predictions")
    cells = grid.split(predictions)
    listed = (*predictions.shape[:-3], grid.size**2 * grid.boxes)
    # Without the floor, two negative outputs would multiply to a detection.
    scores = jnp.maximum(cells.confidences, 0)[..., None] * cells.classes
    return grid.image_boxes(cells).reshape(*listed, 4), scores.reshape(*listed, grid.classes)
