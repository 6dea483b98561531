"""Max-pools without `reduce_window`, whose gradient is a slow scatter."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from yolov1_jax.backends.fusion import materialised


def halve(x: Array, axis: int, window: int) -> Array:
    """Pool along one axis, in operations whose gradients fuse."""
    pairs = x.reshape(*x.shape[:axis], -1, 2, *x.shape[axis + 1 :])
    even, odd = (lax.index_in_dim(pairs, i, axis + 1, keepdims=False) for i in (0, 1))
    best = jnp.where(even >= odd, even, odd)
    if window == 3:
        shift = [(1, -1, 0) if dimension == axis else (0, 0, 0) for dimension in range(x.ndim)]
        before = lax.pad(odd, jnp.array(-jnp.inf, x.dtype), shift)
        best = jnp.where(before >= best, before, best)
    return best


@jax.custom_vjp
def quarter(x: Array) -> Array:
    """A 2×2 pool that keeps one byte for each block, so that its gradient is a single pass."""
    return functools.reduce(jnp.maximum, _corners(x))


def _corners(x: Array) -> list[Array]:
    batch, height, width, channels = x.shape
    blocks = x.reshape(batch, height // 2, 2, width // 2, 2, channels)
    return [blocks[:, :, row, :, column] for row in (0, 1) for column in (0, 1)]


def _forward(x: Array) -> tuple[Array, Array]:
    a, b, c, d = _corners(x)
    top, bottom = jnp.maximum(a, b), jnp.maximum(c, d)
    winner = jnp.where(top >= bottom, jnp.where(a >= b, 0, 1), jnp.where(c >= d, 2, 3))
    return jnp.maximum(top, bottom), winner.astype(jnp.int8)


def _gradient(winner: Array, gradient: Array) -> tuple[Array]:
    batch, height, width, channels = gradient.shape
    winner, gradient = (materialised(x)[:, :, None, :, None] for x in (winner, gradient))
    spread = jnp.where(winner == jnp.arange(4, dtype=jnp.int8).reshape(2, 1, 2, 1), gradient, 0)
    return (spread.reshape(batch, 2 * height, 2 * width, channels),)


quarter.defvjp(_forward, _gradient)
