"""What every format exports: a model in float32, the settings of its NMS, and a description."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from jax import Array

from yolov1_jax.core.grid import decode_predictions
from yolov1_jax.core.nms import PaddedDetections
from yolov1_jax.errors import require_share
from yolov1_jax.inference.engine import DISPLAY_IOU, Settings
from yolov1_jax.inference.forward import detect
from yolov1_jax.models.network import Network, Variables
from yolov1_jax.weights.model import Model, for_prediction


@dataclass(frozen=True)
class Program:
    model: Model
    threshold: float
    iou: float = DISPLAY_IOU

    def __post_init__(self) -> None:
        require_share("export", threshold=self.threshold, iou=self.iou)

    @property
    def settings(self) -> Settings:
        return Settings(self.threshold, self.iou)

    def detections(self) -> Callable[[Array], PaddedDetections]:
        """From square images to their padded detections."""
        network, variables = self._network()
        return lambda images: detect(network, variables, images, *self.settings)

    def candidates(self) -> Callable[[Array], dict[str, Array]]:
        """From square images to what NMS takes."""
        network, variables = self._network()

        def decode(images: Array) -> dict[str, Array]:
            grid = network.architecture.grid
            boxes, scores = decode_predictions(network.apply(variables, images), grid)
            return {"all_boxes": boxes, "all_scores": scores}

        return decode

    def description(self) -> dict[str, Any]:
        return {
            "classes": self.model.classes,
            "threshold": self.threshold,
            "iou": self.iou,
            "image_size": self.model.architecture.image_size,
            "tile": self.model.tile,
            "split_version": self.model.split_version,
        }

    def _network(self) -> tuple[Network, Variables]:
        network = Network(self.model.architecture)
        return network, for_prediction(self.model.weights, network.backend)
