import dataclasses
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from yolov1_jax import evaluate
from yolov1_jax.config import Grid, Head
from yolov1_jax.data.load import load_dataset
from yolov1_jax.errors import UserError
from yolov1_jax.inference.detector import Detector
from yolov1_jax.models.network import Architecture, variable_shapes
from yolov1_jax.weights.model import Model, flatten


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """21 different images, each of another width."""
    root, random = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    (root / "classes.txt").write_text("ant\ncat\n")
    for folder in ("train", "val"):
        (root / folder).mkdir()
        for index in range(21):
            pixels = random.integers(0, 256, (20, 30 + index, 3), np.uint8)
            Image.fromarray(pixels).save(root / folder / f"{index:02}.png")
            (root / folder / f"{index:02}.txt").write_text("1 0.5 0.5 0.2 0.2\n")
    return load_dataset(str(root))


@pytest.fixture(scope="module")
def model():
    """One box, whose place depends on the image, for a sure cat and a doubtful dog."""
    architecture = Architecture("mini", 1, Head(hidden=0), Grid(1, boxes=1, classes=2), 16)
    random = np.random.default_rng(0)
    weights = {
        name: np.float32(random.normal(name.endswith(("scale", "var")), 0.05, x.shape))
        for name, x in flatten(variable_shapes(architecture)).items()
    }
    weights["params/head/output/kernel"][:, 2:] = 0
    weights["params/head/output/bias"] = np.float32([0, 0, 0, 0, 1, 0.9, 0.1])
    return Model(architecture, ("cat", "dog"), weights, precision="float32")


def test_21_images_on_8_devices_each_count_once_under_the_datasets_classes(dataset, model):
    detector = Detector(model)
    detections = evaluate(detector, dataset, "val").detections
    assert detections.images.tolist() == list(range(21))
    assert detections.labels.tolist() == [1] * 21  # cats; the dataset has no dogs
    alone = [detector(record.image).boxes[0] for record in dataset.splits["val"]]
    np.testing.assert_allclose(detections.boxes, alone, atol=1e-3)


def test_a_model_of_other_classes_is_refused(dataset, model):
    with pytest.raises(UserError, match=r"classes \(cow, dog\) are not those"):
        evaluate(Detector(dataclasses.replace(model, classes=("cow", "dog"))), dataset, "val")


def test_a_path_a_dataset_and_tiles_larger_than_the_images_score_alike(dataset, model):
    detector, folder = Detector(model), Path(str(dataset.splits["val"][0].image)).parents[1]
    whole, tiled = evaluate(detector, folder), evaluate(detector, dataset, "val", tile=500)
    assert (whole.split, whole.ap) == ("val", tiled.ap)
    for ours, theirs in zip(whole.detections, tiled.detections, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3)
    assert len(evaluate(detector, dataset, "trainval").records) == 42
