"""Recognising which annotation format a folder holds."""

import os
from pathlib import Path

from yolov1_jax.data.annotations import Reading
from yolov1_jax.data.folder import Entry, Folder, fold
from yolov1_jax.data.formats.coco import coco_files, read_coco
from yolov1_jax.data.formats.voc import read_voc
from yolov1_jax.data.formats.yolo import label_files, read_yolo
from yolov1_jax.data.formats.yolo_settings import YAML_SUFFIXES, dataset_root
from yolov1_jax.data.splits import split_of_name
from yolov1_jax.errors import UserError

_EXPECTED = "VOC XML, YOLO txt or COCO JSON"


def read_any_format(path: Path, encoding: str | None) -> tuple[Folder, Reading]:
    if not os.path.exists(path):
        raise UserError(f"{path} does not exist. Give a dataset's folder, or tfds:voc.")
    if path.is_dir():
        return _read_folder(Folder(path), encoding)
    if path.suffix.lower() in YAML_SUFFIXES:
        folder = Folder(dataset_root(path, encoding))
        return folder, read_yolo(folder, encoding, _entry(path, folder))
    if path.suffix.lower() == ".json":
        home = path.resolve().parent if path.parent == Path() else path.parent
        folder = Folder(home)
        if not folder.images and fold(home.name).startswith(("ann", "label", "json")):
            folder = Folder(home.parent)
        return folder, read_coco(folder, encoding, _entry(path, folder))
    raise UserError(
        f"{path} is not a dataset. Give a folder, its data.yaml or its COCO JSON file, "
        "and unpack an archive first."
    )


def _entry(path: Path, folder: Folder) -> Entry:
    return Path(os.path.relpath(path, folder.root)).parts


def _read_folder(folder: Folder, encoding: str | None) -> tuple[Folder, Reading]:
    evidence = {
        read_voc: folder.files(".xml"),
        read_coco: coco_files(folder),
        read_yolo: label_files(folder)[0],
    }
    _refuse_several_datasets(folder, list(evidence.values()))
    readers = [reader for reader, files in evidence.items() if files]
    if not readers:
        descriptions = [entry for entry in folder.files(*YAML_SUFFIXES) if len(entry) == 1]
        if len(descriptions) == 1 and not folder.images:
            return read_any_format(folder.path(descriptions[0]), encoding)
        raise UserError(_explain_no_labels(folder))

    # A converted copy often lies beside the original, and a stray file must not hide a dataset.
    readings, refusals = [], []
    for reader in readers:
        try:
            readings.append(reader(folder, encoding))
        except UserError as error:
            refusals.append((len(evidence[reader]), error))
    has_yaml = bool(folder.files(*YAML_SUFFIXES))
    readings.sort(key=lambda reading: _rank(reading, has_yaml), reverse=True)
    for files, refusal in refusals:
        if not readings or files >= _labelled(readings[0]):
            raise refusal
        readings[0].notes.append(f"Files of another format are not read: {refusal}")
    best, *others = readings
    for other in filter(_labelled, others):
        best.notes.append(
            f"{_labelled(other):,} images have {other.format} labels, which are not read."
        )
    return folder, best


def _labelled(reading: Reading) -> int:
    return sum(bool(annotation.objects) for annotation in reading.annotations)


def _rank(reading: Reading, has_yaml: bool) -> tuple[int, ...]:
    """The most labelled images win. A tie goes to data.yaml, and then to the first reader."""
    labelled = _labelled(reading)
    if not labelled:
        return 0, len(reading.annotations)
    return labelled, has_yaml and reading.format.startswith("YOLO")


def _refuse_several_datasets(folder: Folder, files_by_format: list[list[Entry]]) -> None:
    """Folders of one format are batches of one dataset. Folders of different formats are not."""
    with_images = {image[0] for image in folder.images if len(image) > 1}
    homes = [
        {entry[0] for entry in files if entry[0] in with_images and not split_of_name(entry[0])}
        for files in files_by_format
    ]
    everywhere = set().union(*homes)
    if all(home != everywhere for home in homes):
        raise UserError(
            f"{folder.root} holds several datasets in different formats: "
            f"{', '.join(sorted(everywhere)[:8])}. Give the folder of one of them."
        )


def _explain_no_labels(folder: Folder) -> str:
    found = f"{folder.root} holds {len(folder.images):,} images but no {_EXPECTED} labels."
    if folder.files(".json"):
        return f"{found} One JSON file for each image, as LabelMe saves, must be converted first."
    if folder.files(".csv", ".tfrecord"):
        return f"{found} CSV and TFRecord labels are not read; export one of those formats."
    if folder.files(".zip", ".tar", ".gz", ".tgz", ".rar", ".7z"):
        return f"{found} Unpack the archives in it first."
    return f"{found} Give the folder that holds both the images and their labels."
