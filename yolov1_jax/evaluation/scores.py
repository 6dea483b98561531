"""Detections on one split of a dataset, and what they score."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from yolov1_jax.data.dataset import Dataset, Record
from yolov1_jax.evaluation import metrics
from yolov1_jax.evaluation.tables import DetectionTable, GroundTruth


@dataclass(frozen=True, eq=False)
class Scores:
    dataset: Dataset
    split: str
    detections: DetectionTable
    left_out: Collection[str] = ()  # the classes that are not scored

    def __repr__(self) -> str:
        return f"Scores(map={self.map:.4f}, split={self.split!r}, images={len(self.records)})"

    @property
    def map(self) -> float:
        """The mean of `ap`; NaN if no class has objects."""
        return metrics.mean_ap(np.array(list(self.ap.values())))

    @cached_property
    def ap(self) -> dict[str, float]:
        """The average precision of each class that has objects."""
        curves = zip(self.dataset.classes, self.curves, strict=True)
        return {name: c.average_precision(self.dataset.protocol) for name, c in curves if c}

    @cached_property
    def curves(self) -> list[metrics.Curve | None]:
        classes = len(self.dataset.classes)
        return metrics.precision_curves(self.detections, self.ground_truth, classes)

    @cached_property
    def threshold(self) -> float | None:
        """The score to exceed for the best F1; None if nothing hits."""
        return metrics.best_f1_threshold(self.detections, self.ground_truth)

    @cached_property
    def confident(self) -> DetectionTable:
        """The detections that `threshold` keeps, or all of them if there is none."""
        if self.threshold is None:
            return self.detections
        return self.detections.select(self.detections.scores >= np.float64(self.threshold))

    @property
    def records(self) -> list[Record]:
        return self.dataset.splits[self.split]

    @cached_property
    def labelled(self) -> GroundTruth:
        """Every object, also of the classes that are left out."""
        return GroundTruth.from_records(self.records)

    @cached_property
    def ground_truth(self) -> GroundTruth:
        return self.labelled.without([self.dataset.classes.index(name) for name in self.left_out])
