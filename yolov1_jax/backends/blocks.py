"""The same convolution on blocks of pixels, which gives it more channels or no stride."""

import jax.numpy as jnp
from jax import Array

LAYOUT = ("NHWC", "HWIO", "NHWC")
Padding = tuple[tuple[int, int], tuple[int, int]]


def space_to_depth(x: Array, block: int) -> Array:
    """Join each block×block patch of an (N, H, W, C) map into one position."""
    batch, height, width, channels = x.shape
    x = x.reshape(batch, height // block, block, width // block, block * channels)
    return x.swapaxes(2, 3).reshape(batch, height // block, width // block, -1)


def depth_to_space(x: Array, block: int) -> Array:
    batch, height, width, _ = x.shape
    x = x.reshape(batch, height, width, block, -1).swapaxes(2, 3)
    return x.reshape(batch, height * block, width * block, -1)


def without_stride(kernel: Array) -> tuple[Array, Padding]:
    """What does the work of a 3×3 or 7×7 kernel with stride 2 on `space_to_depth(x, 2)`."""
    taps, features = (len(kernel) + 1) // 2, kernel.shape[-1]
    kernel = jnp.pad(kernel, ((1, 0), (1, 0), (0, 0), (0, 0)))
    kernel = kernel.reshape(taps, 2, taps, 2, -1).swapaxes(1, 2).reshape(taps, taps, -1, features)
    padding = taps // 2, taps // 2 - 1
    return kernel, (padding, padding)


def side_by_side(kernel: Array, count: int) -> Array:
    """A wider kernel whose outputs are those of `count` neighbours in a row."""
    shifted = [jnp.pad(kernel, ((0, 0), (i, count - 1 - i), (0, 0), (0, 0))) for i in range(count)]
    return jnp.concatenate(shifted, axis=-1)
