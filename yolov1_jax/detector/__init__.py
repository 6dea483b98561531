"""Using a trained model."""

from yolov1_jax.detector.detections import Detections
from yolov1_jax.detector.detector import Detector

__all__ = ["Detections", "Detector"]
