"""Layers as bfloat16 matrix products with float32 sums, which some CPUs run twice as fast.

XLA only takes that path for an untransposed left factor, and never for a convolution. So these
functions build the patches and the gradients' transposes themselves.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

FEWEST_CHANNELS = 32  # with fewer, gathering the patches costs more than it saves


@jax.custom_vjp
def matmul(rows: Array, kernel: Array) -> Array:
    if len(rows) == 1:  # for a single row, XLA would widen the whole kernel first
        return _product(jnp.pad(rows, ((0, 1), (0, 0))), kernel)[:1]
    return _product(rows, kernel)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def conv(x: Array, kernel: Array, dilation: int) -> Array:
    """A convolution with stride 1 and even channel counts, which keeps the map's size."""
    patches = _patches(x, len(kernel), dilation)
    return _product(patches, kernel.reshape(-1, kernel.shape[-1])).reshape(*x.shape[:-1], -1)


def _matmul_gradients(inputs: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    rows, kernel = inputs
    return (
        _product(gradient, kernel.T).astype(rows.dtype),
        _product(_transposed(rows), gradient).astype(kernel.dtype),
    )


def _conv_gradients(
    dilation: int, inputs: tuple[Array, Array], gradient: Array
) -> tuple[Array, Array]:
    x, kernel = inputs
    side, _, channels, features = kernel.shape
    # The gradient's patches serve both products, as they meet the kernel turned by 180°.
    patches = _patches(gradient, side, dilation)
    turned = _transposed(kernel[::-1, ::-1].transpose(2, 0, 1, 3).reshape(channels, -1))
    of_turned = _product(_transposed(x.reshape(-1, channels)), patches)
    of_kernel = of_turned.reshape(channels, side, side, features).transpose(1, 2, 0, 3)[::-1, ::-1]
    return _product(patches, turned).reshape(x.shape), of_kernel.astype(kernel.dtype)


matmul.defvjp(lambda *inputs: (matmul(*inputs), inputs), _matmul_gradients)
conv.defvjp(lambda x, kernel, dilation: (conv(x, kernel, dilation), (x, kernel)), _conv_gradients)


def _product(a: Array, b: Array) -> Array:
    return jnp.dot(
        a.astype(jnp.bfloat16), b.astype(jnp.bfloat16), preferred_element_type=jnp.float32
    )


def _transposed(matrix: Array) -> Array:
    """The transpose in bfloat16, moved as pairs so that XLA cannot fold it into a product."""
    if len(matrix) % 2:
        return matrix.T
    bits = matrix.astype(jnp.bfloat16).view(jnp.uint16).astype(jnp.uint32)
    bits = bits.reshape(-1, 2, matrix.shape[1])
    pairs = lax.optimization_barrier(bits[:, 0] | bits[:, 1] << 16).T
    return lax.bitcast_convert_type(pairs, jnp.bfloat16).reshape(matrix.shape[::-1])


def _patches(x: Array, side: int, dilation: int) -> Array:
    """(positions, side·side·channels) in bfloat16."""
    batch, height, width, channels = x.shape
    reach = side // 2 * dilation
    padded = jnp.pad(x, ((0, 0), (reach, reach), (reach, reach), (0, 0))).astype(jnp.bfloat16)
    # XLA widens bfloat16 to move it, but copies pairs in a uint32 as they are.
    pairs = lax.bitcast_convert_type(padded.reshape(-1, 2), jnp.uint32)
    # Without dilation, a patch's row is one run of memory.
    run = side if dilation == 1 else 1
    image, row, column, down, across = (
        lax.broadcasted_iota(jnp.int32, (batch, height, width, side, side // run), axis)
        for axis in range(5)
    )
    places = (image * padded.shape[1] + row + down * dilation) * padded.shape[2]
    places += column + across * dilation
    pixels, places = lax.optimization_barrier((pairs.reshape(-1, channels // 2), places))
    taken = lax.gather(
        pixels,
        places.reshape(-1, 1),
        lax.GatherDimensionNumbers((1, 2), (), (0,)),
        (run, channels // 2),
        mode="promise_in_bounds",
    )
    return lax.bitcast_convert_type(taken, jnp.bfloat16).reshape(batch * height * width, -1)
