"""A model that is ready to be called on images."""

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from typing import NamedTuple, overload

import jax
import jax.numpy as jnp
import numpy as np

from yolov1_jax.backends import Backend, Precision
from yolov1_jax.data.images import ImageLike, read_square
from yolov1_jax.errors import UserError, require_share
from yolov1_jax.inference.detections import Detections
from yolov1_jax.inference.forward import DISPLAY_IOU, detect
from yolov1_jax.models.network import Network, Variables
from yolov1_jax.runtime.prefetch import batched, ordered_map
from yolov1_jax.weights.model import Model, for_prediction
from yolov1_jax.weights.model_file import load_model


class _Input(NamedTuple):
    source: ImageLike
    pixels: np.ndarray
    size: tuple[int, int]


class _Settings(NamedTuple):
    threshold: float
    iou: float
    wanted: np.ndarray  # for each class, whether to report it


class Detector:
    """Finds objects in paths, PIL images and RGB uint8 arrays."""

    def __init__(self, model: Model, precision: Precision | None = None) -> None:
        self.model = model
        self.classes = model.classes
        self.threshold = model.threshold
        self.network = Network(model.architecture, Backend.fastest(precision or model.precision))
        self.variables = jax.device_put(for_prediction(model.weights, self.network.backend))

    @classmethod
    def load(cls, source: str | os.PathLike[str], precision: Precision | None = None) -> "Detector":
        """Open a bundled model by name, a run folder, a model file or a Darknet `.weights` file."""
        return cls(load_model(source), precision)

    @overload
    def __call__(
        self,
        images: ImageLike,
        threshold: float | None = ...,
        iou: float = ...,
        classes: Collection[str] | None = ...,
    ) -> Detections: ...

    @overload
    def __call__(
        self,
        images: list[ImageLike] | tuple[ImageLike, ...],
        threshold: float | None = ...,
        iou: float = ...,
        classes: Collection[str] | None = ...,
    ) -> list[Detections]: ...

    def __call__(
        self,
        images: ImageLike | list[ImageLike] | tuple[ImageLike, ...],
        threshold: float | None = None,
        iou: float = DISPLAY_IOU,
        classes: Collection[str] | None = None,
    ) -> Detections | list[Detections]:
        """The objects in one image, or a list of them for a list of images.

        Args:
          threshold: the score to exceed. The default is the model's own.
          iou: of two boxes of a class that overlap by more, only the better is kept.
          classes: the names to report. The default is all.
        """
        if isinstance(images, list | tuple):
            return [_or_raise(found) for found in self.stream(images, threshold, iou, classes)]
        settings = self._settings(threshold, iou, classes)
        return _or_raise(self._run([self._read(images)], settings)[0])

    def stream(
        self,
        images: Iterable[ImageLike],
        threshold: float | None = None,
        iou: float = DISPLAY_IOU,
        classes: Collection[str] | None = None,
    ) -> Iterator[Detections | UserError]:
        """A result for each image, in order and in constant memory.

        An unreadable image gives its error in place of a result, and the rest go on.
        """
        backend = self.network.backend
        run = partial(self._run, settings=self._settings(threshold, iou, classes))
        # Handing an image to a thread costs more than reading one that needs no work.
        inputs = ordered_map(self._read, images, is_quick=self._is_ready)
        batches = batched(inputs, backend.images_per_call)
        return (
            found for done in ordered_map(run, batches, backend.calls_at_once) for found in done
        )

    def predictions(self, image: ImageLike) -> np.ndarray:
        """The network's grid for one image, (S, S, channels)."""
        pixels, _ = read_square(image, self.model.architecture.image_size)
        return np.asarray(_predict(self.network, self.variables, pixels[None]))[0]

    def confidence_map(self, image: ImageLike) -> np.ndarray:
        """(S, S): the confidence of each cell's best box."""
        cells = self.model.architecture.grid.split(jnp.asarray(self.predictions(image)))
        return np.asarray(cells.confidences).max(axis=-1)

    def _settings(
        self, threshold: float | None, iou: float, classes: Collection[str] | None
    ) -> _Settings:
        threshold = self.threshold if threshold is None else threshold
        require_share("detector", threshold=threshold, iou=iou)
        names = [classes] if isinstance(classes, str) else classes
        if unknown := set(names or ()) - set(self.classes):
            raise UserError(
                f"the model has no class {min(map(str, unknown))!r}; "
                f"it has {', '.join(self.classes)}"
            )
        wanted = np.array([names is None or name in names for name in self.classes])
        return _Settings(float(threshold), float(iou), wanted)

    def _is_ready(self, image: ImageLike) -> bool:
        shape = self.model.architecture.image_shape
        return isinstance(image, np.ndarray) and image.shape == shape

    def _read(self, image: ImageLike) -> _Input | UserError:
        try:
            return _Input(image, *read_square(image, self.model.architecture.image_size))
        except UserError as error:
            return error

    def _run(
        self, batch: Sequence[_Input | UserError], settings: _Settings
    ) -> list[Detections | UserError]:
        images = [item.pixels for item in batch if isinstance(item, _Input)]
        rows: Iterator[np.ndarray] = iter(())
        if images:
            # Every batch size compiles anew, so there are only two.
            padding = self.network.backend.images_per_call - len(images) if len(images) > 1 else 0
            pixels = np.stack(images + images[:1] * padding) if images[1:] else images[0][None]
            limits = _on_device(settings.threshold, settings.iou)
            flat = pixels.reshape(len(pixels), -1)
            rows = iter(np.asarray(_detect(self.network, self.variables, flat, limits)))
        return [
            self._detections(item, next(rows), settings) if isinstance(item, _Input) else item
            for item in batch
        ]

    def _detections(self, item: _Input, rows: np.ndarray, settings: _Settings) -> Detections:
        labels = rows[:, 5].astype(np.int32)
        shown = (labels >= 0) & settings.wanted[labels]
        boxes = rows[shown, :4] * np.array(item.size * 2, np.float32)
        return Detections(
            boxes, rows[shown, 4], labels[shown], item.size, self.classes, item.source
        )


@partial(jax.jit, static_argnums=0)
def _detect(
    network: Network, variables: Variables, pixels: jax.Array, limits: jax.Array
) -> jax.Array:
    """(N, K, 6): box, score and label in one array, because each transfer has a fixed cost."""
    images = pixels.reshape(-1, *network.architecture.image_shape)
    boxes, scores, labels = detect(network, variables, images, limits[0], limits[1])
    return jnp.concatenate(
        [boxes, scores[..., None], labels[..., None].astype(boxes.dtype)], axis=-1
    )


@partial(jax.jit, static_argnums=0)
def _predict(network: Network, variables: Variables, pixels: jax.Array) -> jax.Array:
    return jnp.asarray(network.apply(variables, pixels))


@lru_cache(maxsize=16)
def _on_device(*limits: float) -> jax.Array:
    return jax.device_put(np.array(limits, np.float32))


def _or_raise(found: Detections | UserError) -> Detections:
    if isinstance(found, UserError):
        raise found
    return found
