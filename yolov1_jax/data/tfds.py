"""VOC through TensorFlow Datasets. TensorFlow itself is never imported."""

import hashlib
import os
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from etils import epath

from yolov1_jax.data.annotations import Annotation, Object, to_record
from yolov1_jax.data.dataset import Dataset, Problem, Record
from yolov1_jax.data.images import read_header
from yolov1_jax.errors import UserError

try:
    import array_record  # noqa: F401
    import tensorflow_datasets as tfds
    from tensorflow_datasets.proto import tf_example_pb2

    from yolov1_jax.data.tfds_folder import DataFolder
except ModuleNotFoundError as error:
    raise UserError(
        f"Reading TFDS data needs {error.name}, which is missing here: it installs only on "
        "Linux. Unpack VOC's archives into one folder, and pass --data PATH/VOCdevkit."
    ) from error

_YEARS = {"voc": ("2007", "2012"), "voc/2007": ("2007",), "voc/2012": ("2012",)}
_OFFICIAL_SIZES = {
    "2007": {"train": 2501, "val": 2510, "test": 4952},
    "2012": {"train": 5717, "val": 5823},  # its test labels are not public
}


def load_tfds(name: str) -> Dataset:
    """`voc`, `voc/2007` or `voc/2012`, from TFDS_DATA_DIR, prepared first if need be."""
    if name not in _YEARS:
        raise UserError(f"tfds:{name} is unknown. Use tfds:voc, tfds:voc/2007 or tfds:voc/2012.")
    data_dir = DataFolder(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets")
    return read_prepared([data_dir.prepared(year) for year in _YEARS[name]], name.replace("/", ""))


def read_prepared(folders: Sequence[Any], name: str) -> Dataset:
    """Join folders that TFDS prepared, each of which holds one year."""
    splits: dict[str, list[Record]] = {}
    problems: list[Problem] = []
    notes, years = [], []
    for folder in folders:
        try:
            builder = tfds.builder_from_directory(folder)
            year = builder.builder_config.name if builder.builder_config else None
            if year not in _OFFICIAL_SIZES:
                raise UserError(f"{folder} holds {builder.name}. Only VOC is read through TFDS.")
            classes = tuple(builder.info.features["objects"]["label"].names)
            years.append(year)
            notes.append(f"Read VOC{year} through TFDS, from {folder}.")
            for split, official in _OFFICIAL_SIZES[year].items():
                records = _read_split(builder, split, classes, problems)
                splits.setdefault(split, []).extend(records)
                if len(records) != official:
                    notes.append(
                        f"VOC{year} {split} has {len(records):,} images here; "
                        f"the official one has {official:,}."
                    )
        except UserError:
            raise
        except Exception as error:  # TFDS, ArrayRecord and protobuf each have their own
            raise UserError(
                f"{folder} is damaged ({error}). Delete it, and it will be prepared again."
            ) from error
    splits = {split: sorted(records, key=lambda r: r.id) for split, records in splits.items()}
    return Dataset(name, classes, splits, "voc07" if "2007" in years else "area", problems, notes)


@dataclass(frozen=True, eq=False)
class StoredImage:
    """An image inside a TFDS record."""

    examples: Any
    index: int
    name: str
    digest: str

    def __str__(self) -> str:
        return self.name

    def read_bytes(self) -> bytes:
        return _features(self.examples[self.index])["image"].bytes_list.value[0]

    def fingerprint(self) -> str:
        return self.digest


class _TFRecords:
    """Random access to TFRecord files, which TFDS itself only streams, through TensorFlow."""

    _HEAD = struct.Struct("<Q4x")  # a record's length and checksum; another follows its data

    def __init__(self, files: Sequence[Any]) -> None:
        self._spans = []
        for path in map(epath.Path, files):
            with path.open("rb") as file:
                while head := file.read(self._HEAD.size):
                    (length,) = self._HEAD.unpack(head)
                    self._spans.append((path, file.tell(), length))
                    file.seek(file.tell() + length + 4)

    def __len__(self) -> int:
        return len(self._spans)

    def __getitem__(self, index: int) -> bytes:
        path, start, length = self._spans[index]
        with path.open("rb") as file:
            file.seek(start)
            return file.read(length)


@dataclass(frozen=True)
class _InMemory:
    data: bytes
    name: str

    def __str__(self) -> str:
        return self.name

    def read_bytes(self) -> bytes:
        return self.data

    def fingerprint(self) -> str:
        return hashlib.sha256(self.data).hexdigest()


def _read_split(
    builder: Any, split: str, classes: tuple[str, ...], problems: list[Problem]
) -> list[Record]:
    split = "validation" if split == "val" else split
    stored = builder.info.splits[split]
    if builder.info.file_format in (None, tfds.core.FileFormat.TFRECORD):
        examples = _TFRecords(stored.filepaths)
    else:
        raw = tfds.decode.DeserializeMethod.RAW_BYTES
        examples = builder.as_data_source(split, deserialize_method=raw)
    if len(examples) != stored.num_examples:
        raise ValueError(f"{split} has {len(examples)} of its {stored.num_examples} records")

    label_of = {name: label for label, name in enumerate(classes)}
    records = []
    for index in range(len(examples)):
        features = _features(examples[index])
        filename = features["image/filename"].bytes_list.value[0].decode()
        encoded = _InMemory(features["image"].bytes_list.value[0], f"{builder.data_dir}/{filename}")
        header = read_header(encoded)
        annotation = Annotation(encoded.name, (filename,), True, "pixels from 1")
        annotation.size = header.stored_size
        annotation.objects = _objects(features, header.stored_size, classes)
        image = StoredImage(examples, index, encoded.name, encoded.fingerprint())
        image_id = filename.removesuffix(".jpg")
        if record := to_record(annotation, image_id, image, header, label_of, problems):
            records.append(record)
    return records


def _objects(features: Any, size: tuple[int, int], classes: tuple[str, ...]) -> list[Object]:
    fractions = np.reshape(features["objects/bbox"].float_list.value, (-1, 4))[:, [1, 0, 3, 2]]
    # Rounding undoes float32, so that the boxes equal those read from the XML.
    corners = (fractions * np.tile(size, 2)).round(3).tolist()
    labels = features["objects/label"].int64_list.value
    difficult = features["objects/is_difficult"].int64_list.value
    return [
        Object(classes[label], tuple(box), bool(flag))
        for label, box, flag in zip(labels, corners, difficult, strict=True)
    ]


def _features(record: bytes) -> Any:
    return tf_example_pb2.Example.FromString(record).features.feature
