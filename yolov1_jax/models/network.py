"""A whole network: pixels in, a grid of predictions out."""

from dataclasses import dataclass
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from yolov1_jax.backends import Backend
from yolov1_jax.config import Config, Head
from yolov1_jax.core.grid import Cell, Grid
from yolov1_jax.core.loss import ROOT_DEGREES
from yolov1_jax.errors import UserError
from yolov1_jax.models.backbones import BACKBONES, BackboneSpec
from yolov1_jax.models.head import GridHead

Variables = dict[str, Any]
_PACKED_DTYPE = jnp.float8_e4m3fn


@dataclass(frozen=True)
class Architecture:
    """All that is needed to rebuild a network. The defaults are the paper's."""

    backbone: str = "paper"
    stages: int = 1
    head: Head = Head()
    grid: Grid = Grid()
    image_size: int = 448
    # What the last layer emits: a root of each size or its logit; scores or their logits.
    sizes: Literal["square", "cube", "none", "logit"] = "square"
    scores: Literal["linear", "logit"] = "linear"
    # Whether a zero output means a plausible box. Darknet's own networks have no such offset.
    prior: bool = True

    def __post_init__(self) -> None:
        maps = self.spec.maps
        if self.stages > (len(maps) if self.head.width else 1):
            raise UserError(
                f"backbone.stages is {self.stages}, but {self.backbone} has {len(maps)}, and a "
                "head without width reads one; lower it"
            )
        stride = maps[-1][0]
        if self.image_size % stride:
            nearest = max(round(self.image_size / stride), 1) * stride
            raise UserError(
                f"image_size is {self.image_size}, but {self.backbone} needs a multiple of "
                f"{stride}, such as {nearest}"
            )

    @classmethod
    def of(cls, config: Config) -> "Architecture":
        return cls(
            backbone=config.backbone.name,
            stages=min(config.backbone.stages, len(_spec(config.backbone.name).maps)),
            head=config.head,
            grid=config.grid,
            image_size=config.image_size,
            sizes="logit" if config.loss.boxes == "iou" else config.loss.root,
            scores="logit" if config.loss.scores == "cross_entropy" else "linear",
        )

    @property
    def spec(self) -> BackboneSpec:
        return _spec(self.backbone)

    @property
    def output_units(self) -> tuple[object, ...]:
        """Equal for two networks whose last layers mean the same."""
        return self.grid.boxes, self.grid.class_per_box, self.sizes, self.scores, self.prior

    @property
    def standardises(self) -> bool:
        """Whether the backbone's maps are scaled for the head. A separable one has batch norm."""
        return bool(self.head.width) and not self.head.separable

    @property
    def image_shape(self) -> tuple[int, int, int]:
        return self.image_size, self.image_size, 3

    @property
    def map_shapes(self) -> list[tuple[int, int, int]]:
        """Of the feature maps that the head reads."""
        side = self.image_size
        return [(side // stride, side // stride, c) for stride, c in self.spec.maps[-self.stages :]]

    @property
    def packed_bytes(self) -> int:
        """The length of one image's row from `Network.packed_features`."""
        return sum(int(np.prod(shape)) for shape in self.map_shapes)


def _spec(name: str) -> BackboneSpec:
    if name not in BACKBONES:
        raise UserError(
            f"backbone.name must be one of {', '.join(BACKBONES)}; got {name!r}. For a backbone of "
            "your own, call yolov1_jax.register_backbone in Python first."
        )
    return BACKBONES[name]


class Network(nn.Module):
    architecture: Architecture
    backend: Backend = Backend()

    def setup(self) -> None:
        self.backbone = self.architecture.spec.build(backend=self.backend)
        self.head = GridHead(self.architecture.head, self.architecture.grid, self.backend)

    def __call__(
        self,
        inputs: Array,
        keys: Array | None = None,
        train: bool = False,
        logits: bool = False,
        frozen_backbone: bool = False,
    ) -> Array:
        """Predictions (N, S, S, channels) in float32, in the layout and units of targets.

        Args:
          inputs: RGB images (N, H, W, 3) from 0 to 255, or rows from `packed_features`.
          keys: a key for each image's dropout, in place of the random stream "dropout".
          train: switches dropout on, and normalises with the statistics of this batch.
          logits: leaves out the scores' sigmoid and softmax, if the network has them.
          frozen_backbone: `train` is for the head alone.
        """
        if train and keys is None and self.has_rng("dropout"):
            keys = jax.random.split(self.make_rng("dropout"), len(inputs))
        if inputs.ndim == 2:
            maps = self._unpack(inputs)
        else:
            maps = self.features(inputs, train and not frozen_backbone)
        return self._activate(self.head(maps, keys, train), logits)

    def features(self, images: Array, train: bool = False) -> list[Array]:
        architecture = self.architecture
        mean, std = 255 * np.array([architecture.spec.mean, architecture.spec.std], np.float32)
        x = ((images.astype(jnp.float32) - mean) * (1 / std)).astype(self.backend.dtype)
        maps = self.backbone(x, train)[-architecture.stages :]
        if not architecture.standardises:
            return maps
        # Backbones and their stages differ in scale by orders of magnitude.
        return [jax.nn.standardize(m.astype(jnp.float32)).astype(x.dtype) for m in maps]

    def packed_features(self, images: Array) -> Array:
        """The feature maps as one row of bytes for each image, for the cache."""
        rows = jnp.concatenate([x.reshape(len(x), -1) for x in self.features(images)], axis=1)
        largest = float(jnp.finfo(_PACKED_DTYPE).max)
        return jnp.clip(rows, -largest, largest).astype(_PACKED_DTYPE).view(jnp.uint8)

    def _unpack(self, rows: Array) -> list[Array]:
        shapes = self.architecture.map_shapes
        ends = np.cumsum([np.prod(shape) for shape in shapes])
        parts = jnp.split(rows.view(_PACKED_DTYPE), ends[:-1], axis=1)
        return [
            part.astype(self.backend.dtype).reshape(-1, *shape)
            for part, shape in zip(parts, shapes, strict=True)
        ]

    def _activate(self, raw: Array, logits: bool) -> Array:
        architecture = self.architecture
        centres, sizes, confidences, classes = architecture.grid.split(raw)
        if architecture.prior:
            centres += 0.5
        if architecture.sizes == "logit":
            sizes = jax.nn.sigmoid(sizes - 1.5)
        else:
            degree = ROOT_DEGREES[architecture.sizes]
            if architecture.prior:
                sizes += 0.25 ** (1 / degree)
            sizes *= jnp.abs(sizes) ** (degree - 1)
        if architecture.scores == "logit":
            confidences -= 4
            if not logits:
                confidences = jax.nn.sigmoid(_unsaturated(confidences))
                best = jax.lax.stop_gradient(classes.max(axis=-1, keepdims=True))
                classes = jax.nn.softmax(_unsaturated(classes - best))
        return architecture.grid.join(Cell(centres, sizes, confidences, classes))


@jax.custom_jvp
def _unsaturated(logits: Array) -> Array:
    """Short of where a probability rounds to 0 or 1, and a loss on it would have no gradient."""
    return jnp.clip(logits, -25, 15)


_unsaturated.defjvps(lambda change, *_: change)


def blank_image(architecture: Architecture) -> Array:
    return jnp.zeros((1, *architecture.image_shape), jnp.uint8)


def variable_shapes(architecture: Architecture) -> Variables:
    """The shapes of a network's variables, without computing any."""
    return jax.eval_shape(
        lambda: Network(architecture).init(jax.random.key(0), blank_image(architecture))
    )
