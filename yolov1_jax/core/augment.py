"""Augmentation on the device: jitter, flips, mosaic and colour, with boxes that follow."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from yolov1_jax.backends import Backend
from yolov1_jax.core.boxes import area, size
from yolov1_jax.errors import require_at_least, require_share

MOSAIC_IMAGES = 4
_SMALLEST_SIDE = 0.005  # Darknet's
_MOSAIC_SPAN = (1.0, 1.9)  # the side of a window on the 2×2 canvas, in images


@dataclass(frozen=True)
class Augment:
    """The defaults are the paper's."""

    jitter: float = 0.2  # each edge moves by up to this share of the image
    flip: bool = True  # mirror half of the images, left to right
    saturation: float = 1.5  # the largest factor, up or down
    exposure: float = 1.5
    zoom: float = 1.0  # the largest factor of a further zoom, in or out
    mosaic: float = 0.0  # the share of images that are cut from four
    min_visible: float = 0.0  # an object goes if less of its area stays in view

    def __post_init__(self) -> None:
        require_share("augment", below=0.5, jitter=self.jitter)
        require_share("augment", mosaic=self.mosaic, min_visible=self.min_visible)
        require_at_least(
            1, "augment", saturation=self.saturation, exposure=self.exposure, zoom=self.zoom
        )


class Sample(NamedTuple):
    """An image and its padded objects, or a batch of them."""

    image: Array  # (H, W, 3), from 0 to 255
    boxes: Array  # (N, 4)
    labels: Array  # (N,)
    features: Array | None = None  # (h, w, channels): a map of the image, which moves with it


def random_augment(
    keys: Array,
    batch: Sample,
    settings: Augment,
    backend: Backend,
    first: ArrayLike | None = None,
    map_side: int = 0,
) -> Sample:
    """Augment a batch, with one key for each image. Mosaics mix four consecutive images.

    Args:
      first: if given, the keys are for a part of the batch only, which starts here.
      map_side: of the result's `features`.
    """
    view = partial(_random_view, settings=settings, backend=backend, map_side=map_side)
    if not settings.mosaic:
        return jax.vmap(partial(view, own=jnp.array([0.0, 0.0, 1.0, 1.0])))(keys, batch)

    def view_in_group(key_and_place: tuple[Array, Array]) -> Sample:
        key, place = key_and_place

        def group_of(rows: Array) -> Array:
            filled = jnp.concatenate([rows] * MOSAIC_IMAGES) if len(rows) % MOSAIC_IMAGES else rows
            return jax.lax.dynamic_slice_in_dim(
                filled, place - place % MOSAIC_IMAGES, MOSAIC_IMAGES
            )

        canvas, tiles = tile(jax.tree.map(group_of, batch))
        return view(key, canvas, tiles[place % MOSAIC_IMAGES])

    def views_of_group(keys: Array, group: Sample) -> Sample:
        return jax.vmap(view, (0, None, 0))(keys, *tile(group))

    if first is not None or len(keys) % MOSAIC_IMAGES:
        places = jnp.arange(len(keys)) + (0 if first is None else first)
        return jax.lax.map(view_in_group, (keys, places))  # `vmap` would gather the pixels
    # Whole groups can share their canvas.
    groups = jax.tree.map(lambda x: x.reshape(-1, MOSAIC_IMAGES, *x.shape[1:]), (keys, batch))
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), jax.vmap(views_of_group)(*groups))


def shuffle_objects(key: Array, boxes: Array, labels: Array) -> tuple[Array, Array]:
    """A full cell keeps its first object, so a new order lets each have its turn. With
    `Grid.neighbours` the smaller object wins instead, whatever the order."""
    order = jax.random.permutation(key, len(labels))
    return boxes[order], labels[order]


def tile(group: Sample) -> tuple[Sample, Array]:
    """Four images as one 2×2 canvas, and the (4, 4) boxes that they fill on it."""

    def joined(maps: Array) -> Array:
        _, height, width, channels = maps.shape
        rows = maps.reshape(2, 2, height, width * channels).swapaxes(1, 2)
        return rows.reshape(2 * height, 2 * width, channels)

    image, features = jax.tree.map(joined, (group.image, group.features))
    corners = jnp.tile(jnp.array([[0, 0], [0.5, 0], [0, 0.5], [0.5, 0.5]]), 2)
    boxes = group.boxes / 2 + corners[:, None]
    canvas = Sample(image, boxes.reshape(-1, 4), group.labels.ravel(), features)
    return canvas, corners + jnp.array([0, 0, 0.5, 0.5])


def crop(
    sample: Sample, window: Array, bounds: Array, side: int, min_visible: float, backend: Backend
) -> Sample:
    """Stretch the box `window` to side×side pixels. If its xmin exceeds its xmax, it mirrors.

    Only what lies in the box `bounds` is shown. Past it the edge repeats, as in Darknet.
    """
    start, extent = window[:2], window[2:] - window[:2]
    image = _resampled(sample.image, window, bounds, side, backend)

    def moved(boxes: Array) -> Array:
        corners = (boxes.reshape(-1, 2, 2) - start) / extent
        return jnp.concatenate([corners.min(axis=1), corners.max(axis=1)], axis=-1)

    inside = jnp.clip(sample.boxes, jnp.tile(bounds[:2], 2), jnp.tile(bounds[2:], 2))
    boxes = jnp.clip(moved(inside), 0, 1)
    stays = size(boxes).min(axis=-1) >= _SMALLEST_SIDE
    stays &= area(boxes) >= min_visible * area(moved(sample.boxes))
    return Sample(image, boxes, jnp.where(stays, sample.labels, -1))


def _resampled(image: Array, window: Array, bounds: Array, side: int, backend: Backend) -> Array:
    pixels = jnp.array(image.shape[1::-1])
    places = window[:2] + (window[2:] - window[:2]) * (jnp.arange(side)[:, None] + 0.5) / side
    places = jnp.clip(places * pixels - 0.5, bounds[:2] * pixels, bounds[2:] * pixels - 1)
    return backend.resample(image, places[:, 1], places[:, 0])


def adjust_colour(image: Array, saturation: Array, exposure: Array) -> Array:
    """Scale HSV's S and V. That keeps the hue, so no conversion is needed."""
    value = jnp.maximum(jnp.maximum(image[..., :1], image[..., 1:2]), image[..., 2:])
    return jnp.clip((value - (value - image) * saturation) * exposure, 0, 255)


def _random_view(
    key: Array, sample: Sample, own: Array, settings: Augment, backend: Backend, map_side: int
) -> Sample:
    """A random window on `sample`: around the box `own`, or anywhere for a mosaic."""
    # One call for all numbers, each in [-1, 1], because every call adds to the compile time.
    draws = jax.random.uniform(key, (12,), minval=-1)
    edges, shift = draws[:4], draws[4:6]
    zoom, span, flip, mosaic, saturation, exposure = draws[6:]

    jittered = jnp.array([0, 0, 1, 1]) + settings.jitter * edges
    extent = size(jittered) * settings.zoom**zoom
    start = jittered[:2] + (size(jittered) - extent) * (shift + 1) / 2
    start, extent, bounds = own[:2] + start * size(own), extent * size(own), own
    side = sample.image.shape[0]
    if settings.mosaic:
        side //= 2
        chosen = (mosaic + 1) / 2 < settings.mosaic
        wide = jnp.interp(span, jnp.array([-1, 1]), jnp.array(_MOSAIC_SPAN)) * size(jittered)
        wide = jnp.minimum(wide / 2, 1)
        extent = jnp.where(chosen, wide, extent)
        start = jnp.where(chosen, (1 - wide) * (shift + 1) / 2, start)
        bounds = jnp.where(chosen, jnp.array([0, 0, 1, 1]), own)
    window = jnp.concatenate([start, start + extent])
    if settings.flip:
        window = jnp.where(flip > 0, window[jnp.array([2, 1, 0, 3])], window)

    view = crop(sample, window, bounds, side, settings.min_visible, backend)
    if sample.features is not None:
        features = _resampled(sample.features, window, bounds, map_side, backend)
        view = view._replace(features=features)
    factors = _factor(saturation, settings.saturation), _factor(exposure, settings.exposure)
    return view._replace(image=adjust_colour(view.image, *factors))


def _factor(draw: Array, largest: float) -> Array:
    """Darknet's: uniform from 1 to `largest`, and inverted half of the time."""
    factor = 1 + jnp.abs(draw) * (largest - 1)
    return jnp.where(draw < 0, 1 / factor, factor)
