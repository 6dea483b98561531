"""The cached views. Pixels stand in for features, so a row shows where its objects are."""

from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from yolov1_jax.backends import Backend
from yolov1_jax.core.augment import Augment
from yolov1_jax.data.cache import take
from yolov1_jax.data.dataset import Record
from yolov1_jax.data.images import ImageFile
from yolov1_jax.training import features
from yolov1_jax.training.examples import pad_objects

SIDE, IMAGES = 64, 7  # the last batch of four is short


@pytest.fixture
def view(tmp_path, monkeypatch):
    """Views of images with one off-centre box each, as bright as its label says."""
    records = []
    for index in range(IMAGES):
        left, top, right, bottom = box = np.array([6 + index, 22, 26 + index, 50 - index])
        pixels = np.zeros((SIDE, SIDE, 3), np.uint8)
        pixels[top:bottom, left:right] = brightness(index)
        Image.fromarray(pixels).save(path := tmp_path / f"{index}.png")
        objects = box[None] / SIDE, np.array([index]), np.array([False])
        records.append(Record(str(index), ImageFile(path), SIDE, SIDE, *objects))

    architecture = SimpleNamespace(
        image_size=SIDE, packed_bytes=SIDE**2, stages=1, standardises=False
    )
    network = SimpleNamespace(architecture=architecture, backend=Backend("cpu"))
    monkeypatch.setattr(features, "_packed", lambda _, __, x: x[..., 0].reshape(len(x), -1))

    def make(number, budget=1e9, **settings):
        cache = features.FeatureCache(network, {}, Augment(exposure=1, **settings), budget)
        rows, boxes, labels = cache.view(number, "train", records, *pad_objects(records, True))
        return take(rows, range(IMAGES)).reshape(IMAGES, SIDE, SIDE), boxes * SIDE, labels

    return make


def brightness(label):
    return 60 + 30 * label


def extent(mask):
    rows, columns = np.nonzero(mask)
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


def test_the_first_views_are_the_images_and_their_mirror_images(view):
    (plain, boxes, labels), (mirrored, mirrored_boxes, _) = view(0), view(1)
    assert labels.tolist() == [[index] for index in range(IMAGES)]
    assert (boxes[0].tolist(), mirrored_boxes[0].tolist()) == (
        [[6, 22, 26, 50]],
        [[38, 22, 58, 50]],
    )
    np.testing.assert_array_equal(mirrored, plain[:, :, ::-1])
    np.testing.assert_allclose(mirrored_boxes[:, 0], [extent(image) for image in mirrored])


@pytest.mark.parametrize("settings", [{"flip": False}, {"mosaic": 1}])
def test_boxes_follow_their_pixels_in_augmented_views(view, settings):
    images, boxes, labels = view(2, jitter=0.05, **settings)
    assert not np.array_equal(images, view(3, jitter=0.05, **settings)[0])
    checked = 0
    for image, own_boxes, own_labels in zip(images, boxes, labels, strict=True):
        for box, label in zip(own_boxes, own_labels, strict=True):
            if label >= 0 and (box[2:] - box[:2]).min() > 4:
                left, top, right, bottom = box.round().astype(int)
                inside = image[top + 2 : bottom - 2, left + 2 : right - 2]
                assert (inside == brightness(label)).all()
                checked += 1
        if "mosaic" not in settings:
            np.testing.assert_allclose(own_boxes[0], extent(image > image.max() / 2), atol=1)
    assert checked >= IMAGES


def test_without_flips_no_view_is_mirrored(view):
    _, boxes, _ = view(1, flip=False, jitter=0.05)
    assert (boxes[:, 0, 0] < SIDE / 3).all()


@pytest.mark.parametrize("number", [0, 1, 2])
def test_a_view_is_the_same_without_room_in_the_cache(view, number):
    cached, computed = view(number, mosaic=0.5), view(number, budget=0, mosaic=0.5)
    for ours, theirs in zip(cached, computed, strict=True):
        np.testing.assert_array_equal(ours, theirs)
