"""Non-maximum suppression with static shapes."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from yolov1_jax.backends import Backend
from yolov1_jax.core.boxes import iou
from yolov1_jax.errors import UserError, require_at_least


class PaddedDetections(NamedTuple):
    """Detections by falling score, then padding with label -1 and score 0."""

    boxes: Array  # (..., K, 4)
    scores: Array  # (..., K)
    labels: Array  # (..., K)


@partial(jax.jit, static_argnames="max_detections")
def nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    score_threshold: ArrayLike = 0.001,
    iou_threshold: ArrayLike = 0.5,
    max_detections: int | None = None,
) -> PaddedDetections:
    """Greedy suppression within each class. A box can be kept for several classes.

    Args:
      boxes: (..., M, 4).
      scores: (..., M, C). Only scores above `score_threshold` count.
      iou_threshold: a box goes if it overlaps a kept one of its class by more than this.
      max_detections: K, the length of the result. The default, M·C, cuts nothing off.
    """
    boxes, scores = jnp.asarray(boxes, jnp.float32), jnp.asarray(scores, jnp.float32)
    if boxes.ndim < 2 or boxes.shape != (*scores.shape[:-1], 4) or 0 in scores.shape[-2:]:
        raise UserError(
            "expected boxes of shape (..., M, 4) and scores of shape (..., M, C) with M, C ≥ 1, "
            f"got {boxes.shape} and {scores.shape}"
        )
    count = scores.shape[-2] * scores.shape[-1] if max_detections is None else max_detections
    require_at_least(1, "nms", max_detections=count)
    return keep_best(boxes, scores, score_threshold, iou_threshold, count, Backend.fastest())


def keep_best(
    boxes: Array,
    scores: Array,
    score_threshold: ArrayLike,
    iou_threshold: ArrayLike,
    count: int,
    backend: Backend,
) -> PaddedDetections:
    """`nms` on checked arrays, in the form for a given backend."""

    def one_image(boxes: Array, scores: Array) -> PaddedDetections:
        candidates = jnp.where(scores > score_threshold, scores, -jnp.inf).T
        # A loop of unknown length has no gradient, so it only chooses.
        kept = _suppress(*jax.lax.stop_gradient((boxes, candidates, iou_threshold)), backend)
        return _best(boxes, jnp.where(kept > -jnp.inf, candidates, -jnp.inf), count)

    lifted = jnp.vectorize(one_image, signature="(m,4),(m,c)->(k,4),(k),(k)")
    return PaddedDetections(*lifted(boxes, scores))


def _suppress(boxes: Array, scores: Array, iou_threshold: ArrayLike, backend: Backend) -> Array:
    """`scores` (C, M), with -inf for suppressed boxes.

    Each round keeps the best undecided box of every class, so there are only as many rounds as
    the busiest class has detections.
    """
    positions = jnp.arange(len(boxes), dtype=jnp.float32)

    def one_round(state: tuple[Array, Array]) -> tuple[Array, Array]:
        undecided, kept = state
        # Two plain reductions run in vectors on a CPU, and `argmax` does not.
        is_top = undecided == undecided.max(axis=1, keepdims=True)
        best = jnp.where(is_top, positions, positions[-1]).min(axis=1, keepdims=True)
        is_best = positions == best
        decided = is_best | (iou(boxes[best.astype(jnp.int32)], boxes) > iou_threshold)
        kept = jnp.where(is_best, jnp.maximum(kept, undecided), kept)
        return jnp.where(decided, -jnp.inf, undecided), kept

    def several_rounds(state: tuple[Array, Array]) -> tuple[Array, Array]:
        for _ in range(backend.turns_per_check):
            state = one_round(state)
        return state

    def any_undecided(state: tuple[Array, Array]) -> Array:
        return jnp.max(state[0]) > -jnp.inf

    start = scores, jnp.full_like(scores, -jnp.inf)
    return jax.lax.while_loop(any_undecided, several_rounds, start)[1]


def _best(boxes: Array, scores: Array, count: int) -> PaddedDetections:
    # With a spare entry, XLA selects on a CPU, which is faster than its sort.
    flat = jnp.pad(scores.ravel(), (0, max(count + 1 - scores.size, 0)), constant_values=-jnp.inf)
    top, places = jax.lax.top_k(flat, count)
    real = top > -jnp.inf
    return PaddedDetections(
        boxes=jnp.where(real[:, None], boxes[places % len(boxes)], 0),
        scores=jnp.where(real, top, 0),
        labels=jnp.where(real, places // len(boxes), -1),
    )
