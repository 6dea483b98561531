"""Frames from a video file or a camera, and frames into an MP4 file."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from yolov1_jax.errors import UserError
from yolov1_jax.inference.sources import Source

_USUAL_RATE = 25.0
# Containers only estimate their length, so a video may end this early and still be whole.
_WHOLE_SHARE = 0.9


class VideoReader:
    """An iterable of RGB frames, and a context that frees the file or camera."""

    def __init__(self, source: Source) -> None:
        self._source = source
        if source.kind == "camera":
            self._capture = cv2.VideoCapture(source.camera_number)
            self._capture.set(cv2.CAP_PROP_BUFFERSIZE, 1)  # the newest frame, not a queue
        else:
            self._capture = cv2.VideoCapture(_native(source.path))
        stated = self._capture.get(cv2.CAP_PROP_FPS)
        self.rate = stated if 0 < stated <= 1000 else _USUAL_RATE
        self._frames, self._seconds = 0, 0.0

    def __enter__(self) -> "VideoReader":
        return self

    def __exit__(self, *_: object) -> None:
        self._capture.release()

    def __iter__(self) -> Iterator[np.ndarray]:
        while (read := self._capture.read())[0]:
            self._frames += 1
            self._seconds = self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            yield cv2.cvtColor(read[1], cv2.COLOR_BGR2RGB)

    def fault(self) -> UserError | None:
        """Why the frames ended, if that was too soon."""
        path, stated = self._source.path, self._capture.get(cv2.CAP_PROP_FRAME_COUNT)
        if self._source.kind == "camera":
            state = f"stopped after {self._frames:,} frames" if self._frames else "gives no frames"
            return UserError(f"{path}: the camera {state}. Check that it is connected and free.")
        if not self._frames:
            return UserError(f"{path}: the file is empty, damaged or not a video. Save it as MP4.")
        if max(self._frames, self._seconds * self.rate) + 1 < _WHOLE_SHARE * stated:
            return UserError(
                f"{path}: only {self._frames:,} of {stated:,.0f} frames can be read. "
                "The file is cut short or damaged; copy it again."
            )
        return None


class VideoWriter:
    """An MP4 file, which is whole after `close`."""

    def __init__(self, path: Path, rate: float, size: tuple[int, int]) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        self._writer = cv2.VideoWriter(_native(path), cv2.VideoWriter.fourcc(*"mp4v"), rate, size)
        if not self._writer.isOpened():
            raise UserError(
                f"{path}: a {size[0]}×{size[1]} video cannot be written here. "
                "Choose another --out, or pass --no-pictures."
            )

    def write(self, frame: np.ndarray) -> None:
        self._writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))

    def close(self) -> None:
        self._writer.release()


def _native(path: str | Path) -> Any:
    """Absolute, or FFmpeg may take it for a URL. Bytes, as OpenCV crashes on undecodable names."""
    return os.fsencode(os.path.abspath(path))
