"""A map's patches as a matrix, in copies long enough for XLA to run in vectors on a CPU.

Each copy is one run of the map's memory. A mask then zeroes what lies past the map's edges,
which is several times faster than padding.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from yolov1_jax.backends.blocks import Padding
from yolov1_jax.backends.fusion import materialised

_BITS = {2: jnp.uint16, 4: jnp.uint32}
_FLOATS = {2: jnp.bfloat16, 4: jnp.float32}


def to_bits(x: Array, dtype: Any) -> Array:
    """`x` rounded to `dtype`, in memory as integers, because XLA widens bfloat16 to move it."""
    x = x.astype(dtype)
    return materialised(x.view(_BITS[x.itemsize]))


def from_bits(bits: Array) -> Array:
    return bits.view(_FLOATS[bits.itemsize])


@jax.tree_util.register_static
@dataclass(frozen=True)
class Window:
    """A kernel's size, and how it moves over a map. Pairs are for rows and columns.

    The padding is such that the output's sides are the map's, divided by the strides.
    """

    taps: tuple[int, ...]
    padding: Padding
    strides: tuple[int, int] = (1, 1)
    dilation: int = 1

    def output_sides(self, x: Array) -> tuple[int, int]:
        return x.shape[1] // self.strides[0], x.shape[2] // self.strides[1]

    def patches(self, bits: Array) -> Array:
        """(positions, rows·columns·channels), for a map from `to_bits`."""
        batch, height, width, channels = bits.shape
        adjacent = self.taps[1] if self.dilation == 1 else 1
        runs = self.taps[0], self.taps[1] // adjacent
        image, row, column, down, across, number = jnp.indices(
            (batch, *self.output_sides(bits), *runs, adjacent * channels), sparse=True
        )
        row = row * self.strides[0] + self._offset(down, 0)
        column = column * self.strides[1] + self._offset(across, 1)
        starts = ((image * height + row) * width + column) * channels
        inside = _below(row, height) & _below(column * channels + number, width * channels)
        patches = _runs(bits, starts, inside, self._reach(width) * channels)
        return patches.reshape(-1, self.taps[0] * self.taps[1] * channels)

    def transposed_patches(self, bits: Array) -> Array:
        """The transpose of `patches`, copied from the much smaller transpose of the map."""
        (rows, columns), (tall, wide) = self.output_sides(bits), self.strides
        positions, channels = len(bits) * rows * columns, bits.shape[-1]
        # A plane holds one channel of the same pixel in every tall×wide block.
        planes = bits.reshape(-1, tall, columns, wide * channels).transpose(1, 3, 0, 2)
        down, across, channel, place = jnp.indices((*self.taps, channels, positions), sparse=True)
        row_shift, block_row = divmod(self._offset(down, 0), tall)
        column_shift, block_column = divmod(self._offset(across, 1), wide)
        plane = (block_row * wide + block_column) * channels + channel
        starts = plane * positions + row_shift * columns + column_shift
        inside = _below(place // columns % rows + row_shift, rows)
        inside &= _below(place % columns + column_shift, columns)
        patches = _runs(materialised(planes), starts, materialised(inside), self._reach(columns))
        return patches.reshape(-1, positions)

    def _offset(self, tap: Array, axis: int) -> Array:
        return tap * self.dilation - self.padding[axis][0]

    def _reach(self, width: int) -> int:
        """No patch goes further past the ends of a map's memory, in pixels."""
        return max(self.taps) * self.dilation * (width + 1)


def _below(places: Array, count: int) -> Array:
    return (places >= 0) & (places < count)


def _runs(bits: Array, starts: Array, inside: Array, margin: int) -> Array:
    """Along the last axis: the numbers from each of `starts` on, and zero where not `inside`."""
    empty = jnp.zeros((1, margin), bits.dtype)
    flat = materialised(jnp.concatenate([empty, bits.reshape(1, -1), empty], axis=1)).ravel()
    axes = lax.GatherDimensionNumbers((starts.ndim - 1,), (), (0,))
    runs = lax.gather(
        flat, materialised(starts + margin), axes, inside.shape[-1:], mode="promise_in_bounds"
    )
    return materialised(from_bits(jnp.where(inside, runs, 0)))
