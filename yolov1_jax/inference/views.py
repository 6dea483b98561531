"""From a caller's images to batches of what the network is to see."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from yolov1_jax.data.images import ImageLike, read_image, read_square
from yolov1_jax.data.tiles import tile_windows
from yolov1_jax.errors import UserError
from yolov1_jax.inference.snapshot import snapshot
from yolov1_jax.runtime.prefetch import batched, ordered_map

_BATCH_BYTES = 2**27  # of the whole images that the results of one batch keep in memory
_READERS_PER_BATCH = 8


@dataclass(frozen=True, eq=False)
class Input:
    source: ImageLike
    size: tuple[int, int]
    windows: list[Sequence[int]]  # the parts that the network sees; the last is the whole image


class View(NamedTuple):
    """One window's pixels, or an unreadable image's place in the stream."""

    input: Input | UserError
    pixels: np.ndarray | None = None
    kept_bytes: int = 0


def read_views(source: ImageLike | UserError, side: int, tile: int) -> list[View]:
    """Without a `tile`, the one view is already stretched to the network's `side`."""
    if isinstance(source, UserError):
        return [View(source)]
    try:
        pixels, size = read_image(source) if tile else read_square(source, side)
        tiles = tile_windows(*size, tile).tolist() if 0 < tile < max(size) else []
    except UserError as error:
        return [View(error)]
    item = Input(source, size, [*tiles, (0, 0, *size)])
    crops = [View(item, pixels[top:bottom, left:right]) for left, top, right, bottom in tiles]
    return [*crops, View(item, pixels, max(pixels.nbytes, getattr(source, "nbytes", 0)))]


def stream_views(images: Iterable[Any], side: int, tile: int, batch_size: int) -> Iterator[View]:
    """The views of all images in order, read ahead by threads."""

    def read(image: ImageLike | UserError) -> list[View]:
        return read_views(image, side, tile)

    def read_listed(some: list[Any]) -> list[View]:
        # Files are not held, because they may be too many.
        owned = (snapshot(x) if isinstance(x, np.ndarray) else x for x in some)
        return [view for image in owned for view in read(image)]

    def needs_no_work(image: ImageLike | UserError) -> bool:
        return isinstance(image, np.ndarray) and image.shape[:2] == (side, side)

    if isinstance(images, list | tuple | np.ndarray):
        # These arrays and files all exist at once, so threads can take them later, a few at a time.
        share = 1 if tile else -(-batch_size // _READERS_PER_BATCH)
        items = batched(_snapshots(images, but=str | os.PathLike | np.ndarray), share)
        views = ordered_map(read_listed, items)
    else:
        views = ordered_map(read, _snapshots(images), is_quick=needs_no_work)
    return (view for own in views for view in own)


def view_batches(views: Iterable[View], size: int) -> Iterator[list[View]]:
    batch, kept_bytes = [], 0
    for view in views:
        batch.append(view)
        kept_bytes += view.kept_bytes
        if len(batch) == size or kept_bytes > _BATCH_BYTES:
            yield batch
            batch, kept_bytes = [], 0
    if batch:
        yield batch


def _snapshots(images: Iterable[Any], but: Any = ()) -> Iterator[ImageLike | UserError]:
    """Each is taken before the iterator moves on."""
    for image in images:
        try:
            yield image if isinstance(image, but) else snapshot(image)
        except UserError as error:
            yield error
