import numpy as np
import pytest

from yolov1_jax.evaluation.coco import coco_ap
from yolov1_jax.evaluation.mistakes import (
    KINDS,
    confusion_matrix,
    detection_kinds,
    error_analysis,
)
from yolov1_jax.evaluation.tables import DetectionTable, GroundTruth

CLASSES = ("cat", "dog", "car")
CAT, DOG, CAR = range(3)


def squares(lefts, side=100):
    return np.array([[left, 0, left + side, side] for left in lefts], float).reshape(-1, 4)


def detected(*rows):
    """From (left, label), surest first."""
    lefts, labels = np.array(rows, int).reshape(-1, 2).T
    return DetectionTable(
        np.zeros_like(labels), squares(lefts), np.linspace(0.9, 0.1, len(rows)), labels
    )


def labelled(*rows):
    """From (left, label, difficult)."""
    lefts, labels, difficult = np.array(rows, int).reshape(-1, 3).T
    return GroundTruth(np.zeros_like(labels), squares(lefts), labels, difficult.astype(bool))


SCENE = labelled((0, CAT, 0), (200, DOG, 0), (400, CAR, 0), (600, CAT, 1), (800, CAT, 0))


def test_each_kind_of_mistake_is_named():
    cats = detected(*[(left, CAT) for left in (0, 5, 860, 200, 400, 1000, 890, 600)])
    *kinds, ignored = detection_kinds(cats, SCENE, CLASSES)
    assert [KINDS[kind] for kind in kinds] == [
        "correct",
        "localisation",  # a duplicate
        "localisation",  # IoU 40 / 160
        "similar",
        "other",
        "background",
        "background",  # IoU 10 / 190
    ]
    assert ignored == -1


def test_a_users_own_classes_are_not_similar():
    assert KINDS[detection_kinds(detected((200, CAT)), SCENE, ("a", "b", "c"))[0]] == "other"


def test_the_analysis_takes_as_many_detections_as_there_are_objects():
    detections = detected((600, CAT), (400, CAT), (0, CAT), (800, CAT), (1000, DOG), (200, DOG))
    expected = [[1, 0, 0, 1, 0], [0, 0, 0, 0, 1], [0, 0, 0, 0, 0]]
    assert error_analysis(detections, SCENE, CLASSES).tolist() == expected


def test_the_confusion_matrix_counts_each_object_and_detection_once():
    detections = detected((0, DOG), (0, CAT), (5, CAT), (200, CAR), (200, CAT), (600, CAT))
    assert confusion_matrix(detections, SCENE, 3).tolist() == [
        [1, 0, 0, 1],  # one cat is found, although a surer dog lies on it, and one is missed
        [0, 0, 1, 0],  # the dog is taken for a car
        [0, 0, 0, 1],
        [2, 1, 0, 0],
    ]


def test_a_duplicate_on_a_missed_neighbour_is_not_on_the_diagonal():
    matrix = confusion_matrix(detected((0, CAT), (1, CAT)), labelled((0, CAT, 0), (20, CAT, 0)), 1)
    assert matrix.tolist() == [[1, 1], [1, 0]]


def test_coco_ap_averages_over_ten_overlaps():
    # An IoU of 80 / 120 passes 0.5, 0.55, 0.6 and 0.65. The difficult object costs nothing.
    figures = coco_ap(detected((600, CAT), (20, CAT)), labelled((0, CAT, 0), (600, CAT, 1)))
    expected = {"ap": 0.4, "ap50": 1, "ap75": 0, "ap_large": 0.4}
    assert figures == pytest.approx({**expected, "ap_small": None, "ap_medium": None})


def test_coco_ap_without_detections_or_without_objects():
    assert coco_ap(detected(), SCENE)["ap"] == 0
    assert coco_ap(detected((0, CAT)), labelled())["ap"] is None
