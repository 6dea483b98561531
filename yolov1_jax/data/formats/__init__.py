"""Recognising which annotation format a folder holds."""

import os
from collections.abc import Callable
from pathlib import Path

from yolov1_jax.data.annotations import Annotation, Reading
from yolov1_jax.data.folder import Folder, Options
from yolov1_jax.data.formats.coco import coco_files, read_coco
from yolov1_jax.data.formats.pairing import are_scored
from yolov1_jax.data.formats.voc import read_voc
from yolov1_jax.data.formats.yolo import label_files, read_yolo
from yolov1_jax.data.formats.yolo_settings import YAML_SUFFIXES, dataset_root
from yolov1_jax.data.names import Entry, fold, split_of_name, suffix
from yolov1_jax.errors import UserError

_EXPECTED = "VOC XML, YOLO txt or COCO JSON"


def locate(path: Path, options: Options) -> tuple[Folder, Entry | None]:
    """The folder that holds a dataset, and the YAML or COCO file to follow, if one was named."""
    if not os.path.exists(path):
        raise UserError(f"{path} does not exist. Give a dataset's folder, or tfds:voc.")
    if path.is_dir():
        folder = Folder(path, options)
        descriptions = [entry for entry in folder.files(*YAML_SUFFIXES) if len(entry) == 1]
        if folder.images or len(descriptions) != 1 or any(_label_files(folder).values()):
            return folder, None
        path = folder.path(descriptions[0])
    if path.suffix.lower() in YAML_SUFFIXES:
        folder = Folder(dataset_root(path, options), options)
    elif path.suffix.lower() == ".json":
        home = path.resolve().parent if path.parent == Path() else path.parent
        folder = Folder(home, options)
        if not folder.images and fold(home.name).startswith(("ann", "label", "json")):
            folder = Folder(home.parent, options)
    else:
        raise UserError(
            f"{path} is not a dataset. Give a folder, its data.yaml or its COCO JSON file, "
            "and unpack an archive first."
        )
    return folder, Path(os.path.relpath(path, folder.root)).parts


def read_labels(folder: Folder, chosen: Entry | None) -> Reading:
    if chosen and suffix(chosen[-1]) == ".json":
        return read_coco(folder, [chosen])
    if chosen:
        return read_yolo(folder, label_files(folder), chosen)
    evidence = {reader: files for reader, files in _label_files(folder).items() if files}
    if not evidence:
        raise UserError(_explain_no_labels(folder))
    _refuse_several_datasets(folder, list(evidence.values()))

    # A converted copy often lies beside the original, and a stray file must not hide a dataset.
    readings, refusals = [], []
    for reader, files in evidence.items():
        try:
            readings.append(reader(folder, files))
        except UserError as error:
            refusals.append((len(files), error))
    readings.sort(key=lambda reading: _rank(reading, folder), reverse=True)
    for count, refusal in refusals:
        if (
            not readings
            or count >= len(_labelled(readings[0]))
            or _are_guesses(readings[0], folder)
        ):
            raise refusal
        readings[0].notes.append(f"Files of another format are not read: {refusal}")
    best, *others = readings
    for other in others:
        if labelled := _labelled(other):
            best.notes.append(
                f"{len(labelled):,} images have {other.format} labels, which are not read: "
                f"see {os.path.commonpath([annotation.file for annotation in labelled])}."
            )
    return best


def _label_files(folder: Folder) -> dict[Callable[[Folder, list[Entry]], Reading], list[Entry]]:
    return {
        read_voc: folder.files(".xml"),
        read_coco: coco_files(folder),
        read_yolo: label_files(folder),
    }


def _labelled(reading: Reading) -> list[Annotation]:
    return [annotation for annotation in reading.annotations if annotation.objects]


def _are_guesses(reading: Reading, folder: Folder) -> bool:
    return are_scored(reading.annotations) and not folder.options.first_rules


def _rank(reading: Reading, folder: Folder) -> tuple[int, ...]:
    """Labels beat scored rows, then more images win, then data.yaml, then the first reader."""
    if not (labelled := _labelled(reading)):
        return 0, len(reading.annotations)
    described = reading.format.startswith("YOLO") and bool(folder.files(*YAML_SUFFIXES))
    return 1, not _are_guesses(reading, folder), len(labelled), described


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
    if causes := [*folder.notes, *map(str, folder.unread_images())]:
        found = " ".join([found, *causes[:3]])
    if folder.files(".json"):
        return f"{found} One JSON file for each image, as LabelMe saves, must be converted first."
    if folder.files(".csv", ".tfrecord"):
        return f"{found} CSV and TFRecord labels are not read; export one of those formats."
    if folder.files(".zip", ".tar", ".gz", ".tgz", ".rar", ".7z"):
        return f"{found} Unpack the archives in it first."
    return f"{found} Give the folder that holds both the images and their labels."
