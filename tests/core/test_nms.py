from fractions import Fraction

import chex
import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from yolov1_jax import UserError, nms
from yolov1_jax.backends import Backend
from yolov1_jax.core.nms import keep_best

# A chain: the middle box overlaps each of the others by 2/3, and those overlap by 3/7.
BOXES = np.float32([[0, 0, 10, 1], [2, 0, 12, 1], [4, 0, 14, 1]])
SCORES = np.float32([[0.9, 0], [0.8, 0.6], [0.7, 0]])


class NmsTest(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True, with_pmap=True)
    def test_a_suppressed_box_suppresses_nothing_and_classes_are_separate(self):
        kept = self.variant(nms)(BOXES, SCORES)
        chex.assert_shape(kept, [(6, 4), (6,), (6,)])
        assert kept.labels.tolist() == [0, 0, 1, -1, -1, -1]
        np.testing.assert_allclose(kept.scores, [0.9, 0.7, 0.6, 0, 0, 0])
        np.testing.assert_array_equal(kept.boxes, [*BOXES[[0, 2, 1]], *np.zeros((3, 4))])


def test_thresholds_need_no_new_trace():
    chex.clear_trace_counter()
    traced = jax.jit(chex.assert_max_traces(lambda *arguments: nms(*arguments), n=1))
    assert traced(BOXES, SCORES, 0.7, 0.9).labels.tolist() == [0, 0, -1, -1, -1, -1]
    assert traced(BOXES, SCORES, 0.0, 0.4).labels.tolist() == [0, 1, -1, -1, -1, -1]


def test_an_accelerators_spare_rounds_change_nothing():
    assert keep_best(
        *jax.device_put((BOXES, SCORES)), 0.1, 0.5, 6, Backend("gpu")
    ).labels.tolist() == [0, 0, 1, -1, -1, -1]


def test_a_score_that_is_not_a_number_is_no_detection():
    assert nms(BOXES, SCORES * np.nan).labels.tolist() == [-1] * 6


@pytest.mark.parametrize(("count", "labels"), [(2, [0, 0]), (7, [0, 0, 1, -1, -1, -1, -1])])
def test_max_detections_cuts_or_pads_each_image(count, labels):
    boxes, scores = np.stack([BOXES, BOXES])[None], np.stack([SCORES, 0 * SCORES])[None]
    assert nms(boxes, scores, max_detections=count).labels.tolist() == [[labels, [-1] * count]]


def test_gradients_reach_the_kept_boxes_and_scores():
    def total(boxes, scores):
        kept = nms(boxes, scores, max_detections=2)
        return kept.boxes.sum() + kept.scores.sum()

    boxes, scores = jax.jit(jax.grad(total, (0, 1)))(BOXES, SCORES)
    assert boxes.tolist() == [[1] * 4, [0] * 4, [1] * 4]
    assert scores.tolist() == [[1, 0], [0, 0], [1, 0]]


def test_mistakes_are_named():
    with pytest.raises(UserError, match=r"scores of shape \(\.\.\., M, C\).*\(3, 4\) and \(3,\)"):
        nms(BOXES, SCORES[:, 0])
    with pytest.raises(UserError, match="max_detections must be at least 1"):
        nms(BOXES, SCORES, max_detections=-1)


def plain_nms(boxes, scores, score_threshold, iou_threshold):
    pixels = [{(x, y) for x in range(a, c) for y in range(b, d)} for a, b, c, d in boxes]

    def overlap(i, j):
        return Fraction(len(pixels[i] & pixels[j]), len(pixels[i] | pixels[j]) or 1)

    kept = []
    for negated, label, i in sorted((-s, c, i) for (i, c), s in np.ndenumerate(scores)):
        rivals = [j for _, other, j in kept if other == label]
        if -negated > score_threshold and all(overlap(i, j) <= iou_threshold for j in rivals):
            kept.append((-negated, label, i))
    return [[*boxes[i], score, label] for score, label, i in kept]


@settings(derandomize=True, deadline=None, max_examples=100, database=None)
@given(
    corners=arrays(int, (8, 2, 2), elements=st.integers(0, 5), fill=st.nothing()),
    eighths=arrays(int, (8, 2), elements=st.integers(-1, 8), fill=st.nothing()),
    score_threshold=st.sampled_from([0.0, 0.5]),
    iou_threshold=st.sampled_from([0.0, 0.25, 0.5, 1.0]),
)
def test_against_a_plain_loop(corners, eighths, score_threshold, iou_threshold):
    arguments = np.sort(corners, axis=1).reshape(8, 4), eighths / 8, score_threshold, iou_threshold
    rows = np.column_stack(nms(*arguments))
    assert rows[rows[:, 5] >= 0].tolist() == plain_nms(*arguments)


@pytest.mark.parametrize(("length", "classes"), [(30, 40), (140, 2)])
def test_every_way_agrees_with_the_plain_loop(length, classes):
    """The way depends on how many scores pass in the busiest image, and on how many are kept."""
    rng = np.random.default_rng(0)
    boxes = np.sort(rng.integers(0, 6, (length, 2, 2)), axis=1).reshape(length, 4)
    scores = (1 + rng.permutation(length * classes).reshape(length, classes)) / 2048
    for passing in (32, 33, 513, 1200):
        for iou_threshold in (0.25, 1.0):
            thresholds = max(scores.size - passing, 0) / 2048, iou_threshold
            found = nms(np.stack([boxes, boxes]), np.stack([0 * scores, scores]), *thresholds)
            assert found.labels[0].max() == -1
            rows = np.column_stack([column[1] for column in found])
            assert rows[rows[:, 5] >= 0].tolist() == plain_nms(boxes, scores, *thresholds)
