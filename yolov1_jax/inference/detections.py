"""What a detector found in one image."""

import io
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from PIL import Image

from yolov1_jax.data.images import ImageLike, read_image
from yolov1_jax.inference.drawing import draw_boxes


class Names(list[str]):
    """A list that, like an array, gives a mask when compared with one name, and takes one."""

    def __eq__(self, other: object) -> Any:
        if isinstance(other, str):
            return np.array([name == other for name in self], bool)
        return super().__eq__(other)

    def __ne__(self, other: object) -> Any:
        return ~(self == other) if isinstance(other, str) else super().__ne__(other)

    def __getitem__(self, index: Any) -> Any:
        chosen = np.array(self, object)[index]
        return chosen if isinstance(chosen, str) else Names(chosen)


@dataclass(frozen=True, eq=False)
class Detections:
    """Objects by falling score. In a notebook, it shows as an image.

    It is indexed like an array, and the result is always a `Detections`. One that holds a single
    object, as each step of a loop does, also has its `box`, `score`, `label` and `name`.
    """

    boxes: np.ndarray  # (N, 4): xmin, ymin, xmax, ymax in the upright image's pixels, from 0
    scores: np.ndarray  # (N,)
    labels: np.ndarray  # (N,) ids, which index `classes`
    size: tuple[int, int]  # the image's width and height
    classes: tuple[str, ...] = field(repr=False)
    source: ImageLike = field(repr=False)

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: Any) -> "Detections":
        rows = np.atleast_1d(np.arange(len(self))[index])
        if rows.ndim > 1:
            raise IndexError(f"expected a number, a slice, numbers or a mask, got {index!r}")
        return replace(
            self, boxes=self.boxes[rows], scores=self.scores[rows], labels=self.labels[rows]
        )

    def __iter__(self) -> Iterator["Detections"]:
        return (self[row : row + 1] for row in range(len(self)))

    @property
    def names(self) -> Names:
        return Names(self.classes[label] for label in self.labels)

    @property
    def box(self) -> np.ndarray:
        return self._only(self.boxes)

    @property
    def score(self) -> float:
        return float(self._only(self.scores))

    @property
    def label(self) -> int:
        return int(self._only(self.labels))

    @property
    def name(self) -> str:
        return self.classes[self.label]

    def _only(self, column: np.ndarray) -> Any:
        if len(self) != 1:
            raise AttributeError(
                f"there are {len(self)} detections, not one; use boxes, scores, labels and names"
            )
        return column[0]

    def draw(self) -> Image.Image:
        """The image, with its boxes, names and scores."""
        captions = [f"{n} {score:.2f}" for n, score in zip(self.names, self.scores, strict=True)]
        return draw_boxes(read_image(self.source)[0], self.boxes, self.labels, captions)

    def _repr_png_(self) -> bytes:
        image, encoded = self.draw(), io.BytesIO()
        image.thumbnail((1024, 1024))
        image.save(encoded, "PNG")
        return encoded.getvalue()
