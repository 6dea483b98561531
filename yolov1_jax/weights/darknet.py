"""Darknet's `.weights` files. They have no names or shapes, so their size says what they hold."""

import math
from collections.abc import Sequence
from pathlib import Path

import jax.numpy as jnp
import numpy as np

from yolov1_jax.config import Head
from yolov1_jax.core.grid import Cell, Grid
from yolov1_jax.errors import UserError
from yolov1_jax.models.darknet import FAST, FULL, PRETRAINED_LAYERS, Layer
from yolov1_jax.models.layers import BATCH_NORM_EPSILON
from yolov1_jax.models.network import Architecture
from yolov1_jax.weights.model import Model, Weights

VOC_CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"),
    *("diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa"),
    *("train", "tvmonitor"),
)
_SHORT_HEADER = 16
_LOCAL_HEAD = Head(local=256, hidden=0)
# By size in bytes with the short header: the published name, the layers and the architecture.
_DETECTORS = {
    789_312_988: (
        "yolov1.weights",
        FULL,
        Architecture("paper_batch_norm", head=_LOCAL_HEAD, grid=Grid(boxes=3), prior=False),
    ),
    777_018_888: (
        "yolov1.weights with two boxes",
        FULL,
        Architecture("paper_batch_norm", head=_LOCAL_HEAD, prior=False),
    ),
    108_399_816: (
        "tiny-yolov1.weights",
        FAST,
        Architecture("fast", head=Head(hidden=0), prior=False),
    ),
}
_EXTRACTION_BYTES = 89_721_616


class _Reader:
    def __init__(self, path: Path, expected: dict[int, str]) -> None:
        size = path.stat().st_size
        major, minor = np.fromfile(path, "<i4", 2) if size >= _SHORT_HEADER else (0, 0)
        long_counter = max(major, minor) < 1000 and int(major) * 10 + int(minor) >= 2
        header = _SHORT_HEADER + 4 * long_counter
        self.size = size - header + _SHORT_HEADER
        if self.size not in expected:
            sizes = ", ".join(f"{size:,} ({name})" for size, name in expected.items())
            raise UserError(
                f"{path} has {size:,} bytes. Expected {sizes}, or 4 more from a newer Darknet. "
                "It is cut short or belongs to another network."
            )
        self.transposed = max(major, minor) > 1000
        self._rest = np.fromfile(path, "<f4", offset=header)

    def take(self, *shape: int) -> np.ndarray:
        taken, self._rest = np.split(self._rest, [math.prod(shape)])
        return taken.reshape(shape)


def read_trunk(path: Path) -> Weights:
    """The 20 ImageNet layers of `extraction.conv.weights`."""
    reader = _Reader(path, {_EXTRACTION_BYTES: "extraction.conv.weights"})
    return _convolutions(reader, FULL[:PRETRAINED_LAYERS])


def read_detector(path: Path) -> Model:
    reader = _Reader(path, {size: entry[0] for size, entry in _DETECTORS.items()})
    _, layers, architecture = _DETECTORS[reader.size]
    weights = _convolutions(reader, layers)
    side, channels = architecture.grid.size, layers[-1].filters
    if local := architecture.head.local:
        weights["params/head/local/bias"] = reader.take(local, side, side).transpose(1, 2, 0)
        kernel = reader.take(side * side, local, channels, 3, 3).transpose(0, 3, 4, 2, 1)
        weights["params/head/local/kernel"] = kernel.reshape(side * side, -1, local)
        channels = local

    order = output_order(architecture.grid)
    weights["params/head/output/bias"] = reader.take(len(order))[order]
    if reader.transposed:
        kernel = reader.take(channels, side, side, len(order)).transpose(1, 2, 0, 3)
    else:
        kernel = reader.take(len(order), channels, side, side).transpose(2, 3, 1, 0)
    weights["params/head/output/kernel"] = kernel[..., order].reshape(-1, len(order))
    return Model(architecture, VOC_CLASSES, weights, precision="float32")


def output_order(grid: Grid) -> np.ndarray:
    """For each value of the flattened grid, its place in Darknet's three blocks of outputs."""
    cells = grid.size**2
    ends = np.cumsum([cells * grid.classes, cells * grid.boxes])
    classes, confidences, boxes = jnp.split(jnp.arange(math.prod(grid.shape)), ends)
    boxes = boxes.reshape(cells, grid.boxes, 4)
    named = Cell(
        boxes[..., :2],
        boxes[..., 2:],
        confidences.reshape(cells, -1),
        classes.reshape(cells, 1, -1),
    )
    return np.asarray(grid.join(named)).ravel()


def _convolutions(reader: _Reader, layers: Sequence[Layer]) -> Weights:
    weights: Weights = {}
    channels = 3
    for index, (side, filters, _, _) in enumerate(layers):
        layer = f"backbone/conv{index}"
        bias, scale, mean, variance = reader.take(4, filters)
        # Darknet divides by √variance + 1e-6, and Flax by √(variance + ε).
        scale = scale * np.sqrt(variance + BATCH_NORM_EPSILON) / (np.sqrt(variance) + 1e-6)
        kernel = reader.take(filters, channels, side, side)
        weights |= {
            f"params/{layer}/norm/bias": bias,
            f"params/{layer}/norm/scale": scale,
            f"batch_stats/{layer}/norm/mean": mean,
            f"batch_stats/{layer}/norm/var": variance,
            f"params/{layer}/kernel": kernel.transpose(2, 3, 1, 0),
        }
        channels = filters
    return weights
