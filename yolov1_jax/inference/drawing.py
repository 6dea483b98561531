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

    Earlier boxes lie on top, and an empty caption draws none. Lines and captions stay outside their
    box where the image has room, and grow with the image, but less for a small object.
    """
    image = Image.fromarray(pixels)
    image = image if image.mode == "RGB" else image.convert("RGB")
    pen = ImageDraw.Draw(image)
    side = math.sqrt(image.width * image.height)
    last_pixel = np.tile(image.size, 2) - 1
    corners = np.clip(np.reshape(boxes, (-1, 4)), 0, last_pixel).round().astype(int)
    corners = np.sort(corners.reshape(-1, 2, 2), axis=1).reshape(-1, 4)
    shorter = np.min(corners[:, 2:] - corners[:, :2], axis=1)
    scales = side * np.clip(shorter / (side / 12), 0.5, 1)
    lines = np.maximum(1, (scales / 300).round().astype(int))
    outlines = np.clip(corners + (lines[:, None] - 1) * [-1, -1, 1, 1], 0, last_pixel)
    colours = [label_colour(label) for label in np.asarray(labels, int).tolist()]

    marks = list(zip(outlines.tolist(), lines.tolist(), colours, captions, scales, strict=True))
    for outline, line, colour, _, _ in reversed(marks):
        pen.rectangle(outline, outline=colour, width=line)
    taken, tags = outlines + np.array([0, 0, 1, 1]), []
    for index, (_, _, colour, caption, scale) in enumerate(marks):
        if caption:
            tag = _tag(caption, colour, max(11, round(scale / 45)))
            place = _free_place(tag.size, image.size, taken, index)
            taken = np.vstack([taken, place])
            tags.append((tag, (int(place[0]), int(place[1]))))
    for tag, corner in reversed(tags):
        image.paste(tag, corner)
    return image


def _free_place(
    size: tuple[int, int], image_size: tuple[int, int], taken: np.ndarray, own: int
) -> np.ndarray:
    """Of the places around box `own`, the one that hides least of it and of all that is `taken`."""
    (width, height), (left, top, right, bottom) = size, taken[own].tolist()
    starts = [(x, y) for x in (left, right - width) for y in (top - height, bottom)]
    starts += [(x, y) for y in (top, bottom - height) for x in (right, left - width)]
    corners = np.maximum(0, np.minimum(starts, np.subtract(image_size, size)))
    places = np.hstack([corners, corners + size])
    sides = np.minimum(places[:, None, 2:], taken[:, 2:]) - np.maximum(
        corners[:, None], taken[:, :2]
    )
    shares = sides.clip(0).prod(axis=-1) / (taken[:, 2:] - taken[:, :2]).prod(axis=-1)
    # Hiding next to nothing of a large box is no reason to leave the usual place.
    return places[np.argmin(shares.sum(axis=1).round(2) + (shares[:, own] > 0))]


@functools.lru_cache(maxsize=512)  # a video shows the same ones again and again
def _tag(caption: str, colour: tuple[int, int, int], text_size: int) -> Image.Image:
    font, margin = _font(_font_file(caption), text_size), max(1, text_size // 6)
    caption = " ".join(caption.split())
    _, _, right, bottom = font.getbbox(caption)
    size = round(right) + 2 * margin, round(max(bottom, text_size * 1.2)) + 1
    tag = Image.new("RGB", size, colour)
    is_light = np.dot(colour, (0.299, 0.587, 0.114)) > 135
    ImageDraw.Draw(tag).text((margin, 0), caption, "black" if is_light else "white", font)
    return tag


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
