"""A trained model in memory, and its variables as a flat dictionary."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from flax import traverse_util

from yolov1_jax.backends import Backend, Precision
from yolov1_jax.errors import UserError
from yolov1_jax.models.backbones import OWN_LAYERS
from yolov1_jax.models.layers import BATCH_NORM_EPSILON, TRANSPOSED_KERNEL
from yolov1_jax.models.network import Architecture, Variables

# Names such as "params/backbone/conv0/kernel" and "batch_stats/backbone/conv0/norm/mean".
Weights = dict[str, Any]
DEFAULT_THRESHOLD = 0.2


@dataclass(frozen=True, eq=False)
class Model:
    architecture: Architecture
    classes: tuple[str, ...]
    weights: Weights
    threshold: float = DEFAULT_THRESHOLD
    validation_map: float | None = None
    precision: Precision = "auto"
    tile: int = 0  # the side, in pixels, of the crops that it was trained on; 0 for whole images
    split_version: int = 2  # of the rules that held a made-up val out of its training


def flatten(variables: Variables) -> Weights:
    return traverse_util.flatten_dict(variables, sep="/")


def nest(weights: Weights) -> Variables:
    return traverse_util.unflatten_dict(weights, sep="/")


def in_backbone(name: str) -> bool:
    return name.split("/")[1] == "backbone"


def is_users_own(name: str) -> bool:
    """Whether a weight is of a registered backbone, whose layers are not ours to rearrange."""
    return name.split("/")[1:3] == ["backbone", OWN_LAYERS]


def backbone_of(weights: Weights) -> Weights:
    return {name: value for name, value in weights.items() if in_backbone(name)}


def require_shapes(weights: Weights, expected: Weights, source: str) -> None:
    for name, wanted in expected.items():
        if name not in weights or weights[name].shape != wanted.shape:
            found = f"has shape {weights[name].shape}" if name in weights else "is missing"
            raise UserError(
                f"{source} does not fit the network: {name} {found}, expected {wanted.shape}"
            )


def fold_batch_norm(weights: Weights) -> Weights:
    """The same function for prediction, with each batch norm merged into its convolution."""
    folded = dict(weights)
    for name in weights:
        if name.startswith("batch_stats/") and name.endswith("/norm/mean"):
            layer = name.removeprefix("batch_stats/").removesuffix("/norm/mean")
            if is_users_own(name):
                continue
            mean, variance = folded.pop(name), folded.pop(f"batch_stats/{layer}/norm/var")
            deviation = (variance + BATCH_NORM_EPSILON) ** 0.5
            factor = folded.pop(f"params/{layer}/norm/scale") / deviation
            folded[f"params/{layer}/kernel"] = weights[f"params/{layer}/kernel"] * factor
            folded[f"params/{layer}/bias"] = folded.pop(f"params/{layer}/norm/bias") - mean * factor
    return folded


def for_prediction(weights: Weights, backend: Backend) -> Variables:
    """Variables with no work left to do on them at each call: folded, in their final form."""
    prepared = fold_batch_norm(weights)
    for name in [name for name in prepared if name.endswith("/kernel")]:
        if is_users_own(name):
            continue
        kernel = prepared.pop(name)
        kernel = kernel.astype(backend.kernel_dtype(kernel.shape), copy=False)
        if backend.holds_transposed(kernel.shape):
            name = name.removesuffix("kernel") + TRANSPOSED_KERNEL
            kernel = kernel.reshape(-1, kernel.shape[-1]).T
        prepared[name] = np.ascontiguousarray(kernel)
    return nest(prepared)
