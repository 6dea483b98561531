"""The one compiled step: augment, encode, predict, take the loss and update."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from yolov1_jax.config import Config, Optimizer
from yolov1_jax.core.augment import MOSAIC_IMAGES, Augment, Sample, random_augment, shuffle_objects
from yolov1_jax.core.loss import Loss, LossTerms, loss_terms
from yolov1_jax.core.targets import encode_targets
from yolov1_jax.models.head import CELL_FEATURES
from yolov1_jax.models.network import Network
from yolov1_jax.runtime.parallel import AXIS
from yolov1_jax.training.optimizer import descent, learning_rate
from yolov1_jax.training.state import State
from yolov1_jax.training.teacher import imitation_loss
from yolov1_jax.weights.model import Weights, flatten, fold_batch_norm, nest

# What a step reports, as one array.
METRICS = (*LossTerms._fields, "gradient_norm", "learning_rate")


class Constants(NamedTuple):
    """Fixed for a run, but passed as arrays, so that runs can share one compiled step."""

    frozen: Weights  # empty if nothing is frozen, or a frozen backbone's features are cached
    seed: Array
    steps_per_epoch: Array
    epochs: Array


@dataclasses.dataclass(frozen=True)
class TrainStep:
    network: Network
    loss: Loss
    augment: Augment
    optimizer: Optimizer
    teacher_weight: float = 0.0
    frozen_backbone: bool = False

    @classmethod
    def of(cls, network: Network, config: Config) -> "TrainStep":
        network = network.clone(backend=dataclasses.replace(network.backend, axis_name=AXIS))
        settings = config.loss, config.augment, config.optimizer
        return cls(network, *settings, config.teacher.weight, config.backbone.frozen)

    def __call__(self, state: State, constants: Constants, batch: Sample) -> tuple[State, Array]:
        """One update from this device's share of a batch of images or of packed features."""
        grid, backend = self.network.architecture.grid, self.network.backend
        images = len(batch.image)
        augment_keys, shuffle_keys, dropout_keys = _keys(constants.seed, state.step, images)
        if batch.image.ndim == 4:
            batch = self._augmented(augment_keys, batch)
        objects = jax.vmap(shuffle_objects)(shuffle_keys, batch.boxes, batch.labels)
        targets = encode_targets(*objects, grid)

        def objective(params: Weights) -> tuple[Array, tuple[Array, Weights]]:
            predictions, updated = self.network.apply(
                nest(fold_batch_norm(constants.frozen) | params | state.batch_stats),
                batch.image,
                dropout_keys,
                train=True,
                logits=True,
                frozen_backbone=self.frozen_backbone,
                mutable=["batch_stats", CELL_FEATURES],
                rngs={"dropout": dropout_keys[0]},  # for a user's own backbone
            )
            terms = jnp.stack(loss_terms(predictions, targets, grid, self.loss, logits=True))
            terms = terms.mean(axis=1)
            total = terms.sum()
            if batch.features is not None:
                distance = imitation_loss(params, dict(updated), batch.features, backend)
                total += self.teacher_weight * distance
            statistics = flatten(dict(updated))
            return total, (terms, {name: statistics[name] for name in state.batch_stats})

        gradients, (terms, batch_stats) = jax.grad(objective, has_aux=True)(state.params)
        # Batch normalisation has already averaged its statistics over the devices.
        gradients, terms = jax.lax.pmean((gradients, terms), AXIS)

        epochs_done = state.step / constants.steps_per_epoch
        rate = learning_rate(self.optimizer, epochs_done, constants.epochs)
        rule = descent(self.optimizer)
        updates, optimizer = rule.update(gradients, state.optimizer, state.params)
        params = jax.tree.map(lambda old, update: old + rate * update, state.params, updates)
        # Early on the average is short, so that it does not dwell on the initial weights.
        decay = jnp.minimum(self.optimizer.average_decay, (1 + state.step) / (10 + state.step))
        average = optax.incremental_update(params | batch_stats, state.average, 1 - decay)
        metrics = jnp.append(terms, jnp.stack([optax.tree.norm(gradients), rate]))
        return State(state.step + 1, params, batch_stats, optimizer, average), metrics

    def _augmented(self, keys: Array, batch: Sample) -> Sample:
        first = None
        if self.augment.mosaic and len(keys) % MOSAIC_IMAGES:  # a mosaic spans devices
            first = jax.lax.axis_index(AXIS) * len(keys)
            batch = jax.lax.all_gather(batch, AXIS, tiled=True)
        side = self.network.architecture.grid.size
        return random_augment(keys, batch, self.augment, self.network.backend, first, side)


@functools.cache
def compile_step(step: TrainStep) -> Callable[[State, Constants, Sample], tuple[State, Array]]:
    return jax.pmap(step, AXIS, in_axes=(None, None, 0), out_axes=None, donate_argnums=0)


def _keys(seed: Array, step: Array, count: int) -> Array:
    """(3, count) keys. They follow an image's place in the whole batch, not its device."""
    places = jax.lax.axis_index(AXIS) * count + jnp.arange(count)
    key = jax.random.fold_in(jax.random.key(seed), step)
    return jax.vmap(lambda place: jax.random.split(jax.random.fold_in(key, place), 3))(places).T
