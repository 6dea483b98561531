"""Matrix products and their gradients, arranged as XLA runs them fastest on a CPU.

Some CPUs multiply bfloat16 with float32 sums twice as fast as float32. XLA only does so for an
untransposed left factor. It also repacks the right factor at each call, so the larger factor goes
on the left.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from yolov1_jax.backends.fusion import materialised

_FEW_ROWS = 64
_VECTOR = 16
_NARROW = 192  # channels, up to which rounding and transposing cost more than bfloat16 saves


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def matmul(rows: Array, kernel: Array, dtype: Any) -> Array:
    """`rows @ kernel`. Prediction holds a kernel as its transpose, and training does not."""
    return by_transpose(rows, kernel.T, dtype)


def product(a: Array, b: Array, dtype: Any, subscripts: str = "mk,kn->mn") -> Array:
    return jnp.einsum(
        subscripts, a.astype(dtype), b.astype(dtype), preferred_element_type=jnp.float32
    )


def by_transpose(rows: Array, matrix: Array, dtype: Any) -> Array:
    """`rows @ matrix.T`."""
    if len(rows) > _FEW_ROWS:
        return product(rows, matrix, dtype, "mk,nk->mn")
    whole_vectors = jnp.pad(rows, ((0, -len(rows) % _VECTOR), (0, 0)))
    # Without the barrier, XLA would swap the factors back.
    columns = lax.optimization_barrier(product(matrix, whole_vectors, dtype, "mk,nk->mn"))
    return columns[:, : len(rows)].T


def _forward(rows: Array, kernel: Array, dtype: Any) -> tuple[Array, tuple[Array, Array]]:
    return product(rows, kernel, dtype), (rows, kernel)


def _gradients(dtype: Any, inputs: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    rows, kernel = inputs
    if min(kernel.shape) > _NARROW:
        of_kernel = product(materialised(rows.astype(dtype).T), gradient, dtype)
    elif len(kernel) <= kernel.shape[1]:
        of_kernel = product(rows, gradient, jnp.float32, "km,kn->mn")
    else:  # the transposed factor had better be the narrow one
        of_kernel = materialised(product(gradient, rows, jnp.float32, "km,kn->mn")).T
    return by_transpose(gradient, kernel, dtype).astype(rows.dtype), of_kernel.astype(kernel.dtype)


matmul.defvjp(_forward, _gradients)
