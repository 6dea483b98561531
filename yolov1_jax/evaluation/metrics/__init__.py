"""VOC scoring on the host, in NumPy."""

from yolov1_jax.evaluation.metrics.matching import Matches, match
from yolov1_jax.evaluation.metrics.precision import (
    Curve,
    Protocol,
    average_precisions,
    best_f1_threshold,
    mean_ap,
    precision_curves,
)
from yolov1_jax.evaluation.metrics.tables import DetectionTable, GroundTruth

__all__ = [
    "Curve",
    "DetectionTable",
    "GroundTruth",
    "Matches",
    "Protocol",
    "average_precisions",
    "best_f1_threshold",
    "match",
    "mean_ap",
    "precision_curves",
]
