"""The YOLOv1 loss, and its variants."""

from dataclasses import dataclass
from functools import partial, reduce
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from yolov1_jax.core.boxes import centre_distance, generalised_iou, iou, squared_length
from yolov1_jax.core.grid import PAPER_GRID, Grid
from yolov1_jax.core.matching import match
from yolov1_jax.errors import UserError, require_at_least, require_choice

ROOT_DEGREES = {"square": 2, "cube": 3, "none": 1}
_SMALLEST_SIZE = 1e-6
_SMALLEST_PROBABILITY = 1e-12


class LossTerms(NamedTuple):
    """The five weighted terms, each summed over the grid."""

    centre: Array
    size: Array
    object: Array
    no_object: Array
    classes: Array


@dataclass(frozen=True)
class Loss:
    """The weight of each term, and how errors are measured. The defaults are the paper's."""

    centre: float = 5.0
    size: float = 5.0
    object: float = 1.0
    no_object: float = 0.5
    classes: float = 1.0
    root: Literal["square", "cube", "none"] = "square"
    # "iou": the centre term is DIoU's distance and the size term is 1 − GIoU.
    boxes: Literal["squared", "iou"] = "squared"
    # "cross_entropy" expects confidences and class probabilities between 0 and 1.
    scores: Literal["squared", "cross_entropy"] = "squared"
    # "all": every box of a cell learns its object, instead of the one that fits it best.
    responsible: Literal["best", "all"] = "best"

    def __post_init__(self) -> None:
        require_at_least(0, "loss", **{term: getattr(self, term) for term in LossTerms._fields})
        require_choice("loss.root", self.root, tuple(ROOT_DEGREES))
        require_choice("loss.boxes", self.boxes, ("squared", "iou"))
        require_choice("loss.scores", self.scores, ("squared", "cross_entropy"))
        require_choice("loss.responsible", self.responsible, ("best", "all"))


PAPER_LOSS = Loss()


@partial(jax.jit, static_argnames=("grid", "loss"))
def yolo_loss(
    predictions: ArrayLike, targets: ArrayLike, grid: Grid = PAPER_GRID, loss: Loss = PAPER_LOSS
) -> Array:
    """The sum of `loss_terms`, averaged over the images: a float32 scalar."""
    return (
        jnp.mean(sum(_cell_terms(*_checked(predictions, targets, grid), grid, loss))) * grid.size**2
    )


@partial(jax.jit, static_argnames=("grid", "loss"))
def loss_terms(
    predictions: ArrayLike, targets: ArrayLike, grid: Grid = PAPER_GRID, loss: Loss = PAPER_LOSS
) -> LossTerms:
    """Each image's five terms, of shape (...), for two grids of shape (..., S, S, channels)."""
    predictions, targets = _checked(predictions, targets, grid)
    terms = _cell_terms(predictions, targets, grid, loss)
    return LossTerms(*(term.reshape(predictions.shape[:-1]).sum((-2, -1)) for term in terms))


def _checked(predictions: ArrayLike, targets: ArrayLike, grid: Grid) -> tuple[Array, Array]:
    predictions = grid.checked(predictions, "predictions")
    targets = grid.checked(targets, "targets")
    if predictions.shape != targets.shape:
        raise UserError(
            f"expected predictions and targets of one shape, got {predictions.shape} "
            f"and {targets.shape}"
        )
    return predictions, targets


def _cell_terms(predictions: Array, targets: Array, grid: Grid, loss: Loss) -> LossTerms:
    """The terms of every cell of every image, each as one row."""
    ours, truth = grid.to_planes(predictions), grid.to_planes(targets)
    if loss.responsible == "best" or grid.class_per_box:
        truth = match(ours, truth, grid)
    responsible, idle = truth.confidences, 1 - truth.confidences
    our_boxes, true_boxes = grid.cell_boxes(ours), grid.cell_boxes(truth)
    overlap = jax.lax.stop_gradient(iou(our_boxes, true_boxes, axis=0))

    if loss.boxes == "squared":
        centre = squared_length(ours.centres - truth.centres, axis=0)
        size = squared_length(_root(ours.sizes, loss.root) - _root(truth.sizes, loss.root), axis=0)
    else:
        centre = centre_distance(our_boxes, true_boxes, axis=0)
        size = 1 - generalised_iou(our_boxes, true_boxes, axis=0)
    if loss.scores == "squared":
        confidence_error = _squared
        classes = _squared(ours.classes, truth.classes).sum(-1).T
    else:
        confidence_error = _binary_cross_entropy
        classes = -(truth.classes * _log(ours.classes)).sum(-1).T
    has_object = responsible if grid.class_per_box else reduce(jnp.maximum, responsible)

    return LossTerms(
        centre=loss.centre * _over_boxes(responsible * centre),
        size=loss.size * _over_boxes(responsible * size),
        object=loss.object * _over_boxes(responsible * confidence_error(ours.confidences, overlap)),
        no_object=loss.no_object * _over_boxes(idle * confidence_error(ours.confidences, 0)),
        classes=loss.classes * _over_boxes(has_object * classes),
    )


def _over_boxes(errors: Array) -> Array:
    return reduce(jnp.add, errors)  # unlike `sum`, this fuses with its neighbours


def _squared(predicted: Array, wanted: ArrayLike) -> Array:
    return (predicted - wanted) ** 2


def _binary_cross_entropy(predicted: Array, wanted: ArrayLike) -> Array:
    return -(wanted * _log(predicted) + (1 - wanted) * _log(1 - predicted))


def _log(probabilities: Array) -> Array:
    return jnp.log(jnp.maximum(probabilities, _SMALLEST_PROBABILITY))


def _root(sizes: Array, root: str) -> Array:
    """A signed root that is straight near zero, so any size has a finite gradient upwards."""
    magnitudes = jnp.maximum(jnp.abs(sizes), _SMALLEST_SIZE)
    if root == "square":  # a general power takes many times as long
        return sizes * jax.lax.rsqrt(magnitudes)
    return sizes * magnitudes ** (1 / ROOT_DEGREES[root] - 1)
