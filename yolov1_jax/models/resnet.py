"""ResNet-18, 34 and 50 (He et al., 2015), with the stride in the 3×3 convolution."""

from functools import partial

import flax.linen as nn
from jax import Array

from yolov1_jax.backends import Backend
from yolov1_jax.models.layers import Conv


class ResNet(nn.Module):
    depths: tuple[int, ...]
    bottleneck: bool
    backend: Backend

    @nn.compact
    def __call__(self, x: Array, train: bool) -> list[Array]:
        stem = Conv(64, 7, self.backend, stride=2, batch_norm=True, pool=3, name="conv1")
        x = nn.relu(stem(x, train))
        maps = []
        for stage, depth in enumerate(self.depths):
            for index in range(depth):
                stride = 2 if stage and not index else 1
                name = f"layer{stage + 1}_{index}"
                x = _Block(64 << stage, stride, self.bottleneck, self.backend, name=name)(x, train)
            maps.append(x)
        return maps


class _Block(nn.Module):
    width: int
    stride: int
    bottleneck: bool
    backend: Backend

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        conv = partial(Conv, backend=self.backend, batch_norm=True)
        if self.bottleneck:
            y = nn.relu(conv(self.width, 1, name="conv1")(x, train))
            y = nn.relu(conv(self.width, 3, stride=self.stride, name="conv2")(y, train))
            y = conv(4 * self.width, 1, name="conv3")(y, train)
        else:
            y = nn.relu(conv(self.width, 3, stride=self.stride, name="conv1")(x, train))
            y = conv(self.width, 3, name="conv2")(y, train)
        if self.stride > 1 or x.shape != y.shape:
            x = conv(y.shape[-1], 1, stride=self.stride, name="downsample")(x, train)
        return nn.relu(x + y)
