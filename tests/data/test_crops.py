import numpy as np
from PIL import Image

from yolov1_jax.data.crops import on_crops
from yolov1_jax.data.dataset import Record
from yolov1_jax.data.images import ImageFile, read_image


def test_boxes_follow_their_pixels_and_most_background_is_left_out(tmp_path):
    pixels, boxes = (
        np.zeros((400, 600, 3), np.uint8),
        np.array([[10, 20, 30, 50], [70, 340, 110, 360]]),
    )
    for channel, (left, top, right, bottom) in enumerate(boxes):
        pixels[top:bottom, left:right, channel] = 255
    Image.fromarray(pixels).save(path := tmp_path / "large.png")
    objects = boxes / (600, 400, 600, 400), np.arange(2), np.zeros(2, bool)
    record = Record("large", ImageFile(path), 600, 400, *objects)

    *crops, whole = on_crops([record], 100)
    assert whole is record and on_crops([record], 0) == [record]
    # The second object is cut by the first column's edge, so two tiles hold it.
    assert [crop.labels.tolist() for crop in crops] == [[0], [1], [1], [], [], []]
    assert len({crop.image.fingerprint() for crop in crops}) == len(crops)
    for crop in crops[:3]:
        tile, size = read_image(crop.image)
        rows, columns = np.nonzero(tile[..., crop.labels[0]])
        assert size == (crop.width, crop.height) == (100, 100)
        seen = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        np.testing.assert_allclose(crop.boxes[0] * 100, seen)
