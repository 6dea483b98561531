"""The report's photographs, as data URIs."""

import base64
import io
import logging
import math
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from yolov1_jax.data.dataset import Record
from yolov1_jax.data.images import read_image
from yolov1_jax.errors import UserError
from yolov1_jax.evaluation.matching import match
from yolov1_jax.evaluation.scores import Scores
from yolov1_jax.inference.detector import Detector
from yolov1_jax.inference.drawing import draw_boxes, label_colour

logger = logging.getLogger(__name__)

# The labels whose colours are orange, blue and green.
MISTAKE, OBJECT, DETECTION = 15, 6, 0
_SIDE = 480
_NEIGHBOURS = 3
# In pixels: an enlarged mistake, one as long and thin as a line of text, and its whole image.
_CLOSE_UP, _STRIP, _LOCATOR = (480, 360), (1120, 200), 96
_THIN = 4  # the ratio of width to height from which a mistake gets a strip
_NARROWEST_VIEW = 64


def mistake_images(scores: Scores, mistake: dict) -> dict[str, Any] | None:
    """A false positive or a miss, enlarged, and a small image of where that is."""
    image = next(i for i, record in enumerate(scores.records) if record.id == mistake["image"])
    record, is_false = scores.records[image], "score" in mistake
    table = scores.labelled if is_false else scores.confident
    others = table.select(table.images == image)
    others = others.select(np.argsort(np.abs(others.boxes - mistake["box"]).sum(axis=1)))
    size = np.array([record.width, record.height])
    box = np.sort(np.reshape(mistake["box"], (2, 2)), axis=0).clip(0, size)
    is_thin = bool(np.ptp(box[:, 0]) > _THIN * np.ptp(box[:, 1]))
    frame = np.array(_STRIP if is_thin else _CLOSE_UP)
    view = _view_around(_with_near_miss(box, others.boxes).clip(0, size), frame, size)
    scale = float((frame / (view[1] - view[0])).min())
    if (photo := _photo(record, scale)) is None:
        return None

    corners = others.boxes.reshape(-1, 2, 2)
    in_view = ((corners[:, 0] < view[1]) & (corners[:, 1] > view[0])).all(axis=1)
    others = others.select(np.flatnonzero(in_view)[:_NEIGHBOURS])
    boxes = (np.vstack([box.ravel(), others.boxes]) - np.tile(view[0], 2)) * scale
    # The page names the mistake's class, so only other classes need a caption that hides pixels.
    names = [scores.dataset.classes[label] for label in others.labels]
    captions = ["", *("" if name == mistake["label"] else name for name in names)]
    colours = [MISTAKE] + [OBJECT if is_false else DETECTION] * len(others.labels)
    close_up = _resized(photo, size, view, scale)
    shrink = _LOCATOR / size.max()
    locator = _resized(photo, size, np.array([(0, 0), size]), shrink)
    ImageDraw.Draw(locator).rectangle(
        (view * shrink).ravel().tolist(), None, label_colour(MISTAKE), 2
    )
    return {
        "close_up": _data_uri(draw_boxes(np.asarray(close_up), boxes, colours, captions)),
        "locator": _data_uri(locator),
        "is_thin": is_thin,
    }


def _with_near_miss(box: np.ndarray, nearest_first: np.ndarray) -> np.ndarray:
    """Grown to hold the box that it should have matched, if that is close and not far larger."""
    points = np.vstack([box, nearest_first[:1].reshape(-1, 2)])
    both = np.array([points.min(axis=0), points.max(axis=0)])
    return both if (np.ptp(both, axis=0) <= 3 * np.ptp(box, axis=0)).all() else box


def _view_around(box: np.ndarray, frame: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Corners (2, 2) of a part of the image around the box, in `frame`'s shape if that fits."""
    sides = box[1] - box[0]
    width = max(((1.1 * sides + sides.min()) * frame[0] / frame).max(), _NARROWEST_VIEW)
    sides = np.minimum(width * frame / frame[0], size)
    start = (box.mean(axis=0) - sides / 2).clip(0, size - sides)
    return np.array([start, start + sides])


def grid_images(scores: Scores, detector: Detector) -> dict[str, str] | None:
    """An image's detections, and each cell's confidence over the same image."""
    hits = scores.confident.images[match(scores.confident, scores.ground_truth).hit]
    # Three objects show what the grid does without crowding it.
    image = int(np.abs(np.bincount(hits, minlength=1) - 3).argmin())
    record = scores.records[image]
    size = np.array([record.width, record.height])
    scale = _SIDE / size.max()
    if record.image is None or (photo := _photo(record, scale)) is None:
        return None
    photo = _resized(photo, size, np.array([(0, 0), size]), scale)
    detections = scores.confident.select(scores.confident.images == image)
    detections = detections.select(np.argsort(-detections.scores)[:20])
    names = [scores.dataset.classes[label] for label in detections.labels]
    captions = [f"{name} {score:.2f}" for name, score in zip(names, detections.scores, strict=True)]
    boxes = draw_boxes(np.asarray(photo), detections.boxes * scale, detections.labels, captions)
    confidence = np.asarray(detector.confidence_map(record.image), np.float32)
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


def _photo(record: Record, scale: float) -> Image.Image | None:
    """Decoded finely enough to be shown at `scale`."""
    if record.image is None:
        return None
    try:
        shortest = math.ceil(scale * min(record.width, record.height))
        return Image.fromarray(read_image(record.image, at_least=shortest)[0])
    except UserError as error:
        logger.warning("The report goes without an image. %s", error)
        return None


def _resized(photo: Image.Image, size: np.ndarray, view: np.ndarray, scale: float) -> Image.Image:
    """The part `view` of a photograph whose full size is `size`, at `scale` times that."""
    width, height = np.round((view[1] - view[0]) * scale).clip(1).astype(int).tolist()
    part = (view / size).clip(0, 1) * photo.size
    return photo.resize((width, height), box=tuple(part.ravel().tolist()))


def _data_uri(image: Image.Image) -> str:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=85, subsampling=0)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
