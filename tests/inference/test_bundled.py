"""The model that ships in the package."""

import dataclasses
import tarfile

import pytest

from yolov1_jax import Detector, evaluate
from yolov1_jax.data.load import load_dataset
from yolov1_jax.weights.model_file import BUNDLED


def test_the_file_is_small():
    assert 0 < (BUNDLED / "voc.safetensors").stat().st_size <= 8_000_000


@pytest.mark.slow
def test_it_beats_the_paper_on_photos_that_it_never_saw(shared, tmp_path):
    with tarfile.open(shared / "data/voc2007-test-half.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    dataset = load_dataset(str(tmp_path / "VOCdevkit"))
    records = dataset.splits["test"][:48]
    detector = Detector.load("voc")
    assert detector.classes == dataset.classes
    assert evaluate(detector, dataclasses.replace(dataset, splits={"test": records})).map > 0.634
