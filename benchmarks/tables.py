"""Random inputs for the pure functions and for scoring, the same on both sides."""

import numpy as np

from benchmarks.inputs import random_boxes
from yolov1_jax.evaluation.metrics import DetectionTable, GroundTruth

_MOST_OBJECTS = 42  # in one image of VOC2007
_DETECTIONS_PER_IMAGE = 50


def objects_and_predictions(count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Padded boxes and labels, and a grid for each image."""
    rng = np.random.default_rng(0)
    present = np.arange(_MOST_OBJECTS) < rng.geometric(0.4, (count, 1))
    labels = np.where(present, rng.integers(20, size=present.shape), -1).astype(np.int32)
    predictions = rng.uniform(0.02, 0.9, (count, 7, 7, 30)).astype(np.float32)
    return random_boxes(rng, count, _MOST_OBJECTS), labels, predictions


def candidates() -> dict[str, tuple[np.ndarray, np.ndarray, float]]:
    """Boxes, scores and a threshold: as for showing one image, and as for scoring many."""
    rng = np.random.default_rng(0)
    boxes = random_boxes(rng, 64, 98)
    scores = (rng.random((64, 98, 1)) ** 8 * rng.dirichlet([0.1] * 20, (64, 98))).astype(np.float32)
    return {
        "nms, 1 image above 0.2": (boxes[:1], scores[:1], 0.2),
        "nms, 64 images above 0.001": (boxes, scores, 0.001),
    }


def detections_and_truths(images: int) -> tuple[DetectionTable, GroundTruth]:
    """Half of the detections lie around objects, and the rest are anywhere."""
    rng = np.random.default_rng(0)
    owners = np.repeat(np.arange(images), rng.geometric(0.33, images))
    count, total = len(owners), images * _DETECTIONS_PER_IMAGE
    boxes = 400 * random_boxes(rng, count).astype(np.float64)
    truths = GroundTruth(owners, boxes, rng.integers(20, size=count), rng.random(count) < 0.2)
    seen, near = truths.select(rng.integers(count, size=total)), rng.random(total) < 0.5
    moved = seen.boxes + rng.uniform(-15, 15, (total, 4))
    return DetectionTable(
        seen.images,
        np.where(near[:, None], moved, 400 * random_boxes(rng, total)),
        rng.random(total) ** np.where(near, 1, 4),
        np.where(near, seen.labels, rng.integers(20, size=total)),
    ), truths
