import colorsys
from functools import partial

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from yolov1_jax.backends import Backend
from yolov1_jax.core.augment import (
    Augment,
    Sample,
    adjust_colour,
    crop,
    random_augment,
    shuffle_objects,
)
from yolov1_jax.errors import UserError

SIDE = 64
NOTHING = {"jitter": 0.0, "flip": False, "saturation": 1.0, "exposure": 1.0}


@partial(jax.jit, static_argnums=2)
def augmented(seed, batch, augment):
    keys = jax.random.split(jax.random.key(seed), len(batch.image))
    return random_augment(keys, batch, augment, Backend("cpu"))


def painted(boxes):
    """Four black images. Image i has a box of class i that fills channel i; the last has none."""
    images = np.zeros((4, SIDE, SIDE, 3), np.uint8)
    for i, (x0, y0, x1, y1) in enumerate(boxes[:3]):
        images[i, y0:y1, x0:x1, i] = 255
    return Sample(images, np.float32(boxes)[:, None] / SIDE, np.array([[0], [1], [2], [-1]]))


@pytest.mark.parametrize(
    "changes",
    [{"jitter": 0.2}, {"jitter": 0.3, "zoom": 1.6}, {"jitter": 0.2, "zoom": 1.3, "mosaic": 0.5}],
    ids=["paper", "zoom", "mosaic"],
)
@settings(derandomize=True, deadline=None, max_examples=30, database=None)
@given(
    seed=st.integers(0, 2**31 - 1),
    starts=arrays(int, (4, 2), elements=st.integers(1, 32), fill=st.nothing()),
    sizes=arrays(int, (4, 2), elements=st.integers(8, 31), fill=st.nothing()),
)
def test_boxes_follow_their_pixels(changes, seed, starts, sizes):
    augment = Augment(**NOTHING | changes | {"flip": True})
    views = jax.device_get(augmented(seed, painted(np.c_[starts, starts + sizes]), augment))
    for image, boxes, labels in zip(*views[:3], strict=True):
        assert set(labels) <= {-1, 0, 1, 2}
        for label in range(3):
            rows, columns = np.nonzero(image[..., label] > 127.5)
            box = boxes[labels == label] * SIDE
            if len(rows):
                seen = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
                np.testing.assert_allclose(box, [seen], atol=1.01)
            elif len(box):
                assert (box[0, 2:] - box[0, :2]).min() < 1.5


def test_a_share_of_the_images_are_mosaics():
    batch = painted(np.array([[2, 2, 62, 62]] * 4))
    augment = Augment(**NOTHING | {"jitter": 0.2, "zoom": 1.3, "mosaic": 0.5, "flip": True})
    labels = np.stack([augmented(seed, batch, augment).labels for seed in range(50)])
    mixed = (labels >= 0).sum(axis=-1) > 1
    assert 0.35 < mixed.mean() < 0.6
    # An image that is not a mosaic is its own.
    assert np.mean(labels[:, 1].max(axis=-1)[~mixed[:, 1]] == 1) > 0.9


@pytest.mark.parametrize("flip", [False, True])
def test_flips_are_exact_and_can_be_switched_off(flip):
    image = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
    box, mirrored = [0.125, 0.25, 0.5, 1], [0.5, 0.25, 0.875, 1]
    batch = Sample(np.stack([image] * 64), np.float32([[box]] * 64), np.zeros((64, 1), int))
    views = jax.device_get(augmented(0, batch, Augment(**NOTHING | {"flip": flip})))
    flipped = views.boxes[:, 0, 0] > 0.3
    assert 20 < flipped.sum() < 44 if flip else not flipped.any()
    for view, boxes, turned in zip(views.image, views.boxes, flipped, strict=True):
        np.testing.assert_allclose(view, image[:, ::-1] if turned else image, atol=1e-3)
        np.testing.assert_allclose(boxes[0], mirrored if turned else box, atol=1e-6)


def test_a_crop_drops_slivers_and_mostly_hidden_objects():
    boxes = [[0.1, 0.2, 0.3, 0.6], [0.4, 0, 0.8, 1], [0.499, 0, 0.5, 1], [0.6, 0, 0.8, 1]]
    sample = Sample(np.zeros((4, 8, 3)), np.float32(boxes), np.arange(4))
    left_half, whole = np.float32([0, 0, 0.5, 1]), np.float32([0, 0, 1, 1])
    view = jax.jit(lambda visible: crop(sample, left_half, whole, 4, visible, Backend()))
    np.testing.assert_allclose(view(0.2).boxes[:2], [[0.2, 0.2, 0.6, 0.6], [0.8, 0, 1, 1]], 1e-6)
    assert view(0.2).labels.tolist() == [0, 1, -1, -1]
    assert view(0.3).labels.tolist() == [0, -1, -1, -1]


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    pixel=arrays(np.uint8, 3, fill=st.nothing()),
    saturation=st.floats(0.5, 2),
    exposure=st.floats(0.5, 2),
)
def test_colour_against_colorsys(pixel, saturation, exposure):
    h, s, v = colorsys.rgb_to_hsv(*pixel / 255)
    expected = np.clip(colorsys.hsv_to_rgb(h, s * saturation, v * exposure), 0, 1) * 255
    adjusted = jax.jit(adjust_colour)(np.float32(pixel), saturation, exposure)
    np.testing.assert_allclose(adjusted, expected, atol=1e-3)


def test_exposure_spans_its_range_up_and_down():
    grey = Sample(np.full((256, 2, 2, 3), 90.0), np.zeros((256, 1, 4)), np.zeros((256, 1), int))
    values = np.asarray(augmented(0, grey, Augment()).image)[:, 0, 0, 0]
    assert 60 <= values.min() < 62 and 132 < values.max() <= 135
    assert 0.4 < np.mean(values > 90) < 0.6


def test_shuffling_keeps_a_thousand_objects_with_their_labels():
    labels = np.arange(1000)
    boxes, shuffled = jax.jit(shuffle_objects)(jax.random.key(0), np.c_[(labels,) * 4], labels)
    assert sorted(shuffled.tolist()) == labels.tolist() != shuffled.tolist()
    np.testing.assert_array_equal(boxes, np.c_[(shuffled,) * 4])


@pytest.mark.parametrize(
    "fields", [{"jitter": 0.5}, {"mosaic": 1.1}, {"zoom": 0.5}, {"min_visible": -0.1}], ids=str
)
def test_impossible_settings_are_refused(fields):
    with pytest.raises(UserError, match=f"augment.{next(iter(fields))} must be"):
        Augment(**fields)


@pytest.mark.parametrize("count", [4, 6])
def test_a_mosaic_is_the_same_however_the_batch_is_divided(count):
    batch = painted(np.array([[4, 8, 30, 40], [20, 6, 60, 30], [9, 30, 40, 60], [0, 0, 1, 1]]))
    batch = jax.tree.map(lambda rows: rows[np.arange(count) % 4], batch)
    augment, keys = Augment(mosaic=0.7), jax.random.split(jax.random.key(0), count)
    whole = augmented(0, batch, augment)
    part = jax.jit(lambda keys, first: random_augment(keys, batch, augment, Backend("cpu"), first))
    pairs = [part(keys[first : first + 2], first) for first in range(0, count, 2)]
    for joined, expected in zip(zip(*(p[:3] for p in pairs), strict=True), whole, strict=False):
        np.testing.assert_allclose(np.concatenate(joined), expected, atol=1e-2)


def test_a_teachers_map_moves_with_its_image():
    batch = painted(np.array([[4, 8, 30, 40], [20, 6, 60, 30], [9, 30, 40, 60], [0, 0, 1, 1]]))
    batch = batch._replace(features=np.tile(batch.image, 2))
    augment = Augment(saturation=1, exposure=1, zoom=1.4, mosaic=0.5)
    keys = jax.random.split(jax.random.key(1), 4)
    views = jax.jit(lambda: random_augment(keys, batch, augment, Backend("cpu"), map_side=SIDE))()
    assert np.abs(views.image - batch.image).max() > 200
    np.testing.assert_allclose(views.features, np.tile(views.image, 2), atol=1e-2)
