import dataclasses

import jax
import numpy as np
import pytest
from PIL import Image

from tests.export.random_model import random_model
from yolov1_jax import Detector, UserError, load_config, load_dataset, train
from yolov1_jax.backends import Backend
from yolov1_jax.config import Backbone, Head
from yolov1_jax.models.head import CELL_FEATURES
from yolov1_jax.models.network import Architecture
from yolov1_jax.runtime.parallel import AXIS
from yolov1_jax.training.teacher import PROJECTION, imitation_loss, teacher_maps
from yolov1_jax.weights.model_file import load_model, save_model


@pytest.mark.parametrize(("factor", "distance"), [(3, 0), (-1, 2)])
def test_the_distance_ignores_the_scale_and_what_all_places_share(factor, distance):
    signs = np.float32([[1, -1], [-1, 1], [1, 1], [-1, -1]]).reshape(2, 1, 1, 2, 2)

    def on_device(ours, wanted):
        shown = {CELL_FEATURES: {"head": {"map": ours}}}
        return imitation_loss({PROJECTION: np.eye(2)}, shown, wanted, Backend())

    distances = jax.vmap(on_device, axis_name=AXIS)(factor * signs, signs * (50, 90) + (128, 100))
    np.testing.assert_allclose(distances, distance, atol=1e-3)


def test_maps_that_do_not_fit_the_cache_are_the_same_and_are_not_stored(tmp_path, monkeypatch):
    monkeypatch.setenv("YOLOV1_CACHE", str(tmp_path))
    teacher = random_model(Architecture("mini", head=Head("conv", width=8), image_size=48))
    records = load_dataset("shapes").splits["val"][:3]
    streamed = teacher_maps(teacher, records, budget=100)
    rows = [streamed[index] for index in range(streamed.shape[0])]
    assert not list(tmp_path.rglob("*.rows")) and not np.array_equal(rows[0], rows[1])
    np.testing.assert_array_equal(rows, teacher_maps(teacher, records, budget=1e9))
    assert list(tmp_path.rglob("*.rows"))


def test_a_frozen_backbone_cannot_be_taught():
    with pytest.raises(UserError, match="teacher"):
        dataclasses.replace(load_config("voc_fast"), backbone=Backbone("mini", frozen=True))


@pytest.mark.slow
def test_a_taught_run_resumes_keeps_its_stem_and_leaves_a_plain_model(tmp_path):
    (data := tmp_path / "data").mkdir()
    for index in range(10):
        pixels = np.random.default_rng(index).integers(0, 256, (40, 40, 3), np.uint8)
        Image.fromarray(pixels).save(data / f"{index}.png")
        (data / f"{index}.txt").write_text("0 0.5 0.5 0.4 0.4\n")
    teacher = random_model(Architecture("mini", head=Head("conv", width=8), image_size=48))
    save_model(teacher, file := tmp_path / "teacher.safetensors")
    fields = {"backbone.name": "mini", "grid.size": 2, "head.depth": 1, "head.width": 8}
    fields |= {"teacher.model": file, "init_from": file, "image_size": 32, "batch_size": 8}

    for epochs in (1, 2):
        config = load_config("voc_fast", **fields, epochs=epochs)
        assert isinstance(train(config, data=data, workdir=tmp_path / "run"), Detector)
    weights = load_model(tmp_path / "run").weights
    assert PROJECTION not in weights
    for name in (name for name in weights if "/backbone/" in name):
        unchanged = np.array_equal(weights[name], teacher.weights[name])
        assert unchanged == ("conv0" in name or "conv1" in name), name
