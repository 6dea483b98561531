"""The models that ship in the package."""

import dataclasses
import tarfile

import pytest

from yolov1_jax import Detector, evaluate, load_config
from yolov1_jax.data.load import load_dataset
from yolov1_jax.models.network import Architecture
from yolov1_jax.weights import pretrained
from yolov1_jax.weights.model_file import BUNDLED, load_model


@pytest.mark.parametrize("name", ["voc", "voc_fast"])
def test_the_file_is_small(name):
    assert 0 < (BUNDLED / f"{name}.safetensors").stat().st_size <= 8_000_000


def test_voc_fast_is_whole_and_is_the_network_of_its_config(monkeypatch):
    monkeypatch.delattr(pretrained, "locate")
    assert load_model("voc_fast").architecture == Architecture.of(load_config("voc_fast"))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "count", "least"), [("voc", 48, 0.634), ("voc_fast", None, 0.63)])
def test_it_has_the_papers_accuracy_on_photos_that_it_never_saw(
    name, count, least, shared, tmp_path
):
    with tarfile.open(shared / "data/voc2007-test-half.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    dataset = load_dataset(str(tmp_path / "VOCdevkit"))
    records = dataset.splits["test"][:count]
    detector = Detector.load(name)
    assert detector.classes == dataset.classes
    assert evaluate(detector, dataclasses.replace(dataset, splits={"test": records})).map > least
