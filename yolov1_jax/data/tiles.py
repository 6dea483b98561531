"""Where the tiles of a large image lie, for prediction and for training on crops."""

import math

import numpy as np

from yolov1_jax.errors import UserError

SMALLEST_TILE = 32
MAX_TILES = 4096
_LEAST_OVERLAP = 1 / 8  # of a tile's side


def require_tile(tile: int) -> None:
    if not isinstance(tile, int | np.integer) or (tile and tile < SMALLEST_TILE):
        raise UserError(
            f"tile must be a whole number of pixels, at least {SMALLEST_TILE}, or 0 for whole "
            f"images; got {tile!r}"
        )


def tile_windows(width: int, height: int, tile: int) -> np.ndarray:
    """(N, 4): the corners, in pixels, of evenly spread, overlapping squares that cover an image.

    They run row by row and stay inside the image, so along a side shorter than `tile` they are
    shorter too.
    """
    lefts, tops = _starts(width, tile), _starts(height, tile)
    if len(lefts) * len(tops) > MAX_TILES:
        raise UserError(
            f"tiles of {tile} pixels cut an image of {width}×{height} into more than "
            f"{MAX_TILES:,}. Choose larger tiles."
        )
    corners = np.stack(np.meshgrid(lefts, tops), axis=-1).reshape(-1, 2)
    return np.hstack([corners, corners + np.minimum((width, height), tile)])


def _starts(side: int, tile: int) -> np.ndarray:
    spare = max(side - tile, 0)
    steps = math.ceil(spare / (tile * (1 - _LEAST_OVERLAP)))
    return np.linspace(0, spare, steps + 1).round().astype(int)
