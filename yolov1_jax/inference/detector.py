"""A model that is ready to be called on images. JAX is imported only if it is to run the model."""

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import numpy as np
from PIL import Image

from yolov1_jax.data.images import ImageLike, read_square
from yolov1_jax.data.tiles import require_tile
from yolov1_jax.errors import UserError, require_share
from yolov1_jax.inference.detections import Detections
from yolov1_jax.inference.engine import SCORING, Engine, Settings
from yolov1_jax.inference.snapshot import snapshot
from yolov1_jax.inference.tiles import merge_windows
from yolov1_jax.inference.views import Input, View, read_views, stream_views, view_batches
from yolov1_jax.runtime.prefetch import ordered_map

if TYPE_CHECKING:
    from yolov1_jax.backends import Precision
    from yolov1_jax.inference.jax_engine import JaxEngine
    from yolov1_jax.models.network import Network, Variables
    from yolov1_jax.weights.model import Model


class _Request(NamedTuple):
    settings: Settings
    wanted: np.ndarray | None  # for each class, whether to report it, unless all are
    tile: int


class Detector:
    """Finds objects in paths, encoded bytes, PIL images and RGB uint8 arrays."""

    def __init__(self, model: "Model | Engine", precision: "Precision | None" = None) -> None:
        if hasattr(model, "weights"):
            from yolov1_jax.inference.jax_engine import JaxEngine

            model = JaxEngine(model, precision)  # type: ignore[arg-type]
        self.engine: Engine = model
        self.classes, self.threshold, self.iou = model.classes, model.threshold, model.iou
        self.image_size, self.tile = model.image_size, model.tile

    @classmethod
    def load(
        cls, source: str | os.PathLike[str], precision: "Precision | None" = None
    ) -> "Detector":
        """Open a bundled name, a run folder, or a model, `.onnx` or Darknet `.weights` file."""
        if not is_onnx(source):
            from yolov1_jax.weights.model_file import load_model

            return cls(load_model(source), precision)
        if precision not in (None, "auto"):
            raise UserError(f"{source} has its precision fixed by export; leave `precision` out")
        from yolov1_jax.inference.onnx_engine import OnnxEngine

        return cls(OnnxEngine(source))

    @overload
    def __call__(
        self,
        images: ImageLike,
        threshold: float | None = ...,
        iou: float | None = ...,
        classes: Collection[str] | None = ...,
        tile: int | None = ...,
    ) -> Detections: ...

    @overload
    def __call__(
        self,
        images: list[ImageLike] | tuple[ImageLike, ...],
        threshold: float | None = ...,
        iou: float | None = ...,
        classes: Collection[str] | None = ...,
        tile: int | None = ...,
    ) -> list[Detections]: ...

    def __call__(
        self,
        images: Any,
        threshold: float | None = None,
        iou: float | None = None,
        classes: Collection[str] | None = None,
        tile: int | None = None,
    ) -> Detections | list[Detections]:
        """The objects in one image, or a list of them for a list or an array of images.

        Args:
          threshold: the score to exceed.
          iou: of two boxes of a class that overlap by more, only the better is kept.
          classes: the names to report. The default is all.
          tile: look at overlapping squares of this many pixels as well as the whole; 0 for none.

        The defaults of `threshold`, `iou` and `tile` are the model's own.
        """
        request = self._request(threshold, iou, classes, tile)
        if isinstance(images, list | tuple) or getattr(images, "ndim", 0) == 4:
            return [_or_raise(found) for found in self._stream(images, request)]
        views = read_views(snapshot(images), self.image_size, request.tile)
        if len(views) > 1:
            return _or_raise(next(self._results(views, request)))
        return _or_raise(next(self._gather(self._run(views, request), request)))  # no threads

    def stream(
        self,
        images: Iterable[ImageLike],
        threshold: float | None = None,
        iou: float | None = None,
        classes: Collection[str] | None = None,
        tile: int | None = None,
    ) -> Iterator[Detections | UserError]:
        """A result for each image, in order and in constant memory.

        An unreadable image gives its error in place of a result, and the rest go on.
        """
        return self._stream(images, self._request(threshold, iou, classes, tile))

    def stream_for_scoring(
        self, images: Iterable[ImageLike], tile: int | None = None
    ) -> Iterator[Detections]:
        """As `stream`, with scoring's thresholds and every class of a box. Errors are raised."""
        request = self._request(None, None, None, tile)._replace(settings=SCORING)
        return map(_or_raise, self._stream(images, request))

    @property
    def is_exported(self) -> bool:
        """If so, it has no `model`, `network`, `variables`, `predictions` or `confidence_map`."""
        return not hasattr(self.engine, "model")

    @property
    def model(self) -> "Model":
        return self._jax_engine().model

    @property
    def network(self) -> "Network":
        return self._jax_engine().network

    @property
    def variables(self) -> "Variables":
        return self._jax_engine().variables

    def predictions(self, image: ImageLike) -> np.ndarray:
        """The network's grid for one image, (S, S, channels)."""
        return self._jax_engine().predictions(read_square(snapshot(image), self.image_size)[0])

    def confidence_map(self, image: ImageLike) -> np.ndarray:
        """(S, S): the confidence of each cell's best box."""
        return self._jax_engine().confidence_map(read_square(snapshot(image), self.image_size)[0])

    def _jax_engine(self) -> "JaxEngine":
        if self.is_exported:
            raise UserError("an ONNX file only detects; load the model that it was exported from")
        return self.engine  # type: ignore[return-value]

    def _request(
        self,
        threshold: float | None,
        iou: float | None,
        classes: Collection[str] | None,
        tile: int | None,
    ) -> _Request:
        threshold = self.threshold if threshold is None else threshold
        iou, tile = self.iou if iou is None else iou, self.tile if tile is None else tile
        require_share("detector", threshold=threshold, iou=iou)
        require_tile(tile)
        classes = [classes] if isinstance(classes, str) else classes
        names = set(() if classes is None else classes)
        if unknown := names.difference(self.classes):
            raise UserError(
                f"the model has no class {min(map(str, unknown))!r}; "
                f"it has {', '.join(self.classes)}"
            )
        wanted = None if classes is None else np.array([name in names for name in self.classes])
        return _Request(Settings(float(threshold), float(iou)), wanted, tile)

    def _stream(self, images: Iterable[Any], request: _Request) -> Iterator[Detections | UserError]:
        is_one = isinstance(images, str | bytes | bytearray | os.PathLike | Image.Image)
        if is_one or getattr(images, "ndim", 0) == 3:
            raise UserError(
                f"stream takes an iterable of images, not one {type(images).__name__}. For one "
                "image, call the detector. For a folder, give sorted(Path(folder).glob('*.jpg'))."
            )
        views = stream_views(images, self.image_size, request.tile, self.engine.images_per_call)
        return self._results(views, request)

    def _results(
        self, views: Iterable[View], request: _Request
    ) -> Iterator[Detections | UserError]:
        engine = self.engine
        size = engine.tiles_per_call if request.tile else engine.images_per_call
        batches = view_batches(views, size)
        done = ordered_map(partial(self._run, request=request), batches, engine.calls_at_once)
        return self._gather((outcome for batch in done for outcome in batch), request)

    def _run(self, views: Sequence[View], request: _Request) -> list[tuple[View, Any]]:
        """Each view with its rows, as from `Engine.detect`."""
        settings = request.settings
        if request.tile and settings != SCORING:  # a faint part may complete a box that is cut
            settings = settings._replace(threshold=settings.threshold / 2)
        squares = [view.pixels for view in views if view.pixels is not None]
        if request.tile:
            squares = [read_square(pixels, self.image_size)[0] for pixels in squares]
        rows = iter(self.engine.detect(squares, settings) if squares else ())
        return [(view, None if view.pixels is None else next(rows)) for view in views]

    def _gather(
        self, outcomes: Iterable[tuple[View, Any]], request: _Request
    ) -> Iterator[Detections | UserError]:
        found = []
        for (item, *_), rows in outcomes:
            if isinstance(item, UserError):
                yield item
                continue
            found.append(rows)
            if len(found) == len(item.windows):
                yield self._detections(item, found, request)
                found = []

    def _detections(self, item: Input, found: list[np.ndarray], request: _Request) -> Detections:
        if len(found) > 1:
            rows = merge_windows(np.array(item.windows), found)
        else:
            rows = found[0] * np.array((*item.size, *item.size, 1, 1), np.float32)
        if request.tile:
            rows = rows[rows[:, 4] > request.settings.threshold]
        if request.wanted is not None:
            rows = rows[request.wanted[rows[:, 5].astype(np.int32)]]
        columns = rows[:, :4].copy(), rows[:, 4].copy(), rows[:, 5].astype(np.int32)
        return Detections(*columns, item.size, self.classes, item.source)


def is_onnx(source: str | os.PathLike[str]) -> bool:
    """Whether `Detector.load` takes this for an ONNX file."""
    return os.fspath(source).lower().endswith(".onnx") and not os.path.isdir(source)


def _or_raise(found: Detections | UserError) -> Detections:
    if isinstance(found, UserError):
        raise found
    return found
