"""An image as it is now, safe from a caller who goes on to reuse its buffer, object or file."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from yolov1_jax.data.images import read_header, read_image


@dataclass(frozen=True)
class _FileContent:
    """An `ImageSource` that stands for its path."""

    path: str
    content: bytes = field(repr=False)

    def __str__(self) -> str:
        return self.path

    __fspath__ = fingerprint = __str__

    def read_bytes(self) -> bytes:
        return self.content


def snapshot(image: Any) -> Any:
    """Decoding a file is left for later, and so is refusing what is no image."""
    if isinstance(image, Image.Image):
        return read_image(image)[0]
    if isinstance(image, bytearray | memoryview):
        return bytes(image)
    if isinstance(image, str | Path) and os.path.isfile(image):  # a pipe can be read only once
        read_header(image)  # so that a huge file of another kind is refused, not read
        return _FileContent(os.fspath(image), Path(image).read_bytes())
    if not hasattr(image, "__array__"):
        return image
    pixels = np.asarray(image)
    if pixels.ndim and pixels.strides[-1] < 0:  # `frame[..., ::-1]` would go byte by byte
        return pixels[..., ::-1].copy()[..., ::-1]
    return pixels.copy()
