import chex
import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from yolov1_jax import Grid, UserError, decode_predictions, encode_targets, nms, yolo_loss

WIDE = [0.65, 0.15, 0.95, 0.25]  # its centre is at x = 5.6 and y = 1.4 cells
TALL = [0.75, 0.0, 0.85, 0.4]  # the same centre
WIDE_CELL = [0.6, 0.4, 0.3, 0.1, 1]
TALL_CELL = [0.6, 0.4, 0.1, 0.4, 1]


def occupied(targets):
    return {tuple(cell) for cell in np.argwhere(np.asarray(targets).any(axis=-1)).tolist()}


class EncodeTest(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True, with_pmap=True)
    def test_an_off_centre_box_in_absolute_values(self):
        targets = self.variant(encode_targets)(np.float32([TALL, WIDE]), np.array([-1, 3]))
        expected = np.zeros((7, 7, 30))
        expected[1, 5] = [*WIDE_CELL, *WIDE_CELL, *np.eye(20)[3]]
        chex.assert_type(targets, np.float32)
        np.testing.assert_allclose(targets, expected, atol=1e-6)


def test_darknet_reference(shared):
    reference = np.load(shared / "reference/darknet_loss.npz")
    targets = encode_targets(reference["boxes"], reference["labels"])
    np.testing.assert_allclose(targets, reference["targets"], atol=1e-4)


def test_the_first_of_two_centres_wins_whole():
    wide_first, tall_first = (
        encode_targets([WIDE, TALL], [3, 8]),
        encode_targets([TALL, WIDE], [8, 3]),
    )
    np.testing.assert_allclose(wide_first[1, 5], [*WIDE_CELL * 2, *np.eye(20)[3]], atol=1e-6)
    np.testing.assert_allclose(tall_first[1, 5], [*TALL_CELL * 2, *np.eye(20)[8]], atol=1e-6)


def test_a_centre_on_the_right_or_bottom_edge_is_in_the_last_cell():
    targets = encode_targets([[1, 0, 1, 0.2], [0, 1, 0.2, 1]], [0, 1])
    assert occupied(targets) == {(0, 6), (6, 0)}
    np.testing.assert_allclose([targets[0, 6, :2], targets[6, 0, :2]], [[1, 0.7], [0.7, 1]], 1e-6)


def test_offsets_on_cell_borders_stay_in_range():
    points = np.float32(np.arange(15) / 14)[:, None] + np.float32([-6e-8, -3e-8, 0, 3e-8])
    boxes = points.clip(0, 1).reshape(-1, 1, 1).repeat(4, axis=-1)
    targets = np.asarray(encode_targets(boxes, np.zeros((60, 1), int), Grid(14)))
    assert (targets.min(), targets.max()) == (0, 1)


def test_padding_and_no_objects_give_zeros():
    assert not occupied(encode_targets([WIDE, [np.nan] * 4], [-1, -1]))
    assert not occupied(encode_targets(np.zeros((0, 4)), np.zeros(0, int)))


def test_five_cells_three_boxes_one_class():
    targets = encode_targets([[0.6, 0.2, 0.8, 0.3]], [0], Grid(5, 3, 1))
    chex.assert_shape(targets, (5, 5, 16))
    assert occupied(targets) == {(1, 3)}
    np.testing.assert_allclose(targets[1, 3], [0.5, 0.25, 0.2, 0.1, 1] * 3 + [1], atol=1e-6)


def test_class_per_box_finds_both_objects_of_a_cell():
    grid = Grid(classes=2, class_per_box=True)
    targets = encode_targets([WIDE, TALL, WIDE], [1, 0, 0], grid)
    np.testing.assert_allclose(targets[1, 5], [*WIDE_CELL, 0, 1, *TALL_CELL, 1, 0], atol=1e-6)
    found = nms(*decode_predictions(targets, grid), max_detections=3)
    assert found.labels.tolist() == [0, 1, -1]
    np.testing.assert_allclose(found.boxes[:2], [TALL, WIDE], atol=1e-6)


def test_neighbours_lie_inside_the_box_and_yield_to_centres():
    grid = Grid(10, 1, 2, neighbours=1.5)
    # Five cells wide and one high, about the middle of the cell in row 2 and column 5.
    long, dot = [0.3, 0.2, 0.8, 0.3], [0.64, 0.24, 0.66, 0.26]
    alone = encode_targets([long, dot], [0, -1], grid)
    assert occupied(alone) == {(2, 4), (2, 5), (2, 6)}
    np.testing.assert_allclose(alone[2, 4], [1.5, 0.5, 0.5, 0.1, 1, 1, 0], atol=1e-5)
    large = [0.45, 0.05, 0.85, 0.45]  # centred in row 2 and column 6
    both = np.asarray(encode_targets([large, long], [1, 0], grid))
    assert both[2, 4:8, 5:].argmax(axis=-1).tolist() == [0, 0, 1, 1]
    below = [0.3, 0.1, 0.8, 0.8]  # shares only neighbours with `large`, which is smaller
    assert encode_targets([below, large], [0, 1], grid)[3, 5, 5:].tolist() == [0, 1]


def test_leading_dimensions_vmap_and_a_single_trace():
    rng = np.random.default_rng(0)
    boxes = np.sort(rng.random((2, 3, 2, 2, 2), np.float32), axis=-2).reshape(2, 3, 2, 4)
    labels = rng.integers(-1, 20, (2, 3, 2))
    chex.clear_trace_counter()
    mapped = jax.jit(jax.vmap(chex.assert_max_traces(encode_targets, n=1)))
    mapped(boxes[::-1], labels)
    expected = [[encode_targets(boxes[i, j], labels[i, j]) for j in range(3)] for i in range(2)]
    np.testing.assert_allclose(mapped(boxes, labels), np.array(expected), atol=1e-6)


def test_gradient_reaches_the_boxes():
    gradient = jax.grad(lambda boxes: encode_targets(boxes, [0])[1, 5, 0])(np.float32([WIDE]))
    np.testing.assert_allclose(gradient, [[3.5, 0, 3.5, 0]])


def test_a_thousand_objects_all_fit_a_fine_grid():
    rows, columns = np.divmod(np.arange(1000), 32)
    boxes = np.stack([columns, rows, columns + 1, rows + 1], axis=-1) / 32
    grid = Grid(32, 1, 3)
    found = nms(*decode_predictions(encode_targets(boxes, rows % 3, grid), grid))
    kept = np.asarray(found.labels) >= 0
    got = np.column_stack([np.asarray(found.boxes) * 32, found.labels])[kept].round()
    assert sorted(got.tolist()) == sorted(np.column_stack([boxes * 32, rows % 3]).tolist())


@pytest.mark.parametrize(
    ("boxes", "labels", "message"),
    [
        ([WIDE], [0, 1], r"\(\.\.\., N, 4\) and labels of shape \(\.\.\., N\)"),
        (WIDE, 0, r"got \(4,\) and \(\)"),
        ([WIDE], [20], "labels below 20"),
        ([[10, 20, 200, 300]], [0], "got 300; divide pixels"),
        ([[0, 0, np.nan, 1]], [0], "got nan"),
    ],
)
def test_mistakes_are_named(boxes, labels, message):
    with pytest.raises(UserError, match=message):
        encode_targets(boxes, labels)


@pytest.mark.parametrize("grid", [Grid(), Grid(2, 3, 20, class_per_box=True)], ids=str)
@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    corners=arrays(int, (8, 2, 2), elements=st.integers(0, 64), fill=st.nothing()),
    labels=arrays(int, 8, elements=st.integers(-1, 19), fill=st.nothing()),
)
def test_decoding_returns_the_first_objects_of_each_cell(grid, corners, labels):
    boxes = np.sort(corners, axis=1).reshape(8, 4)
    cells = {}
    for (x0, y0, x1, y1), label in zip(boxes.tolist(), labels.tolist(), strict=True):
        cell = tuple(min(twice * grid.size // 128, grid.size - 1) for twice in (x0 + x1, y0 + y1))
        if label >= 0:
            cells.setdefault(cell, []).append((x0, y0, x1, y1, label))
    room = grid.boxes if grid.class_per_box else 1
    expected = [item for held in cells.values() for item in held[:room]] * (grid.boxes // room)

    targets = encode_targets(boxes / 64, labels, grid)
    decoded, scores = map(np.asarray, decode_predictions(targets, grid))
    places, classes = np.nonzero(scores)
    found = np.column_stack([decoded[places] * 64, classes])
    np.testing.assert_allclose(found, found.round(), atol=1e-4)
    assert sorted(map(tuple, found.round().tolist())) == sorted(expected)


def test_an_export_takes_any_batch_size():
    (images,) = jax.export.symbolic_shape("images")
    boxes = jax.ShapeDtypeStruct((images, 1, 4), np.float32)
    labels = jax.ShapeDtypeStruct((images, 1), np.int32)

    def own_loss(boxes, labels):
        return yolo_loss(*[encode_targets(boxes, labels)] * 2)

    exported = jax.export.export(jax.jit(own_loss))(boxes, labels)
    one_of_two = np.float32([[[0.1, 0.2, 0.5, 0.9]]] * 2), np.int32([[3], [-1]])
    assert exported.call(*one_of_two) == pytest.approx(0.25)


def test_two_empty_lists_give_an_empty_grid():
    np.testing.assert_array_equal(encode_targets([], []), np.zeros((7, 7, 30)))
    assert encode_targets([[], []], [[], []]).shape == (2, 7, 7, 30)
