"""Convolutions on a CPU, as products with their patches.

XLA's own are never in bfloat16, and their gradients take several times as long as their values.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from yolov1_jax.backends import blocks
from yolov1_jax.backends.cpu_patches import Window, from_bits, to_bits
from yolov1_jax.backends.cpu_products import by_transpose, product
from yolov1_jax.backends.fusion import materialised

FEWEST_CHANNELS = 16  # with fewer, copying the patches costs more than bfloat16 saves
_FULL_VECTORS = 32  # channels
_NUMBERS_PER_PIECE = 500_000  # of the input, so that its patches stay in the cache


@partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def conv(x: Array, kernel: Array, window: Window, dtype: Any) -> Array:
    """The convolution, with factors in `dtype`."""
    if _is_left_to_xla(kernel, window, dtype):
        return _in_float32(x, kernel, window)
    return _by_patches(to_bits(x, dtype), kernel, window, held_transposed=True)


def _forward(x: Array, kernel: Array, window: Window, dtype: Any) -> tuple[Array, Any]:
    if _is_left_to_xla(kernel, window, dtype):
        x = materialised(x)
        # Flat, because a loop over three channels does not run in vectors.
        bits = to_bits(x.ravel(), dtype).reshape(x.shape)
        return _in_float32(x, kernel, window), (bits, kernel)
    bits, rounded = to_bits(x, dtype), materialised(kernel.astype(dtype))
    y, _ = _in_pieces(lambda piece: (_by_patches(piece, rounded, window), jnp.zeros(())), bits)
    return y, (bits, rounded.astype(kernel.dtype))


def _gradients(window: Window, dtype: Any, inputs: Any, gradient: Array) -> tuple[Array, Array]:
    bits, kernel = inputs
    of_input = _input_gradient(kernel, window, dtype)

    def of_both(bits: Array, gradient: Array) -> tuple[Array, Array]:
        return of_input(gradient), _kernel_gradient(bits, gradient, kernel, window)

    of_x, of_kernel = _in_pieces(of_both, bits, to_bits(gradient, dtype))
    return of_x, of_kernel.astype(kernel.dtype)


conv.defvjp(_forward, _gradients)


def _in_pieces(function: Callable[..., tuple[Array, Array]], *maps: Array) -> tuple[Array, Array]:
    """`function` on a few images at a time. Its first results are joined, and its second summed."""
    batch = len(maps[0])
    fitting = max(_NUMBERS_PER_PIECE // maps[0][0].size, 1)
    if fitting >= batch:
        return function(*maps)
    count = max(n for n in range(1, fitting + 1) if batch % n == 0)
    shapes = [(count, *x.shape[1:]) for x in maps]
    function = jax.jit(function)  # so that it is traced once
    like = (jax.ShapeDtypeStruct(shape, x.dtype) for shape, x in zip(shapes, maps, strict=True))
    joined, summed = jax.eval_shape(function, *like)

    # Pieces are flat, or XLA gives the loop's arrays a layout of its own and transposes them.
    def add_piece(total: Array, flat: list[Array]) -> tuple[Array, Array]:
        first, second = function(*map(jnp.reshape, flat, shapes))
        return total + second, materialised(first).ravel()

    pieces = [x.reshape(batch // count, -1) for x in maps]
    total, firsts = lax.scan(add_piece, jnp.zeros_like(summed), pieces)
    return firsts.reshape(batch, *joined.shape[1:]), total


def _is_left_to_xla(kernel: Array, window: Window, dtype: Any) -> bool:
    is_thin = window.strides[0] > 1 and kernel.shape[2] <= _FULL_VECTORS
    return dtype == jnp.float32 or kernel.shape[2] < FEWEST_CHANNELS or is_thin


def _in_float32(x: Array, kernel: Array, window: Window) -> Array:
    wide, moved = _widened(x, kernel, window, kernel.shape[3])
    if window.strides == (2, 2) and kernel.shape[:3] == (3, 3, 3):
        # With pairs of pixels as six channels, XLA takes a quarter of the time.
        wide = jnp.pad(kernel, ((0, 0), (1, 0), (0, 0), (0, 0))).reshape(3, 2, 6, -1)
        x, moved = (
            materialised(x).reshape(*x.shape[:2], -1, 6),
            Window((3, 2), ((1, 1), (1, 0)), (2, 1)),
        )
    y = lax.conv_general_dilated(
        x.astype(jnp.float32),
        wide.astype(jnp.float32),
        moved.strides,
        moved.padding,
        rhs_dilation=(moved.dilation,) * 2,
        dimension_numbers=blocks.LAYOUT,
    )
    return y.reshape(*y.shape[:2], -1, kernel.shape[3])


def _by_patches(bits: Array, kernel: Array, window: Window, held_transposed: bool = False) -> Array:
    wide, moved = _widened(bits, kernel, window, min(kernel.shape[2:]))
    patches, matrix = moved.patches(bits), wide.reshape(-1, wide.shape[-1])
    if held_transposed and moved == window:
        y = by_transpose(patches, matrix.T, patches.dtype)
    else:
        y = product(patches, materialised(matrix), patches.dtype)
    return y.reshape(len(bits), *window.output_sides(bits), kernel.shape[3])


def _widened(x: Array, kernel: Array, window: Window, channels: int) -> tuple[Array, Window]:
    """For few `channels`, several neighbours at once: more arithmetic, but in full vectors."""
    count = 4 if x.shape[-1] == 3 else 2
    is_dense = window.strides == (1, 1) and window.dilation == 1
    if channels >= _FULL_VECTORS or not is_dense or x.shape[2] % count:
        return kernel, window
    wide = blocks.side_by_side(kernel, count)
    return wide, Window(wide.shape[:2], window.padding, (1, count))


def _input_gradient(kernel: Array, window: Window, dtype: Any) -> Callable[[Array], Array]:
    """From the output's gradient to the input's: a convolution with the kernel turned by 180°."""
    stride, padding = window.strides[0], window.padding
    if stride == 2:
        kernel, padding = blocks.without_stride(kernel)
    turned = materialised(kernel[::-1, ::-1].swapaxes(2, 3).astype(dtype))
    back = Window(turned.shape[:2], (padding[0][::-1], padding[1][::-1]), dilation=window.dilation)

    def of_input(gradient: Array) -> Array:
        if _is_left_to_xla(turned, back, dtype):
            return blocks.depth_to_space(_in_float32(from_bits(gradient), turned, back), stride)
        return blocks.depth_to_space(_by_patches(gradient, turned, back), stride)

    return of_input


def _kernel_gradient(bits: Array, gradient: Array, kernel: Array, window: Window) -> Array:
    widened = partial(_widened, bits, window=window, channels=kernel.shape[3])
    wide, narrowed, moved = jax.vjp(widened, kernel.astype(jnp.float32), has_aux=True)
    rows = materialised(from_bits(gradient).ravel()).reshape(-1, wide.shape[-1])
    return narrowed(product(moved.transposed_patches(bits), rows, rows.dtype).reshape(wide.shape))[
        0
    ]
