"""Precision against recall, and the figures that sum it up: AP, mAP and the best F1."""

from typing import Literal, NamedTuple, get_args

import numpy as np

from yolov1_jax.evaluation.matching import by_falling_score, match
from yolov1_jax.evaluation.tables import DetectionTable, GroundTruth

Protocol = Literal["voc07", "area"]
PROTOCOLS = get_args(Protocol)


class Curve(NamedTuple):
    """One class's precision and recall after each detection that counts, by falling score."""

    precision: np.ndarray
    recall: np.ndarray

    def best_precision(self, recalls: np.ndarray) -> np.ndarray:
        """The highest precision at each recall or beyond; 0 where it is never reached."""
        envelope = np.maximum.accumulate(self.precision[::-1])[::-1]
        return np.append(envelope, 0.0)[np.searchsorted(self.recall, recalls)]

    def average_precision(self, protocol: Protocol) -> float:
        if protocol == "voc07":
            # Divided, not stepped: 3 * 0.1 is more than a recall of 3 in 10.
            return float(self.best_precision(np.arange(11) / 10).mean())
        if protocol == "area":
            recalls = np.unique(self.recall)
            return float(np.sum(np.diff(recalls, prepend=0) * self.best_precision(recalls)))
        raise ValueError(f"the protocol is 'voc07' or 'area', not {protocol!r}")


def precision_curves(
    detections: DetectionTable, ground_truth: GroundTruth, num_classes: int
) -> list[Curve | None]:
    """Each class's curve at IoU 0.5; None for a class without objects."""
    matches = match(detections, ground_truth)
    counted = np.flatnonzero(~matches.ignored)
    counted = counted[np.argsort(detections.labels[counted], kind="stable")]
    bounds = np.searchsorted(detections.labels[counted], np.arange(num_classes + 1))
    curves: list[Curve | None] = []
    for label, objects in enumerate(ground_truth.counts(num_classes)):
        rows = counted[bounds[label] : bounds[label + 1]]
        hits = np.cumsum(matches.hit[rows[by_falling_score(detections.scores[rows])]])
        precision = hits / np.arange(1, len(hits) + 1)
        curves.append(Curve(precision, hits / objects) if objects else None)
    return curves


def average_precisions(
    detections: DetectionTable, ground_truth: GroundTruth, num_classes: int, protocol: Protocol
) -> np.ndarray:
    """Each class's AP, at 11 points ("voc07") or as an area; NaN for a class without objects."""
    curves = precision_curves(detections, ground_truth, num_classes)
    return np.array([curve.average_precision(protocol) if curve else np.nan for curve in curves])


def mean_ap(aps: np.ndarray) -> float:
    """The mean over the classes that have objects; NaN if none has."""
    scored = aps[~np.isnan(aps)]
    return float(scored.mean()) if len(scored) else float("nan")


def best_f1_threshold(detections: DetectionTable, ground_truth: GroundTruth) -> float | None:
    """The score to exceed for the best F1 over all classes together; None without a hit.

    It lies midway between the last score kept and the first one dropped, which suits unseen
    images better than either.
    """
    matches = match(detections, ground_truth)
    if not matches.hit.any():
        return None
    counted = np.flatnonzero(~matches.ignored)
    counted = counted[np.argsort(-detections.scores[counted])]
    scores = detections.scores[counted].astype(np.float64)
    kept = np.arange(1, len(counted) + 1)
    f1 = 2 * np.cumsum(matches.hit[counted]) / (kept + np.count_nonzero(~ground_truth.difficult))
    f1[:-1][scores[:-1] == scores[1:]] = 0  # no threshold parts equal scores
    last = np.argmax(f1)
    floor = scores[-1] - 0.02 * abs(scores[-1])  # stands in for a dropped score if all are kept
    return float(np.append(scores, floor)[last : last + 2].mean())
