"""Layers with float32 parameters that compute in the backend's fastest form."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from yolov1_jax.forms import Forms
from yolov1_jax.parallel import AXIS

BATCH_NORM_EPSILON = 1e-5


def leaky_relu(x: Array) -> Array:
    return jnp.where(x > 0, x, 0.1 * x)


def gelu(x: Array) -> Array:
    """The exact GELU. `jax.nn.gelu` goes through `erfc`, which is slower."""
    wide = x.astype(jnp.float32)
    return (0.5 * wide * (1 + jax.lax.erf(wide * 0.5**0.5))).astype(x.dtype)


def dropout(keys: Array | None, x: Array, rate: float) -> Array:
    """Drop channels, with a key for each image so that the device count does not matter."""
    if keys is None or not rate:
        return x
    shape = (1,) * (x.ndim - 2) + x.shape[-1:]
    kept = jax.vmap(lambda key: jax.random.bernoulli(key, 1 - rate, shape))(keys)
    return jnp.where(kept, x / (1 - rate), 0)


def layer_norm(forms: Forms, name: str) -> nn.Module:
    return nn.LayerNorm(epsilon=1e-6, dtype=forms.dtype, name=name)


class Dense(nn.Module):
    features: int
    forms: Forms
    gain: float = 1.0  # the initial variance of the output, relative to the input's
    dtype: Any = None

    @nn.compact
    def __call__(self, x: Array) -> Array:
        kernel = self.param("kernel", _scaled(self.gain), (x.shape[-1], self.features))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        y = self.forms.dense(x, kernel, self.dtype)
        return y + bias.astype(y.dtype)


class Conv(nn.Module):
    """A convolution with batch normalisation, or with a bias.

    Given weights decide which, so the same network runs after `fold_batch_norm`.
    """

    features: int
    side: int
    forms: Forms
    stride: int = 1
    dilation: int = 1
    batch_norm: bool = False

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        shape = (self.side, self.side, x.shape[-1], self.features)
        y = self.forms.conv(x, self.param("kernel", _scaled(2), shape), self.stride, self.dilation)
        if self.batch_norm if self.is_initializing() else self.has_variable("params", "norm"):
            return nn.BatchNorm(
                use_running_average=not train,
                momentum=0.9,
                epsilon=BATCH_NORM_EPSILON,
                axis_name=AXIS,
                dtype=y.dtype,
                name="norm",
            )(y)
        return y + self.param("bias", nn.initializers.zeros, (self.features,)).astype(y.dtype)


class LocallyConnected(nn.Module):
    """A 3×3 convolution with other weights at every position."""

    features: int
    forms: Forms

    @nn.compact
    def __call__(self, x: Array) -> Array:
        _, height, width, channels = x.shape
        initial = nn.initializers.normal((2 / (9 * channels)) ** 0.5)
        kernel = self.param("kernel", initial, (height * width, 9 * channels, self.features))
        bias = self.param("bias", nn.initializers.zeros, (height, width, self.features))
        padded = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
        shifts = [padded[:, i : i + height, j : j + width] for i in range(3) for j in range(3)]
        patches = jnp.concatenate(shifts, axis=-1).reshape(len(x), height * width, -1)
        y = self.forms.product("npi,pio->npo", patches, kernel)
        return y.reshape(len(x), *bias.shape) + bias.astype(y.dtype)


class Mlp(nn.Module):
    """The two-layer block of ConvNeXt and of transformers."""

    forms: Forms

    @nn.compact
    def __call__(self, x: Array) -> Array:
        hidden = gelu(Dense(4 * x.shape[-1], self.forms, name="fc1")(x))
        return Dense(x.shape[-1], self.forms, name="fc2")(hidden)


class LayerScale(nn.Module):
    @nn.compact
    def __call__(self, x: Array) -> Array:
        return x * self.param("scale", nn.initializers.constant(0.1), x.shape[-1:]).astype(x.dtype)


def _scaled(gain: float) -> nn.initializers.Initializer:
    return nn.initializers.variance_scaling(gain, "fan_in", "uniform")
