"""Scoring a detector, or any detector's result files, on one split of a dataset."""

import contextlib
import dataclasses
import logging
from typing import TYPE_CHECKING

import numpy as np
from etils import epath

from yolov1_jax.data.cache import decoded_images
from yolov1_jax.data.dataset import Dataset, Record
from yolov1_jax.data.load import load_dataset, load_for_model
from yolov1_jax.data.spec import Spec
from yolov1_jax.errors import UserError, require_choice
from yolov1_jax.evaluation import comp4
from yolov1_jax.evaluation.metrics import PROTOCOLS, Protocol
from yolov1_jax.evaluation.scores import Scores
from yolov1_jax.evaluation.tables import DetectionTable
from yolov1_jax.runtime.progress import track

if TYPE_CHECKING:
    from yolov1_jax.inference.detector import Detector

logger = logging.getLogger(__name__)


def evaluate(
    detector: "Detector",
    data: Spec | Dataset,
    split: str | None = None,
    *,
    protocol: Protocol | None = None,
    tile: int | None = None,
) -> Scores:
    """Score a detector on a dataset, or on anything that `load_dataset` takes.

    Args:
      split: train, val, trainval or test. The default is test if it is labelled, else val.
      protocol: "voc07" for 11-point AP, or "area". The default is the dataset's.
      tile: as for calling the detector. The default is the model's own.
    """
    version = detector.engine.split_version
    dataset = data if isinstance(data, Dataset) else announced(load_for_model(data, split, version))
    split = choose_split(dataset, split)
    if split in ("train", "val") and dataset.split_version not in (0, version):
        raise UserError(
            f"the val of {dataset.name} was made by other rules than the model's, so may hold its "
            f"training images. Give the dataset's path, or load it with split_version={version}."
        )
    dataset = _for_scoring(dataset, protocol)
    labels = _labels_by_name(detector, dataset)
    detections = _detect(detector, dataset.splits[split], tile)
    detections = detections._replace(labels=labels[detections.labels])
    return _with_objects(Scores(dataset, split, detections.select(detections.labels >= 0)))


def evaluate_results(
    folder: epath.Path,
    data: Spec,
    split: str | None = None,
    *,
    protocol: Protocol | None = None,
    encoding: str | None = None,
) -> Scores:
    """Score a folder of comp4 result files, by default on the split in their names."""

    def score(dataset: Dataset, split: str) -> Scores:
        dataset = _for_scoring(dataset, protocol)
        detections, left_out = comp4.read_results(folder, dataset, split)
        if left_out:
            logger.warning("No result file, so left out of the mean: %s.", ", ".join(left_out))
        return _with_objects(Scores(dataset, split, detections, left_out))

    named = comp4.result_splits(folder)
    dataset = announced(load_dataset(data, encoding=encoding, need_images=False))
    only = named[0] if len(named) == 1 and named[0] in _splits(dataset) else None
    chosen = choose_split(dataset, split or only)
    if not dataset.split_version or chosen not in ("train", "val"):
        return score(dataset, chosen)
    # Only files that `eval` wrote can know our split, in its present or its first version.
    if chosen in named:
        with contextlib.suppress(comp4.UnknownImage):
            return score(dataset, chosen)
        with contextlib.suppress(comp4.UnknownImage):
            earlier = load_dataset(data, encoding=encoding, need_images=False, split_version=1)
            scores = score(earlier, chosen)
            logger.info("The result files are for the %s part that release 0.1.0 made.", chosen)
            return scores
    if not split:
        logger.info("The result files are not for that part, so all these images are scored.")
    return score(dataset, split or "trainval")


def announced(dataset: Dataset) -> Dataset:
    """Tell the user what was decided or left out."""
    for note in dataset.notes:
        logger.info("%s", note)
    if dataset.problems:
        logger.warning(
            "Problems in the data: %d. `yolov1 check` lists them.", len(dataset.problems)
        )
    return dataset


def choose_split(dataset: Dataset, asked: str | None) -> str:
    split = asked or ("test" if "test" in dataset.splits else "val")
    if split not in _splits(dataset):
        raise UserError(
            f"{dataset.name} has no labelled {split} split. "
            f"Choose {' or '.join(_splits(dataset))} with --split."
        )
    return split


def _splits(dataset: Dataset) -> dict[str, list[Record]]:
    splits = dict(dataset.splits)
    if "train" in splits and "val" in splits:
        splits["trainval"] = splits["train"] + splits["val"]
    return splits


def _for_scoring(dataset: Dataset, protocol: Protocol | None) -> Dataset:
    protocol = protocol or dataset.protocol
    require_choice("protocol", protocol, PROTOCOLS)
    return dataclasses.replace(dataset, splits=_splits(dataset), protocol=protocol)


def _labels_by_name(detector: "Detector", dataset: Dataset) -> np.ndarray:
    """For each of the detector's classes, the dataset's label or -1."""
    label_of = {name: label for label, name in enumerate(dataset.classes)}
    labels = np.array([label_of.get(name, -1) for name in detector.classes])
    if labels.max() < 0:
        raise UserError(
            f"the model's classes ({', '.join(detector.classes)}) are not those of {dataset.name} "
            f"({', '.join(dataset.classes)}); train on this data first"
        )
    if unknown := [name for name in dataset.classes if name not in detector.classes]:
        logger.warning("The model does not know %s, so it finds none.", ", ".join(unknown))
    return labels


def _detect(detector: "Detector", records: list[Record], tile: int | None) -> DetectionTable:
    images = [record.image for record in records if record.image is not None]
    if len(images) < len(records):
        raise UserError("the dataset was loaded without its images; leave need_images=False out")
    if detector.is_exported or (detector.tile if tile is None else tile):
        results = track("Scoring images", detector.stream_for_scoring(images, tile), len(images))
        # Only the arrays are kept, because a result holds on to its image.
        columns = [
            (np.full(len(own), image), own.boxes, own.scores, own.labels)
            for image, own in enumerate(results)
        ]
        return DetectionTable(*map(np.concatenate, zip(*columns, strict=True)))
    from yolov1_jax.evaluation.sharded import detect_rows  # loads JAX, which an export does without

    rows = decoded_images(records, detector.image_size)
    return detect_rows(detector.network, detector.variables, rows, records)


def _with_objects(scores: Scores) -> Scores:
    if not scores.ap:
        raise UserError(
            f"The {scores.split} split has no object of the scored classes, difficult ones aside. "
            "Check --data and --split."
        )
    return scores
