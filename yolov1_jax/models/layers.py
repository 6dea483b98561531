"""Layers with float32 parameters that compute in the backend's fastest form."""

from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from yolov1_jax.backends import Backend

BATCH_NORM_EPSILON = 1e-5
# The name of a kernel that `for_prediction` holds as (outputs, inputs). No file has one.
TRANSPOSED_KERNEL = "transposed_kernel"
_MOMENTUM = 0.9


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


def layer_norm(backend: Backend, name: str) -> nn.Module:
    return nn.LayerNorm(epsilon=1e-6, dtype=backend.dtype, name=name)


class Dense(nn.Module):
    features: int
    backend: Backend
    gain: float = 1.0  # the initial variance of the output, relative to the input's
    dtype: Any = None

    @nn.compact
    def __call__(self, x: Array) -> Array:
        kernel = _kernel(self, self.gain, (x.shape[-1], self.features))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        y = self.backend.dense(x, kernel, self.dtype)
        return y + bias.astype(y.dtype)


class Conv(nn.Module):
    """A convolution with batch normalisation, or with a bias.

    Given weights decide which, so the same network runs after `fold_batch_norm`.
    """

    features: int
    side: int
    backend: Backend
    stride: int = 1
    dilation: int = 1
    batch_norm: bool = False
    pool: Literal[2, 3] | None = None  # the window of a max-pool that follows
    depthwise: bool = False

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        inputs = 1 if self.depthwise else x.shape[-1]
        kernel = _kernel(self, 2, (self.side, self.side, inputs, self.features))
        if self.depthwise:
            y = self.backend.depthwise(x, kernel, self.stride)
        else:
            y = self.backend.conv(x, kernel, self.stride, self.dilation)
        if self.batch_norm if self.is_initializing() else self.has_variable("params", "norm"):
            mean, factor, bias = _BatchNorm(self.backend.axis_name, name="norm")(y, train)
            if self.pool:
                # Pooling first gives the same result, with a quarter of the values to scale.
                sign = jnp.where(factor < 0, -1, 1).astype(y.dtype)
                y = self.backend.max_pool(y * sign, self.pool) * sign
            return ((y - mean) * factor + bias).astype(y.dtype)
        y += self.param("bias", nn.initializers.zeros, (self.features,)).astype(y.dtype)
        return self.backend.max_pool(y, self.pool) if self.pool else y


class _BatchNorm(nn.Module):
    axis_name: str | None

    @nn.compact
    def __call__(self, x: Array, train: bool) -> tuple[Array, Array, Array]:
        """Each channel's mean, and the factor and bias for what is left of it."""
        shape = x.shape[-1:]
        running = [
            self.variable("batch_stats", "mean", jnp.zeros, shape),
            self.variable("batch_stats", "var", jnp.ones, shape),
        ]
        mean, variance = (statistic.value for statistic in running)
        if train and not self.is_initializing():
            wide = x.astype(jnp.float32)
            moments = jnp.stack([wide.mean((0, 1, 2)), (wide * wide).mean((0, 1, 2))])
            mean, square = jax.lax.pmean(moments, self.axis_name) if self.axis_name else moments
            variance = jnp.maximum(square - mean * mean, 0)
            for statistic, value in zip(running, (mean, variance), strict=True):
                statistic.value = _MOMENTUM * statistic.value + (1 - _MOMENTUM) * value
        scale = self.param("scale", nn.initializers.ones, shape)
        bias = self.param("bias", nn.initializers.zeros, shape)
        return mean, scale * jax.lax.rsqrt(variance + BATCH_NORM_EPSILON), bias


class LocallyConnected(nn.Module):
    """A 3×3 convolution with other weights at every position."""

    features: int
    backend: Backend

    @nn.compact
    def __call__(self, x: Array) -> Array:
        _, height, width, channels = x.shape
        initial = nn.initializers.normal((2 / (9 * channels)) ** 0.5)
        kernel = self.param("kernel", initial, (height * width, 9 * channels, self.features))
        bias = self.param("bias", nn.initializers.zeros, (height, width, self.features))
        padded = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
        shifts = [padded[:, i : i + height, j : j + width] for i in range(3) for j in range(3)]
        patches = jnp.concatenate(shifts, axis=-1).reshape(len(x), height * width, -1)
        y = self.backend.product("npi,pio->npo", patches, kernel)
        return y.reshape(len(x), *bias.shape) + bias.astype(y.dtype)


class Mlp(nn.Module):
    """The two-layer block of ConvNeXt and of transformers."""

    backend: Backend

    @nn.compact
    def __call__(self, x: Array) -> Array:
        hidden = gelu(Dense(4 * x.shape[-1], self.backend, name="fc1")(x))
        return Dense(x.shape[-1], self.backend, name="fc2")(hidden)


class LayerScale(nn.Module):
    @nn.compact
    def __call__(self, x: Array) -> Array:
        return x * self.param("scale", nn.initializers.constant(0.1), x.shape[-1:]).astype(x.dtype)


def _kernel(layer: nn.Module, gain: float, shape: tuple[int, ...]) -> Array:
    if layer.has_variable("params", TRANSPOSED_KERNEL):
        return layer.get_variable("params", TRANSPOSED_KERNEL).T.reshape(shape)
    return layer.param("kernel", nn.initializers.variance_scaling(gain, "fan_in", "uniform"), shape)
