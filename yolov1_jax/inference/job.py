"""One pass over the sources: detect, report, draw and save, as a stream."""

import contextlib
import itertools
import logging
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from yolov1_jax.errors import UserError
from yolov1_jax.inference.detections import Detections
from yolov1_jax.inference.detector import Detector
from yolov1_jax.inference.out_folder import OutFolder
from yolov1_jax.inference.sources import Source
from yolov1_jax.inference.video import VideoReader, VideoWriter
from yolov1_jax.inference.writers import FILES, Result, Write, yolo_file
from yolov1_jax.runtime.prefetch import ordered_map
from yolov1_jax.runtime.storage import replacing

logger = logging.getLogger(__name__)
T = TypeVar("T")
_JPEG_QUALITY = 90


def output_names(sources: list[Source], formats: Collection[str], drawn: bool) -> Iterator[str]:
    """The files that a job will write, apart from the labels of frames."""
    yield from (FILES[name] for name in formats)
    if "yolo" in formats:
        yield from map(yolo_file, sources)
    if drawn:
        yield from map(_drawn_name, sources)


@dataclass
class Job:
    detector: Detector
    settings: dict[str, Any]  # the detector's threshold, iou and classes
    writers: Sequence[Write]
    drawings: OutFolder | None
    signals: Sequence[int]  # grows when the user asks to stop
    done: int = 0
    failed: int = 0

    def run(self, sources: Sequence[Source]) -> None:
        """After a signal, nothing more is read, and what is under way is finished."""
        for kind, group in itertools.groupby(sources, lambda source: source.kind):
            if kind == "image":
                self._images(list(group))
            else:
                for source in self._until_stopped(group):
                    self._video(source)

    def fail(self, error: UserError) -> None:
        logger.error("error: %s", error)
        self.failed += 1

    def _images(self, sources: list[Source]) -> None:
        paths = (source.path for source in self._until_stopped(sources))
        found = self.detector.stream(paths, **self.settings)
        results = self._reported((s, None, f) for s, f in zip(sources, found, strict=False))
        for error in ordered_map(self._save_image, results):
            if error:
                self.fail(error)

    def _save_image(self, result: Result) -> UserError | None:
        if not self.drawings:
            return None
        try:
            image = result.found.draw()
        except UserError as error:
            return error
        path = self.drawings.claim(_drawn_name(result.source))
        with replacing(path) as unfinished:
            if path.suffix.lower() == ".png":
                image.save(os.fspath(unfinished), "PNG", compress_level=1)
            else:
                image.save(os.fspath(unfinished), "JPEG", quality=_JPEG_QUALITY)
        return None

    def _video(self, source: Source) -> None:
        with VideoReader(source) as video:
            frames = self._until_stopped(video)
            found: Iterable[Detections | UserError]
            if source.kind == "camera":  # a batch would wait for frames that do not exist yet
                found = (self.detector(frame, **self.settings) for frame in frames)
            else:
                found = self.detector.stream(frames, **self.settings)
            results = self._reported((source, number, f) for number, f in enumerate(found))
            with contextlib.ExitStack() as files:
                writer = None
                for frame in ordered_map(self._draw_frame, results):
                    if self.drawings and frame is not None:
                        if not writer:
                            path = self.drawings.claim(_drawn_name(source))
                            writer = VideoWriter(path, video.rate, (frame.shape[1], len(frame)))
                            files.callback(writer.close)
                        writer.write(frame)
            if not self.signals and (fault := video.fault()):
                self.fail(fault)

    def _draw_frame(self, result: Result) -> np.ndarray | None:
        return np.asarray(result.found.draw()) if self.drawings else None

    def _reported(
        self, outcomes: Iterable[tuple[Source, int | None, Detections | UserError]]
    ) -> Iterator[Result]:
        for source, frame, found in outcomes:
            if isinstance(found, UserError):
                self.fail(found)
                continue
            result = Result(source, frame, found)
            for write in self.writers:
                write(result)
            self.done += 1
            yield result

    def _until_stopped(self, items: Iterable[T]) -> Iterator[T]:
        return itertools.takewhile(lambda _: not self.signals, items)


def _drawn_name(source: Source) -> str:
    if source.kind != "image":
        return f"{source.name}.mp4"
    suffix = os.path.splitext(source.path)[1]
    return source.name + (suffix if suffix.lower() in (".jpg", ".jpeg", ".png") else ".jpg")
