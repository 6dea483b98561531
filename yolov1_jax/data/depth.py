"""Pixels of more than 8 bits, as scientific, thermal and industrial cameras save them."""

import re
from typing import IO

import cv2
import numpy as np
from PIL import Image, TiffImagePlugin

# What white can be. Cameras of 10 to 14 bits store them in the low end of 16.
_FULL_SCALES = (1, 2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
_PNG_DEPTH_AND_KIND = slice(24, 26)
_PNG_DEEP_COLOUR = (b"\x10\x02", b"\x10\x04", b"\x10\x06")
_PPM_DEEP_COLOUR = re.compile(rb"P6\s+\d+\s+\d+\s+65535\s")
_JP2_DEEP_COLOUR = re.compile(rb"(?s)ihdr.{8}\x00[\x03\x04]\x0f")  # channels, and bits less one
_TIFF_FLOAT = 3


def to_eight_bits(pixels: np.ndarray) -> np.ndarray:
    """Scaled from the first full scale that holds them, or stretched if they fill none."""
    pixels = np.nan_to_num(pixels.astype(np.float32), copy=False, posinf=0, neginf=0)
    black, white = min(float(pixels.min()), 0), float(pixels.max())
    if not black:
        white = next((full for full in _FULL_SCALES if full / 4 <= white <= full), white)
    scale = 255 / (white - black or 1)
    return cv2.convertScaleAbs(pixels, alpha=scale, beta=-black * scale)


def has_deep_colour(image: Image.Image, file: IO[bytes]) -> bool:
    """Whether Pillow would keep only the high byte of each channel."""
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        return image.mode in ("RGB", "RGBA") and 16 in image.tag_v2[TiffImagePlugin.BITSPERSAMPLE]
    file.seek(0)
    start = file.read(256)
    if image.format == "PPM":
        return _PPM_DEEP_COLOUR.match(re.sub(rb"#.*", b"", start)) is not None
    if image.format == "JPEG2000":
        return _JP2_DEEP_COLOUR.search(start) is not None
    return image.format == "PNG" and start[_PNG_DEPTH_AND_KIND] in _PNG_DEEP_COLOUR


def float_tiff_size(file: IO[bytes]) -> tuple[int, int] | None:
    """From the tags alone, because Pillow opens no TIFF of floats in colour or in 64 bits."""
    file.seek(0)
    start = file.read(8)
    if len(start) < 8 or start[:4] not in (b"II*\0", b"MM\0*"):
        return None
    tags = TiffImagePlugin.ImageFileDirectory_v2(start)
    file.seek(tags.next)
    tags.load(file)
    if _TIFF_FLOAT not in tags.get(TiffImagePlugin.SAMPLEFORMAT, ()):
        return None
    return tags.get(TiffImagePlugin.IMAGEWIDTH, 0), tags.get(TiffImagePlugin.IMAGELENGTH, 0)


def decode_deep(file: IO[bytes], page: int = 0) -> Image.Image:
    """With OpenCV, which keeps every bit."""
    file.seek(0)
    encoded = np.frombuffer(file.read(), np.uint8)
    _, pages = cv2.imdecodemulti(encoded, cv2.IMREAD_UNCHANGED, range=(page, page + 1))
    if not pages:
        raise ValueError("its pixels are damaged, or stored in an unusual way")
    [pixels] = pages
    if pixels.ndim == 2:
        return Image.fromarray(to_eight_bits(pixels))
    parts = [pixels[..., 2::-1], pixels[..., 3:]]  # alpha has a scale of its own
    return Image.fromarray(np.dstack([to_eight_bits(part) for part in parts if part.size]))
