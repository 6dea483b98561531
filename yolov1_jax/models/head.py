"""From a backbone's feature maps to the raw grid."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from yolov1_jax.backends import Backend
from yolov1_jax.backends.blocks import space_to_depth
from yolov1_jax.config import Head
from yolov1_jax.core.grid import Grid
from yolov1_jax.models.layers import (
    Conv,
    Dense,
    LocallyConnected,
    dropout,
    gelu,
    layer_norm,
    leaky_relu,
)
from yolov1_jax.models.mobilenet import Block, InvertedBottleneck

CELL_FEATURES = "cell_features"  # the collection that shows a teacher the head's last map
OUTPUT_LAYERS = ("output", "projection")  # the layers whose shape depends on the classes
_OUTPUT_GAIN = 0.01
_SQUEEZED_CHANNELS = 32
_DILATIONS = (1, 2, 3)


class GridHead(nn.Module):
    settings: Head
    grid: Grid
    backend: Backend

    @nn.compact
    def __call__(self, maps: list[Array], keys: Array | None, train: bool) -> Array:
        """`keys` has one key for each image to switch dropout on."""
        head = self.settings
        maps = [dropout(_fold(keys, i), x, head.channel_dropout) for i, x in enumerate(maps, 1)]
        if head.separable:
            x = self._refine_separably(maps, train)
        else:
            x = self._refine(self._onto_grid(maps)) if head.width else maps[-1]
        if self.is_mutable_collection(CELL_FEATURES) and not self.is_initializing():
            self.put_variable(CELL_FEATURES, "map", x)
        if head.kind == "dense":
            return self._dense(x, keys)
        cells = self._output(self.grid.shape[-1], "projection")(x)
        if head.kind == "conv":
            return cells
        squeezed = leaky_relu(Dense(_SQUEEZED_CHANNELS, self.backend, name="squeeze")(x))
        return cells + self._dense(squeezed, keys)

    def _onto_grid(self, maps: list[Array]) -> Array:
        """Add the maps up at the finest one's resolution, then join each cell's positions."""
        block = max(round(maps[0].shape[1] / self.grid.size), 1)
        side, width = block * self.grid.size, self.settings.width
        channels = width // max(block // 2, 1)
        projected = [
            Dense(channels, self.backend, gain=1 / len(maps), name=f"lateral{index}")(x)
            for index, x in enumerate(reversed(maps))
        ]
        resized = [jax.image.resize(x, (len(x), side, side, channels), "linear") for x in projected]
        x = sum(resized[1:], start=resized[0])
        return Dense(width, self.backend, gain=2, name="join")(space_to_depth(gelu(x), block))

    def _refine(self, x: Array) -> Array:
        width = self.settings.width
        for index in range(self.settings.depth):
            # Dilation lets a cell see the far edges of a large object.
            dilation = _DILATIONS[index % len(_DILATIONS)]
            y = layer_norm(self.backend, f"block{index}_norm")(x)
            y = gelu(Conv(width, 3, self.backend, dilation=dilation, name=f"block{index}_conv")(y))
            x += Dense(width, self.backend, gain=0.1, name=f"block{index}_mix")(y)
        return layer_norm(self.backend, "norm")(x)

    def _refine_separably(self, maps: list[Array], train: bool) -> Array:
        """Only convolutions, batch norm and ReLU, which every runtime folds and fuses."""
        width = self.settings.width
        projected = [
            Conv(width, 1, self.backend, batch_norm=True, name=f"lateral{index}")(x, train)
            for index, x in enumerate(reversed(maps))
        ]
        resized = [_resize(x, self.grid.size) for x in projected]
        x = sum(resized[1:], start=resized[0])
        for index in range(self.settings.depth):
            block = Block(first_side=5, hidden=2 * width, middle_side=0, features=width)
            x = InvertedBottleneck(block, self.backend, name=f"block{index}")(x, train)
        return nn.relu(Conv(2 * width, 1, self.backend, batch_norm=True, name="widen")(x, train))

    def _dense(self, x: Array, keys: Array | None) -> Array:
        head = self.settings
        if head.local:
            x = leaky_relu(LocallyConnected(head.local, self.backend, name="local")(x))
        x = x.reshape(len(x), -1)
        if head.hidden:
            x = leaky_relu(Dense(head.hidden, self.backend, gain=2, name="hidden")(x))
        size, _, channels = self.grid.shape
        flat = self._output(size * size * channels, "output")(dropout(keys, x, head.dropout))
        return flat.reshape(len(x), *self.grid.shape)

    def _output(self, features: int, name: str) -> Dense:
        return Dense(features, self.backend, gain=_OUTPUT_GAIN, dtype=jnp.float32, name=name)


def _resize(x: Array, side: int) -> Array:
    batch, height, _, channels = x.shape
    if side % height:
        return jax.image.resize(x, (batch, side, side, channels), "linear")
    return x.repeat(side // height, axis=1).repeat(side // height, axis=2)


def _fold(keys: Array | None, salt: int) -> Array | None:
    return None if keys is None else jax.vmap(jax.random.fold_in, (0, None))(keys, salt)
