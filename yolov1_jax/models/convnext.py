"""ConvNeXt (Liu et al., 2022)."""

import flax.linen as nn
from jax import Array

from yolov1_jax.forms import Forms
from yolov1_jax.forms.blocks import space_to_depth
from yolov1_jax.models.layers import Dense, LayerScale, Mlp, layer_norm


class ConvNeXt(nn.Module):
    depths: tuple[int, ...]
    width: int
    forms: Forms

    @nn.compact
    def __call__(self, x: Array, train: bool) -> list[Array]:
        x = Dense(self.width, self.forms, name="stem")(space_to_depth(x, 4))
        x = layer_norm(self.forms, "stem_norm")(x)
        maps = []
        for stage, depth in enumerate(self.depths):
            if stage:
                x = space_to_depth(layer_norm(self.forms, f"downsample{stage}_norm")(x), 2)
                x = Dense(self.width << stage, self.forms, name=f"downsample{stage}")(x)
            for index in range(depth):
                x = _Block(self.forms, name=f"stage{stage}_{index}")(x)
            maps.append(x)
        return maps


class _Block(nn.Module):
    forms: Forms

    @nn.compact
    def __call__(self, x: Array) -> Array:
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (7, 7, 1, x.shape[-1]))
        bias = self.param("bias", nn.initializers.zeros, x.shape[-1:])
        y = layer_norm(self.forms, "norm")(self.forms.depthwise(x, kernel) + bias.astype(x.dtype))
        return x + LayerScale(name="gamma")(Mlp(self.forms, name="mlp")(y))
