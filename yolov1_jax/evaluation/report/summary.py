"""The report's numbers, as plain data that is also written to report.json."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from yolov1_jax.evaluation import mistakes
from yolov1_jax.evaluation.coco import coco_ap
from yolov1_jax.evaluation.matching import match
from yolov1_jax.evaluation.scores import Scores
from yolov1_jax.evaluation.tables import DetectionTable, GroundTruth

RECALLS = np.arange(101) / 100
_EXAMPLES = 12


def summarise(scores: Scores) -> dict[str, Any]:
    """Every figure of the report. One that is not defined is None."""
    classes = scores.dataset.classes
    confusion = mistakes.confusion_matrix(scores.confident, scores.ground_truth, len(classes))
    counts = np.stack([confusion.sum(axis=1), confusion.sum(axis=0), confusion.diagonal()], 1)[:-1]
    errors = mistakes.error_analysis(scores.detections, scores.labelled, classes)
    errors[[name not in scores.ap for name in classes]] = 0
    false, lost = _worst_false_positives(scores), _worst_misses(scores)
    kinds = mistakes.detection_kinds(false, scores.labelled, classes)
    kinds[kinds == 0] = 1  # seen alone, a duplicate looks correct
    return {
        "dataset": scores.dataset.name,
        "split": scores.split,
        "images": len(scores.records),
        "protocol": scores.dataset.protocol,
        "map": scores.map if scores.ap else None,
        "ap": scores.ap,
        "coco": coco_ap(scores.detections, scores.ground_truth),
        "left_out": list(scores.left_out),
        "threshold": scores.threshold,
        **_rates(*counts.sum(axis=0).tolist()),
        "classes": {
            name: {
                **_rates(*counts[label].tolist()),
                "errors": dict(zip(mistakes.KINDS, errors[label].tolist(), strict=True)),
                "precision_curve": curve.best_precision(RECALLS).round(4).tolist() if curve else [],
            }
            for label, (name, curve) in enumerate(zip(classes, scores.curves, strict=True))
        },
        "errors": _mean_shares(errors),
        "confusion": confusion.tolist(),
        "worst_false_positives": [
            {**place, "score": score, "kind": mistakes.KINDS[kind]}
            for place, score, kind in zip(
                _places(scores, false), false.scores.tolist(), kinds, strict=True
            )
        ],
        "worst_misses": _places(scores, lost),
    }


def finite_history(history: Sequence[dict]) -> list[dict]:
    """The training log without the values that JSON cannot hold."""
    return [{key: value for key, value in row.items() if not _is_broken(value)} for row in history]


def _is_broken(value: object) -> bool:
    return value is None or (isinstance(value, float) and not math.isfinite(value))


def _rates(objects: int, detections: int, hits: int) -> dict[str, float | None]:
    return {
        "objects": objects,
        "detections": detections,
        "hits": hits,
        "precision": hits / detections if detections else None,
        "recall": hits / objects if objects else None,
        "f1": 2 * hits / (objects + detections) if objects else None,
    }


def _mean_shares(errors: np.ndarray) -> dict[str, float]:
    """Each kind's share, averaged over the classes as in the paper."""
    errors = errors[errors.any(axis=1)]
    shares = (errors / errors.sum(axis=1, keepdims=True)).sum(axis=0) / max(len(errors), 1)
    return dict(zip(mistakes.KINDS, shares.tolist(), strict=True))


def _worst_false_positives(scores: Scores) -> DetectionTable:
    """The surest ones."""
    false = scores.confident.select(match(scores.confident, scores.ground_truth).false)
    return false.select(_top_of_distinct_images(false.images, false.scores))


def _worst_misses(scores: Scores) -> GroundTruth:
    """The missed objects that fill most of their image, and so were easiest to find."""
    matches = match(scores.confident, scores.ground_truth)
    lost = scores.ground_truth.select(mistakes.missed(matches, scores.ground_truth))
    pixels = np.array([record.width * record.height for record in scores.records])
    shares = np.prod(lost.boxes[:, 2:] - lost.boxes[:, :2], axis=1) / pixels[lost.images]
    return lost.select(_top_of_distinct_images(lost.images, shares))


def _places(scores: Scores, table: DetectionTable | GroundTruth) -> list[dict[str, Any]]:
    boxes = table.boxes.astype(np.float64).round(2).tolist()
    return [
        {"image": scores.records[image].id, "label": scores.dataset.classes[label], "box": box}
        for image, label, box in zip(table.images, table.labels, boxes, strict=True)
    ]


def _top_of_distinct_images(images: np.ndarray, badness: np.ndarray) -> np.ndarray:
    """The worst rows, at most one an image, so that one bad image cannot fill the gallery."""
    ranked = np.argsort(-badness, kind="stable")
    _, first = np.unique(images[ranked], return_index=True)
    return ranked[np.sort(first)[:_EXAMPLES]]
