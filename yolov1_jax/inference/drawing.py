"""Boxes and captions on images, and images side by side."""

import colorsys
import contextlib
import functools
import logging
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFont

logger = logging.getLogger(__name__)

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

# Pillow looks these up in the font folders of Linux, Windows and macOS.
_SYSTEM_FONTS = (
    "NotoSansCJK-Regular.ttc",
    "NotoSansCJK-VF.ttc",
    "NotoSansSC-Regular.otf",
    "SourceHanSans-Regular.ttc",
    "wqy-microhei.ttc",
    "wqy-zenhei.ttc",
    "DroidSansFallbackFull.ttf",
    "msyh.ttc",
    "simhei.ttf",
    "simsun.ttc",
    "malgun.ttf",
    "PingFang.ttc",
    "Hiragino Sans GB.ttc",
    "STHeiti Medium.ttc",
    "Arial Unicode.ttf",
    "DejaVuSans.ttf",
    "arial.ttf",
)


def draw_boxes(
    pixels: np.ndarray, boxes: ArrayLike, labels: ArrayLike, captions: Sequence[str]
) -> Image.Image:
    """A copy of an RGB uint8 image with `boxes` (N, 4), in its pixels, coloured by label.

    Earlier boxes lie on top, and an empty caption draws none. Lines and text grow with the image.
    """
    image = Image.fromarray(pixels).convert("RGB")
    pen = ImageDraw.Draw(image)
    side = math.sqrt(image.width * image.height)
    line, text_size = max(1, round(side / 200)), max(11, round(side / 28))
    last_pixel = np.tile(image.size, 2) - 1
    corners = np.clip(np.reshape(boxes, (-1, 4)), 0, last_pixel).round().astype(int)
    corners = np.sort(corners.reshape(-1, 2, 2), axis=1).reshape(-1, 4).tolist()
    colours = [label_colour(label) for label in np.asarray(labels, int).tolist()]
    marks = list(zip(corners, colours, captions, strict=True))[::-1]

    for box, colour, _ in marks:
        pen.rectangle(box, outline=colour, width=line)
    for (left, top, _, _), colour, caption in marks:
        if not caption:
            continue
        font = _font(_font_file(caption), text_size)
        _, _, right, bottom = pen.textbbox((0, 0), caption, font=font)
        width, height = right + 2 * line, max(bottom, text_size * 1.2) + line
        x = max(0, min(left, image.width - width))
        y = top - height if top >= height else top
        pen.rectangle((x, y, x + width, y + height), fill=colour)
        is_light = np.dot(colour, (0.299, 0.587, 0.114)) > 135
        pen.text((x + line, y), caption, fill="black" if is_light else "white", font=font)
    return image


def contact_sheet(images: Sequence[Image.Image], columns: int = 4, cell: int = 400) -> Image.Image:
    """The images in rows, each scaled to fit a square of `cell` pixels."""
    columns = max(1, min(columns, len(images)))
    rows = max(1, math.ceil(len(images) / columns))
    sheet = Image.new("RGB", (columns * cell, rows * cell), "white")
    margin = cell // 100
    for index, image in enumerate(images):
        scale = (cell - 2 * margin) / max(image.size)
        width, height = (max(1, round(side * scale)) for side in image.size)
        row, column = divmod(index, columns)
        corner = column * cell + (cell - width) // 2, row * cell + (cell - height) // 2
        sheet.paste(image.resize((width, height)), corner)
    return sheet


def label_colour(label: int) -> tuple[int, int, int]:
    """Golden-angle steps in hue, at three levels of lightness, keep labels apart."""
    hue, lightness = (0.33 + label * 0.381966) % 1, (0.6, 0.4, 0.75)[label % 3]
    red, green, blue = colorsys.hls_to_rgb(hue, lightness, 1.0)
    return round(255 * red), round(255 * green), round(255 * blue)


def _font_file(caption: str) -> str | None:
    """The system font for a caption; None stands for Pillow's own, which covers ASCII."""
    letters = "".join(letter for letter in caption if not letter.isascii())
    return _font_file_with(letters) if letters else None


@functools.lru_cache(maxsize=4096)
def _font_file_with(letters: str) -> str | None:
    for file in _installed_fonts():
        font = _font(file, 16)
        missing = bytes(font.getmask("\U0010ffff"))  # no font has this, so it shows the stand-in
        if all(bytes(font.getmask(letter)) != missing for letter in letters):
            return file
    logger.warning(
        "No installed font can draw %r. Install one, such as Noto Sans CJK (fonts-noto-cjk).",
        letters,
    )
    return None


@functools.cache
def _installed_fonts() -> list[str]:
    files = []
    for name in _SYSTEM_FONTS:
        with contextlib.suppress(OSError):
            files.append(str(ImageFont.truetype(name).path))
    return files


@functools.lru_cache(maxsize=64)
def _font(file: str | None, size: int) -> Font:
    return ImageFont.truetype(file, size) if file else ImageFont.load_default(size)
