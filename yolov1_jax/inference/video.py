"""Frames and their times, from a video file, a camera or a stream."""

import contextlib
import itertools
import logging
import math
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any, NamedTuple

import cv2
import numpy as np

from yolov1_jax.data.images import IMAGE_SUFFIXES
from yolov1_jax.data.names import suffix
from yolov1_jax.errors import UserError
from yolov1_jax.inference.containers import ends_in_zeros, is_cut_short, track_seconds
from yolov1_jax.inference.sources import VIDEO_SUFFIXES, Source

logger = logging.getLogger(__name__)
_USUAL_RATE = 25.0
_TIMEOUTS = (cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, 10_000, cv2.CAP_PROP_READ_TIMEOUT_MSEC, 5_000)
_SECONDS_BETWEEN_ATTEMPTS = 0.5
_SECONDS_FOR_A_CAMERA_TO_RETURN = 5
# A failed read is a damaged frame or the end, which only further reads tell apart.
_FAILURES_AT_THE_END = 1000
_LAST_FRAME_SECONDS = 0.25  # for which it may be shown

# FFmpeg's own messages can hold an address with its password.
os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")


class Frame(NamedTuple):
    number: int  # from 0. Those that a live source dropped are counted.
    time: float  # in seconds from the start
    pixels: np.ndarray  # upright RGB


class VideoReader:
    """An iterable of frames, and a context that frees the source. An error may come last."""

    def __init__(self, source: Source, is_stopped: Callable[[], bool]) -> None:
        self._source, self._is_stopped = source, is_stopped
        self._resources = contextlib.ExitStack()
        is_web = source.kind == "stream" and source.path.startswith("http")
        self._suffix = suffix(source.path.partition("?")[0] if is_web else source.path)
        self._file, self._is_cut = source.address if source.kind == "video" else None, False
        if is_web and self._suffix in VIDEO_SUFFIXES:
            self._download()
        self._capture = capture = _open(source, self._file)
        self.is_open = capture.isOpened()
        rate = capture.get(cv2.CAP_PROP_FPS)
        self.rate = rate if 0 < rate <= 1000 else _USUAL_RATE
        self._stated_frames = capture.get(cv2.CAP_PROP_FRAME_COUNT)
        has_end = is_web and (self._stated_frames > 0 or self._suffix in IMAGE_SUFFIXES)
        self.is_live = not (self._file or has_end)
        sides = [max(1, int(capture.get(p))) for p in (cv2.CAP_PROP_SAR_NUM, cv2.CAP_PROP_SAR_DEN)]
        is_turned = capture.get(cv2.CAP_PROP_ORIENTATION_META) % 180 == 90
        self.pixel_shape = Fraction(*(sides[::-1] if is_turned else sides))
        self.height = self.width = 0  # of the frame that was given last

        self._closing = threading.Event()
        self._receiver = threading.Thread(target=self._receive)
        self._arrival = threading.Condition()
        self._newest: Frame | None = None

    def __enter__(self) -> "VideoReader":
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        if self._receiver.ident:
            self._receiver.join()
        self._capture.release()
        self._resources.close()

    def _download(self) -> None:
        from yolov1_jax.inference.download import download  # slow to import

        folder = self._resources.enter_context(tempfile.TemporaryDirectory(prefix="yolov1-"))
        copy = os.path.join(folder, f"video{self._suffix}")
        if (is_whole := download(self._source.address, copy, self._is_stopped)) is not None:
            self._file, self._is_cut = copy, not is_whole

    def __iter__(self) -> Iterator[Frame | UserError]:
        for frame in self._newest_frames() if self.is_live else self._all_frames():
            if isinstance(frame, Frame):
                self.height, self.width = frame.pixels.shape[:2]
            yield frame

    def _all_frames(self) -> Iterator[Frame | UserError]:
        count, seconds, failures, is_damaged = 0, -math.inf, 0, self._is_cut
        while failures < _FAILURES_AT_THE_END:
            if self._is_stopped():
                return
            asked = time.monotonic()
            works, pixels = self._capture.read()
            if not works:
                if not self._file and time.monotonic() > asked + 1:  # it stalled
                    break
                failures += 1
                continue
            is_damaged, failures = is_damaged or failures > 0, 0
            stated = max(0.0, self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000)
            seconds = stated if stated > seconds else seconds + 1 / self.rate
            yield Frame(count, seconds, cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB, dst=pixels))
            count += 1
        if fault := self._fault(count, seconds, is_damaged):
            yield fault

    def _fault(self, count: int, seconds: float, is_damaged: bool) -> UserError | None:
        path, stated = self._source.path, self._stated_frames
        if not count and not self._file:
            return UserError(f"{path}: the video cannot be read from this server. Download it.")
        if not count:
            return UserError(f"{path}: the file is empty, damaged or not a video. Save it as MP4.")
        is_short = max(count, seconds * self.rate + 1) + 2 < stated
        total = f" of {stated:,.0f}" if count < stated else ""
        cause = f"{path}: only {count:,}{total} frames can be read"
        is_doubtful = is_short
        if (file := self._file) and os.path.isfile(file):
            is_damaged |= is_cut_short(file)
            is_damaged |= is_short and (self._suffix == ".avi" or ends_in_zeros(file))
            # Other containers count the frames of a trim, or the length of their sound.
            ends = track_seconds(file)
            is_doubtful &= bool(ends) and min(ends) > seconds + _LAST_FRAME_SECONDS
        if is_damaged:
            return UserError(f"{cause}. The video is cut short or damaged; copy it again.")
        if is_doubtful:
            logger.warning("%s. It is cut short or damaged, unless its sound lasts longer.", cause)
        return None

    def _newest_frames(self) -> Iterator[Frame | UserError]:
        """Whatever arrives while the caller is busy is dropped, all but the last."""
        self._receiver.start()
        count = 0
        while not self._is_stopped():
            has_ended = not self._receiver.is_alive()
            with self._arrival:
                self._arrival.wait_for(lambda: self._newest or has_ended, timeout=0.1)  # noqa: B023
                frame, self._newest = self._newest, None
            if frame:
                count = frame.number + 1
                yield frame._replace(pixels=cv2.cvtColor(frame.pixels, cv2.COLOR_BGR2RGB))
            elif has_ended:
                yield self._silence(count)
                return

    def _silence(self, count: int) -> UserError:
        state = f"stopped after {count:,} frames" if count else "gives no frames"
        remedy = {
            "camera": "Check that it is connected and free.",
            "stream": "Check the address, the certificate and the password (# is %23, / is %2F).",
        }[self._source.kind]
        return UserError(f"{self._source.path}: the {self._source.kind} {state}. {remedy}")

    def _receive(self) -> None:
        """Times are those of arrival, because a stream's own start again after each break."""
        start = seconds = None
        for number in itertools.count():
            works, read = self._capture.read()
            pixels = read if works else self._reconnect() if number else None
            if pixels is None:
                return
            start = start or time.monotonic()
            seconds = 0.0 if seconds is None else max(time.monotonic() - start, seconds + 0.001)
            with self._arrival:
                self._newest = Frame(number, seconds, pixels)
                self._arrival.notify()
            if self._closing.is_set():
                return

    def _reconnect(self) -> np.ndarray | None:
        """The first frame after a break. A stream is waited for until the user stops."""
        logger.warning("%s: the connection broke. Reconnecting.", self._source.path)
        patience = _SECONDS_FOR_A_CAMERA_TO_RETURN if self._source.kind == "camera" else math.inf
        deadline = time.monotonic() + patience
        self._capture.release()
        while not self._closing.wait(_SECONDS_BETWEEN_ATTEMPTS) and time.monotonic() < deadline:
            self._capture = _open(self._source)
            works, pixels = self._capture.read()
            if works:
                logger.warning("%s: connected again.", self._source.path)
                return pixels
            self._capture.release()
        return None


def _open(source: Source, file: str | None = None) -> cv2.VideoCapture:
    with opencv_silenced():
        if source.kind == "camera":
            return cv2.VideoCapture(source.camera_number)
        if file:
            return cv2.VideoCapture(native_path(file), cv2.CAP_FFMPEG)
        # Each further thread of the decoder would hold back a frame.
        settings = (*_TIMEOUTS, cv2.CAP_PROP_N_THREADS, 2)
        return cv2.VideoCapture(source.address, cv2.CAP_FFMPEG, settings)


@contextlib.contextmanager
def opencv_silenced() -> Iterator[None]:
    """Its warnings name no cause, and can hold a password. Ours follow."""
    before = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    try:
        yield
    finally:
        cv2.utils.logging.setLogLevel(before)


def native_path(path: str) -> Any:
    """Absolute, or FFmpeg may take it for a URL. Bytes, as OpenCV crashes on undecodable names."""
    return os.fsencode(os.path.abspath(path))
