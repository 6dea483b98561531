"""What every format exports: the detector as a function of one image, and its description."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from jax import Array

from yolov1_jax.core.nms import PaddedDetections
from yolov1_jax.errors import require_share
from yolov1_jax.inference.engine import DISPLAY_IOU
from yolov1_jax.inference.forward import detect
from yolov1_jax.models.network import Network
from yolov1_jax.weights.model import Model, for_prediction


@dataclass(frozen=True)
class Program:
    """A model with the settings that its file fixes. They are those of `detect`."""

    model: Model
    threshold: float
    iou: float = DISPLAY_IOU
    every_class: bool = False

    def __post_init__(self) -> None:
        require_share("export", threshold=self.threshold, iou=self.iou)

    def function(self) -> Callable[[Array], PaddedDetections]:
        """From one square image, (1, size, size, 3), to its padded detections, in float32."""
        network = Network(self.model.architecture)
        variables = for_prediction(self.model.weights, network.backend)

        def detect_one(pixels: Array) -> PaddedDetections:
            kept = detect(network, variables, pixels, self.threshold, self.iou, self.every_class)
            return PaddedDetections(*(column[0] for column in kept))

        return detect_one

    def description(self) -> dict[str, Any]:
        return {
            "classes": self.model.classes,
            "threshold": self.threshold,
            "iou": self.iou,
            "image_size": self.model.architecture.image_size,
        }
