"""VOC scoring on the host, in NumPy."""

from yolov1_jax.metrics.matching import Matches, match
from yolov1_jax.metrics.precision import (
    Curve,
    Protocol,
    average_precisions,
    best_f1_threshold,
    mean_ap,
    precision_curves,
)
from yolov1_jax.metrics.tables import Found, Truths

__all__ = [
    "Curve",
    "Found",
    "Matches",
    "Protocol",
    "Truths",
    "average_precisions",
    "best_f1_threshold",
    "match",
    "mean_ap",
    "precision_curves",
]
