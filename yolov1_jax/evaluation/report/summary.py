"""The report's numbers, as plain data that is also written to report.json."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from yolov1_jax.data.records import Dataset, Record
from yolov1_jax.evaluation import metrics
from yolov1_jax.evaluation.metrics import DetectionTable, GroundTruth, mistakes
from yolov1_jax.evaluation.metrics.coco import coco_ap

RECALLS = np.arange(101) / 100
_EXAMPLES = 12


@dataclass(frozen=True)
class Scored:
    """A split with its detections, and the part of them that the best-F1 threshold keeps."""

    dataset: Dataset
    split: str
    found: DetectionTable
    labelled: GroundTruth  # every object
    truths: GroundTruth  # the objects of the classes that are scored
    threshold: float | None
    kept: DetectionTable  # all of `found` if nothing hits, and so no threshold is best

    @classmethod
    def of(
        cls, dataset: Dataset, split: str, found: DetectionTable, left_out: Collection[str]
    ) -> "Scored":
        labelled = GroundTruth.from_records(dataset.splits[split])
        truths = labelled.without([dataset.classes.index(name) for name in left_out])
        threshold = metrics.best_f1_threshold(found, truths)
        kept = found if threshold is None else found.select(found.scores >= np.float64(threshold))
        return cls(dataset, split, found, labelled, truths, threshold, kept)

    @property
    def records(self) -> list[Record]:
        return self.dataset.splits[self.split]

    def worst_false_positives(self) -> DetectionTable:
        """The surest false positives."""
        false = self.kept.select(metrics.match(self.kept, self.truths).false)
        return false.select(_top_of_distinct_images(false.images, false.scores))

    def worst_misses(self) -> GroundTruth:
        """The missed objects that fill most of their image, and so were easiest to find."""
        matches = metrics.match(self.kept, self.truths)
        lost = self.truths.select(mistakes.missed(matches, self.truths))
        pixels = np.array([record.width * record.height for record in self.records])
        shares = np.prod(lost.boxes[:, 2:] - lost.boxes[:, :2], axis=1) / pixels[lost.images]
        return lost.select(_top_of_distinct_images(lost.images, shares))


def summarise(scored: Scored) -> dict[str, Any]:
    """Every figure of the report. One that is not defined is None."""
    classes, protocol = scored.dataset.classes, scored.dataset.protocol
    curves = metrics.precision_curves(scored.found, scored.truths, len(classes))
    aps = {
        name: curve.average_precision(protocol)
        for name, curve in zip(classes, curves, strict=True)
        if curve
    }
    confusion = mistakes.confusion_matrix(scored.kept, scored.truths, len(classes))
    counts = np.stack([confusion.sum(axis=1), confusion.sum(axis=0), confusion.diagonal()], 1)[:-1]
    errors = mistakes.error_analysis(scored.found, scored.labelled, classes)
    errors[[name not in aps for name in classes]] = 0
    false, lost = scored.worst_false_positives(), scored.worst_misses()
    kinds = mistakes.detection_kinds(false, scored.labelled, classes)
    kinds[kinds == 0] = 1  # seen alone, a duplicate looks correct
    return {
        "dataset": scored.dataset.name,
        "split": scored.split,
        "images": len(scored.records),
        "protocol": protocol,
        "map": metrics.mean_ap(np.array(list(aps.values()))) if aps else None,
        "ap": aps,
        "coco": coco_ap(scored.found, scored.truths),
        "threshold": scored.threshold,
        **_rates(*counts.sum(axis=0).tolist()),
        "classes": {
            name: {
                **_rates(*counts[label].tolist()),
                "errors": dict(zip(mistakes.KINDS, errors[label].tolist(), strict=True)),
                "precision_curve": curve.best_precision(RECALLS).round(4).tolist() if curve else [],
            }
            for label, (name, curve) in enumerate(zip(classes, curves, strict=True))
        },
        "errors": _mean_shares(errors),
        "confusion": confusion.tolist(),
        "worst_false_positives": [
            {**place, "score": score, "kind": mistakes.KINDS[kind]}
            for place, score, kind in zip(
                _places(scored, false), false.scores.tolist(), kinds, strict=True
            )
        ],
        "worst_misses": _places(scored, lost),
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


def _places(scored: Scored, table: DetectionTable | GroundTruth) -> list[dict[str, Any]]:
    boxes = table.boxes.astype(np.float64).round(2).tolist()
    return [
        {"image": scored.records[image].id, "label": scored.dataset.classes[label], "box": box}
        for image, label, box in zip(table.images, table.labels, boxes, strict=True)
    ]


def _top_of_distinct_images(images: np.ndarray, badness: np.ndarray) -> np.ndarray:
    """The worst rows, at most one an image, so that one bad image cannot fill the gallery."""
    ranked = np.argsort(-badness, kind="stable")
    _, first = np.unique(images[ranked], return_index=True)
    return ranked[np.sort(first)[:_EXAMPLES]]
