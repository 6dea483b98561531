import numpy as np
import pytest

from yolov1_jax.data.images import read_square
from yolov1_jax.export.stablehlo import _stretch_matrix


@pytest.mark.parametrize(("height", "width"), [(16, 1), (9, 31), (32, 33), (35, 63), (301, 70)])
def test_the_resize_is_that_of_read_square(height, width):
    image = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    down, across = _stretch_matrix(height, 16), _stretch_matrix(width, 16)
    stretched = np.einsum("yh,hwc,xw->yxc", down, image, across, optimize=True)
    # OpenCV rounds to bytes after each of up to five resizes.
    np.testing.assert_allclose(stretched, read_square(image, 16)[0], atol=2.5)
