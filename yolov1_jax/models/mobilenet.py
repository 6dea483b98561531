"""MobileNetV4-conv-small (Qin et al., 2024)."""

from functools import partial
from typing import NamedTuple

import flax.linen as nn
from jax import Array

from yolov1_jax.backends import Backend
from yolov1_jax.models.layers import Conv


class Block(NamedTuple):
    """An inverted bottleneck. A side of 0 leaves that depthwise convolution out."""

    first_side: int
    hidden: int
    middle_side: int
    features: int
    stride: int = 1


FUSED = ((32, 32), (96, 64))  # channels of a 3×3 convolution with stride 2, and of a 1×1 after it
STAGES = (
    (Block(5, 192, 5, 96, stride=2), *(Block(0, 192, 3, 96),) * 4, Block(3, 384, 0, 96)),
    (
        Block(3, 576, 3, 128, stride=2),
        *(Block(5, 512, 5, 128), Block(0, 512, 5, 128), Block(0, 384, 5, 128)),
        *(Block(0, 512, 3, 128),) * 2,
    ),
)
MAPS = ((4, 32), (8, 64), (16, 96), (32, 960))


class MobileNetV4(nn.Module):
    backend: Backend

    @nn.compact
    def __call__(self, x: Array, train: bool) -> list[Array]:
        conv = partial(Conv, backend=self.backend, batch_norm=True)
        x = nn.relu(conv(32, 3, stride=2, name="stem")(x, train))
        maps = []
        for stage, (hidden, features) in enumerate(FUSED):
            x = nn.relu(conv(hidden, 3, stride=2, name=f"stage{stage}_0")(x, train))
            x = nn.relu(conv(features, 1, name=f"stage{stage}_1")(x, train))
            maps.append(x)
        for stage, blocks in enumerate(STAGES, len(FUSED)):
            for index, block in enumerate(blocks):
                x = InvertedBottleneck(block, self.backend, name=f"stage{stage}_{index}")(x, train)
            maps.append(x)
        maps[-1] = nn.relu(conv(MAPS[-1][1], 1, name="stage4_0")(x, train))
        return maps


class InvertedBottleneck(nn.Module):
    block: Block
    backend: Backend

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        first_side, hidden, middle_side, features, stride = self.block
        conv = partial(Conv, backend=self.backend, batch_norm=True)
        y = x
        if first_side:
            y = conv(x.shape[-1], first_side, depthwise=True, name="dw_start")(y, train)
        y = nn.relu(conv(hidden, 1, name="pw_exp")(y, train))
        if middle_side:
            y = conv(hidden, middle_side, stride=stride, depthwise=True, name="dw_mid")(y, train)
            y = nn.relu(y)
        y = conv(features, 1, name="pw_proj")(y, train)
        return x + y if x.shape == y.shape else y
