"""Which object each detection claims, by the rules of the VOC devkit."""

from typing import NamedTuple

import numpy as np

from yolov1_jax.evaluation.tables import DetectionTable, GroundTruth

_PAIRS_AT_ONCE = 1 << 16  # bounds the memory, however crowded an image is
_ROUNDING = 1e-9  # an IoU that equals the threshold on paper must pass in floating point too


class Matches(NamedTuple):
    """One row for each detection. Exactly one of `hit`, `false` and `ignored` is set."""

    hit: np.ndarray
    false: np.ndarray
    ignored: np.ndarray  # it lies on a difficult object
    truth: np.ndarray  # the row in `GroundTruth` that it lies on, even as a duplicate; else -1
    overlap: np.ndarray  # its highest IoU with an object of its class


def match(detections: DetectionTable, ground_truth: GroundTruth, iou: float = 0.5) -> Matches:
    """Each detection meets its highest-IoU object; of those that reach `iou`, the surest hits.

    Which object a detection meets does not depend on the other detections, so the devkit's loop
    comes down to finding each object's best claimant.
    """
    truth, overlap = closest(detections, ground_truth)
    truth[overlap < iou - _ROUNDING] = -1
    ignored = np.append(ground_truth.difficult, False)[truth]
    claimants = np.flatnonzero((truth >= 0) & ~ignored)
    claimants = claimants[by_falling_score(detections.scores[claimants])]
    _, first = np.unique(truth[claimants], return_index=True)
    hit = np.zeros_like(ignored)
    hit[claimants[first]] = True
    return Matches(hit, ~hit & ~ignored, ignored, truth, overlap)


def by_falling_score(scores: np.ndarray) -> np.ndarray:
    return np.argsort(-scores, kind="stable")


def closest(detections: DetectionTable, ground_truth: GroundTruth) -> tuple[np.ndarray, np.ndarray]:
    """For each detection, the object of its image and label with the highest IoU, and that IoU.

    Ties go to the first object. A detection with no object to compare with gets -1 and 0.
    """
    stride = int(max(detections.labels.max(initial=0), ground_truth.labels.max(initial=0))) + 1
    detection_keys = detections.images.astype(np.int64) * stride + detections.labels
    truth_keys = ground_truth.images.astype(np.int64) * stride + ground_truth.labels
    order = np.argsort(truth_keys, kind="stable")
    truth_keys, truth_sides = truth_keys[order], ground_truth.boxes[order].T.copy()
    starts = np.searchsorted(truth_keys, detection_keys, "left")
    counts = np.searchsorted(truth_keys, detection_keys, "right") - starts

    truth, overlap = np.full(len(counts), -1), np.zeros(len(counts))
    paired = np.flatnonzero(counts)
    block = np.cumsum(counts[paired]) // _PAIRS_AT_ONCE
    for rows in np.split(paired, np.flatnonzero(np.diff(block)) + 1):
        # Each detection owns a run of pairs, one for each of its candidates.
        lengths = counts[rows]
        runs = np.cumsum(lengths) - lengths
        candidates = np.arange(lengths.sum()) + np.repeat(starts[rows] - runs, lengths)
        detection_sides = np.repeat(detections.boxes[rows].T.astype(np.float64), lengths, axis=1)
        ious = _iou(detection_sides, truth_sides.take(candidates, axis=1))
        overlap[rows] = best = np.maximum.reduceat(ious, runs)
        winners = np.where(ious == np.repeat(best, lengths), candidates, len(order))
        truth[rows] = order[np.minimum.reduceat(winners, runs)]
    return truth, overlap


def _iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The IoU of boxes laid out as (4, P). Empty, inverted and NaN boxes overlap nothing."""
    sides = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0)
    shared = sides[0] * sides[1]
    union = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared
    return np.divide(shared, union, out=np.zeros_like(shared), where=shared > 0)
