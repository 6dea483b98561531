"""Large images as the tiles that prediction will cut, to train on small objects."""

import functools
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from yolov1_jax.data.dataset import ImageSource, Record
from yolov1_jax.data.images import read_image
from yolov1_jax.data.tiles import tile_windows

_LEAST_VISIBLE = 0.25


@dataclass(frozen=True)
class _Crop:
    whole: ImageSource
    window: tuple[int, ...]

    def __str__(self) -> str:
        return str(self.whole)

    def read_bytes(self) -> bytes:
        left, top, right, bottom = self.window
        pixels = _decoded(self.whole, self.whole.fingerprint())  # type: ignore[arg-type]
        encoded = io.BytesIO()
        Image.fromarray(pixels[top:bottom, left:right]).save(encoded, "PPM")
        return encoded.getvalue()

    def fingerprint(self) -> str:
        return f"{self.whole.fingerprint()}:{self.window}"


def on_crops(records: Sequence[Record], tile: int, with_whole: bool = True) -> list[Record]:
    """Each image's tiles and, as in prediction, the whole of it. A `tile` of 0 changes nothing."""
    if not tile:
        return list(records)
    cropped: list[Record] = []
    for record in records:
        crops = list(_crops(record, tile))
        full = [crop for crop in crops if crop.labels.size]
        empty = [crop for crop in crops if not crop.labels.size]
        # A large photo is mostly background, which would take most of the training time.
        chosen = np.random.default_rng(len(cropped)).permutation(len(empty))[: max(len(full), 1)]
        cropped += full + [empty[index] for index in chosen]
        if with_whole and len(crops) > 1:
            cropped.append(record)
    return cropped


def _crops(record: Record, tile: int) -> Iterator[Record]:
    corners = record.boxes.reshape(-1, 2, 2) * (record.width, record.height)
    for index, window in enumerate(tile_windows(record.width, record.height, tile)):
        start, end = window[:2], window[2:]
        inside = corners.clip(start, end)
        stays = _areas(inside) >= _LEAST_VISIBLE * _areas(corners)
        yield Record(
            f"{record.id}#{index}",
            record.image and _Crop(record.image, tuple(window.tolist())),
            width=int(end[0] - start[0]),
            height=int(end[1] - start[1]),
            boxes=((inside[stays] - start) / (end - start)).reshape(-1, 4),
            labels=record.labels[stays],
            difficult=record.difficult[stays],
        )


def _areas(corners: np.ndarray) -> np.ndarray:
    return (corners[:, 1] - corners[:, 0]).prod(axis=1)


@functools.lru_cache(maxsize=4)  # an image's crops are read one after the other
def _decoded(image: ImageSource, fingerprint: str) -> np.ndarray:
    return read_image(image)[0]
