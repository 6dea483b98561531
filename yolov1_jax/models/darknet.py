"""The plain stacks of convolutions from the paper."""

from typing import NamedTuple

import flax.linen as nn
from jax import Array

from yolov1_jax.backends import Backend
from yolov1_jax.models.layers import Conv, leaky_relu


class Layer(NamedTuple):
    side: int
    filters: int
    stride: int = 1
    pool: bool = False  # a 2×2 max-pool follows


FULL = (
    Layer(7, 64, stride=2, pool=True),
    Layer(3, 192, pool=True),
    *(Layer(1, 128), Layer(3, 256), Layer(1, 256), Layer(3, 512, pool=True)),
    *(Layer(1, 256), Layer(3, 512)) * 4,
    *(Layer(1, 512), Layer(3, 1024, pool=True)),
    *(Layer(1, 512), Layer(3, 1024)) * 2,
    *(Layer(3, 1024), Layer(3, 1024, stride=2), Layer(3, 1024), Layer(3, 1024)),
)
PRETRAINED_LAYERS = 20  # those of FULL that ImageNet trains
FAST = (
    *(Layer(3, filters, pool=True) for filters in (16, 32, 64, 128, 256, 512)),
    *(Layer(3, 1024), Layer(3, 256)),
)
# Not from the paper: small enough to learn simple images on a laptop.
MINI = (*(Layer(3, filters, stride=2) for filters in (16, 32, 64, 96)), Layer(3, 96))


class Darknet(nn.Module):
    layers: tuple[Layer, ...]
    batch_norm: bool
    backend: Backend

    @nn.compact
    def __call__(self, x: Array, train: bool) -> list[Array]:
        for index, (side, filters, stride, pool) in enumerate(self.layers):
            conv = Conv(
                filters,
                side,
                self.backend,
                stride,
                batch_norm=self.batch_norm,
                pool=2 if pool else None,
                name=f"conv{index}",
            )
            # Pooling first gives the same result, with a quarter of the activations to compute.
            x = leaky_relu(conv(x, train))
        return [x]
