"""The hardware's peak, the pure functions and scoring."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import batched_nms

from benchmarks import tables
from benchmarks.peer import devkit, objective
from benchmarks.peer.network import split
from benchmarks.peer.setup import placement, warmed_up
from benchmarks.work import Job, Row, Work


def product(job: Job, side: int) -> Work:
    device, dtype = placement(job)
    a, b = torch.randn((2, side, side), device=device, dtype=dtype)
    repeats = 10 if job.device == "gpu" else 1

    def multiply() -> float:
        for _ in range(repeats):
            result = a @ b
        return result[0, 0].item()

    return Work({"matrix product": Row({"": multiply}, repeats, 2 * side**3)})


def functions(job: Job, large: int) -> Work:
    work = Work()
    for count in (64, large):
        boxes, labels, predictions = map(torch.from_numpy, tables.objects_and_predictions(count))
        targets = objective.encode(boxes, labels)
        work.rows[f"encode, {count}"] = Row({"eager": partial(objective.encode, boxes, labels)})
        work.rows[f"loss, {count}"] = Row({"eager": partial(_loss, predictions, targets)})
        inputs = predictions.clone().requires_grad_(), boxes, labels
        work.rows[f"encode, loss and gradient, {count}"] = Row(
            {"eager": _with_gradient(inputs, _encoded_loss)}
        )
        value, gradient = _with_gradient(inputs, _encoded_loss)()
        work.numbers += [targets.sum().item(), value.item(), gradient.norm().item()]
        if count == 64 and not job.eager:
            ways = warmed_up(job, _encoded_loss, partial(_with_gradient, inputs))
            work.rows["the same against torch.compile"] = Row(ways)
    for name, (boxes, scores, threshold) in tables.candidates().items():
        call = partial(_suppress, torch.from_numpy(boxes), torch.from_numpy(scores), threshold)
        work.rows[name] = Row({"eager": call})
        work.numbers.append(sum(kept.sum().item() for _, kept, _ in call()))
    return work


def _loss(predictions: Tensor, targets: Tensor) -> Tensor:
    return objective.loss(split(predictions, objective.BOXES), targets)


def _encoded_loss(predictions: Tensor, boxes: Tensor, labels: Tensor) -> Tensor:
    return _loss(predictions, objective.encode(boxes, labels))


def _with_gradient(inputs: tuple[Tensor, ...], loss: Callable[..., Tensor]) -> Callable:
    def call() -> tuple[Tensor, Tensor]:
        value = loss(*inputs)
        return value, torch.autograd.grad(value, inputs[0])[0]

    call()
    return call


def _suppress(boxes: Tensor, scores: Tensor, threshold: float) -> list[tuple[Tensor, ...]]:
    """Image by image, because one call's cost grows with the square of its boxes."""
    found = []
    for own_boxes, own_scores in zip(boxes, scores, strict=True):
        places, labels = (own_scores > threshold).nonzero(as_tuple=True)
        columns = own_boxes[places], own_scores[places, labels], labels
        kept = batched_nms(*columns, 0.5)
        found.append(tuple(column[kept] for column in columns))
    return found


def scoring(job: Job, images: int) -> Work:
    found, truths = tables.detections_and_truths(images)

    def score() -> list[float]:
        return [devkit.average_precision(found, truths, label) for label in range(20)]

    return Work({"AP": Row({"loop": score}, images, turns=2)}, [float(np.mean(score()))])
