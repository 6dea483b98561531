import numpy as np
import pytest
from scipy import ndimage

from yolov1_jax import Detector, UserError


class Blobs:
    """An engine that finds each red (0) or green (1) patch of 8 pixels or more in its input."""

    classes, threshold, iou, image_size, tile = ("red", "green"), 0.3, 0.4, 100, 0
    images_per_call, tiles_per_call, calls_at_once = 1, 4, 2

    def detect(self, squares, settings):
        return [self._find(square, settings.threshold) for square in squares]

    def _find(self, square, threshold):
        rows = [
            [x.start / 100, y.start / 100, x.stop / 100, y.stop / 100, 0.9, label]
            for label in (0, 1)
            for y, x in ndimage.find_objects(ndimage.label(square[..., label] > 127)[0])
            if max(x.stop - x.start, y.stop - y.start) >= 8
        ]
        return np.array(rows, np.float32).reshape(-1, 6)


def image_with(*objects):
    image = np.zeros((300, 500, 3), np.uint8)
    for left, top, right, bottom, label in objects:
        image[top:bottom, left:right, label] = 255
    return image


def listed(found):
    return sorted(np.column_stack([found.boxes, found.labels]).tolist())


# With tiles of 100, columns start at 0, 80, …, 400, and rows at 0, 67, 133 and 200.
@pytest.mark.parametrize(
    "objects",
    [
        [],
        [(10, 10, 22, 22, 0)],
        [(84, 70, 96, 82, 0)],
        [(75, 10, 105, 22, 0)],
        [(75, 62, 105, 84, 1)],
        [(0, 0, 12, 12, 0), (488, 288, 500, 300, 1)],
        [(84, 10, 96, 22, 0), (84, 10, 96, 22, 1), (84, 25, 96, 37, 0)],
        [(30, 30, 430, 270, 0), (200, 100, 212, 112, 1)],
    ],
    ids=["none", "one", "seen by four", "cut", "cut at a corner", "edges", "close", "large"],
)
def test_each_object_is_found_once_and_whole(objects):
    found = Detector(Blobs())(image_with(*objects), tile=100)
    assert len(found) == len(objects)
    np.testing.assert_allclose(listed(found), sorted(objects), atol=1)
    assert (found.size, found.draw().size) == ((500, 300),) * 2


def test_the_default_is_the_models_own_and_zero_switches_it_off():
    engine, image = Blobs(), image_with((10, 10, 22, 22, 0))
    assert not Detector(engine)(image)
    engine.tile = 100
    detector = Detector(engine)
    assert len(detector(image)) == len(next(detector.stream_for_scoring([image]))) == 1
    assert not detector(image, tile=0)


def test_a_stream_mixes_sizes_and_errors():
    large = image_with((10, 10, 22, 22, 0))
    results = list(
        Detector(Blobs()).stream([large, "missing.jpg", large[:50, :50], large], tile=100)
    )
    assert isinstance(results.pop(1), UserError)
    np.testing.assert_allclose([listed(f) for f in results], [[[10, 10, 22, 22, 0]]] * 3, atol=1)


@pytest.mark.parametrize("tile", [-100, 8, 0.5, "640", True])
def test_a_wrong_size_is_refused(tile):
    with pytest.raises(UserError, match="tile must be a whole number of pixels"):
        Detector(Blobs())(image_with(), tile=tile)
