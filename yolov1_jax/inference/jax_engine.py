"""A model's network, decoding and NMS as one compiled JAX function."""

from collections.abc import Sequence
from functools import lru_cache, partial

import jax
import jax.numpy as jnp
import numpy as np

from yolov1_jax.backends import Backend, Precision
from yolov1_jax.inference.engine import DISPLAY_IOU, Settings
from yolov1_jax.inference.forward import detect
from yolov1_jax.models.network import Network, Variables
from yolov1_jax.weights.model import Model, for_prediction

_BATCH_GROWTH = 4  # every batch size compiles anew, so batches are padded to a few
_SMALL_INPUT = 320  # up to this side, even a CPU takes less time an image in a batch


class JaxEngine:
    def __init__(self, model: Model, precision: Precision | None = None) -> None:
        backend = Backend.fastest(precision or model.precision)
        self.model = model
        self.network = Network(model.architecture, backend)
        self.variables = jax.device_put(for_prediction(model.weights, backend))
        self.classes, self.threshold, self.iou = model.classes, model.threshold, DISPLAY_IOU
        self.image_size, self.tile = model.architecture.image_size, model.tile
        self.images_per_call, self.calls_at_once = backend.images_per_call, backend.calls_at_once
        fewest = _BATCH_GROWTH if self.image_size <= _SMALL_INPUT else 1
        self.tiles_per_call = max(self.images_per_call, fewest)
        self.split_version = model.split_version

    def detect(self, squares: Sequence[np.ndarray], settings: Settings) -> list[np.ndarray]:
        if self.images_per_call < len(squares) < self.tiles_per_call:  # cheaper than padding
            return [self.detect([square], settings)[0] for square in squares]
        size = 1
        while size < len(squares):
            size *= _BATCH_GROWTH
        padding = [squares[0]] * (min(size, self.images_per_call) - len(squares))
        # Separate arguments spare the host a copy of the whole batch.
        pixels = [square.ravel() for square in (*squares, *padding)]
        limits = _on_device(settings.threshold, settings.iou)
        found = _detect(self.network, settings.every_class, self.variables, pixels, limits)
        padded = np.asarray(found)[: len(squares)]
        counts = (padded[..., 5] >= 0).sum(axis=1).tolist()
        return [rows[:count] for rows, count in zip(padded, counts, strict=True)]

    def predictions(self, square: np.ndarray) -> np.ndarray:
        return np.asarray(_predict(self.network, self.variables, square[None]))[0]

    def confidence_map(self, square: np.ndarray) -> np.ndarray:
        cells = self.model.architecture.grid.split(jnp.asarray(self.predictions(square)))
        return np.asarray(cells.confidences).max(axis=-1)


@partial(jax.jit, static_argnums=(0, 1))
def _detect(
    network: Network,
    every_class: bool,
    variables: Variables,
    pixels: list[jax.Array],
    limits: jax.Array,
) -> jax.Array:
    """(N, K, 6): box, score and label in one array, because each transfer has a fixed cost."""
    images = jnp.concatenate(pixels).reshape(-1, *network.architecture.image_shape)
    boxes, scores, labels = detect(network, variables, images, limits[0], limits[1], every_class)
    return jnp.concatenate(
        [boxes, scores[..., None], labels[..., None].astype(boxes.dtype)], axis=-1
    )


@partial(jax.jit, static_argnums=0)
def _predict(network: Network, variables: Variables, pixels: jax.Array) -> jax.Array:
    return jnp.asarray(network.apply(variables, pixels))


@lru_cache(maxsize=16)
def _on_device(*limits: float) -> jax.Array:
    return jax.device_put(np.array(limits, np.float32))
