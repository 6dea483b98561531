"""One pass over the sources: detect, report, draw and save, as a stream."""

import collections
import contextlib
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar

import numpy as np

from yolov1_jax.data.images import ImageLike
from yolov1_jax.errors import UserError
from yolov1_jax.inference.detector import Detector
from yolov1_jax.inference.image_files import drawing_name
from yolov1_jax.inference.pages import read_pages
from yolov1_jax.inference.results import Result
from yolov1_jax.inference.sources import Source
from yolov1_jax.inference.video import Frame, VideoReader
from yolov1_jax.inference.video_writer import AddFrame, writing_video
from yolov1_jax.runtime.prefetch import ordered_map

if TYPE_CHECKING:
    from yolov1_jax.inference.out_folder import OutFolder

logger = logging.getLogger(__name__)
T = TypeVar("T")
Item: TypeAlias = tuple[Source, int | None, float | None, ImageLike]  # a result without its boxes


class GrowingFile(Generic[T]):
    """A file that begins with its first item. If it fails, it is given up, and nothing else is."""

    def __init__(
        self,
        writing: contextlib.AbstractContextManager[Callable[[T], object]],
        fail: Callable[[Exception], None],
    ) -> None:
        self._writing, self._fail = writing, fail
        self._write: Callable[[T], object] | None = None
        self._open = contextlib.ExitStack()

    def add(self, item: T) -> None:
        try:
            self._write = self._write or self._open.enter_context(self._writing)
            self._write(item)
        except (UserError, OSError) as error:
            self._write = lambda _: None
            self.close(error)

    def close(self, error: Exception | None = None) -> None:
        try:
            with self._open:
                if error:
                    raise error
        except (UserError, OSError) as failure:
            self._fail(failure)


@dataclass
class Job:
    detector: Detector
    settings: dict[str, Any]  # the detector's threshold, iou, classes and tile
    out: "OutFolder | None"
    signals: Sequence[int]  # grows when the user asks to stop
    listeners: list[Callable[[Result], object]] = field(default_factory=list)
    done: int = 0
    errors: list[str] = field(default_factory=list)
    read: set[str] = field(default_factory=set)  # what the results so far were made from
    _unreadable: set[Source] = field(default_factory=set)

    def run(self, sources: Sequence[Source]) -> None:
        """After a signal, nothing more is read, and what is under way is finished."""
        for kind, group in itertools.groupby(sources, lambda source: source.kind):
            if kind == "image":
                items = ((source, None, None, source.path) for source in self._until_stopped(group))
                for result, _ in self._saved(self._detected(items)):
                    self._remove_outdated(result.source)
                continue
            for source in self._until_stopped(group):
                if kind == "document":
                    self._document(source)
                else:
                    self._video(source, is_last=source is sources[-1])

    def fail(self, error: Exception, unreadable: Source | None = None) -> None:
        message = str(error)
        if isinstance(error, OSError):
            message = (
                f"{error.filename} cannot be written ({error.strerror}). "
                "Any earlier version is kept. Make room for it, or choose another --out."
            )
        logger.error("error: %s", message)
        self.errors.append(message)
        if unreadable:
            self._unreadable.add(unreadable)

    def _document(self, source: Source) -> None:
        def items() -> Iterator[Item]:
            for number, page in enumerate(self._until_stopped(pages), 1):
                if isinstance(page, UserError):
                    self.fail(page, source)
                else:
                    yield source, number, None, page

        with contextlib.closing(read_pages(source.path)) as pages:
            for _ in self._saved(self._detected(items())):
                pass
        self._finish(source)

    def _video(self, source: Source, is_last: bool) -> None:
        def items() -> Iterator[Item]:
            for frame in video:
                if isinstance(frame, UserError):
                    self.fail(frame, source)
                else:
                    yield source, frame.number, frame.time, frame.pixels

        @contextlib.contextmanager
        def writing() -> Iterator[AddFrame]:
            assert self.out
            made_from = {source.in_part}
            with (
                self.out.writing(drawing_name(source), made_from, "drawing") as path,
                writing_video(path, video) as add,
            ):
                yield add
                made_from |= self.read & {source.identity}

        with (
            VideoReader(source, lambda: bool(self.signals)) as video,
            contextlib.closing(GrowingFile(writing(), self.fail)) as file,
        ):
            if video.is_live and video.is_open and not is_last:
                message = "a live source has no end, so give it last, or in a command of its own."
                return self.fail(UserError(f"{source.path}: {message}"))
            for _, drawn in self._saved(self._detected(items(), video.is_live), video.is_live):
                if drawn:
                    file.add(drawn)
            self._finish(source)

    def _detected(self, items: Iterable[Item], is_live: bool = False) -> Iterator[Result]:
        def images() -> Iterator[ImageLike]:
            for item in items:
                waiting.append(item)
                yield item[-1]

        waiting: collections.deque[Item] = collections.deque()
        # Frames that waited for a batch to fill would be old by then.
        singly = (self.detector(image, **self.settings) for image in images())
        for found in singly if is_live else self.detector.stream(images(), **self.settings):
            source, *_ = item = waiting.popleft()
            if isinstance(found, UserError):
                self.fail(found, source)
                continue
            result = Result(*item, found)
            self.read.add(source.identity if source.kind == "image" else source.in_part)
            self.done += 1
            for listener in self.listeners:
                listener(result)
            yield result

    def _saved(
        self, results: Iterable[Result], is_live: bool = False
    ) -> Iterator[tuple[Result, Frame | None]]:
        """Each result once its own files are written, and the frame to add to a video."""
        if not (out := self.out):
            return ((result, None) for result in results)

        def save(result: Result) -> tuple[Result, Frame | None]:
            for error in out.save(result):
                self.fail(error)
            if not out.drawn or result.number is None or result.time is None:
                return result, None
            return result, Frame(result.number, result.time, np.asarray(result.found.draw()))

        return map(save, results) if is_live else ordered_map(save, results)

    def _finish(self, source: Source) -> None:
        if not self.signals and source not in self._unreadable:
            self.read.add(source.identity)
            self._remove_outdated(source)

    def _remove_outdated(self, source: Source) -> None:
        try:
            if self.out:
                self.out.remove_outdated(source)
        except (UserError, OSError) as error:
            self.fail(error)

    def _until_stopped(self, items: Iterable[T]) -> Iterator[T]:
        return itertools.takewhile(lambda _: not self.signals, items)
