"""Depthwise convolutions on a CPU, as sums of shifted maps. XLA's own take tens of times longer."""

import functools
import itertools
import operator
from collections.abc import Iterable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from yolov1_jax.backends.fusion import materialised


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def depthwise(x: Array, kernel: Array, stride: int) -> Array:
    return _forward(x, kernel, stride)[0]


def _forward(x: Array, kernel: Array, stride: int) -> tuple[Array, tuple[Array, Array]]:
    margin = (len(kernel) // 2,) * 2
    padded = materialised(jnp.pad(x, ((0, 0), margin, margin, (0, 0))))
    return _correlate(padded, kernel, stride), (padded, kernel)


def _gradients(stride: int, inputs: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    padded, kernel = inputs
    gradient = materialised(gradient)
    of_kernel = _kernel_gradient(padded, gradient, len(kernel), stride)
    return _input_gradient(gradient, kernel, stride), of_kernel.reshape(kernel.shape)


depthwise.defvjp(_forward, _gradients)


def _kernel_gradient(padded: Array, gradient: Array, side: int, stride: int) -> Array:
    """All taps in one loop, which adds up the rows and so leaves little to write and reduce."""
    (batch, _, pitch, channels), (height, width) = padded.shape, gradient.shape[1:3]
    taps = (np.arange(side)[:, None] * pitch + np.arange(side)).reshape(-1, 1, 1)
    places = taps + stride * np.arange(width)[:, None]
    axes = lax.GatherDimensionNumbers((0, 3), (1,), (1,))
    pixels = padded.reshape(batch, -1, channels)
    rows = (
        lax.gather(
            pixels,
            places + row * stride * pitch,
            axes,
            (batch, 1, channels),
            mode="promise_in_bounds",
        )
        * lax.slice_in_dim(gradient, row, row + 1, axis=1)
        for row in range(height)
    )
    return materialised(_sum(rows)).sum((0, 2))


def _input_gradient(gradient: Array, kernel: Array, stride: int) -> Array:
    """The turned kernel on the gradient. With a stride, each place in a block has its own taps."""
    half, (batch, height, width, channels) = len(kernel) // 2, gradient.shape
    reach = -(-half // stride)
    padded = materialised(jnp.pad(gradient, ((0, 0), (reach,) * 2, (reach,) * 2, (0, 0))))

    def taps(place: int) -> list[tuple[int, int]]:
        first = (place + half) % stride
        return [
            (t, reach + (place + half - t) // stride) for t in range(first, len(kernel), stride)
        ]

    places = [
        _sum(
            padded[:, top : top + height, left : left + width] * kernel[row, column, 0]
            for (row, top), (column, left) in itertools.product(taps(down), taps(across))
        )
        for down, across in itertools.product(range(stride), repeat=2)
    ]
    if stride == 1:
        return materialised(places[0])
    blocks = materialised(jnp.stack(places)).reshape(stride, stride, *gradient.shape)
    spread = materialised(blocks.transpose(2, 3, 0, 4, 1, 5))
    return spread.reshape(batch, height * stride, width * stride, channels)


def _correlate(padded: Array, kernel: Array, stride: int) -> Array:
    batch, tall, wide, channels = padded.shape
    height, width = ((side - len(kernel) + 1) // stride for side in (tall, wide))
    # A strided slice does not run in vectors, and a slice of these blocks does.
    blocks = padded.reshape(batch, tall // stride, stride, wide // stride, stride, channels)
    if stride > 1:
        blocks = materialised(blocks)

    def term(row: int, column: int) -> Array:
        (top, down), (left, across) = divmod(row, stride), divmod(column, stride)
        shifted = blocks[:, top : top + height, down, left : left + width, across]
        return shifted * kernel[row, column, 0]

    return _sum(itertools.starmap(term, np.ndindex(kernel.shape[:2])))


def _sum(terms: Iterable[Array]) -> Array:
    return functools.reduce(operator.add, terms)
