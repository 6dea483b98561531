"""What every reader yields, whatever the format on disk."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from yolov1_jax.data.images import ImageSource


@dataclass(frozen=True, eq=False)
class Record:
    """One image and its objects. Sizes and boxes are those of the upright image."""

    id: str  # unique in its split; VOC's image id where there is one
    image: ImageSource | None  # None only where annotations were read without their images
    width: int
    height: int
    boxes: np.ndarray  # (N, 4) float64: xmin, ymin, xmax, ymax in [0, 1]
    labels: np.ndarray  # (N,) int32, indexing `Dataset.classes`
    difficult: np.ndarray  # (N,) bool: ignored in scoring


@dataclass(frozen=True)
class Problem:
    """Something that was left out or repaired while reading."""

    file: str
    line: int | None
    message: str

    @classmethod
    def about(cls, file: object, error: Exception) -> "Problem":
        """From an error whose message starts with the file's name."""
        return cls(str(file), None, str(error).removeprefix(f"{file}: "))

    def __str__(self) -> str:
        return f"{self.file}{f', line {self.line}' if self.line else ''}: {self.message}"


@dataclass(frozen=True)
class Dataset:
    name: str
    classes: tuple[str, ...]
    splits: dict[str, list[Record]]  # the labelled ones among "train", "val" and "test"
    protocol: Literal["voc07", "area"] = "area"
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what was recognised or decided, for the user
    made_validation: bool = False  # val was held out of train here, not by the dataset's author
