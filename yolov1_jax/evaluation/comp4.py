"""VOC result files: `comp4_det_<split>_<class>.txt`, each line `id score xmin ymin xmax ymax`."""

import logging
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from urllib.parse import unquote

import numpy as np
from etils import epath

from yolov1_jax.data.dataset import Dataset
from yolov1_jax.errors import UserError
from yolov1_jax.evaluation.scores import Scores
from yolov1_jax.evaluation.tables import DetectionTable

logger = logging.getLogger(__name__)

# Some tools put a run's id after the competition's name.
_NAME = re.compile(r"comp\d.*?_det_(?P<split>[^_]+)_(?P<name>.+)\.txt", re.IGNORECASE)
_UNSAFE_IN_A_FILE_NAME = r'[\x00-\x1f<>:"/\\|?*%]'
_TO_VOC = np.array([1.0, 1.0, 0.0, 0.0])  # VOC counts pixels from 1 and includes the last


class UnknownImage(UserError):
    """A result file names an image that the split does not have."""


def file_names(classes: Sequence[str], split: str) -> list[str]:
    return [f"comp4_det_{split}_{name}.txt" for name in _file_safe(classes)]


def format_results(scores: Scores) -> Iterator[tuple[str, bytes]]:
    """The name and content of each class's file, which is empty if nothing was detected."""
    ids, detections = [record.id for record in scores.records], scores.detections
    for label, name in enumerate(file_names(scores.dataset.classes, scores.split)):
        own = detections.select(detections.labels == label)
        columns = own.images.tolist(), own.scores.tolist(), (own.boxes + _TO_VOC).tolist()
        text = "".join(
            f"{ids[image]} {score:.9g} {xmin:.5f} {ymin:.5f} {xmax:.5f} {ymax:.5f}\n"
            for image, score, (xmin, ymin, xmax, ymax) in zip(*columns, strict=True)
        )
        yield name, text.encode(errors="surrogateescape")


def result_splits(folder: epath.Path) -> list[str]:
    """The splits that the result files in a folder are named after."""
    return sorted({split for split, _, _ in _result_files(folder)})


def read_results(
    folder: epath.Path, dataset: Dataset, split: str
) -> tuple[DetectionTable, list[str]]:
    """The detections in a folder of result files, unclipped, and the classes that have no file."""
    files = _files_by_label(folder, dataset.classes, split)
    images = {_plain(record.id): index for index, record in enumerate(dataset.splits[split])}
    tables = [_read_file(file, images, split) for file in files.values()]
    table = np.concatenate(tables)
    labels = np.repeat(list(files), [len(rows) for rows in tables])
    detections = DetectionTable(
        table[:, 0].astype(int), table[:, 2:] - _TO_VOC, table[:, 1], labels
    )
    return detections, [name for label, name in enumerate(dataset.classes) if label not in files]


def _result_files(folder: epath.Path) -> list[tuple[str, str, epath.Path]]:
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder. Name the folder that holds the result files.")
    named = [(_NAME.fullmatch(file.name), file) for file in sorted(folder.iterdir())]
    files = [(parts["split"], parts["name"], file) for parts, file in named if parts]
    if not files:
        raise UserError(f"{folder} holds no result file named like comp4_det_test_<class>.txt.")
    return files


def _files_by_label(
    folder: epath.Path, classes: Sequence[str], split: str
) -> dict[int, epath.Path]:
    splits = result_splits(folder)
    if split not in splits:
        if len(splits) > 1:
            raise UserError(
                f"{folder} holds results for {' and '.join(splits)}, but none for {split}. "
                "Choose one with --split."
            )
        # Darknet calls its files "test" whichever images it ran on.
        logger.warning("The result files are named %s, and are scored on %s.", splits[0], split)
    labels = {_plain(name): label for label, name in enumerate(classes)}
    files: dict[int, epath.Path] = {}
    for file_split, name, file in _result_files(folder):
        if split in splits and file_split != split:
            continue
        label = labels.get(_plain(unquote(name)), labels.get(_plain(name)))
        if label is None:
            logger.warning("%s is left out: the dataset has no class %r.", file, name)
        elif files.setdefault(label, file) != file:
            raise UserError(f"{files[label]} and {file} are both for {name!r}. Move one away.")
    if not files:
        raise UserError(
            f"No result file in {folder} is for a class of the dataset ({', '.join(classes)}). "
            "Check --data, or rename the files."
        )
    return dict(sorted(files.items()))


def _read_file(file: epath.Path, images: dict[str, int], split: str) -> np.ndarray:
    """Rows of (image, score, xmin, ymin, xmax, ymax)."""
    try:
        text = file.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{file} is not UTF-8 text. Save it again as UTF-8.") from error
    rows = []
    for number, line in enumerate(text.splitlines(), start=1):
        if not (fields := line.rsplit(maxsplit=5)):  # from the right: an id may hold spaces
            continue
        try:
            values = list(map(float, fields[1:]))
        except ValueError:
            values = []
        if len(values) != 5 or not math.isfinite(sum(values)):
            raise UserError(
                f"{file}, line {number}: expected `id score xmin ymin xmax ymax` with finite "
                f"numbers, but found {line[:100]!r}."
            )
        if (image := images.get(_plain(fields[0]))) is None:
            raise UnknownImage(
                f"{file}, line {number}: the {split} split has no image {fields[0][:100]!r}; its "
                f"ids look like {next(iter(images), '')!r}. Check --data and --split."
            )
        rows.append((image, *values))
    table = np.array(rows, np.float64).reshape(-1, 6)
    if inverted := np.count_nonzero((table[:, 4:] < table[:, 2:4] - 1).any(axis=1)):
        logger.warning(
            "%s: %d boxes end before they start, and count as false positives. "
            "Are their last two numbers a width and a height?",
            file,
            inverted,
        )
    return table


def _file_safe(classes: Sequence[str]) -> list[str]:
    """Percent-encode what a file name cannot hold, and the capitals that alone part two names."""
    spellings = Counter(name.lower() for name in classes)
    return [
        re.sub(
            _UNSAFE_IN_A_FILE_NAME + ("|[A-Z]" if spellings[name.lower()] > 1 else ""),
            lambda letter: f"%{ord(letter[0]):02X}",
            name,
        )
        for name in classes
    ]


def _plain(name: str) -> str:
    """One spelling for accents, which macOS decomposes in file names."""
    return unicodedata.normalize("NFC", name.strip())
