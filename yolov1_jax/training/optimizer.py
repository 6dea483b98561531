"""The learning-rate schedule and the optimiser."""

import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from yolov1_jax.config import Optimizer
from yolov1_jax.models.head import OUTPUT_LAYERS
from yolov1_jax.weights.model import Weights, in_backbone

_PAPER_DROPS = (75 / 135, 105 / 135)
_WARMUP_START = 0.1
_COSINE_END = 0.01


def learning_rate(settings: Optimizer, epochs_done: ArrayLike, epochs: ArrayLike) -> Array:
    done = jnp.asarray(epochs_done)
    if settings.schedule == "steps":
        factor = 0.1 ** sum(done / epochs >= drop for drop in _PAPER_DROPS)
    else:
        factor = optax.cosine_decay_schedule(1.0, 1, _COSINE_END)(done / epochs)
    if settings.warmup_epochs:
        factor *= optax.linear_schedule(_WARMUP_START, 1.0, 1)(done / settings.warmup_epochs)
    return jnp.asarray(settings.learning_rate * factor)


def descent(settings: Optimizer) -> optax.GradientTransformation:
    """Turns gradients into the update for a learning rate of 1."""
    decay = optax.add_decayed_weights(settings.weight_decay, mask=_kernels)
    if settings.name == "adamw":
        direction = optax.chain(optax.scale_by_adam(b1=settings.momentum), decay)
    elif settings.name == "muon":
        # Scaled so that AdamW's rates and decays carry over. Optax's own update points downhill.
        muon = optax.contrib.muon(1.0, consistent_rms=0.2, muon_weight_dimension_numbers=_matrices)
        direction = optax.chain(muon, optax.scale(-1.0), decay)
    else:
        direction = optax.chain(decay, optax.trace(settings.momentum))
    return optax.chain(
        optax.clip_by_global_norm(settings.clip_norm) if settings.clip_norm else optax.identity(),
        direction,
        optax.masked(optax.scale(settings.backbone_factor), _backbone),
        optax.scale(-1.0),
    )


def _kernels(params: Weights) -> dict[str, bool]:
    return {name: name.endswith("/kernel") for name in params}


def _matrices(params: Weights) -> dict[str, optax.contrib.MuonDimensionNumbers | None]:
    """The kernels that Muon orthogonalises. Adam takes the depthwise and the output ones."""

    def axes(name: str, shape: tuple[int, ...]) -> optax.contrib.MuonDimensionNumbers | None:
        if not name.endswith("/kernel") or shape[-2] == 1 or name.split("/")[-2] in OUTPUT_LAYERS:
            return None
        return optax.contrib.MuonDimensionNumbers(tuple(range(len(shape) - 1)), len(shape) - 1)

    return {
        name: value if isinstance(value, optax.MaskedNode) else axes(name, value.shape)
        for name, value in params.items()
    }


def _backbone(params: Weights) -> dict[str, bool]:
    return {name: in_backbone(name) for name in params}
