"""A few steps of the recipes that are too heavy to train here: every layer, on small images."""

import jax
import numpy as np
import pytest

import yolov1_jax as yolo
from yolov1_jax.training.checkpoint import Checkpoints
from yolov1_jax.training.results import Results
from yolov1_jax.weights import pretrained

pytestmark = pytest.mark.slow


@pytest.fixture
def train(project, monkeypatch):
    """On four images and one device, without checkpoints or a report."""
    device = jax.devices()[0]
    monkeypatch.setattr(jax, "local_devices", lambda: [device])
    monkeypatch.setattr(jax, "device_count", lambda: 1)
    monkeypatch.setattr(Checkpoints, "save", lambda *_: None)
    monkeypatch.setattr(Results, "report", lambda *_: None)
    for split in ("train", "val"):
        (project.data / f"ImageSets/Main/{split}.txt").write_text(f"{split}00\n{split}01\n")
    for file in [*project.data.glob("*/*.jpg"), *project.data.glob("*/*.xml")]:
        if int(file.stem[-2:]) > 1:
            file.unlink()
    return lambda config, **fields: yolo.train(config, project.data, project.root / "run", **fields)


def test_the_papers_recipe_takes_steps(project, train):
    detector = train("paper", image_size=64, batch_size=4, epochs=4)
    assert len([name for name in detector.model.weights if name.endswith("/kernel")]) == 24 + 2
    losses = [loss for _, loss in project.rows("loss")]
    assert len(losses) == 4 and np.isfinite(losses).all() and min(losses[1:]) < losses[0]


def test_the_accelerators_recipe_fine_tunes_its_backbone_in_bfloat16(project, train, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    small = {"image_size": 56, "grid.size": 4, "batch_size": 2, "epochs": 4}
    model = train(None, fast=False, **small).model
    losses = [loss for _, loss in project.rows("loss")]
    assert losses[-1] < losses[0] and project.rows("map")
    file = pretrained.locate(model.architecture.spec.pretrained)
    before = pretrained.read_backbone(model.architecture.backbone, file)
    moved = [np.abs(model.weights[x] - before[x]).max() for x in before if x.endswith("/kernel")]
    assert min(moved) > 0 and max(moved) < 1e-3
