from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from yolov1_jax.data.dataset import Record
from yolov1_jax.evaluation.metrics import (
    DetectionTable,
    GroundTruth,
    average_precisions,
    best_f1_threshold,
    match,
    mean_ap,
)

BOX, ELSEWHERE = (0, 0, 10, 10), (50, 50, 60, 60)


def table(kind, rows, types):
    images, boxes, third, fourth = zip(*rows, strict=True) if rows else [()] * 4
    boxes = np.array(boxes, float).reshape(-1, 4)
    return kind(np.array(images, int), boxes, np.array(third, types[0]), np.array(fourth, types[1]))


def detected(*rows):
    return table(DetectionTable, rows, (float, int))


def labelled(*rows):
    return table(GroundTruth, rows, (int, bool))


def exact_iou(a, b):
    width, height = (max(0, min(a[i + 2], b[i + 2]) - max(a[i], b[i])) for i in (0, 1))
    areas = sum((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
    return Fraction(width * height, areas - width * height)


def plain_points(detections, objects, label):
    """(recall, precision) after each detection, one at a time and in exact fractions."""
    total = sum(row[2] == label and not row[3] for row in objects)
    claimed, points = set(), []
    for image, box, _, _ in sorted((d for d in detections if d[3] == label), key=lambda d: -d[2]):
        rivals = [i for i, row in enumerate(objects) if (row[0], row[2]) == (image, label)]
        best = max(rivals, key=lambda i: exact_iou(box, objects[i][1]), default=None)
        if best is not None and exact_iou(box, objects[best][1]) >= Fraction(1, 2):
            if objects[best][3]:
                continue
            claimed.add(best)
        points.append((Fraction(len(claimed), total), Fraction(len(claimed), len(points) + 1)))
    return points


def plain_ap(detections, objects, label, protocol):
    total = sum(row[2] == label and not row[3] for row in objects)
    if not total:
        return np.nan
    points = plain_points(detections, objects, label)
    levels = [Fraction(k, 10) for k in range(11)]
    if protocol == "area":
        levels = [Fraction(k + 1, total) for k in range(total)]
    best = [max((p for r, p in points if r >= level), default=0) for level in levels]
    return float(sum(best) / len(best))


# Few values, so that ties, duplicates and an IoU of exactly 0.5 are common.
corner, side, index = st.integers(0, 1), st.integers(2, 4), st.integers(0, 1)
boxes = st.builds(lambda x, y, w, h: (x, y, x + w, y + h), corner, corner, side, side)
scores = st.sampled_from([0.2, 0.4, 0.6, 0.8])
detection_rows = st.lists(st.tuples(index, boxes, scores, index), max_size=25)
object_rows = st.lists(st.tuples(index, boxes, index, st.booleans()), max_size=12)
seeded = settings(max_examples=120, derandomize=True, database=None, deadline=None)


@seeded
@given(detection_rows, object_rows)
def test_ap_equals_a_plain_loop(detections, objects):
    for protocol in ("voc07", "area"):
        expected = [plain_ap(detections, objects, label, protocol) for label in range(3)]
        actual = average_precisions(detected(*detections), labelled(*objects), 3, protocol)
        np.testing.assert_allclose(actual, expected, atol=1e-12)


@seeded
@given(detection_rows, object_rows)
def test_no_threshold_has_a_better_f1(detections, objects):
    def f1(threshold):
        kept = match(detected(*[d for d in detections if d[2] > threshold]), labelled(*objects))
        total = kept.hit.sum() + kept.false.sum() + sum(not row[3] for row in objects)
        return 2 * kept.hit.sum() / max(total, 1)

    threshold = best_f1_threshold(detected(*detections), labelled(*objects))
    best = max(f1(score) for score in (0.1, 0.3, 0.5, 0.7))
    assert (0 if threshold is None else f1(threshold)) == best
    assert (threshold is None) == (best == 0)


def test_the_threshold_lies_between_hits_and_false_positives():
    detections = detected((0, BOX, 0.9, 0), (0, ELSEWHERE, 0.1, 0))
    assert best_f1_threshold(detections, labelled((0, BOX, 0, False))) == pytest.approx(0.5)


def test_a_detection_on_an_image_without_objects_is_a_false_positive():
    detections = detected((1, BOX, 0.9, 0), (0, BOX, 0.8, 0))
    assert average_precisions(detections, labelled((0, BOX, 0, False)), 1, "area").tolist() == [0.5]


def test_no_detections_score_zero_and_a_class_without_objects_is_left_out():
    objects = labelled((0, BOX, 0, False), (0, BOX, 1, False), (0, BOX, 2, True))
    aps = average_precisions(detected((0, BOX, 0.9, 1), (0, BOX, 0.9, 3)), objects, 4, "voc07")
    np.testing.assert_array_equal(aps, [0, 1, np.nan, np.nan])
    assert mean_ap(aps) == 0.5
    assert np.isnan(mean_ap(aps[2:]))


def test_a_recall_of_three_in_ten_reaches_the_fourth_point():
    objects = labelled(*[(image, BOX, 0, False) for image in range(10)])
    detections = detected(*[(image, BOX, 0.9, 0) for image in range(3)])
    assert average_precisions(detections, objects, 1, "voc07")[0] == pytest.approx(4 / 11)


def test_a_duplicate_does_not_move_on_to_a_free_object():
    objects = labelled((0, BOX, 0, False), (0, (0, 0, 10, 12), 0, False), (0, ELSEWHERE, 0, True))
    matches = match(detected((0, BOX, 0.5, 0), (0, BOX, 0.9, 0), (0, ELSEWHERE, 0.7, 0)), objects)
    assert matches.hit.tolist() == [False, True, False]
    assert matches.false.tolist() == [True, False, False]
    assert matches.ignored.tolist() == [False, False, True]
    assert matches.truth.tolist() == [0, 0, 2]


def test_an_iou_of_exactly_one_half_is_a_hit_at_every_image_size():
    box, widths = np.array([[7.0, 11, 47, 31]]), range(50, 550)
    labels, difficult = np.zeros(1, np.int32), np.zeros(1, bool)
    records = [Record("", None, w, 333, box / [w, 333, w, 333], labels, difficult) for w in widths]
    for left, expected in [(7, True), (13.3, True), (6.999, False)]:
        halves = detected(*[(i, (left, 11, left + 20, 31), 1, 0) for i in range(len(records))])
        assert (match(halves, GroundTruth.from_records(records)).hit == expected).all()


def test_broken_boxes_are_false_positives():
    broken = [(10, 10, 0, 0), (5, 5, 5, 5), (np.nan,) * 4]
    assert match(
        detected(*[(0, box, 1, 0) for box in broken]), labelled((0, BOX, 0, False))
    ).false.all()


def test_an_image_with_a_thousand_objects():
    row = [(10 * i, 0, 10 * i + 9, 9) for i in range(1000)]
    objects = labelled(*[(0, box, 0, False) for box in row])
    matches = match(detected(*[(0, box, 0.5, 0) for box in row[::-1] * 2]), objects)
    assert matches.truth.tolist() == list(range(1000))[::-1] * 2
    assert matches.hit.tolist() == [True] * 1000 + [False] * 1000


def test_a_split_without_records_has_no_objects():
    assert GroundTruth.from_records([]).boxes.shape == (0, 4)
