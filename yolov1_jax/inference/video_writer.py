"""Frames into an MP4 file: H.264 with the `video` extra, and MPEG-4 part 2 without it."""

import contextlib
import errno
import importlib.util
import logging
import os
from collections.abc import Callable, Iterator
from fractions import Fraction

import cv2
import numpy as np

from yolov1_jax.inference.containers import is_cut_short
from yolov1_jax.inference.video import Frame, VideoReader, native_path, opencv_silenced

logger = logging.getLogger(__name__)
AddFrame = Callable[[Frame], None]
_TICK = Fraction(1, 90_000)  # seconds
_BT601 = 6  # FFmpeg's number for the colour matrix that OpenCV converts with
# Without B-frames, packets leave the encoder in the order in which they are shown.
_X264 = {"preset": "superfast", "crf": "22", "bf": "0"}


def writing_video(path: str, like: VideoReader) -> contextlib.AbstractContextManager[AddFrame]:
    """Gives a function that adds a frame. Any failure, at the end too, is an OSError."""
    size = (like.width + like.width % 2, like.height + like.height % 2)
    if _has_pyav():
        return _writing_h264(path, size, like)
    logger.info("For video that browsers play, install the `video` extra, which writes H.264.")
    return _writing_mpeg4(path, size, like.rate)


def _has_pyav() -> bool:
    """It is an extra because its wheels bundle x264, which is under the GPL."""
    return importlib.util.find_spec("av") is not None


@contextlib.contextmanager
def _writing_h264(path: str, size: tuple[int, int], like: VideoReader) -> Iterator[AddFrame]:
    import av

    previous: int | None = None
    step = round(1 / like.rate / _TICK)

    def add(frame: Frame) -> None:
        nonlocal previous, step
        planes: np.ndarray = cv2.cvtColor(_fitted(frame.pixels, size), cv2.COLOR_RGB2YUV_I420)
        image = av.VideoFrame.from_ndarray(planes, format="yuv420p")
        image.pts = ticks = round(frame.time / _TICK)
        if previous is not None:
            image.pts = ticks = max(ticks, previous + 1)
            step = min(step, ticks - previous)
        previous = ticks
        store(image)

    def store(image: av.VideoFrame | None) -> None:
        with reporting():
            for packet in stream.encode(image):
                packet.duration = step  # which counts only for the last
                file.mux(packet)

    @contextlib.contextmanager
    def reporting() -> Iterator[None]:
        try:
            yield
        except av.FFmpegError as error:
            raise OSError(error.errno, error.strerror) from error

    options = {"movflags": "+faststart"}  # a browser can start before it has the whole file
    with reporting(), av.open(os.path.abspath(path), "w", "mp4", options) as file:
        stream = file.add_stream("libx264", Fraction(like.rate).limit_denominator(1001), _X264)
        assert isinstance(stream, av.VideoStream)
        codec = stream.codec_context
        codec.width, codec.height = size
        codec.pix_fmt, codec.colorspace, codec.time_base = "yuv420p", _BT601, _TICK
        codec.sample_aspect_ratio, codec.thread_type = like.pixel_shape, "FRAME"
        yield add
        store(None)
    _require_whole(path)


@contextlib.contextmanager
def _writing_mpeg4(path: str, size: tuple[int, int], rate: float) -> Iterator[AddFrame]:
    """OpenCV writes at a constant rate, so frames are repeated or left out to keep their times."""
    count = 0
    shown: np.ndarray | None = None

    def add(frame: Frame) -> None:
        nonlocal count, shown
        due = round(frame.time * rate)
        pixels = cv2.cvtColor(_fitted(frame.pixels, size), cv2.COLOR_RGB2BGR)
        with opencv_silenced():
            while count <= due:
                writer.write(pixels if count == due or shown is None else shown)
                count += 1
        shown = pixels

    named = f"{path}.mp4"  # OpenCV takes the format from the name
    with opencv_silenced():
        codec = cv2.VideoWriter.fourcc(*"mp4v")
        writer = cv2.VideoWriter(native_path(named), cv2.CAP_FFMPEG, codec, rate, size)
    try:
        if not writer.isOpened():
            raise OSError(errno.EINVAL, f"MPEG-4 of {size[0]}×{size[1]} pixels cannot be made here")
        yield add
    finally:
        writer.release()
        with contextlib.suppress(FileNotFoundError):
            os.replace(named, path)
    _require_whole(path, count)


def _fitted(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Sides must be even, as colour is stored for squares of four pixels."""
    height, width = pixels.shape[:2]
    if height % 2 or width % 2:
        pixels = cv2.copyMakeBorder(pixels, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
    # A stream may come back from a break with another size.
    return pixels if pixels.shape[1::-1] == size else cv2.resize(pixels, size)


def _require_whole(path: str, frames: int = 1) -> None:
    """Writers can fail in silence, so the file is opened again."""
    with opencv_silenced():
        capture = cv2.VideoCapture(native_path(path), cv2.CAP_FFMPEG)
    stored = capture.get(cv2.CAP_PROP_FRAME_COUNT)
    capture.release()
    if stored < frames or is_cut_short(path):
        raise OSError(errno.EIO, "only part of the video reached the disk")
