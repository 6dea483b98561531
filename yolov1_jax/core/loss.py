"""The YOLOv1 loss, and its variants."""

import contextlib
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from yolov1_jax.core.boxes import centre_distance, generalised_iou, iou, squared_length
from yolov1_jax.core.grid import PAPER_GRID, Cell, Grid, over_leading_axes
from yolov1_jax.core.matching import match
from yolov1_jax.errors import UserError, require_at_least, require_choice

ROOT_DEGREES = {"square": 2, "cube": 3, "none": 1}
_SMALLEST_SIZE = 1e-6
_SMALLEST_PROBABILITY = 1e-12
_ROUNDING = 1e-5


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


def _cell_terms(predicted: Cell, target: Cell, grid: Grid, loss: Loss, logits: bool) -> LossTerms:
    """The paper's equation 3, for one cell."""
    if loss.responsible == "best" or grid.class_per_box:
        target = match(predicted, target, grid)
    responsible = target.confidences  # the paper's indicator: 1 or 0 for each box
    has_object = responsible if grid.class_per_box else responsible.max()
    ours, theirs = grid.cell_boxes(predicted), grid.cell_boxes(target)
    overlap = jax.lax.stop_gradient(iou(ours, theirs))

    if loss.boxes == "squared":
        centre_error = squared_length(predicted.centres - target.centres)
        size_error = squared_length(_root(predicted.sizes, loss) - _root(target.sizes, loss))
    else:
        centre_error, size_error = centre_distance(ours, theirs), 1 - generalised_iou(ours, theirs)
    confidence_error = partial(_confidence_error, predicted.confidences, loss=loss, logits=logits)
    class_error = _class_error(predicted.classes, target.classes, loss, logits)

    return LossTerms(
        centre=loss.centre * jnp.sum(responsible * centre_error),
        size=loss.size * jnp.sum(responsible * size_error),
        object=loss.object * jnp.sum(responsible * confidence_error(overlap)),
        no_object=loss.no_object * jnp.sum((1 - responsible) * confidence_error(0)),
        classes=loss.classes * jnp.sum(has_object * class_error),
    )


def yolo_loss(
    predictions: ArrayLike,
    targets: ArrayLike,
    grid: Grid = PAPER_GRID,
    loss: Loss = PAPER_LOSS,
    logits: bool = False,
) -> Array:
    """The sum of `loss_terms`, averaged over the images: a float32 scalar."""
    return _mean_total(loss_terms(predictions, targets, grid, loss, logits))


def loss_terms(
    predictions: ArrayLike,
    targets: ArrayLike,
    grid: Grid = PAPER_GRID,
    loss: Loss = PAPER_LOSS,
    logits: bool = False,
) -> LossTerms:
    """Each image's five terms, of shape (...), for two grids of shape (..., S, S, channels).

    With `logits`, cross-entropy takes the confidences before their sigmoid, and the classes
    before their softmax. Without it, a score outside [0, 1] is refused, or under `jit` gives NaN.
    """
    predictions = grid.checked(predictions, "predictions")
    targets = grid.checked(targets, "targets")
    if predictions.shape != targets.shape:
        raise UserError(
            f"expected predictions and targets of one shape, got {predictions.shape} "
            f"and {targets.shape}"
        )
    if loss.scores == "cross_entropy" and not logits:
        _require_probabilities(grid.split(predictions))
    return _image_terms(predictions, targets, grid, loss, logits)


@partial(jax.jit, static_argnums=(2, 3, 4))
def _image_terms(
    predictions: Array, targets: Array, grid: Grid, loss: Loss, logits: bool
) -> LossTerms:
    one_cell = partial(_cell_terms, grid=grid, loss=loss, logits=logits)
    every_cell = over_leading_axes(one_cell, predictions.ndim - 1)
    terms = every_cell(grid.split(predictions), grid.split(targets))
    return LossTerms(*(term.sum((-2, -1)) for term in terms))


@jax.jit
def _mean_total(terms: LossTerms) -> Array:
    return jnp.mean(sum(terms))


def _confidence_error(predicted: Array, wanted: ArrayLike, loss: Loss, logits: bool) -> Array:
    if loss.scores == "squared":
        return (predicted - wanted) ** 2
    if logits:
        return jax.nn.softplus(predicted) - wanted * predicted
    return -(wanted * _log(predicted) + (1 - wanted) * _log(1 - predicted))


def _class_error(predicted: Array, wanted: Array, loss: Loss, logits: bool) -> Array:
    if loss.scores == "squared":
        return jnp.sum((predicted - wanted) ** 2, axis=-1)
    return -jnp.sum(wanted * (jax.nn.log_softmax(predicted) if logits else _log(predicted)), -1)


def _log(probabilities: Array) -> Array:
    logarithms = jnp.log(jnp.maximum(probabilities, _SMALLEST_PROBABILITY))
    return logarithms * jnp.where(_is_no_probability(probabilities), jnp.nan, 1)


def _is_no_probability(scores: Array) -> Array:
    return jnp.abs(scores - 0.5) > 0.5 + _ROUNDING


def _require_probabilities(cells: Cell) -> None:
    wrong = _is_no_probability(cells.confidences).any() | _is_no_probability(cells.classes).any()
    with contextlib.suppress(jax.errors.TracerBoolConversionError):
        if wrong:
            raise UserError(
                "cross-entropy expects confidences and class probabilities between 0 and 1; "
                "if these are logits, pass logits=True"
            )


def _root(sizes: Array, loss: Loss) -> Array:
    """A signed root that is straight near zero, so any size has a finite gradient upwards."""
    magnitudes = jnp.maximum(jnp.abs(sizes), _SMALLEST_SIZE)
    if loss.root == "square":  # a general power takes many times as long
        return sizes * jax.lax.rsqrt(magnitudes)
    return sizes * magnitudes ** (1 / ROOT_DEGREES[loss.root] - 1)
