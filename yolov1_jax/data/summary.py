"""Figures about a dataset, and the slow checks that loading leaves out."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from yolov1_jax.data.dataset import Dataset, Problem, Record
from yolov1_jax.data.images import read_image
from yolov1_jax.errors import UserError
from yolov1_jax.runtime.prefetch import ordered_map


def count_objects(records: Sequence[Record], classes: int) -> np.ndarray:
    """Objects of each class, difficult ones included."""
    labels = np.concatenate([np.zeros(0, np.int32), *(record.labels for record in records)])
    return np.bincount(labels, minlength=classes)


def share_held(records: Sequence[Record], size: int, per_cell: int = 1) -> float:
    """The share of objects that find room in a grid whose cells take `per_cell` each."""
    boxes = np.concatenate([np.zeros((0, 4)), *(record.boxes for record in records)])
    if not len(boxes):
        return 1.0
    image = np.repeat(np.arange(len(records)), [len(record.boxes) for record in records])
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    column, row = np.minimum((centres * size).astype(int), size - 1).T
    _, crowding = np.unique((image * size + row) * size + column, return_counts=True)
    return float(np.minimum(crowding, per_cell).sum() / len(boxes))


def without_damaged_images(dataset: Dataset) -> Dataset:
    """Decode every image, and turn those that fail into problems."""
    splits, problems = {}, list(dataset.problems)
    for split, records in dataset.splits.items():
        faults = list(ordered_map(_decoding_fault, records))
        problems += filter(None, faults)
        if whole := [r for r, fault in zip(records, faults, strict=True) if not fault]:
            splits[split] = whole
    if not splits:
        raise UserError(f"No image of {dataset.name} can be read. For example, {problems[-1]}")
    return dataclasses.replace(dataset, splits=splits, problems=problems)


def choose_samples(records: Sequence[Record], count: int) -> list[Record]:
    """Images that show as many classes as they can, then others from across the dataset."""
    labelled = [record for record in records if record.labels.size]
    chosen: list[Record] = []
    shown: set[int] = set()
    for index in np.random.default_rng(0).permutation(len(labelled)):
        labels = set(labelled[index].labels.tolist())
        if labels - shown:
            chosen.append(labelled[index])
            shown |= labels
    spread = labelled[:: max(1, len(labelled) // count)]
    return list(dict.fromkeys(chosen + spread))[:count]


def _decoding_fault(record: Record) -> Problem | None:
    try:
        if record.image is not None:
            read_image(record.image, at_least=1)
    except UserError as error:
        return Problem.about(record.image, error)
    return None
