"""COCO's AP, computed by faster-coco-eval."""

import logging

import numpy as np

from yolov1_jax.evaluation.tables import DetectionTable, GroundTruth

logger = logging.getLogger(__name__)

_FIGURES = ("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large")


def coco_ap(detections: DetectionTable, ground_truth: GroundTruth) -> dict[str, float | None]:
    """COCO's six AP figures, with difficult objects as crowds; None where no object counts."""
    from faster_coco_eval import COCO, COCOeval_faster  # slow to import

    labels = np.unique(ground_truth.labels[~ground_truth.difficult])
    if not len(labels):
        return dict.fromkeys(_FIGURES)
    detections = detections.select(np.isin(detections.labels, labels))
    images = np.union1d(detections.images, ground_truth.images)
    index = {
        "images": [{"id": image} for image in images.tolist()],
        "categories": [{"id": label} for label in labels.tolist()],
    }
    scorer = COCOeval_faster(
        COCO({**index, "annotations": annotations(ground_truth)}),
        COCO({**index, "annotations": annotations(detections)}),
        "bbox",
        print_function=logger.debug,
    )
    scorer.params.maxDets = [100]  # the smaller limits serve only COCO's recall figures
    scorer.evaluate()
    scorer.accumulate()
    precision = scorer.eval["precision"][..., 0]  # [IoU, recall, class, size]; -1 without objects
    any_size = precision[..., 0]
    parts = (any_size, any_size[0], any_size[5], *np.moveaxis(precision[..., 1:], -1, 0))
    return {
        name: float(part[part >= 0].mean()) if (part >= 0).any() else None
        for name, part in zip(_FIGURES, parts, strict=True)
    }


def annotations(table: DetectionTable | GroundTruth) -> list[dict]:
    """A table's rows as COCO writes them."""
    if isinstance(table, DetectionTable):
        field, values = "score", table.scores.tolist()
    else:
        field, values = "iscrowd", table.difficult.astype(int).tolist()
    boxes = table.boxes.astype(np.float64)
    boxes[:, 2:] = np.maximum(boxes[:, 2:] - boxes[:, :2], 0)
    columns = (table.images, table.labels, boxes, boxes[:, 2] * boxes[:, 3])
    rows = zip(*(column.tolist() for column in columns), values, strict=True)
    return [
        {"id": n, "image_id": image, "category_id": label, "bbox": box, "area": area, field: value}
        for n, (image, label, box, area, value) in enumerate(rows, start=1)
    ]
