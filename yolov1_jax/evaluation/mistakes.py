"""What kind of mistake each false positive and miss is."""

from collections.abc import Sequence

import numpy as np

from yolov1_jax.evaluation.matching import Matches, by_falling_score, closest, match
from yolov1_jax.evaluation.tables import DetectionTable, GroundTruth

KINDS = ("correct", "localisation", "similar", "other", "background")

_NEAR = 0.1  # the IoU from which a detection counts as aimed at an object
_SIMILAR = (
    ("aeroplane", "bicycle", "boat", "bus", "car", "motorbike", "train"),
    ("bird", "cat", "cow", "dog", "horse", "person", "sheep"),
    ("chair", "diningtable", "sofa"),
)


def detection_kinds(
    detections: DetectionTable, ground_truth: GroundTruth, classes: Sequence[str]
) -> np.ndarray:
    """Each detection's place in `KINDS`, or -1 if it is ignored.

    A duplicate counts as localisation. Only VOC's vehicles, animals and furniture are similar.
    """
    family_of = {name: family for family, names in enumerate(_SIMILAR) for name in names}
    families = np.array([family_of.get(name, len(_SIMILAR) + i) for i, name in enumerate(classes)])
    matches = match(detections, ground_truth)
    _, similar = closest(*_regroup(detections, ground_truth, families))
    _, other = closest(*_regroup(detections, ground_truth, np.zeros_like(families)))
    cases = [matches.hit, matches.overlap >= _NEAR, similar >= _NEAR, other >= _NEAR]
    return np.where(matches.ignored, -1, np.select(cases, range(len(cases)), len(cases)))


def error_analysis(
    detections: DetectionTable, ground_truth: GroundTruth, classes: Sequence[str]
) -> np.ndarray:
    """The paper's analysis, (classes, `KINDS`): the N surest detections of a class of N objects."""
    kinds = detection_kinds(detections, ground_truth, classes)
    ranked = by_falling_score(detections.scores)
    ranked = ranked[kinds[ranked] >= 0]
    labels, kinds = detections.labels[ranked], kinds[ranked]
    tops = (kinds[labels == label][:n] for label, n in enumerate(ground_truth.counts(len(classes))))
    return np.array([np.bincount(top, minlength=len(KINDS)) for top in tops])


def missed(matches: Matches, ground_truth: GroundTruth) -> np.ndarray:
    """A mask of the objects that count and that no detection hit."""
    mask = ~ground_truth.difficult
    mask[matches.truth[matches.hit]] = False
    return mask


def confusion_matrix(
    detections: DetectionTable, ground_truth: GroundTruth, num_classes: int
) -> np.ndarray:
    """Counts as [labelled class, detected class], with one more row and column for "nothing".

    The diagonal holds the hits. A false positive that lies on a missed object of another class
    is a confusion; other false positives go in the last row, and other misses in the last column.
    """
    matches = match(detections, ground_truth)
    false, lost = (
        detections.select(matches.false),
        ground_truth.select(missed(matches, ground_truth)),
    )
    mixed = match(*_regroup(false, lost, np.zeros(num_classes, int)))
    lies_on = np.append(lost.labels, num_classes)[mixed.truth]
    rows = np.where(mixed.hit & (lies_on != false.labels), lies_on, num_classes)

    matrix = np.diag(np.bincount(detections.labels[matches.hit], minlength=num_classes + 1))
    np.add.at(matrix, (rows, false.labels), 1)
    matrix[:-1, -1] = ground_truth.counts(num_classes) - matrix[:-1].sum(axis=1)
    return matrix


def _regroup(
    detections: DetectionTable, ground_truth: GroundTruth, groups: np.ndarray
) -> tuple[DetectionTable, GroundTruth]:
    """Both tables with each label replaced by its group."""
    detections = detections._replace(labels=groups[detections.labels])
    return detections, ground_truth._replace(labels=groups[ground_truth.labels])
