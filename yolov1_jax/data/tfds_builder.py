"""Preparing VOC with TFDS, as ArrayRecord and without TensorFlow."""

import contextlib
import io
import sys
import tarfile
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from etils import epath
from tensorflow_datasets.object_detection import voc

from yolov1_jax.data.formats.voc import parse_annotation
from yolov1_jax.data.text import parse_xml
from yolov1_jax.errors import UserError


class VocBoxes(voc.Voc, skip_registration=True):  # type: ignore[call-arg]
    """TFDS's VOC, read straight from the archives and without the unlabelled test set of 2012.

    It has its own name, so that it never takes the place of a folder that `tfds.load` expects.
    """

    name = "voc_boxes"

    def _info(self) -> Any:
        stock = super()._info().features
        objects = {
            "label": stock["objects"]["label"],
            "bbox": tfds.features.BBoxFeature(),
            "is_difficult": np.bool_,
        }
        features = {key: stock[key] for key in ("image", "image/filename")}
        features["objects"] = tfds.features.Sequence(objects)
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, dl_manager: Any) -> dict[str, Iterator]:
        names = dict(self.builder_config.filenames)
        if not self.builder_config.has_test_annotations:
            del names["test"]
        archives = self._fetch(names, dl_manager)
        sets = {"train": ("trainval", "train"), "validation": ("trainval", "val")}
        sets |= {"test": ("test", "test")} if "test" in names else {}
        return {
            split: self._generate_examples(archives[archive], image_set)
            for split, (archive, image_set) in sets.items()
        }

    def _fetch(self, names: dict[str, str], dl_manager: Any) -> dict[str, epath.Path]:
        """TFDS checks what it downloads. An archive that the user supplies is taken as it is."""
        manual = epath.Path(self.data_dir_root) / "downloads" / "manual"
        archives = {key: manual / name for key, name in names.items() if (manual / name).exists()}
        urls = {key: voc._VOC_DATA_URL + name for key, name in names.items() if key not in archives}
        try:
            return archives | (dl_manager.download(urls) if urls else {})
        except Exception as error:  # requests, urllib and TFDS each have their own
            raise UserError(
                f"VOC{self.builder_config.year} could not be downloaded ({str(error)[:200]}).\n"
                f"Fetch {' and '.join(urls.values())} by hand, from there or from any mirror, "
                f"put the archives unopened in {manual}, and run the command again. "
                "Or pass an unpacked devkit: --data PATH/VOCdevkit."
            ) from error

    def _generate_examples(self, archive: epath.Path, image_set: str) -> Iterator[tuple[str, dict]]:
        home = f"VOCdevkit/VOC{self.builder_config.year}"
        try:
            with archive.open("rb") as file, tarfile.open(fileobj=file) as tar:
                members = {m.name.removeprefix("./"): m for m in tar if m.isfile()}

                def read(name: str) -> bytes:
                    return tar.extractfile(members[f"{home}/{name}"]).read()  # type: ignore[union-attr]

                for image_id in read(f"ImageSets/Main/{image_set}.txt").decode().split():
                    labels = f"Annotations/{image_id}.xml"
                    example = {
                        "image": io.BytesIO(read(f"JPEGImages/{image_id}.jpg")),
                        "image/filename": f"{image_id}.jpg",
                        "objects": _objects(read(labels), f"{archive}/{home}/{labels}"),
                    }
                    yield image_id, example
        except (tarfile.TarError, EOFError, KeyError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise UserError(
                f"{archive} is not a whole VOC archive ({cause}). Fetch it again."
            ) from error


def prepare(year: str, data_dir: epath.Path) -> None:
    with contextlib.redirect_stdout(sys.stderr):  # TFDS prints its progress
        builder = VocBoxes(config=year, data_dir=data_dir, file_format="array_record")
        config = tfds.download.DownloadConfig(try_download_gcs=False)
        builder.download_and_prepare(download_config=config)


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
