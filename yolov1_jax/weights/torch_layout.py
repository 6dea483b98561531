"""Pretrained tensors, from PyTorch's names and axis order to this project's."""

import math
import re
from collections.abc import Callable, Iterator

import numpy as np

from yolov1_jax.models import dinov2
from yolov1_jax.models.backbones import OWN_LAYERS
from yolov1_jax.weights.model import Weights

Tensors = dict[str, np.ndarray]
_PARAMS, _STATS = "params/backbone/", "batch_stats/backbone/"


def _resnet(tensors: Tensors) -> Weights:
    weights = _conv_and_norm(tensors, "conv1", "bn1", "conv1")
    for stage, block, conv in _matches(tensors, r"layer(\d)\.(\d+)\.conv(\d)\.weight"):
        old, new = f"layer{stage}.{block}", f"layer{stage}_{block}"
        weights |= _conv_and_norm(
            tensors, f"{old}.conv{conv}", f"{old}.bn{conv}", f"{new}/conv{conv}"
        )
    for (stage,) in _matches(tensors, r"layer(\d)\.0\.downsample\.0\.weight"):
        old = f"layer{stage}.0.downsample"
        weights |= _conv_and_norm(tensors, f"{old}.0", f"{old}.1", f"layer{stage}_0/downsample")
    return weights


def _convnext(tensors: Tensors) -> Weights:
    weights = _dense(tensors, "stem.0", "stem") | _norm(tensors, "stem.1", "stem_norm")
    for stage in "123":
        weights |= _norm(tensors, f"stages.{stage}.downsample.0", f"downsample{stage}_norm")
        weights |= _dense(tensors, f"stages.{stage}.downsample.1", f"downsample{stage}")
    for stage, block in _matches(tensors, r"stages\.(\d)\.blocks\.(\d+)\.gamma"):
        old, new = f"stages.{stage}.blocks.{block}", f"stage{stage}_{block}"
        weights[f"{_PARAMS}{new}/kernel"] = _kernel(tensors[f"{old}.conv_dw.weight"])
        weights[f"{_PARAMS}{new}/bias"] = tensors[f"{old}.conv_dw.bias"]
        weights[f"{_PARAMS}{new}/gamma/scale"] = tensors[f"{old}.gamma"]
        weights |= _norm(tensors, f"{old}.norm", f"{new}/norm") | _mlp(tensors, old, new)
    return weights


def _mobilenet(tensors: Tensors) -> Weights:
    weights = _conv_and_norm(tensors, "conv_stem", "bn1", "stem")
    for stage, block, part in _matches(tensors, r"blocks\.(\d)\.(\d)(\.\w+|)\.conv\.weight"):
        old, new = f"blocks.{stage}.{block}{part}", f"stage{stage}_{block}{part.replace('.', '/')}"
        weights |= _conv_and_norm(tensors, f"{old}.conv", f"{old}.{'bn' if part else 'bn1'}", new)
    return weights


def _dinov2(tensors: Tensors) -> Weights:
    weights = _dense(tensors, "embeddings.patch_embeddings.projection", "patches")
    weights |= _norm(tensors, "layernorm", "norm")
    positions = tensors["embeddings.position_embeddings"][0]
    side = math.isqrt(len(positions))
    weights[f"{_PARAMS}positions"] = positions[1:].reshape(side, side, -1)
    weights[f"{_PARAMS}class_token"] = tensors["embeddings.cls_token"][0, 0] + positions[0]
    for block in range(dinov2.BLOCKS):
        old, new = f"encoder.layer.{block}", f"block{block}"
        for name in ("query", "key", "value"):
            weights |= _dense(tensors, f"{old}.attention.attention.{name}", f"{new}/{name}")
        weights |= _dense(tensors, f"{old}.attention.output.dense", f"{new}/output")
        weights |= _mlp(tensors, old, new)
        for half in (1, 2):
            weights |= _norm(tensors, f"{old}.norm{half}", f"{new}/norm{half}")
            scale = tensors[f"{old}.layer_scale{half}.lambda1"]
            weights[f"{_PARAMS}{new}/gamma{half}/scale"] = scale
    return weights


CONVERTERS: dict[str, Callable[[Tensors], Weights]] = {
    "resnet": _resnet,
    "convnext": _convnext,
    OWN_LAYERS: lambda tensors: {
        name.replace("/", f"/backbone/{OWN_LAYERS}/", 1): value for name, value in tensors.items()
    },
    "mobilenet": _mobilenet,
    "dinov2": _dinov2,
}


def _matches(tensors: Tensors, pattern: str) -> Iterator[tuple[str, ...]]:
    return (found.groups() for name in tensors if (found := re.fullmatch(pattern, name)))


def _kernel(weight: np.ndarray) -> np.ndarray:
    """(out, in, ...) as (..., in, out)."""
    return np.moveaxis(weight, (0, 1), (-1, -2))


def _dense(tensors: Tensors, old: str, new: str) -> Weights:
    """A linear layer, or a convolution whose stride is its size, which is one over patches."""
    kernel = _kernel(tensors[f"{old}.weight"])
    return {
        f"{_PARAMS}{new}/kernel": kernel.reshape(-1, kernel.shape[-1]),
        f"{_PARAMS}{new}/bias": tensors[f"{old}.bias"],
    }


def _mlp(tensors: Tensors, old: str, new: str) -> Weights:
    first, second = (_dense(tensors, f"{old}.mlp.fc{i}", f"{new}/mlp/fc{i}") for i in (1, 2))
    return first | second


def _norm(tensors: Tensors, old: str, new: str) -> Weights:
    return {
        f"{_PARAMS}{new}/scale": tensors[f"{old}.weight"],
        f"{_PARAMS}{new}/bias": tensors[f"{old}.bias"],
    }


def _conv_and_norm(tensors: Tensors, conv: str, norm: str, new: str) -> Weights:
    return _norm(tensors, norm, f"{new}/norm") | {
        f"{_PARAMS}{new}/kernel": _kernel(tensors[f"{conv}.weight"]),
        f"{_STATS}{new}/norm/mean": tensors[f"{norm}.running_mean"],
        f"{_STATS}{new}/norm/var": tensors[f"{norm}.running_var"],
    }
