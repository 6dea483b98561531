"""VOC's 11-point AP the way that the devkit finds it: one detection at a time."""

import collections

import numpy as np

from yolov1_jax.evaluation.metrics import DetectionTable, GroundTruth


def average_precision(found: DetectionTable, truths: GroundTruth, label: int) -> float:
    found, truths = found.select(found.labels == label), truths.select(truths.labels == label)
    rows_of = collections.defaultdict(list)
    for row, image in enumerate(truths.images.tolist()):
        rows_of[image].append(row)
    objects = {image: (rows, truths.boxes[rows]) for image, rows in rows_of.items()}

    claimed, hits = set(), []
    order = np.argsort(-found.scores, kind="stable")
    for image, box in zip(found.images[order].tolist(), found.boxes[order], strict=True):
        row = None
        if image in objects:
            rows, boxes = objects[image]
            sides = np.minimum(boxes[:, 2:], box[2:]) - np.maximum(boxes[:, :2], box[:2])
            shared = np.maximum(sides[:, 0], 0) * np.maximum(sides[:, 1], 0)
            areas = (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
            overlaps = shared / (areas + (box[2] - box[0]) * (box[3] - box[1]) - shared)
            best = overlaps.argmax()
            row = rows[best] if overlaps[best] >= 0.5 else None
        if row is None or not truths.difficult[row]:
            hits.append(row is not None and row not in claimed)
            claimed.add(row)

    running = np.cumsum(hits)
    precision = running / np.arange(1, len(hits) + 1)
    recall = running / np.count_nonzero(~truths.difficult)
    return float(np.mean([precision[recall >= k / 10].max(initial=0) for k in range(11)]))
