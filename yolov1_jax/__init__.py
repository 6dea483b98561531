"""YOLOv1 object detection in JAX."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from yolov1_jax.detector import Detections, Detector
    from yolov1_jax.errors import UserError
    from yolov1_jax.grid import Grid, decode_predictions
    from yolov1_jax.loss import Loss, LossTerms, loss_terms, yolo_loss
    from yolov1_jax.suppression import nms
    from yolov1_jax.targets import encode_targets

__all__ = [
    "Detections",
    "Detector",
    "Grid",
    "Loss",
    "LossTerms",
    "UserError",
    "decode_predictions",
    "encode_targets",
    "loss_terms",
    "nms",
    "yolo_loss",
]

# Imported on first use, so that `yolov1 --help` loads no JAX and the loss loads no Flax.
_MODULES = {
    "Detections": "detector",
    "Detector": "detector",
    "Grid": "grid",
    "Loss": "loss",
    "LossTerms": "loss",
    "UserError": "errors",
    "decode_predictions": "grid",
    "encode_targets": "targets",
    "loss_terms": "loss",
    "nms": "suppression",
    "yolo_loss": "loss",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
