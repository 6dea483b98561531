"""What a `Detector` asks of the library that runs its network: JAX or ONNX Runtime."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

DISPLAY_IOU = 0.4


class Settings(NamedTuple):
    """Which boxes to keep."""

    threshold: float
    iou: float = DISPLAY_IOU
    every_class: bool = False  # otherwise a box counts only for its best class


SCORING = Settings(0.001, 0.5, every_class=True)  # Darknet's, as is `DISPLAY_IOU`


class Engine(Protocol):
    classes: tuple[str, ...]
    threshold: float
    iou: float
    image_size: int
    tile: int
    split_version: int
    images_per_call: int
    tiles_per_call: int
    calls_at_once: int

    def detect(self, squares: Sequence[np.ndarray], settings: Settings) -> list[np.ndarray]:
        """For each image of `image_size`, (N, 6) by falling score: box in [0, 1], score, label."""
        ...
