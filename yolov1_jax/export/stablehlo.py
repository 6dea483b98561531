"""StableHLO, serialised by `jax.export`."""

import json

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from yolov1_jax.export.program import Program

PLATFORMS = ("cpu", "cuda", "rocm", "tpu")


def to_stablehlo(program: Program) -> bytes:
    """A file for `jax.export.deserialize`. Shapes are static, so the detections stay padded."""
    detect, size = program.detections(), program.model.architecture.image_size
    # StableHLO has no strings, so the class names travel as the bytes of a JSON text.
    description = np.frombuffer(json.dumps(program.description()).encode(), np.uint8)

    def detector(image: Array) -> dict[str, Array]:
        height, width = (jnp.asarray(side, jnp.float32) for side in image.shape[:2])
        down, across = (_stretch_matrix(side, size) for side in image.shape[:2])
        rows = jnp.einsum("yh,hwc->ywc", down, image.astype(jnp.float32))
        square = jnp.einsum("xw,ywc->yxc", across, rows)
        boxes, scores, labels = (column[0] for column in detect(square[None]))
        return {
            "boxes": boxes * jnp.stack([width, height, width, height]),
            "scores": scores,
            "labels": labels,
            "description": jnp.asarray(description),
        }

    image = jax.ShapeDtypeStruct(jax.export.symbolic_shape("height, width, 3"), jnp.uint8)
    with jax.default_matmul_precision("float32"):  # accelerators would round the factors
        return bytes(jax.export.export(jax.jit(detector), platforms=PLATFORMS)(image).serialize())


def _stretch_matrix(side: int, size: int) -> Array:
    """(size, side): `read_square` along one axis, which averages pairs and then interpolates."""

    def halve(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        length, places, shares = state
        half, places = jnp.round(length / 2), places // 2
        # The last pixel of an odd length stands alone, or is dropped.
        members = jnp.minimum(length - 2 * places, 2)
        return half, places, jnp.where(places < half, shares / members, 0)

    start = jnp.asarray(side, jnp.float32), jnp.arange(side, dtype=jnp.float32), jnp.ones(side)
    length, places, shares = lax.while_loop(lambda state: state[0] >= 2 * size, halve, start)
    samples = jnp.clip((jnp.arange(size) + 0.5) * length / size - 0.5, 0, length - 1)
    return jnp.maximum(1 - jnp.abs(samples[:, None] - places), 0) * shares
