"""mAP from plain arrays, for a training loop or a detector of one's own."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from yolov1_jax.errors import UserError, require_choice
from yolov1_jax.evaluation import metrics
from yolov1_jax.evaluation.tables import DetectionTable, GroundTruth

PerImage = Iterable[ArrayLike]


class MeanAveragePrecision(NamedTuple):
    map: float  # NaN if there is no object
    ap: dict[int, float]  # of each label that has objects


def mean_average_precision(
    boxes: PerImage,
    scores: PerImage,
    labels: PerImage,
    true_boxes: PerImage,
    true_labels: PerImage,
    difficult: PerImage | None = None,
    *,
    protocol: metrics.Protocol = "area",
) -> MeanAveragePrecision:
    """VOC's mAP at IoU 0.5. Each argument has one entry for each image, as a list or an array.

    Args:
      boxes, scores, labels: an image's detections, (K, 4), (K,) and (K,). Label -1 is padding.
      true_boxes, true_labels, difficult: its objects, (N, 4), (N,) and (N,), padded likewise.
        Boxes are xmin, ymin, xmax, ymax, in pixels or in fractions, as long as both agree.
      protocol: "voc07" for 11-point AP, or "area".
    """
    require_choice("protocol", protocol, metrics.PROTOCOLS)
    boxes, true_boxes, true_labels = list(boxes), list(true_boxes), list(true_labels)
    if len(boxes) != len(true_boxes):
        raise UserError(f"boxes are for {len(boxes)} images, but true_boxes for {len(true_boxes)}")
    if difficult is None:
        difficult = [np.zeros(np.shape(own), bool) for own in true_labels]
    images, boxes, labels, scores = _flatten(boxes=boxes, labels=labels, scores=scores)
    owners, true_boxes, true_labels, difficult = _flatten(
        true_boxes=true_boxes, true_labels=true_labels, difficult=difficult
    )
    # Numbered afresh, so that labels may be any ids, such as COCO's.
    ids, dense = np.unique(np.concatenate([labels, true_labels]), return_inverse=True)
    detections = DetectionTable(images, boxes, scores, dense[: len(labels)])
    ground_truth = GroundTruth(owners, true_boxes, dense[len(labels) :], difficult != 0)
    aps = metrics.average_precisions(detections, ground_truth, len(ids), protocol)
    by_label = {int(label): float(ap) for label, ap in zip(ids, aps, strict=True) if ap >= 0}
    return MeanAveragePrecision(metrics.mean_ap(aps), by_label)


def _flatten(**columns: PerImage) -> list[np.ndarray]:
    """Boxes, labels and one more column, without padding, after each row's image."""
    names = ", ".join(columns)
    entries = [[np.asarray(entry, np.float64) for entry in column] for column in columns.values()]
    if len(set(map(len, entries))) > 1:
        raise UserError(f"{names} need an entry for each image; got {list(map(len, entries))}")
    tables = [np.empty((0, 7))]
    for image, (boxes, labels, values) in enumerate(zip(*entries, strict=True)):
        boxes = boxes if boxes.size else boxes.reshape(0, 4)
        if labels.ndim != 1 or (boxes.shape, values.shape) != ((len(labels), 4), labels.shape):
            raise UserError(
                f"{names} of image {image} need the shapes (N, 4), (N,) and (N,); got "
                f"{boxes.shape}, {labels.shape} and {values.shape}. Put one image in a list."
            )
        if (labels % 1).any():
            raise UserError(f"{names} of image {image}: the labels are not whole numbers")
        rows = np.column_stack([np.full(len(labels), image), boxes, labels, values])
        tables.append(rows[labels >= 0])
    table = np.concatenate(tables)
    return [table[:, 0].astype(int), table[:, 1:5], table[:, 5].astype(int), table[:, 6]]
