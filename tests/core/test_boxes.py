import jax
import jax.numpy as jnp
import numpy as np
import pytest

from yolov1_jax.core import boxes

# Overlapping by 1×1, apart, the same, and two points.
FIRST = jnp.array([[0, 0, 2, 2], [0, 0, 1, 1], [1, 2, 4, 3], [1, 1, 1, 1]], jnp.float32)
SECOND = jnp.array([[1, 1, 4, 3], [2, 0, 3, 1], [1, 2, 4, 3], [1, 1, 1, 1]], jnp.float32)


@pytest.mark.parametrize(
    ("measure", "expected"),
    [
        (boxes.iou, [1 / 9, 0, 1, 0]),
        (boxes.generalised_iou, [1 / 9 - 3 / 12, -1 / 3, 1, -1]),
        (boxes.centre_distance, [3.25 / 25, 4 / 10, 0, 0]),
    ],
)
def test_measures_by_hand(measure, expected):
    np.testing.assert_allclose(jax.jit(measure)(FIRST, SECOND), expected, atol=1e-6)


def test_an_inverted_box_has_no_area():
    assert boxes.area(jnp.array([2.0, 2.0, 1.0, 1.0])) == 0
