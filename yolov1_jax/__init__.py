"""YOLOv1 object detection in JAX."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from yolov1_jax.config import load_config
    from yolov1_jax.core.grid import Grid, decode_predictions
    from yolov1_jax.core.loss import Loss, LossTerms, loss_terms, yolo_loss
    from yolov1_jax.core.nms import nms
    from yolov1_jax.core.targets import encode_targets
    from yolov1_jax.data.load import load_dataset
    from yolov1_jax.errors import UserError
    from yolov1_jax.evaluation.arrays import mean_average_precision
    from yolov1_jax.evaluation.evaluate import evaluate
    from yolov1_jax.inference.detections import Detections
    from yolov1_jax.inference.detector import Detector
    from yolov1_jax.inference.predict import predict
    from yolov1_jax.models.backbones import register_backbone
    from yolov1_jax.training.initial import create_network
    from yolov1_jax.training.launch import train

__all__ = [
    "Detections",
    "Detector",
    "Grid",
    "Loss",
    "LossTerms",
    "UserError",
    "create_network",
    "decode_predictions",
    "encode_targets",
    "evaluate",
    "load_config",
    "load_dataset",
    "loss_terms",
    "mean_average_precision",
    "nms",
    "predict",
    "register_backbone",
    "train",
    "yolo_loss",
]

# Imported on first use, so that `yolov1 --help` loads no JAX and the loss loads no Flax.
_MODULES = {
    "Detections": "inference.detections",
    "Detector": "inference.detector",
    "Grid": "core.grid",
    "Loss": "core.loss",
    "LossTerms": "core.loss",
    "UserError": "errors",
    "create_network": "training.initial",
    "decode_predictions": "core.grid",
    "encode_targets": "core.targets",
    "evaluate": "evaluation.evaluate",
    "load_config": "config",
    "load_dataset": "data.load",
    "loss_terms": "core.loss",
    "mean_average_precision": "evaluation.arrays",
    "nms": "core.nms",
    "predict": "inference.predict",
    "register_backbone": "models.backbones",
    "train": "training.launch",
    "yolo_loss": "core.loss",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
