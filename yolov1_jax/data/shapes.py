"""Generated images of circles, squares and triangles: a dataset that needs no download."""

import io
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

from yolov1_jax.data.dataset import Dataset, Record

CLASSES = ("circle", "square", "triangle")
_SPLIT_SIZES = {"train": 2048, "val": 128, "test": 256}
_WIDTH, _HEIGHT = 192, 160
_SIDES = (28, 76)
_MOST_SHAPES = 4


@dataclass(frozen=True)
class _Drawing:
    """An image that is drawn when it is read."""

    background: tuple[int, ...]
    shapes: tuple[tuple[int, tuple[int, ...], tuple[int, ...]], ...]  # label, pixel box, colour

    def __str__(self) -> str:
        return "generated shapes"

    def fingerprint(self) -> str:
        return repr(self)

    def read_bytes(self) -> bytes:
        image = Image.new("RGB", (_WIDTH, _HEIGHT), self.background)
        draw = ImageDraw.Draw(image)
        for label, (left, top, right, bottom), colour in self.shapes:
            right, bottom = right - 1, bottom - 1  # Pillow includes the far edge
            if CLASSES[label] == "circle":
                draw.ellipse((left, top, right, bottom), colour)
            elif CLASSES[label] == "square":
                draw.rectangle((left, top, right, bottom), colour)
            else:
                draw.polygon([(left, bottom), (right, bottom), ((left + right) / 2, top)], colour)
        encoded = io.BytesIO()
        image.save(encoded, "BMP")
        return encoded.getvalue()


def generate_shapes() -> Dataset:
    rng = np.random.default_rng(0)
    splits = {
        split: [_record(f"{split}{index:04}", rng) for index in range(count)]
        for split, count in _SPLIT_SIZES.items()
    }
    return Dataset("shapes", CLASSES, splits, notes=["Generated images of shapes."])


def _record(name: str, rng: np.random.Generator) -> Record:
    boxes: list[tuple[int, ...]] = []
    for _ in range(rng.integers(1, _MOST_SHAPES, endpoint=True)):
        side = int(rng.integers(*_SIDES))
        left, top = int(rng.integers(_WIDTH - side)), int(rng.integers(_HEIGHT - side))
        right, bottom = left + side, top + side
        if all(right <= x0 or x1 <= left or bottom <= y0 or y1 <= top for x0, y0, x1, y1 in boxes):
            boxes.append((left, top, right, bottom))
    labels = rng.integers(len(CLASSES), size=len(boxes), dtype=np.int32)
    colours = [tuple(rng.integers(110, 256, 3).tolist()) for _ in boxes]
    drawing = _Drawing(
        tuple(rng.integers(0, 80, 3).tolist()),
        tuple(zip(labels.tolist(), boxes, colours, strict=True)),
    )
    normalised = np.array(boxes) / [_WIDTH, _HEIGHT, _WIDTH, _HEIGHT]
    return Record(name, drawing, _WIDTH, _HEIGHT, normalised, labels, np.zeros(len(boxes), bool))
