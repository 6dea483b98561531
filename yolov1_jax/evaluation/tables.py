"""A split's detections and objects, each as one flat table."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from yolov1_jax.data.dataset import Record


class DetectionTable(NamedTuple):
    """Every detection in a split, in any order. Equal scores rank in the order given."""

    images: np.ndarray  # (K,) int, indexing the split's records
    boxes: np.ndarray  # (K, 4) xmin, ymin, xmax, ymax in continuous 0-based pixels
    scores: np.ndarray  # (K,)
    labels: np.ndarray  # (K,) int

    def select(self, rows: np.ndarray) -> "DetectionTable":
        """The rows that a mask or an index array picks."""
        return DetectionTable(*(column[rows] for column in self))


class GroundTruth(NamedTuple):
    """Every labelled object in a split."""

    images: np.ndarray  # (N,) int
    boxes: np.ndarray  # (N, 4) as in `DetectionTable`
    labels: np.ndarray  # (N,) int
    difficult: np.ndarray  # (N,) bool

    @classmethod
    def from_records(cls, records: Sequence["Record"]) -> "GroundTruth":
        images = np.repeat(np.arange(len(records)), [len(record.labels) for record in records])
        sizes = np.array([(record.width, record.height) * 2 for record in records]).reshape(-1, 4)
        boxes = np.concatenate([np.empty((0, 4)), *(record.boxes for record in records)])
        return cls(
            images,
            # Rounding undoes the error of dividing by the size, so whole pixels are whole again.
            np.round(boxes * sizes[images], 8),
            np.concatenate([np.empty(0, int), *(record.labels for record in records)]),
            np.concatenate([np.empty(0, bool), *(record.difficult for record in records)]),
        )

    def select(self, rows: np.ndarray) -> "GroundTruth":
        """The rows that a mask or an index array picks."""
        return GroundTruth(*(column[rows] for column in self))

    def without(self, labels: Sequence[int]) -> "GroundTruth":
        """The objects of all other classes."""
        return self.select(~np.isin(self.labels, labels))

    def counts(self, num_classes: int) -> np.ndarray:
        """How many objects of each class count for recall."""
        return np.bincount(self.labels[~self.difficult], minlength=num_classes)
