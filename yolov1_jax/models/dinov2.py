"""DINOv2's vision transformer (Oquab et al., 2023)."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from yolov1_jax.backends import Backend
from yolov1_jax.backends.blocks import space_to_depth
from yolov1_jax.models.layers import Dense, LayerScale, Mlp, layer_norm

PATCH = 14
BLOCKS = 12
OUTPUT_BLOCKS = (5, 7, 9, 11)
_PRETRAINED_SIDE = 37
_HEAD_CHANNELS = 64


class DinoV2(nn.Module):
    width: int
    backend: Backend

    @nn.compact
    def __call__(self, x: Array, train: bool) -> list[Array]:
        x = Dense(self.width, self.backend, name="patches")(space_to_depth(x, PATCH))
        batch, side = x.shape[:2]
        initial = nn.initializers.normal(0.02)
        positions = self.param("positions", initial, (_PRETRAINED_SIDE,) * 2 + (self.width,))
        class_token = self.param("class_token", initial, (self.width,))
        resize = _bicubic(side, _PRETRAINED_SIDE)
        x += jnp.einsum(
            "yh,hwc,xw->yxc", resize, positions, resize, precision=lax.Precision.HIGHEST
        ).astype(x.dtype)
        class_tokens = jnp.broadcast_to(class_token.astype(x.dtype), (batch, 1, self.width))
        x = jnp.concatenate([x.reshape(batch, -1, self.width), class_tokens], axis=1)

        norm = layer_norm(self.backend, "norm")
        maps = []
        for index in range(BLOCKS):
            x = _Block(self.backend, name=f"block{index}")(x)
            if index in OUTPUT_BLOCKS:
                maps.append(norm(x[:, :-1]).reshape(batch, side, side, -1))
        return maps


class _Block(nn.Module):
    backend: Backend

    @nn.compact
    def __call__(self, x: Array) -> Array:
        width = x.shape[-1]
        y = layer_norm(self.backend, "norm1")(x)
        query, key, value = (
            Dense(width, self.backend, name=name)(y).reshape(*x.shape[:2], -1, _HEAD_CHANNELS)
            for name in ("query", "key", "value")
        )
        y = self.backend.attention(query, key, value).reshape(x.shape)
        x += LayerScale(name="gamma1")(Dense(width, self.backend, name="output")(y))
        y = Mlp(self.backend, name="mlp")(layer_norm(self.backend, "norm2")(x))
        return x + LayerScale(name="gamma2")(y)


def _bicubic(new: int, old: int) -> np.ndarray:
    """The (new, old) matrix of PyTorch's bicubic resize, whose kernel differs from JAX's."""
    sharpness = -0.75
    places = (np.arange(new) + 0.5) * old / new - 0.5
    taps = np.floor(places).astype(int)[:, None] + np.arange(-1, 3)
    gap = np.abs(taps - places[:, None])
    near = ((sharpness + 2) * gap - sharpness - 3) * gap**2 + 1
    far = sharpness * (((gap - 5) * gap + 8) * gap - 4)
    weights = np.where(gap <= 1, near, far)
    return np.einsum("nt,nto->no", weights, np.eye(old)[taps.clip(0, old - 1)]).astype(np.float32)
