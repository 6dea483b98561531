"""Images as upright RGB arrays: the one way in, for training and for prediction."""

import io
import itertools
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Protocol, TypeAlias

import cv2
import numpy as np
from PIL import Image
from PIL import ImageFile as PillowFile

from yolov1_jax.data import depth
from yolov1_jax.errors import UserError

MAX_PIXELS = 150_000_000
HEIF_SUFFIXES = frozenset({".heic", ".heif", ".hif"})
IMAGE_SUFFIXES = HEIF_SUFFIXES.union(
    ".avif .bmp .gif .jfif .jp2 .jpe .jpeg .jpg .mpo .pgm .png .ppm .tif .tiff .webp".split()  # noqa: SIM905
)
# Named, because Pillow would hand some other formats to an outside interpreter.
_FORMATS: tuple[str, ...] = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "JPEG2000", "AVIF")
_ORIENTATION_TAG = 0x0112
_SUBFILE_TYPE_TAG, _THUMBNAIL_OR_MASK = 254, 0b101
_CLOSING_BYTES = {b"\xff\xd8": b"\xff\xd9", b"\x89P": b"IEND\xaeB`\x82"}


class ImageSource(Protocol):
    """An encoded image that can be read from any thread. `str()` names it for the user."""

    def read_bytes(self) -> bytes: ...

    def fingerprint(self) -> str:
        """Text that changes when the image does, and is cheap to get."""
        ...


Encoded: TypeAlias = ImageSource | str | Path | bytes | bytearray | memoryview
ImageLike: TypeAlias = Encoded | Image.Image | np.ndarray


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


def read_header(source: Encoded) -> Header:
    """Size and orientation, without decoding any pixels."""
    with open_image(source) as image:
        return _header(image)


def inspect_file(path: Path) -> tuple[Header, str | None, bool]:
    """The header, Pillow's name for the format, and whether more pages or frames follow the first.

    A JPEG or PNG is decoded only if it lacks its closing bytes. Other formats have none.
    """
    with open_image(path) as image, path.open("rb") as file:
        start = file.read(2)
        file.seek(max(0, file.seek(0, os.SEEK_END) - 8))
        header = _header(image)
        if not file.read().endswith(_CLOSING_BYTES.get(start, b"")):
            image.draft(None, (1, 1))
            image.load()
        return header, image.format, has_more_pages(image)


def turn_pages(image: Image.Image) -> Iterator[Image.Image]:
    """The open image, set to each of its pages or frames in turn."""
    yield image
    if image.format == "MPO":  # what else a phone's photo holds is a preview or a depth map
        return
    for index in itertools.count(1):
        try:
            with warnings.catch_warnings():  # Pillow only warns of a list of pages that is cut
                warnings.filterwarnings("error", "Corrupt EXIF data")
                image.seek(index)
        except EOFError:
            return
        except (UserWarning, TypeError, KeyError, IndexError) as error:
            raise OSError(f"it is cut short or damaged after page {index}") from error
        if not getattr(image, "tag_v2", {}).get(_SUBFILE_TYPE_TAG, 0) & _THUMBNAIL_OR_MASK:
            yield image


def has_more_pages(image: Image.Image) -> bool:
    """If so, `image` is left at its second."""
    return len(list(itertools.islice(turn_pages(image), 2))) > 1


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
    if pixels.strides[2] < 0:  # `frame[..., ::-1]`, which OpenCV would first copy byte by byte
        return cv2.cvtColor(_stretch(pixels[..., ::-1], size), cv2.COLOR_BGR2RGB)
    # Bilinear sampling skips pixels when it shrinks more than twofold. Halving averages pairs.
    while max(pixels.shape[:2]) > 2 * size:
        fy, fx = (0.5 if side >= 2 * size else 1.0 for side in pixels.shape[:2])
        pixels = cv2.resize(pixels, None, fx=fx, fy=fy, interpolation=cv2.INTER_LINEAR)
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
    with open_image(source) as image:
        header = _header(image)
        if at_least and image is not source:  # a caller's own PIL image is left as it is
            image.draft(None, (at_least, at_least))
        pixels = _to_rgb(image)
        # A PIL image is one page, and a dataset has already said which page it holds.
        is_whole_file = not isinstance(source, Image.Image | ImageFile)
        if is_whole_file and image.format == "TIFF" and has_more_pages(image):
            raise UserError(
                f"{_name(source)}: the TIFF has several pages. Give them one by one, as "
                "PIL.ImageSequence.Iterator does, or run `yolov1 predict` on the file."
            )
        return pixels, header


@contextmanager
def open_image(source: Encoded | Image.Image) -> Iterator[Image.Image]:
    """Whatever goes wrong while the image is open is reported under its name."""
    name = _name(source)
    try:
        if isinstance(source, Image.Image):
            yield source
        else:
            with _open_file(source) as file, _identify(file) as image:
                yield image
    except UserError:
        raise
    except Image.DecompressionBombError as error:
        raise UserError(
            f"{name}: the image is past the limit of {MAX_PIXELS:,} pixels. Shrink or tile it."
        ) from error
    except Image.UnidentifiedImageError as error:
        raise UserError(
            f"{name}: the file is empty, damaged or not an image. Save it again as JPEG or PNG."
        ) from error
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError, cv2.error) as error:
        cause = getattr(error, "strerror", None) or str(error).strip()
        raise UserError(
            f"{name}: the image cannot be read ({cause}). Replace or remove it."
        ) from error


def _name(source: object) -> object:
    return "The bytes given" if isinstance(source, bytes | bytearray | memoryview) else source


def _open_file(source: Encoded) -> IO[bytes]:
    if isinstance(source, str | Path | ImageFile):
        return open(str(source), "rb")
    if isinstance(source, bytes | bytearray | memoryview):
        return io.BytesIO(source)
    if hasattr(source, "read_bytes"):
        return io.BytesIO(source.read_bytes())
    raise UserError(
        "An image must be a path, a file's bytes, a PIL image or a NumPy array, "
        f"not {type(source).__name__}."
    )


def _identify(file: IO[bytes]) -> Image.Image:
    formats, start = _FORMATS, file.read(8)
    if start.startswith(b"%PDF"):
        raise ValueError("it is a PDF, whose pages only `yolov1 predict` reads")
    if start.endswith(b"ftyp"):
        import pi_heif  # only now, so that other images do not wait for its libraries

        pi_heif.register_heif_opener()
        formats += ("HEIF",)
    try:
        return Image.open(file, formats=formats)
    except Image.UnidentifiedImageError:
        if not (size := depth.float_tiff_size(file)):
            raise
        _require_within_limit(*size)
        return depth.decode_deep(file)


def _require_within_limit(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise Image.DecompressionBombError


def _header(image: Image.Image) -> Header:
    _require_within_limit(*image.size)
    if image.format == "TIFF":  # Pillow turns these itself
        return Header(image.size)
    try:
        # The base class's method, because PNG's own decodes the whole image.
        orientation = Image.Image.getexif(image).get(_ORIENTATION_TAG, 1)
    except Exception:  # viewers show an image with broken EXIF as it is stored
        orientation = 1
    return Header(image.size, orientation)


def _to_rgb(image: Image.Image) -> np.ndarray:
    file = isinstance(image, PillowFile.ImageFile) and image.tile and image.fp  # not yet decoded
    if image.mode.startswith(("I", "F")):  # `convert` would clip them at 255
        image = Image.fromarray(depth.to_eight_bits(np.asarray(image)))
    elif file and depth.has_deep_colour(image, file):
        image = depth.decode_deep(file, image.tell())
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
