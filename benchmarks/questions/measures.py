"""What is measured on one trained variant."""

from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np

from yolov1_jax import Grid, encode_targets
from yolov1_jax.core import boxes
from yolov1_jax.core.grid import over_leading_axes
from yolov1_jax.core.matching import match
from yolov1_jax.data.dataset import Dataset
from yolov1_jax.evaluation import metrics
from yolov1_jax.evaluation.metrics import DetectionTable, GroundTruth
from yolov1_jax.training.examples import Examples

SIZES = {"small": (0.0, 0.04), "medium": (0.04, 0.25), "large": (0.25, np.inf)}  # of the image
RECALL_THRESHOLD = 0.2
_PLOTTED = 1500


def accuracy(
    found: DetectionTable, truths: GroundTruth, dataset: Dataset, grid: Grid
) -> dict[str, Any]:
    """mAP, mAP by object size, and recall on objects that do and do not share a cell."""
    sizes = np.array([(record.width, record.height) * 2 for record in dataset.splits["val"]])
    true_boxes, found_boxes = truths.boxes / sizes[truths.images], found.boxes / sizes[found.images]

    def mean_ap(found: DetectionTable, truths: GroundTruth) -> float:
        aps = metrics.average_precisions(found, truths, grid.classes, dataset.protocol)
        return metrics.mean_ap(aps)

    result = {"map": mean_ap(found, truths)}
    matches = metrics.match(found, truths)
    for name, (low, high) in SIZES.items():
        # As in COCO, other objects are ignored, and so are stray boxes of other sizes.
        true_fits, found_fits = (
            np.asarray((boxes.area(x) >= low) & (boxes.area(x) < high))
            for x in (true_boxes, found_boxes)
        )
        result[name] = mean_ap(
            found.select(found_fits | (matches.truth >= 0)),
            truths._replace(difficult=truths.difficult | ~true_fits),
        )

    counted = np.flatnonzero(~truths.difficult)
    cells = np.minimum(boxes.centre(true_boxes[counted]) * grid.size, grid.size - 1).astype(int)
    places = np.column_stack([truths.images[counted], cells])
    _, place, counts = np.unique(places, axis=0, return_inverse=True, return_counts=True)
    shares = counts[place] > 1
    for suffix, threshold in (("", RECALL_THRESHOLD), ("_any", 0)):
        recalled = np.isin(counted, matches.truth[matches.hit & (found.scores > threshold)])
        result[f"shared{suffix}"] = recalled[shares].mean()
        result[f"alone{suffix}"] = recalled[~shares].mean()
    return result | {"shared_objects": int(shares.sum()), "objects": len(counted)}


def two_boxes(predictions: np.ndarray, val: Examples, grid: Grid) -> dict[str, Any]:
    """In the cells that hold an object: the two boxes' overlap, and the objects that each wins."""
    targets = encode_targets(val.boxes, val.labels, grid)
    predicted = grid.split(jnp.asarray(predictions))
    truth = over_leading_axes(partial(match, grid=grid), 3)(predicted, grid.split(targets))
    held = np.asarray(truth.confidences.sum(axis=-1) > 0)
    pairs = np.asarray(grid.cell_boxes(predicted))[held]
    overlaps = np.asarray(boxes.iou(pairs[:, 0], pairs[:, 1]))
    winners, sizes = (
        np.asarray(truth.confidences)[held].argmax(axis=-1),
        np.asarray(truth.sizes)[held, 0],
    )
    return {
        "overlap": float(np.median(overlaps)),
        "overlap_above_0.8": float(np.mean(overlaps > 0.8)),
        "won": [
            {
                "share": float(np.mean(winners == box)),
                "area": float(np.median(won.prod(axis=1))),
                "aspect": float(np.median(won[:, 0] / won[:, 1])),
            }
            for box, won in enumerate(sizes[winners == box] for box in range(2))
        ],
        "sample": np.column_stack([sizes, winners, overlaps])[:_PLOTTED].round(3).tolist(),
    }
