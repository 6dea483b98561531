"""ConvNeXt (Liu et al., 2022)."""

import flax.linen as nn
from jax import Array

from yolov1_jax.backends import Backend
from yolov1_jax.backends.blocks import space_to_depth
from yolov1_jax.models.layers import Dense, LayerScale, Mlp, layer_norm


class ConvNeXt(nn.Module):
    depths: tuple[int, ...]
    width: int
    backend: Backend

    @nn.compact
    def __call__(self, x: Array, train: bool) -> list[Array]:
        x = Dense(self.width, self.backend, name="stem")(space_to_depth(x, 4))
        x = layer_norm(self.backend, "stem_norm")(x)
        maps = []
        for stage, depth in enumerate(self.depths):
            if stage:
                x = space_to_depth(layer_norm(self.backend, f"downsample{stage}_norm")(x), 2)
                x = Dense(self.width << stage, self.backend, name=f"downsample{stage}")(x)
            for index in range(depth):
                x = _Block(self.backend, name=f"stage{stage}_{index}")(x)
            maps.append(x)
        return maps


class _Block(nn.Module):
    backend: Backend

    @nn.compact
    def __call__(self, x: Array) -> Array:
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (7, 7, 1, x.shape[-1]))
        bias = self.param("bias", nn.initializers.zeros, x.shape[-1:])
        y = layer_norm(self.backend, "norm")(
            self.backend.depthwise(x, kernel) + bias.astype(x.dtype)
        )
        return x + LayerScale(name="gamma")(Mlp(self.backend, name="mlp")(y))
