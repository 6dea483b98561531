"""Geometry of (xmin, ymin, xmax, ymax) boxes, along the last axis. The other axes broadcast."""

import jax.numpy as jnp
from jax import Array

_TINY = 1e-12


def from_centres(centres: Array, sizes: Array) -> Array:
    return jnp.concatenate([centres - sizes / 2, centres + sizes / 2], axis=-1)


def centre(boxes: Array) -> Array:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def size(boxes: Array) -> Array:
    return jnp.maximum(boxes[..., 2:] - boxes[..., :2], 0)


def squared_length(xy: Array) -> Array:
    return xy[..., 0] ** 2 + xy[..., 1] ** 2


def area(boxes: Array) -> Array:
    sides = size(boxes)
    return sides[..., 0] * sides[..., 1]


def intersection(a: Array, b: Array) -> Array:
    """The area that two boxes share."""
    width = jnp.minimum(a[..., 2], b[..., 2]) - jnp.maximum(a[..., 0], b[..., 0])
    height = jnp.minimum(a[..., 3], b[..., 3]) - jnp.maximum(a[..., 1], b[..., 1])
    return jnp.maximum(width, 0) * jnp.maximum(height, 0)


def union(a: Array, b: Array) -> Array:
    return area(a) + area(b) - intersection(a, b)


def hull(a: Array, b: Array) -> Array:
    """The smallest box around both."""
    low, high = jnp.minimum(a[..., :2], b[..., :2]), jnp.maximum(a[..., 2:], b[..., 2:])
    return jnp.concatenate([low, high], axis=-1)


def iou(a: Array, b: Array) -> Array:
    return intersection(a, b) / jnp.maximum(union(a, b), _TINY)


def generalised_iou(a: Array, b: Array) -> Array:
    """IoU less the empty share of the hull, so that boxes far apart still have a gradient."""
    around = jnp.maximum(area(hull(a, b)), _TINY)
    return iou(a, b) - (around - union(a, b)) / around


def centre_distance(a: Array, b: Array) -> Array:
    """The squared distance of the centres, over the squared diagonal of the hull."""
    diagonal = squared_length(size(hull(a, b)))
    return squared_length(centre(a) - centre(b)) / jnp.maximum(diagonal, _TINY)
