"""The learning-rate schedule and the optimiser."""

import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from yolov1_jax.config import Optimizer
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


def _backbone(params: Weights) -> dict[str, bool]:
    return {name: in_backbone(name) for name in params}
