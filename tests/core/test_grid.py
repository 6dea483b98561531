import chex
import jax
import numpy as np
import pytest

from yolov1_jax import Grid, UserError, decode_predictions


class DecodeTest(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True, with_pmap=True)
    def test_second_box_of_an_off_centre_cell(self):
        predictions = np.zeros((7, 7, 30), np.float32)
        predictions[1, 5, 5:10] = 0.6, 0.4, 0.3, 0.1, 0.5
        predictions[1, 5, [13, 29]] = 0.8, 0.2
        boxes, scores = self.variant(decode_predictions)(predictions)
        chex.assert_shape([boxes, scores], [(98, 4), (98, 20)])
        place = (1 * 7 + 5) * 2 + 1
        np.testing.assert_allclose(boxes[place], [0.65, 0.15, 0.95, 0.25], atol=1e-6)
        expected = np.zeros((98, 20))
        expected[place, [3, 19]] = 0.4, 0.1
        np.testing.assert_allclose(scores, expected, atol=1e-6)


def test_each_box_has_its_own_classes():
    cell = [0.5, 0.5, 0.2, 0.4, 1.0, 0.9, 0.1, 0.25, 0.5, 0.5, 1.0, 0.5, 0.2, 0.8]
    boxes, scores = decode_predictions(np.array([[cell]]), Grid(1, 2, 2, class_per_box=True))
    np.testing.assert_allclose(boxes, [[0.4, 0.3, 0.6, 0.7], [0, 0, 0.5, 1]], atol=1e-6)
    np.testing.assert_allclose(scores, [[0.9, 0.1], [0.1, 0.4]], atol=1e-6)


def test_negative_outputs_give_an_ordered_box_and_no_score():
    cell = [0.5, 0.5, -0.2, 0.4, -0.9, -0.9]
    boxes, scores = decode_predictions(np.array([[cell]]), Grid(1, 1, 1))
    np.testing.assert_allclose(boxes, [[0.4, 0.3, 0.6, 0.7]], atol=1e-6)
    assert scores == 0


@pytest.mark.parametrize("leading", [(0,), (3,), (2, 1, 3)])
def test_any_leading_dimensions_and_float32_results(leading):
    predictions = jax.ShapeDtypeStruct((*leading, 7, 7, 30), "bfloat16")
    decoded = jax.eval_shape(decode_predictions, predictions)
    chex.assert_shape(decoded, [(*leading, 98, 4), (*leading, 98, 20)])
    assert [x.dtype for x in decoded] == [np.float32] * 2


def test_scores_have_a_gradient():
    gradient = jax.grad(lambda p: decode_predictions(p, Grid(1, 1, 1))[1].sum())
    np.testing.assert_allclose(
        gradient(np.array([[[0.5, 0.5, 0.2, 0.4, 0.9, 0.3]]])), [[[0, 0, 0, 0, 0.3, 0.9]]]
    )


@pytest.mark.parametrize("shape", [(1470,), (7, 7, 25), (30, 7, 7)])
def test_a_wrong_shape_says_what_was_expected(shape):
    with pytest.raises(UserError, match=r"expected predictions of shape \(\.\.\., 7, 7, 30\)"):
        decode_predictions(np.zeros(shape))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"size": 0}, "grid.size"),
        ({"boxes": 0}, "grid.boxes"),
        ({"classes": -1}, "grid.classes"),
        ({"neighbours": float("nan")}, "grid.neighbours"),
        ({"boxes": 5, "class_per_box": True}, "at most 4"),
    ],
)
def test_impossible_grids_are_refused(fields, message):
    with pytest.raises(UserError, match=message):
        Grid(**fields)
