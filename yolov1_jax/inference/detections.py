"""What a detector found in one image."""

import io
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from yolov1_jax.data.images import ImageLike, read_image
from yolov1_jax.inference.drawing import draw_boxes


@dataclass(frozen=True, eq=False)
class Detections:
    """Objects by falling score. In a notebook, it shows as an image."""

    boxes: np.ndarray  # (N, 4): xmin, ymin, xmax, ymax in the upright image's pixels, from 0
    scores: np.ndarray  # (N,)
    labels: np.ndarray  # (N,) ids, which index `classes`
    size: tuple[int, int]  # the image's width and height
    classes: tuple[str, ...] = field(repr=False)
    source: ImageLike = field(repr=False)

    def __len__(self) -> int:
        return len(self.scores)

    @property
    def names(self) -> list[str]:
        return [self.classes[label] for label in self.labels]

    def draw(self) -> Image.Image:
        """The image, with its boxes, names and scores."""
        captions = [f"{n} {score:.2f}" for n, score in zip(self.names, self.scores, strict=True)]
        return draw_boxes(read_image(self.source)[0], self.boxes, self.labels, captions)

    def _repr_png_(self) -> bytes:
        image, encoded = self.draw(), io.BytesIO()
        image.thumbnail((1024, 1024))
        image.save(encoded, "PNG")
        return encoded.getvalue()
