"""Where XLA's loops end on a CPU."""

from jax import Array, lax


def materialised(x: Array) -> Array:
    """`x`, written to memory in its present shape. It has no gradient: use it in custom rules.

    XLA runs a fused loop in the shape of its last operation. If that is a reshape, each number
    costs divisions, and nothing runs in vectors. `optimization_barrier` is gone before fusion, but
    a loop stays, even one that never turns.
    """
    never = lax.optimization_barrier(False)
    return lax.while_loop(lambda state: state[0], lax.optimization_barrier, (never, x))[1]
