"""A model that is ready to be called on pictures."""

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from typing import NamedTuple, overload

import jax
import jax.numpy as jnp
import numpy as np

from yolov1_jax.data.images import Picture, read_square
from yolov1_jax.detector.detections import Detections
from yolov1_jax.detector.forward import DISPLAY_IOU, detect
from yolov1_jax.errors import UserError, require_share
from yolov1_jax.forms import Forms, Precision
from yolov1_jax.models.network import Network, Variables
from yolov1_jax.prefetch import batched, ordered_map
from yolov1_jax.weights.model import Model, for_prediction
from yolov1_jax.weights.model_file import load_model


class _Input(NamedTuple):
    source: Picture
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
        self.network = Network(model.architecture, Forms.fastest(precision or model.precision))
        self.variables = jax.device_put(for_prediction(model.weights, self.network.forms))

    @classmethod
    def load(cls, source: str | os.PathLike[str], precision: Precision | None = None) -> "Detector":
        """Open a bundled model by name, a run folder, a model file or a Darknet `.weights` file."""
        return cls(load_model(source), precision)

    @overload
    def __call__(
        self,
        pictures: Picture,
        threshold: float | None = ...,
        iou: float = ...,
        classes: Collection[str] | None = ...,
    ) -> Detections: ...

    @overload
    def __call__(
        self,
        pictures: list[Picture] | tuple[Picture, ...],
        threshold: float | None = ...,
        iou: float = ...,
        classes: Collection[str] | None = ...,
    ) -> list[Detections]: ...

    def __call__(
        self,
        pictures: Picture | list[Picture] | tuple[Picture, ...],
        threshold: float | None = None,
        iou: float = DISPLAY_IOU,
        classes: Collection[str] | None = None,
    ) -> Detections | list[Detections]:
        """The objects in one picture, or a list of them for a list of pictures.

        Args:
          threshold: the score to exceed. The default is the model's own.
          iou: of two boxes of a class that overlap by more, only the better is kept.
          classes: the names to report. The default is all.
        """
        if isinstance(pictures, list | tuple):
            return [_or_raise(found) for found in self.stream(pictures, threshold, iou, classes)]
        settings = self._settings(threshold, iou, classes)
        return _or_raise(self._run([self._read(pictures)], settings)[0])

    def stream(
        self,
        pictures: Iterable[Picture],
        threshold: float | None = None,
        iou: float = DISPLAY_IOU,
        classes: Collection[str] | None = None,
    ) -> Iterator[Detections | UserError]:
        """A result for each picture, in order and in constant memory.

        An unreadable picture gives its error in place of a result, and the rest go on.
        """
        forms = self.network.forms
        run = partial(self._run, settings=self._settings(threshold, iou, classes))
        # Handing a picture to a thread costs more than reading one that needs no work.
        inputs = ordered_map(self._read, pictures, is_quick=self._is_ready)
        batches = batched(inputs, forms.images_per_call)
        return (found for done in ordered_map(run, batches, forms.calls_at_once) for found in done)

    def predictions(self, picture: Picture) -> np.ndarray:
        """The network's grid for one picture, (S, S, channels)."""
        pixels, _ = read_square(picture, self.model.architecture.image_size)
        return np.asarray(_predict(self.network, self.variables, pixels[None]))[0]

    def confidence_map(self, picture: Picture) -> np.ndarray:
        """(S, S): the confidence of each cell's best box."""
        cells = self.model.architecture.grid.split(jnp.asarray(self.predictions(picture)))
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

    def _is_ready(self, picture: Picture) -> bool:
        shape = self.model.architecture.image_shape
        return isinstance(picture, np.ndarray) and picture.shape == shape

    def _read(self, picture: Picture) -> _Input | UserError:
        try:
            return _Input(picture, *read_square(picture, self.model.architecture.image_size))
        except UserError as error:
            return error

    def _run(
        self, batch: Sequence[_Input | UserError], settings: _Settings
    ) -> list[Detections | UserError]:
        images = [item.pixels for item in batch if isinstance(item, _Input)]
        rows: Iterator[np.ndarray] = iter(())
        if images:
            # Every batch size compiles anew, so there are only two.
            padding = self.network.forms.images_per_call - len(images) if len(images) > 1 else 0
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
