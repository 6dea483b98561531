"""The report's photographs, as data URIs."""

import base64
import io
import logging
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageDraw

from yolov1_jax.data.images import read_image
from yolov1_jax.data.records import Record
from yolov1_jax.errors import UserError
from yolov1_jax.evaluation.matching import match
from yolov1_jax.evaluation.scores import Scores
from yolov1_jax.inference.drawing import draw_boxes

if TYPE_CHECKING:
    from yolov1_jax.inference.detector import Detector

logger = logging.getLogger(__name__)

# The labels whose colours are orange, blue and green.
MISTAKE, OBJECT, DETECTION = 15, 6, 0
_SIDE = 480
_NEIGHBOURS = 3


def mistake_image(scores: Scores, mistake: dict) -> str | None:
    """A false positive with the objects around it, or a miss with the detections around it."""
    image = next(i for i, record in enumerate(scores.records) if record.id == mistake["image"])
    record = scores.records[image]
    if (photo := _photo(record)) is None:
        return None
    table, colour = (
        (scores.labelled, OBJECT) if "score" in mistake else (scores.confident, DETECTION)
    )
    others = table.select(table.images == image)
    nearest = np.argsort(np.abs(others.boxes - mistake["box"]).sum(axis=1))[:_NEIGHBOURS]
    boxes = np.vstack([mistake["box"], others.boxes[nearest]])
    # The page names the mistake. A caption here would hide that of the box it is confused with.
    captions = ["", *(scores.dataset.classes[i] for i in others.labels[nearest])]
    colours = [MISTAKE] + [colour] * len(nearest)
    return _data_uri(draw_boxes(np.asarray(photo), boxes * _scale(record), colours, captions))


def grid_images(scores: Scores, detector: "Detector") -> dict[str, str] | None:
    """An image's detections, and each cell's confidence over the same image."""
    hits = scores.confident.images[match(scores.confident, scores.ground_truth).hit]
    # Three objects show what the grid does without crowding it.
    image = int(np.abs(np.bincount(hits, minlength=1) - 3).argmin())
    record = scores.records[image]
    if record.image is None or (photo := _photo(record)) is None:
        return None
    detections = scores.confident.select(scores.confident.images == image)
    detections = detections.select(np.argsort(-detections.scores)[:20])
    names = [scores.dataset.classes[label] for label in detections.labels]
    captions = [f"{name} {score:.2f}" for name, score in zip(names, detections.scores, strict=True)]
    boxes = draw_boxes(
        np.asarray(photo), detections.boxes * _scale(record), detections.labels, captions
    )
    confidence = np.asarray(detector.confidence_map(read_image(record.image)[0]), np.float32)
    return {
        "image": record.id,
        "boxes": _data_uri(boxes),
        "confidence": _data_uri(paint_grid(photo, confidence)),
    }


def paint_grid(photo: Image.Image, confidence: np.ndarray) -> Image.Image:
    """The photograph in dim grey, with each cell as orange as it is confident."""
    image = photo.convert("L").point(lambda level: level * 0.6).convert("RGB")
    pen = ImageDraw.Draw(image, "RGBA")
    height, width = np.divide((photo.height, photo.width), confidence.shape).tolist()
    for (row, column), value in np.ndenumerate(np.nan_to_num(confidence).clip(0, 1)):
        cell = (column * width, row * height, (column + 1) * width, (row + 1) * height)
        pen.rectangle(cell, fill=(255, 140, 0, round(220 * value)), outline=(255, 255, 255, 40))
        if value >= 0.1 and width >= 26 and height >= 12:
            centre = (column + 0.5) * width, (row + 0.5) * height
            pen.text(centre, f"{value:.2f}", fill="white", anchor="mm", font_size=12)
    return image


def _photo(record: Record) -> Image.Image | None:
    if record.image is None:
        return None
    try:
        pixels, _ = read_image(record.image, at_least=_SIDE)
    except UserError as error:
        logger.warning("The report goes without an image. %s", error)
        return None
    width, height = (max(1, round(side * _scale(record))) for side in (record.width, record.height))
    return Image.fromarray(pixels).resize((width, height))


def _scale(record: Record) -> float:
    return _SIDE / max(record.width, record.height)


def _data_uri(image: Image.Image) -> str:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=85, subsampling=0)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
