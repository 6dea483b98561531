"""Images as upright RGB arrays: the one way in, for training and for prediction."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import cv2
import numpy as np
from PIL import Image

from yolov1_jax.data.records import ImageSource
from yolov1_jax.errors import UserError

MAX_PIXELS = 150_000_000
IMAGE_SUFFIXES = frozenset(
    ".avif .bmp .gif .jfif .jp2 .jpe .jpeg .jpg .mpo .pgm .png .ppm .tif .tiff .webp".split()  # noqa: SIM905
)
# Named, because Pillow would hand some other formats to an outside interpreter.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "JPEG2000", "AVIF")
_ORIENTATION_TAG = 0x0112
_CLOSING_BYTES = {b"\xff\xd8": b"\xff\xd9", b"\x89P": b"IEND\xaeB`\x82"}

ImageLike: TypeAlias = ImageSource | str | Path | Image.Image | np.ndarray


@dataclass(frozen=True)
class ImageFile:
    """An image on disk."""

    path: str | Path

    def __str__(self) -> str:
        return str(self.path)

    def read_bytes(self) -> bytes:
        return Path(self.path).read_bytes()

    def fingerprint(self) -> str:
        status = os.stat(self.path)
        # The change time catches an edit by a tool that puts the modification time back.
        times = f"{status.st_mtime_ns}:{status.st_ctime_ns}"
        return f"{os.path.abspath(self.path)!r}:{status.st_size}:{times}"


@dataclass(frozen=True)
class Header:
    """An image's size as stored, and how EXIF makes it upright: transpose, then mirror."""

    stored_size: tuple[int, int]
    orientation: int = 1

    @property
    def transposed(self) -> bool:
        return self.orientation in (5, 6, 7, 8)

    @property
    def mirrored_x(self) -> bool:
        return self.orientation in (2, 3, 6, 7)

    @property
    def mirrored_y(self) -> bool:
        return self.orientation in (3, 4, 7, 8)

    @property
    def size(self) -> tuple[int, int]:
        """The upright (width, height)."""
        return self.stored_size[::-1] if self.transposed else self.stored_size


def read_header(source: ImageSource | str | Path) -> Header:
    """Size and orientation, without decoding any pixels."""
    with _open(source) as image:
        return _header(image)


def refuse_if_truncated(path: Path) -> None:
    """Decode a JPEG or PNG only if it lacks its closing bytes. Other formats have none."""
    with path.open("rb") as file:
        start = file.read(2)
        file.seek(max(0, file.seek(0, os.SEEK_END) - 8))
        if not file.read().endswith(_CLOSING_BYTES.get(start, b"")):
            read_image(path, at_least=1)


def read_image(
    source: ImageLike, at_least: int | None = None
) -> tuple[np.ndarray, tuple[int, int]]:
    """The upright RGB uint8 array, and the upright (width, height) of the full image.

    With `at_least`, a big JPEG is decoded at a reduced scale that keeps both sides that long.
    """
    pixels, header = _decode(source, at_least)
    return _turn_upright(pixels, header), header.size


def read_square(source: ImageLike, size: int) -> tuple[np.ndarray, tuple[int, int]]:
    """The network's input, stretched to (size, size, 3), and the full image's (width, height)."""
    pixels, header = _decode(source, size)
    return _turn_upright(_stretch(pixels, size), header), header.size


def _stretch(pixels: np.ndarray, size: int) -> np.ndarray:
    # Bilinear sampling skips pixels when it shrinks more than twofold, so average pairs first.
    while max(pixels.shape[:2]) >= 2 * size:
        fy, fx = (0.5 if side >= 2 * size else 1.0 for side in pixels.shape[:2])
        pixels = cv2.resize(pixels, None, fx=fx, fy=fy, interpolation=cv2.INTER_AREA)
    if pixels.shape[:2] == (size, size):
        return pixels
    return cv2.resize(pixels, (size, size), interpolation=cv2.INTER_LINEAR)


def _turn_upright(pixels: np.ndarray, header: Header) -> np.ndarray:
    if header.transposed:
        pixels = cv2.transpose(pixels)
    if header.mirrored_x:
        pixels = cv2.flip(pixels, 1)
    if header.mirrored_y:
        pixels = cv2.flip(pixels, 0)
    return pixels


def _decode(source: ImageLike, at_least: int | None) -> tuple[np.ndarray, Header]:
    if isinstance(source, np.ndarray):
        if source.dtype != np.uint8 or source.shape[2:] != (3,) or not source.size:
            raise UserError(
                f"An image array must be RGB uint8 with shape (height, width, 3), "
                f"but this one is {source.dtype} with shape {source.shape}."
            )
        return source, Header((source.shape[1], source.shape[0]))
    if not (isinstance(source, str | Image.Image) or hasattr(source, "read_bytes")):
        raise UserError(
            f"An image must be a path, a PIL image or a NumPy array, not {type(source).__name__}."
        )
    with _open(source) as image:
        header = _header(image)
        if at_least and image is not source:  # a caller's own PIL image is left as it is
            image.draft(None, (at_least, at_least))
        return _to_rgb(image), header


@contextmanager
def _open(source: ImageSource | str | Path | Image.Image) -> Iterator[Image.Image]:
    """Open an image. Whatever goes wrong while it is open is reported under its name."""
    path = source.path if isinstance(source, ImageFile) else source
    try:
        if isinstance(path, Image.Image):
            yield path
        else:
            file = path if isinstance(path, str | Path) else io.BytesIO(path.read_bytes())
            with Image.open(file, formats=_FORMATS) as image:
                yield image
    except Image.DecompressionBombError as error:
        raise UserError(
            f"{source}: the image is past the limit of {MAX_PIXELS:,} pixels. Shrink or tile it."
        ) from error
    except Image.UnidentifiedImageError as error:
        raise UserError(
            f"{source}: the file is empty, damaged or not an image. Save it again as JPEG or PNG."
        ) from error
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(
            f"{source}: the image cannot be read ({cause}). Replace or remove it."
        ) from error


def _header(image: Image.Image) -> Header:
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    if image.format == "TIFF":  # Pillow turns these itself
        return Header(image.size)
    try:
        # The base class's method, because PNG's own decodes the whole image.
        orientation = Image.Image.getexif(image).get(_ORIENTATION_TAG, 1)
    except Exception:  # viewers show an image with broken EXIF as it is stored
        orientation = 1
    return Header(image.size, orientation)


def _to_rgb(image: Image.Image) -> np.ndarray:
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip at 255
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
