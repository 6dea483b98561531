"""The hardware's peak, the pure functions and scoring."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from benchmarks import tables
from benchmarks.work import Job, Row, Work
from yolov1_jax import encode_targets, nms, yolo_loss
from yolov1_jax.backends import Backend
from yolov1_jax.evaluation import metrics


def product(job: Job, side: int) -> Work:
    backend = Backend.fastest()
    factors = np.random.default_rng(0).standard_normal((2, side, side)).astype(backend.factor_dtype)
    call = _ready(job, jax.jit(backend.dense), *factors)
    return Work({"matrix product": Row({"": call}, flops=2 * side**3)})


@jax.jit
@jax.value_and_grad
def _loss_and_gradient(predictions: jax.Array, boxes: jax.Array, labels: jax.Array) -> jax.Array:
    return yolo_loss(predictions, encode_targets(boxes, labels))


def functions(job: Job, large: int) -> Work:
    work = Work()
    for count in (64, large):
        boxes, labels, predictions = tables.objects_and_predictions(count)
        encode = _ready(job, encode_targets, boxes, labels)
        both = _ready(job, _loss_and_gradient, predictions, boxes, labels)
        work.rows[f"encode, {count}"] = Row({"": encode})
        work.rows[f"loss, {count}"] = Row({"": _ready(job, yolo_loss, predictions, encode())})
        work.rows[f"encode, loss and gradient, {count}"] = Row({"": both})
        value, gradient = both()
        work.numbers += map(float, (encode().sum(), value, np.linalg.norm(np.float64(gradient))))
        if count == 64 and not job.eager:
            work.rows["the same against torch.compile"] = Row({"": both})
    for name, (boxes, scores, threshold) in tables.candidates().items():
        call = _ready(job, partial(nms, score_threshold=threshold), boxes, scores)
        work.rows[name] = Row({"": call})
        work.numbers.append(float(call().scores.sum()))
    return work


def _ready(job: Job, function: Callable, *arrays: Any) -> Callable[[], Any]:
    """A compiled call on arrays that are on the device already, as the peer's are."""
    on_device = jax.device_put(arrays)

    def call() -> Any:
        return jax.block_until_ready(function(*on_device))

    with job.compiling():
        call()
    return call


def scoring(job: Job, images: int) -> Work:
    score = partial(metrics.average_precisions, *tables.detections_and_truths(images), 20, "voc07")
    return Work({"AP": Row({"": score}, images, turns=2)}, [metrics.mean_ap(score())])
