"""The backbones that a config can name."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import flax.linen as nn
import jax
from jax import Array

from yolov1_jax.backends import Backend
from yolov1_jax.errors import UserError
from yolov1_jax.models import darknet, dinov2, mobilenet
from yolov1_jax.models.convnext import ConvNeXt
from yolov1_jax.models.resnet import ResNet

OWN_LAYERS = "own"  # the name under which a registered backbone keeps its weights
_PROBE_SIDE = 448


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


class _Registered(nn.Module):
    module: Callable[[], nn.Module]
    backend: Backend

    def setup(self) -> None:
        setattr(self, OWN_LAYERS, self.module())

    def __call__(self, x: Array, train: bool) -> list[Array]:
        maps = getattr(self, OWN_LAYERS)(x, train=train)
        return list(maps) if isinstance(maps, list | tuple) else [maps]


def register_backbone(name: str, module: Callable[[], nn.Module]) -> None:
    """Let configs and model files name your own backbone, in this process.

    Args:
      module: makes a Flax module, as its class does. That is called with `(images, train=...)`,
        where the images are (N, H, W, 3) and normalised as for ImageNet. It returns a feature
        map (N, H / stride, W / stride, channels), or a list of them from fine to coarse.
    """
    if name in BACKBONES and BACKBONES[name].family != OWN_LAYERS:
        raise UserError(f"the backbone {name} is built in; register yours under another name")
    build = partial(_Registered, module)
    images = jax.ShapeDtypeStruct((1, _PROBE_SIDE, _PROBE_SIDE, 3), "float32")
    initialise = partial(build(Backend()).init_with_output, train=False)
    maps, _ = jax.eval_shape(initialise, jax.random.key(0), images)
    if not all(
        x.ndim == 4 and x.shape[1] == x.shape[2] and _PROBE_SIDE % x.shape[1] == 0 for x in maps
    ):
        raise UserError(
            f"the backbone {name} must return maps of shape (N, H / stride, W / stride, channels); "
            f"for images of {images.shape} it gave {[x.shape for x in maps]}"
        )
    strides = tuple((_PROBE_SIDE // x.shape[1], x.shape[3]) for x in maps)
    BACKBONES[name] = BackboneSpec(OWN_LAYERS, build, strides)
