"""The backbones that a config can name."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import flax.linen as nn

from yolov1_jax.models import darknet, dinov2, mobilenet
from yolov1_jax.models.convnext import ConvNeXt
from yolov1_jax.models.resnet import ResNet

OWN_LAYERS = "own"  # the name under which a registered backbone keeps its weights


@dataclass(frozen=True)
class BackboneSpec:
    family: str
    build: Callable[..., nn.Module]
    maps: tuple[tuple[int, int], ...]  # the stride and channels of each feature map
    pretrained: str = "none"  # the hub repository of its default weights
    # The network sees (RGB / 255 − mean) / std.
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[float, float, float] = (0.229, 0.224, 0.225)

    @property
    def stem(self) -> tuple[str, ...]:
        """How the names of its first layers start: those at the highest resolutions."""
        return _STEMS.get(self.family, ())


_STEMS = {
    "darknet": ("conv0/", "conv1/"),
    "resnet": ("conv1/", "layer1_"),
    "convnext": ("stem", "stage0_"),
    "mobilenet": ("stem/", "stage0_", "stage1_"),
    "dinov2": ("patches/",),
}


def _darknet(layers: tuple[darknet.Layer, ...], batch_norm: bool) -> BackboneSpec:
    stride = 2 ** sum(layer.pool + (layer.stride == 2) for layer in layers)
    build = partial(darknet.Darknet, layers, batch_norm)
    maps = ((stride, layers[-1].filters),)
    return BackboneSpec("darknet", build, maps, mean=(0.0, 0.0, 0.0), std=(1.0, 1.0, 1.0))


def _resnet(depths: tuple[int, ...], bottleneck: bool, pretrained: str) -> BackboneSpec:
    maps = _pyramid(256 if bottleneck else 64)
    return BackboneSpec("resnet", partial(ResNet, depths, bottleneck), maps, pretrained)


def _convnext(depths: tuple[int, ...], width: int, pretrained: str) -> BackboneSpec:
    return BackboneSpec("convnext", partial(ConvNeXt, depths, width), _pyramid(width), pretrained)


def _dinov2(width: int, pretrained: str) -> BackboneSpec:
    maps = ((dinov2.PATCH, width),) * len(dinov2.OUTPUT_BLOCKS)
    return BackboneSpec("dinov2", partial(dinov2.DinoV2, width), maps, pretrained)


def _pyramid(width: int) -> tuple[tuple[int, int], ...]:
    return tuple((4 << stage, width << stage) for stage in range(4))


BACKBONES = {
    "paper": _darknet(darknet.FULL, batch_norm=False),
    "paper_batch_norm": _darknet(darknet.FULL, batch_norm=True),
    "fast": _darknet(darknet.FAST, batch_norm=True),
    "mini": _darknet(darknet.MINI, batch_norm=True),
    "resnet18": _resnet((2, 2, 2, 2), False, "timm/resnet18.tv_in1k"),
    "resnet34": _resnet((3, 4, 6, 3), False, "timm/resnet34.tv_in1k"),
    "resnet50": _resnet((3, 4, 6, 3), True, "timm/resnet50.tv_in1k"),
    "convnext_atto": _convnext((2, 2, 6, 2), 40, "timm/convnext_atto.d2_in1k"),
    "convnext_tiny": _convnext((3, 3, 9, 3), 96, "timm/convnext_tiny.fb_in22k_ft_in1k"),
    "mobilenetv4_small": BackboneSpec(
        "mobilenet",
        mobilenet.MobileNetV4,
        mobilenet.MAPS,
        "timm/mobilenetv4_conv_small.e2400_r224_in1k",
    ),
    "dinov2_small": _dinov2(384, "facebook/dinov2-small"),
    "dinov2_base": _dinov2(768, "facebook/dinov2-base"),
}
