"""Running a model over a whole split, on every device and host."""

import logging

import numpy as np

from yolov1_jax.data.cache import DecodedImages
from yolov1_jax.data.records import Dataset
from yolov1_jax.errors import UserError
from yolov1_jax.evaluation.sharded import detect_rows
from yolov1_jax.evaluation.tables import DetectionTable
from yolov1_jax.inference.detector import Detector

logger = logging.getLogger(__name__)


def detect_split(detector: Detector, dataset: Dataset, split: str) -> DetectionTable:
    """The detections to score on a split, labelled with the dataset's classes."""
    ids = {name: index for index, name in enumerate(dataset.classes)}
    translation = np.array([ids.get(name, -1) for name in detector.classes])
    if translation.max() < 0:
        raise UserError(
            f"the model's classes ({', '.join(detector.classes)}) are not those of {dataset.name} "
            f"({', '.join(dataset.classes)}); train on this data first"
        )
    if unknown := [name for name in dataset.classes if name not in detector.classes]:
        logger.warning("The model does not know %s, so it finds none.", ", ".join(unknown))
    records = dataset.splits[split]
    images = DecodedImages(records, detector.model.architecture.image_size)
    detections = detect_rows(detector.network, detector.variables, images, records)
    detections = detections._replace(labels=translation[detections.labels])
    return detections.select(detections.labels >= 0)
