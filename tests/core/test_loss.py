import itertools
import math

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from yolov1_jax import (
    Grid,
    Loss,
    LossTerms,
    UserError,
    decode_predictions,
    encode_targets,
    loss_terms,
    nms,
    yolo_loss,
)

IOU_AND_ENTROPY = Loss(boxes="iou", scores="cross_entropy")
loss_and_gradient = jax.jit(jax.value_and_grad(yolo_loss), static_argnums=(2, 3, 4))


def one_cell(*values):
    grid = np.zeros((7, 7, 30), np.float32)
    grid[1, 5, : len(values)] = values
    return grid


TARGET = one_cell(*[0.5, 0.5, 0.25, 0.16, 1] * 2, 0, 1)
# The second box lies inside the object, with an IoU of 0.16 · 0.09 / (0.25 · 0.16) = 0.36.
GUESS = one_cell(0.5, 0.5, 0.04, 0.04, 0.6, 0.6, 0.3, 0.16, 0.09, 0.86, 0.3, 0.6)
GUESS_TERMS = 5 * (0.01 + 0.04), 5 * (0.01 + 0.01), 0.5**2, 0.5 * 0.6**2, 0.09 + 0.16


class LossTest(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True, with_pmap=True)
    def test_terms_by_hand(self):
        terms = self.variant(loss_terms)(GUESS, TARGET)
        chex.assert_shape(terms, ())
        np.testing.assert_allclose(terms, GUESS_TERMS, atol=1e-5)

    @chex.variants(with_jit=True, without_jit=True, with_pmap=True)
    def test_sum_over_the_grid_and_mean_over_images(self):
        loss = self.variant(yolo_loss)(np.stack([GUESS, TARGET]), np.stack([TARGET, TARGET]))
        np.testing.assert_allclose(loss, (sum(GUESS_TERMS) + 0.5) / 2, atol=1e-5)


def test_darknet_reference(shared):
    reference = np.load(shared / "reference/darknet_loss.npz")
    grids = reference["predictions"], reference["targets"]
    np.testing.assert_allclose(np.stack(loss_terms(*grids), -1), reference["terms"], atol=1e-4)
    _, gradients = loss_and_gradient(*grids)
    np.testing.assert_allclose(np.asarray(gradients) * 48, reference["gradients"], atol=1e-4)


def test_gradient_by_hand_with_none_through_the_iou():
    expected = one_cell(0, 0, 0, 0, 0.6, 1, -2, 5 * -0.1 / 0.4, 5 * -0.1 / 0.3, 1, 0.6, -0.8)
    np.testing.assert_allclose(loss_and_gradient(GUESS, TARGET)[1], expected, atol=1e-5)


def test_a_tie_goes_to_the_first_box():
    loss, gradient = loss_and_gradient(TARGET, TARGET)
    assert loss == pytest.approx(0.5)
    np.testing.assert_allclose(gradient, one_cell(*[0] * 9, 1), atol=1e-5)


@pytest.mark.parametrize("root", ["square", "cube", "none"])
def test_a_width_of_zero_or_less_is_pushed_up(root):
    grid, target = Grid(1, 1, 1), np.float32([[[0.5, 0.5, 0.2, 0.2, 1, 1]]])
    for width in (0, -0.1, 1e-9):
        guess = np.float32([[[0.5, 0.5, width, 0.2, 1, 1]]])
        loss, gradient = loss_and_gradient(guess, target, grid, Loss(root=root))
        assert np.isfinite(loss) and np.isfinite(gradient).all()
        assert gradient[0, 0, 2] < 0


def test_without_objects_only_the_no_object_term_is_left():
    terms = loss_terms(np.full((2, 3, 7, 7, 30), 0.2), np.zeros((2, 3, 7, 7, 30)))
    chex.assert_shape(terms, (2, 3))
    np.testing.assert_allclose(np.stack(terms, -1), [[[0, 0, 0, 98 * 0.02, 0]] * 3] * 2, 1e-5)


def corners(box, size):
    x, y, width, height = box[0] / size, box[1] / size, box[2], box[3]
    return np.array([x - width / 2, y - height / 2, x + width / 2, y + height / 2])


def overlap_measures(ours, true, size):
    """IoU, GIoU and DIoU's distance, for two boxes of one cell."""
    a, b = corners(ours, size), corners(true, size)
    shared = np.prod((np.minimum(a, b)[2:] - np.maximum(a, b)[:2]).clip(0))
    union = ours[2] * ours[3] + true[2] * true[3] - shared
    hull = np.maximum(a, b)[2:] - np.minimum(a, b)[:2]
    distance = math.dist(ours[:2], true[:2]) / size / math.hypot(*hull)
    return shared / union, shared / union - 1 + union / hull.prod(), distance**2


def unpack(cell, grid):
    """A row of (x, y, w, h, confidence, classes...) for each box."""
    if grid.class_per_box:
        return cell.reshape(grid.boxes, -1)
    return [np.r_[cell[5 * b : 5 * b + 5], cell[-grid.classes :]] for b in range(grid.boxes)]


def plain_cell_terms(boxes, objects, size, loss):
    def cost(box, true):
        iou = overlap_measures(box, true, size)[0]
        return -iou or (((box - true)[:4] / [size, size, 1, 1]) ** 2).sum()

    def confidence_error(ours, true):
        if loss.scores == "squared":
            return (ours - true) ** 2
        return -true * math.log(ours) - (1 - true) * math.log(1 - ours)

    winners = min(
        itertools.permutations(range(len(boxes)), len(objects)),
        key=lambda order: sum(map(cost, [boxes[b] for b in order], objects)),
    )
    terms = np.zeros(5)
    terms[3] = sum(confidence_error(box[4], 0) for b, box in enumerate(boxes) if b not in winners)
    root = {"square": np.sqrt, "cube": np.cbrt, "none": np.array}[loss.root]
    for b, true in zip(winners, objects, strict=True):
        box = boxes[b]
        iou, giou, distance = overlap_measures(box, true, size)
        if loss.boxes == "iou":
            terms[:2] += distance, 1 - giou
        else:
            terms[0] += math.dist(box[:2], true[:2]) ** 2
            terms[1] += math.dist(root(box[2:4]), root(true[2:4])) ** 2
        terms[2] += confidence_error(box[4], iou)
        if loss.scores == "squared":
            terms[4] += math.dist(box[5:], true[5:]) ** 2
        else:
            terms[4] -= math.log(box[5 + true[5:].argmax()])
    return terms * [loss.centre, loss.size, loss.object, loss.no_object, loss.classes]


@pytest.mark.parametrize(
    ("grid", "loss"),
    [
        (Grid(5, 3, 1), Loss()),
        (Grid(3, 1, 2), Loss(root="none")),
        (Grid(2, 4, 3), Loss(1.5, 2.5, 3.5, 0.25, 4.5, root="cube")),
        (Grid(2, 3, 2, class_per_box=True), Loss(size=0)),
        (Grid(2, 4, 2, class_per_box=True), Loss()),
        (Grid(4, 2, 3, class_per_box=True, neighbours=1.5), IOU_AND_ENTROPY),
    ],
)
def test_variants_against_a_loop_that_tries_every_pairing(grid, loss):
    rng = np.random.default_rng(0)
    boxes = np.sort(rng.random((6, 8, 2, 2)), axis=-2).reshape(6, 8, 4)
    targets = np.asarray(encode_targets(boxes, rng.integers(-1, grid.classes, (6, 8)), grid))
    # Cubing makes many boxes too small to overlap their objects.
    predictions = np.float32(rng.uniform(0.1, 0.99, targets.shape) ** 3)
    expected = np.zeros((6, 5))
    for cell in np.ndindex(targets.shape[:3]):
        held = unpack(np.float64(targets[cell]), grid)[: None if grid.class_per_box else 1]
        ours = unpack(np.float64(predictions[cell]), grid)
        expected[cell[0]] += plain_cell_terms(ours, [t for t in held if t[4]], grid.size, loss)
    terms = np.stack(loss_terms(predictions, targets, grid, loss), axis=-1)
    np.testing.assert_allclose(terms, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("loss", [Loss(), IOU_AND_ENTROPY], ids=["paper", "iou"])
@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    predictions=arrays(np.float32, (2, 2, 12), elements=st.floats(-100, 100, width=32)),
    points=arrays(np.float32, (3, 2, 2), elements=st.floats(0, 1, width=32)),
    labels=arrays(int, 3, elements=st.integers(-1, 1)),
)
def test_loss_and_gradients_are_finite(loss, predictions, points, labels):
    grid = Grid(2, 2, 2)
    targets = encode_targets(np.sort(points, axis=1).reshape(3, 4), labels, grid)
    chex.assert_tree_all_finite(loss_and_gradient(predictions, targets, grid, loss, True))


def test_new_values_need_no_new_trace():
    chex.clear_trace_counter()
    step = jax.jit(jax.vmap(chex.assert_max_traces(lambda *grids: yolo_loss(*grids), n=1)))
    for guess, expected in ((GUESS, sum(GUESS_TERMS)), (TARGET, 0.5)):
        np.testing.assert_allclose(step(guess[None], TARGET[None]), [expected], atol=1e-5)


@pytest.mark.parametrize(
    ("grid", "loss"),
    [(Grid(), Loss()), (Grid(class_per_box=True, neighbours=1), IOU_AND_ENTROPY)],
)
def test_bfloat16_gives_float32_under_strict_promotion(grid, loss):
    def everything(predictions, boxes, labels):
        kept = nms(*decode_predictions(predictions, grid))
        return yolo_loss(predictions, encode_targets(boxes, labels, grid), grid, loss), *kept[:2]

    with jax.numpy_dtype_promotion("strict"):
        results = jax.eval_shape(
            everything,
            jax.ShapeDtypeStruct((2, *grid.shape), jnp.bfloat16),
            jax.ShapeDtypeStruct((2, 5, 4), jnp.bfloat16),
            jax.ShapeDtypeStruct((2, 5), jnp.int32),
        )
    assert [result.dtype for result in results] == [np.float32] * 3


def test_wrong_shapes_say_what_was_expected():
    with pytest.raises(UserError, match=r"targets of shape \(\.\.\., 7, 7, 30\).*\(7, 7, 25\)"):
        yolo_loss(GUESS, TARGET[..., :25])
    with pytest.raises(UserError, match=r"one shape, got \(1, 7, 7, 30\) and \(7, 7, 30\)"):
        yolo_loss(GUESS[None], TARGET)


@pytest.mark.parametrize("term", LossTerms._fields)
@pytest.mark.parametrize("weight", [-0.1, math.nan, math.inf])
def test_a_weight_that_is_negative_or_not_finite_is_refused(term, weight):
    with pytest.raises(UserError, match=f"loss.{term} must be"):
        Loss(**{term: weight})


def test_an_unknown_root_lists_the_choices():
    with pytest.raises(UserError, match="square, cube, none"):
        Loss(root="fourth")


def test_every_box_can_be_responsible():
    terms = loss_terms(GUESS, TARGET, loss=Loss(responsible="all"))
    # The first box is centred, 0.2 × 0.2 in roots against 0.5 × 0.4, and has an IoU of 0.04.
    first = 0, 5 * (0.3**2 + 0.2**2), (0.6 - 0.04) ** 2
    expected = *np.add(GUESS_TERMS[:3], first), 0, GUESS_TERMS[4]
    np.testing.assert_allclose(terms, expected, atol=1e-5)


def test_logits_give_the_loss_of_their_probabilities():
    grid, target = Grid(1, 1, 2), np.float32([[[0.5, 0.5, 0.2, 0.2, 1, 0, 1]]])
    logits = np.float32([[[0.5, 0.5, 0.2, 0.1, math.log(4), math.log(3), 0]]])
    terms = loss_terms(logits, target, grid, IOU_AND_ENTROPY, logits=True)
    # A confidence of 0.8 against an IoU of 0.5, and a quarter for the right class.
    assert terms.object == pytest.approx(-(math.log(0.8) + math.log(0.2)) / 2, rel=1e-5)
    assert terms.classes == pytest.approx(math.log(4), rel=1e-5)


def test_a_confidently_wrong_logit_keeps_its_gradient():
    grid, target = Grid(1, 1, 2), np.float32([[[0.5, 0.5, 0.2, 0.2, 1, 0, 1]]])
    logits = np.float32([[[0.5, 0.5, 0.2, 0.2, -200, 200, -200]]])
    gradient = jax.grad(yolo_loss)(logits, target, grid, IOU_AND_ENTROPY, logits=True)
    np.testing.assert_allclose(gradient[0, 0, 4:], [-1, 1, -1], atol=1e-5)


@pytest.mark.parametrize("scores", [(3, 0.5, 0.5), (0.5, -2, 4)])
def test_logits_are_not_taken_for_probabilities(scores):
    grid, target = Grid(1, 1, 2), np.float32([[[0.5, 0.5, 0.2, 0.2, 1, 0, 1]]])
    logits = np.float32([[[0.5, 0.5, 0.2, 0.2, *scores]]])
    with pytest.raises(UserError, match="logits=True"):
        yolo_loss(logits, target, grid, IOU_AND_ENTROPY)
    assert np.isnan(loss_and_gradient(logits, target, grid, IOU_AND_ENTROPY)[0])
