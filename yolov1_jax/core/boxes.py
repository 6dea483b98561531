"""Geometry of (xmin, ymin, xmax, ymax) boxes.

The coordinates lie along `axis`, which is the last or the first. The other dimensions broadcast.
"""

from typing import Literal

import jax.numpy as jnp
from jax import Array

Axis = Literal[0, -1]
_TINY = 1e-12
_LOW, _HIGH = slice(0, 2), slice(2, 4)


def _at(values: Array, index: int | slice, axis: Axis) -> Array:
    return values[index] if axis == 0 else values[..., index]


def from_centres(centres: Array, sizes: Array, axis: Axis = -1) -> Array:
    return jnp.concatenate([centres - sizes / 2, centres + sizes / 2], axis)


def centre(boxes: Array, axis: Axis = -1) -> Array:
    return (_at(boxes, _LOW, axis) + _at(boxes, _HIGH, axis)) / 2


def size(boxes: Array, axis: Axis = -1) -> Array:
    return jnp.maximum(_at(boxes, _HIGH, axis) - _at(boxes, _LOW, axis), 0)


def squared_length(xy: Array, axis: Axis = -1) -> Array:
    return _at(xy, 0, axis) ** 2 + _at(xy, 1, axis) ** 2


def area(boxes: Array, axis: Axis = -1) -> Array:
    sides = size(boxes, axis)
    return _at(sides, 0, axis) * _at(sides, 1, axis)


def intersection(a: Array, b: Array, axis: Axis = -1) -> Array:
    """The area that two boxes share."""
    width, height = (
        jnp.minimum(_at(a, high, axis), _at(b, high, axis))
        - jnp.maximum(_at(a, low, axis), _at(b, low, axis))
        for low, high in ((0, 2), (1, 3))
    )
    return jnp.maximum(width, 0) * jnp.maximum(height, 0)


def union(a: Array, b: Array, axis: Axis = -1) -> Array:
    return area(a, axis) + area(b, axis) - intersection(a, b, axis)


def hull(a: Array, b: Array, axis: Axis = -1) -> Array:
    """The smallest box around both."""
    low = jnp.minimum(_at(a, _LOW, axis), _at(b, _LOW, axis))
    return jnp.concatenate([low, jnp.maximum(_at(a, _HIGH, axis), _at(b, _HIGH, axis))], axis)


def iou(a: Array, b: Array, axis: Axis = -1) -> Array:
    return intersection(a, b, axis) / jnp.maximum(union(a, b, axis), _TINY)


def generalised_iou(a: Array, b: Array, axis: Axis = -1) -> Array:
    """IoU less the empty share of the hull, so that boxes far apart still have a gradient."""
    around = jnp.maximum(area(hull(a, b, axis), axis), _TINY)
    return iou(a, b, axis) - (around - union(a, b, axis)) / around


def centre_distance(a: Array, b: Array, axis: Axis = -1) -> Array:
    """The squared distance of the centres, over the squared diagonal of the hull."""
    diagonal = squared_length(size(hull(a, b, axis), axis), axis)
    return squared_length(centre(a, axis) - centre(b, axis), axis) / jnp.maximum(diagonal, _TINY)
