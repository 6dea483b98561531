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

_FEW, _SOME = 32, 512  # scores of one image, up to which a shorter way is taken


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
    """`nms` on checked arrays, in the form for a given backend.

    Shapes are static, so ranking every score would cost the same however few pass the threshold.
    The whole batch therefore takes a shorter way whenever all its images allow it.
    """
    leading, (length, classes) = scores.shape[:-2], scores.shape[-2:]
    boxes, scores = boxes.reshape(-1, length, 4), scores.reshape(-1, length, classes)
    candidates = jnp.where(scores > score_threshold, scores, -jnp.inf).swapaxes(1, 2)

    def among_few(boxes: Array, candidates: Array) -> PaddedDetections:
        boxes, scores, labels = _best(boxes, candidates, _FEW, _FEW)
        kept = _suppress_ranked(jax.lax.stop_gradient(boxes), labels, iou_threshold)
        top, places = _top(jnp.where(kept, scores, -jnp.inf), min(_FEW, count))
        return _padded(boxes[places], top, labels[places], count)

    def among_all(boxes: Array, candidates: Array) -> PaddedDetections:
        suppress = partial(_suppress, iou_threshold=iou_threshold, rounds=backend.turns_per_check)
        # A loop of unknown length has no gradient, so it only chooses.
        kept = jax.vmap(suppress)(*jax.lax.stop_gradient((boxes, candidates)))
        scores = jnp.where(kept, candidates, -jnp.inf)
        every = jax.vmap(partial(_best, ranked=count, count=count))
        if count <= 2 * _SOME:
            return every(boxes, scores)
        some = jax.vmap(partial(_best, ranked=_SOME, count=count))
        return jax.lax.cond(_most(scores) <= _SOME, some, every, boxes, scores)

    is_few = _most(candidates) <= _FEW
    kept = jax.lax.cond(is_few, jax.vmap(among_few), among_all, boxes, candidates)
    return jax.tree.map(lambda column: column.reshape(*leading, *column.shape[1:]), kept)


def _most(scores: Array) -> Array:
    """How many of `scores` (N, C, M) the busiest image has."""
    return (scores > -jnp.inf).sum(axis=(1, 2)).max(initial=0)


def _suppress_ranked(boxes: Array, labels: Array, iou_threshold: ArrayLike) -> Array:
    """Which of a few boxes, by falling score, to keep: those that no kept one beats."""
    rivals = (iou(boxes[:, None], boxes) > iou_threshold) & (labels[:, None] == labels)
    beats, real = jnp.triu(rivals, 1), labels >= 0

    def revise(state: tuple[Array, Array]) -> tuple[Array, Array]:
        kept, _ = state
        return real & ~(kept[:, None] & beats).any(axis=0), kept

    return jax.lax.while_loop(lambda state: jnp.any(state[0] != state[1]), revise, (real, ~real))[0]


def _suppress(boxes: Array, scores: Array, iou_threshold: ArrayLike, rounds: int) -> Array:
    """Which of one image's `scores` (C, M) to keep.

    Each round keeps the best undecided box of every class, so there are only as many rounds as
    the busiest class has detections.
    """
    positions = jnp.arange(len(boxes), dtype=jnp.float32)

    def rivals_of(chosen: Array) -> Array:
        return iou(chosen[:, None], boxes) > iou_threshold

    # Comparing all pairs once beats comparing in each round, unless the boxes are very many.
    table = rivals_of(boxes) if len(boxes) <= _FEW * len(scores) else None

    def one_round(state: tuple[Array, Array]) -> tuple[Array, Array]:
        undecided, kept = state
        # Two plain reductions run in vectors on a CPU, and `argmax` does not.
        is_top = undecided == undecided.max(axis=1, keepdims=True)
        best = jnp.where(is_top, positions, positions[-1]).min(axis=1)
        is_best, chosen = positions == best[:, None], best.astype(jnp.int32)
        decided = is_best | (rivals_of(boxes[chosen]) if table is None else table[chosen])
        return jnp.where(decided, -jnp.inf, undecided), kept | (is_best & (undecided > -jnp.inf))

    def several_rounds(state: tuple[Array, Array]) -> tuple[Array, Array]:
        for _ in range(rounds):
            state = one_round(state)
        return state

    def any_undecided(state: tuple[Array, Array]) -> Array:
        return jnp.max(state[0]) > -jnp.inf

    start = scores, jnp.zeros_like(scores, bool)
    return jax.lax.while_loop(any_undecided, several_rounds, start)[1]


def _best(boxes: Array, scores: Array, ranked: int, count: int) -> PaddedDetections:
    """The `ranked` highest of one image's `scores` (C, M)."""
    top, places = _top(scores.ravel(), ranked)
    labels, rows = jnp.divmod(places, len(boxes))
    return _padded(boxes[rows], top, labels, count)


def _top(scores: Array, count: int) -> tuple[Array, Array]:
    # With a spare entry, XLA selects on a CPU, which is faster than its sort.
    spare = max(count + 1 - len(scores), 0)
    return jax.lax.top_k(jnp.pad(scores, (0, spare), constant_values=-jnp.inf), count)


def _padded(boxes: Array, scores: Array, labels: Array, count: int) -> PaddedDetections:
    """Scores of -inf become padding, and more is added up to `count`."""
    real, spare = scores > -jnp.inf, (0, count - len(scores))
    return PaddedDetections(
        jnp.pad(jnp.where(real[:, None], boxes, 0), (spare, (0, 0))),
        jnp.pad(jnp.where(real, scores, 0), spare),
        jnp.pad(jnp.where(real, labels, -1), spare, constant_values=-1),
    )
