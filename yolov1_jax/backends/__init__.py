"""The operations whose fastest form depends on the backend."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array, lax

from yolov1_jax.backends import blocks, cpu_conv, cpu_depthwise, cpu_products, pooling
from yolov1_jax.backends.cpu_patches import Window

Precision = Literal["auto", "float32", "bfloat16"]


@dataclass(frozen=True)
class Backend:
    """How to compute on one backend. `Backend()` is the plain form, in float32."""

    platform: str = "plain"
    bfloat16: bool = False
    axis_name: str | None = None  # of the devices that share batch normalisation's statistics

    @classmethod
    def fastest(cls, precision: Precision = "auto") -> "Backend":
        platform = jax.default_backend()
        if precision == "auto":
            return cls(platform, platform != "cpu" or _cpu_has_bfloat16())
        return cls(platform, precision == "bfloat16")

    @property
    def factor_dtype(self) -> Any:
        """The type of a matrix product's two factors."""
        return jnp.bfloat16 if self.bfloat16 else jnp.float32

    @property
    def dtype(self) -> Any:
        """The type of activations. On a CPU, bfloat16 pays only inside matrix products."""
        return jnp.float32 if self.platform == "cpu" else self.factor_dtype

    @property
    def images_per_call(self) -> int:
        """The batch for prediction on one device. A CPU is fastest while it stays in its cache."""
        return 1 if self.platform == "cpu" else 64

    @property
    def calls_at_once(self) -> int:
        """How many predictions to have under way, so that each fills the others' gaps."""
        return 3 if self.platform == "cpu" else 4

    @property
    def turns_per_check(self) -> int:
        """Of a loop of unknown length. A GPU's host waits for each check of the condition."""
        return 4 if self.platform in ("gpu", "tpu") else 1

    def kernel_dtype(self, shape: tuple[int, ...]) -> Any:
        """The type in which a kernel of this shape is used."""
        return self.factor_dtype if _is_factor(shape) else self.dtype

    def holds_transposed(self, shape: tuple[int, ...]) -> bool:
        """Whether prediction is faster with a kernel of this shape held as (outputs, inputs)."""
        return self._cpu_bfloat16 and _is_factor(shape) and len(shape) != 3

    @property
    def _cpu_bfloat16(self) -> bool:
        return self.platform == "cpu" and self.bfloat16

    @property
    def _precision(self) -> lax.Precision | None:
        # Accelerators would otherwise round float32 factors.
        return (
            lax.Precision.HIGHEST if self.platform in ("gpu", "tpu") and not self.bfloat16 else None
        )

    def product(self, subscripts: str, a: Array, b: Array, dtype: Any = None) -> Array:
        return jnp.einsum(
            subscripts,
            a.astype(self.factor_dtype),
            b.astype(self.factor_dtype),
            precision=self._precision,
            preferred_element_type=dtype or self.dtype,
        )

    def dense(self, x: Array, kernel: Array, dtype: Any = None) -> Array:
        rows = x.reshape(-1, x.shape[-1])
        if self._cpu_bfloat16:
            rows = cpu_products.matmul(rows, kernel, self.factor_dtype)
        else:
            rows = self.product("ni,io->no", rows, kernel, dtype)
        return rows.reshape(*x.shape[:-1], -1)

    def conv(self, x: Array, kernel: Array, stride: int = 1, dilation: int = 1) -> Array:
        """A convolution with `k // 2` padding on both sides, as in Darknet and PyTorch.

        The stride is 1, or 2 on a map with even sides.
        """
        if self.platform == "cpu" and len(kernel) == 1:
            return self.dense(x[:, ::stride, ::stride], kernel[0, 0])
        padding = ((len(kernel) // 2 * dilation,) * 2,) * 2
        if self.platform == "cpu":
            window = Window(kernel.shape[:2], padding, (stride, stride), dilation)
            return cpu_conv.conv(x, kernel, window, self.factor_dtype)
        x, kernel = x.astype(self.dtype), kernel.astype(self.dtype)
        if self.platform != "plain" and stride == 2 and kernel.shape[:3] == (7, 7, 3):
            # Three channels fill no matrix unit.
            x, stride = blocks.space_to_depth(x, 2), 1
            kernel, padding = blocks.without_stride(kernel)
        return lax.conv_general_dilated(
            x,
            kernel,
            (stride, stride),
            padding,
            rhs_dilation=(dilation, dilation),
            dimension_numbers=blocks.LAYOUT,
            precision=self._precision,
        )

    def depthwise(self, x: Array, kernel: Array, stride: int = 1) -> Array:
        """As `conv`, but of each channel with its own kernel, (k, k, 1, channels)."""
        kernel = kernel.astype(x.dtype)
        if self.platform == "cpu":
            return cpu_depthwise.depthwise(x, kernel, stride)
        return lax.conv_general_dilated(
            x,
            kernel,
            (stride, stride),
            ((len(kernel) // 2,) * 2,) * 2,
            dimension_numbers=blocks.LAYOUT,
            feature_group_count=x.shape[-1],
            precision=self._precision,
        )

    def max_pool(self, x: Array, window: Literal[2, 3]) -> Array:
        """Halve even sides with a 2×2 window, or with a 3×3 one and a padding of 1."""
        if self.platform == "plain":
            pad = (window - 2, window - 2)
            padding = ((0, 0), pad, pad, (0, 0))
            return lax.reduce_window(
                x, -jnp.inf, lax.max, (1, window, window, 1), (1, 2, 2, 1), padding
            )
        if self.platform == "cpu" and window == 2:
            return pooling.quarter(x)
        return pooling.halve(pooling.halve(x, 1, window), 2, window)

    def attention(self, query: Array, key: Array, value: Array) -> Array:
        """Scaled dot-product attention over arrays of shape (batch, tokens, heads, channels)."""
        if self.platform == "gpu" and self.bfloat16 and _gpu_has_flash_attention():
            return _flash_attention(query, key, value)
        batch, tokens, heads, channels = query.shape
        query, key, value = (
            x.swapaxes(1, 2).reshape(-1, tokens, channels)
            for x in (query * channels**-0.5, key, value)
        )
        if self.platform == "cpu":  # or XLA rounds first, and transposes bfloat16 slowly
            query, key, value = lax.optimization_barrier((query, key, value))
        logits = self.product("hqc,hkc->hqk", query, key, jnp.float32)
        if self.platform == "cpu":
            # Dividing the result instead of the weights saves a pass over tokens² values.
            weights = jnp.exp(logits - lax.stop_gradient(logits.max(-1, keepdims=True)))
            mixed = self.product("hqk,hkc->hqc", weights, value) / weights.sum(-1, keepdims=True)
        else:
            mixed = self.product("hqk,hkc->hqc", jax.nn.softmax(logits), value)
        return mixed.reshape(batch, heads, tokens, channels).swapaxes(1, 2)

    def resample(self, image: Array, rows: Array, columns: Array) -> Array:
        """Bilinear samples of an (H, W, C) map, at pixel positions inside it, in float32."""
        if self.platform in ("tpu", "plain"):  # a TPU is slow to gather
            down, across = (
                jnp.maximum(1 - jnp.abs(places[:, None] - jnp.arange(side)), 0)
                for places, side in zip((rows, columns), image.shape, strict=False)
            )
            return jnp.einsum("yh,hwc,xw->yxc", down, image.astype(jnp.float32), across)
        return _interpolate(_interpolate(image, rows, axis=0), columns, axis=1)


def _is_factor(kernel_shape: tuple[int, ...]) -> bool:
    return len(kernel_shape) < 4 or kernel_shape[2] >= cpu_conv.FEWEST_CHANNELS


def _flash_attention(query: Array, key: Array, value: Array) -> Array:
    """cuDNN's attention. Its gradient needs an even number of tokens, so one may be masked."""
    batch, tokens = query.shape[:2]
    padded = (jnp.pad(x, ((0, 0), (0, tokens % 2), (0, 0), (0, 0))) for x in (query, key, value))
    return jax.nn.dot_product_attention(
        *padded,
        query_seq_lengths=jnp.full(batch, tokens + tokens % 2, jnp.int32),
        key_value_seq_lengths=jnp.full(batch, tokens, jnp.int32),
        implementation="cudnn",
    )[:, :tokens]


def _interpolate(image: Array, places: Array, axis: int) -> Array:
    lower = jnp.floor(places)
    share = jnp.expand_dims(places - lower, (1 - axis, 2))
    first, second = (
        jnp.take(image, lower.astype(jnp.int32) + step, axis, mode="clip").astype(jnp.float32)
        for step in (0, 1)
    )
    return first + (second - first) * share


@functools.cache
def _cpu_has_bfloat16() -> bool:
    features = Path("/proc/cpuinfo")
    return features.exists() and "avx512_bf16" in features.read_text()


def _gpu_has_flash_attention() -> bool:
    """cuDNN's needs an NVIDIA GPU from Ampere on."""
    device = jax.local_devices()[0]
    return "NVIDIA" in device.device_kind and float(device.compute_capability) >= 8
