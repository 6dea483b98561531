"""What every reader yields, whatever the format on disk."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from yolov1_jax.data.images import ImageSource, read_square
from yolov1_jax.errors import UserError, require_at_least
from yolov1_jax.runtime.prefetch import batched, ordered_map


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


class Batch(NamedTuple):
    """Images and their objects, as a network and `encode_targets` take them."""

    images: np.ndarray  # (B, size, size, 3) uint8 RGB
    boxes: np.ndarray  # (B, N, 4) float32: xmin, ymin, xmax, ymax in [0, 1]
    labels: np.ndarray  # (B, N) int32, with -1 for padding


@dataclass(frozen=True)
class Dataset:
    """What `load_dataset` read."""

    name: str
    classes: tuple[str, ...]
    splits: dict[str, list[Record]]  # the labelled ones among "train", "val" and "test"
    protocol: Literal["voc07", "area"] = "area"
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what was recognised or decided, for the user
    split_version: int = 0  # of the rules that held val out of train here; 0 if none did

    def batches(
        self,
        split: str,
        *,
        batch_size: int,
        image_size: int,
        seed: int = 0,
        difficult: bool = False,
    ) -> Iterator[Batch]:
        """One pass over a split, decoded in background threads. The last batch may be smaller.

        `seed` shuffles train, so give each epoch its own. The other splits keep their order.
        Objects marked as difficult count as padding, unless `difficult` is set.
        """
        if split not in self.splits:
            raise UserError(f"{self.name} has no split {split!r}. It has {', '.join(self.splits)}.")
        require_at_least(1, "batches", batch_size=batch_size, image_size=image_size)
        records = self.splits[split]
        if not all(record.image for record in records):
            raise UserError(f"{self.name} lacks images. Load it without need_images=False.")
        if split == "train":
            records = [records[i] for i in np.random.default_rng(seed).permutation(len(records))]
        images = ordered_map(lambda r: r.image and read_square(r.image, image_size)[0], records)
        examples = zip(images, *pad_objects(records, difficult), strict=True)
        groups = batched(examples, batch_size)
        return (Batch(*map(np.stack, zip(*group, strict=True))) for group in groups)


def pad_objects(records: Sequence[Record], with_difficult: bool) -> tuple[np.ndarray, np.ndarray]:
    """Boxes (images, N, 4) and labels (images, N), where N is the most in any of the images."""
    most = max(1, *(len(record.labels) for record in records))
    boxes = np.zeros((len(records), most, 4), np.float32)
    labels = np.full((len(records), most), -1, np.int32)
    for index, record in enumerate(records):
        count = len(record.labels)
        boxes[index, :count] = record.boxes
        labels[index, :count] = np.where(record.difficult & (not with_difficult), -1, record.labels)
    return boxes, labels
