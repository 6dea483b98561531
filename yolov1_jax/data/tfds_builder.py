"""Writing VOC's archives as a TFDS dataset, in ArrayRecord and without TensorFlow."""

import io
import tarfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from yolov1_jax.data.formats.text import parse_xml
from yolov1_jax.data.formats.voc import parse_annotation
from yolov1_jax.errors import UserError
from yolov1_jax.runtime.prefetch import batched
from yolov1_jax.runtime.progress import track

# Its own name, so that it never takes the place of a folder that `tfds.load` expects.
NAME, VERSION = "voc_boxes", "5.0.0"
# For each archive: TFDS's name of a split, and VOC's.
_SPLITS = {"trainval": {"train": "train", "validation": "val"}, "test": {"test": "test"}}
_SHARD_IMAGES = 1000


def build(year: str, archives: Mapping[str, Path], folder: Path) -> None:
    identity = tfds.core.DatasetIdentity(
        NAME, tfds.core.Version(VERSION), str(folder), __name__, config_name=year
    )
    info = tfds.core.DatasetInfo(builder=identity, features=_features(folder))
    folder.mkdir(parents=True)
    # Unlike a builder's, this writer needs neither TensorFlow nor a whole split in memory.
    writer = tfds.core.SequentialWriter(info, _SHARD_IMAGES, file_format="array_record")
    try:
        for key, archive in archives.items():
            writer.initialize_splits(list(_SPLITS[key]))
            _add_archive(writer, archive, f"VOCdevkit/VOC{year}", _SPLITS[key])
    finally:
        writer.close_all()


def _features(folder: Path) -> Any:
    """Those of TFDS's `voc` that detection needs."""
    stock = tfds.object_detection.Voc(data_dir=folder).info.features
    objects = {
        "label": stock["objects"]["label"],
        "bbox": tfds.features.BBoxFeature(),
        "is_difficult": np.bool_,
    }
    features = {key: stock[key] for key in ("image", "image/filename")}
    return tfds.features.FeaturesDict(features | {"objects": tfds.features.Sequence(objects)})


def _add_archive(writer: Any, archive: Path, home: str, splits: dict[str, str]) -> None:
    try:
        with tarfile.open(archive) as tar:
            members = {m.name.removeprefix("./"): m for m in tar if m.isfile()}

            def read(name: str) -> bytes:
                return tar.extractfile(members[f"{home}/{name}"]).read()  # type: ignore[union-attr]

            def example(image_id: str) -> dict[str, Any]:
                labels = f"Annotations/{image_id}.xml"
                return {
                    "image": io.BytesIO(read(f"JPEGImages/{image_id}.jpg")),
                    "image/filename": f"{image_id}.jpg",
                    "objects": _objects(read(labels), f"{archive}/{home}/{labels}"),
                }

            for split, image_set in splits.items():
                ids = read(f"ImageSets/Main/{image_set}.txt").decode().split()
                examples = track(f"Preparing {image_set}", map(example, ids), len(ids))
                for batch in batched(examples, 100):  # each call also rewrites the description
                    writer.add_examples({split: batch})
    except (tarfile.TarError, EOFError, KeyError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise UserError(
            f"{archive} is not a whole VOC archive ({cause}). Fetch it again."
        ) from error


def _objects(xml: bytes, file: str) -> list[dict[str, Any]]:
    """The objects as stock TFDS stores them: the raw corners over the stated size."""
    annotation = parse_annotation(parse_xml(xml, file), file, ())
    if annotation.faults or annotation.size is None:
        raise UserError(str(annotation.faults[0]) if annotation.faults else f"{file}: no <size>.")
    width, height = annotation.size
    return [
        {
            "label": name.lower(),
            "bbox": tfds.features.BBox(ymin / height, xmin / width, ymax / height, xmax / width),
            "is_difficult": difficult,
        }
        for name, (xmin, ymin, xmax, ymax), difficult, *_ in annotation.objects
    ]
