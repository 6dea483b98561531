import json
from pathlib import Path

import jax
import numpy as np
import pytest

from yolov1_jax.config import Config, load_config
from yolov1_jax.data.dataset import Dataset, Record
from yolov1_jax.models.network import Architecture
from yolov1_jax.training.features import describe_views
from yolov1_jax.training.recipes import change_config, choose_recipe
from yolov1_jax.training.settings import for_new_run
from yolov1_jax.weights.pretrained import weights_source


@pytest.fixture
def recipe(monkeypatch):
    def choose(images, backend="cpu", devices=1, fast=False, side=0.3, size=(640, 480), **changes):
        boxes, labels = np.array([[0.2, 0.3, 0.2 + side, 0.3 + side]]), np.zeros(1, np.int32)
        record = Record("a", None, *size, boxes, labels, np.zeros(1, bool))
        monkeypatch.setattr(jax, "default_backend", lambda: backend)
        monkeypatch.setattr(jax, "device_count", lambda: devices)
        return choose_recipe(
            Dataset("mine", ("logo",), {"train": [record] * images}), changes, fast
        )

    return choose


@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_any_size_and_device_count_gets_a_pretrained_recipe_that_can_run(recipe, backend, fast):
    for images, devices in [(0, 1), (1, 8), (300, 3), (20_000, 32)]:
        config = recipe(images, backend, devices, fast)
        Architecture.of(config)  # refuses a network that cannot be built
        assert weights_source(config.backbone)
        assert for_new_run(config).config.batch_size % devices == 0
        assert config.train_split == "train" and config.eval_every <= config.epochs
        assert config.optimizer.warmup_epochs < config.epochs
        assert not config.augment.flip  # it would mirror text and logos


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_more_images_get_fewer_epochs(recipe, backend):
    epochs = [recipe(images, backend).epochs for images in (30, 300, 3000, 30_000)]
    assert epochs == sorted(epochs, reverse=True) and epochs[0] > epochs[-1]


@pytest.mark.parametrize("flip", [False, True])
def test_a_cpu_trains_only_the_head_on_views_of_which_some_are_augmented(recipe, flip):
    few, many = (recipe(images, **{"augment.flip": flip}) for images in (30, 3000))
    assert few.backbone.frozen and many.backbone.frozen
    assert few.cached_views > many.cached_views
    assert " 0 augmented" not in describe_views(many.cached_views, many.augment)
    assert Config().cached_views == 0  # any other frozen backbone gets a new view at each step


def test_the_warm_up_and_validations_follow_the_users_epochs(recipe):
    short, long = recipe(30, epochs="4"), recipe(3000, epochs="400")
    assert (short.eval_every, short.optimizer.warmup_epochs) == (1, 0.16)
    assert (long.eval_every, long.optimizer.warmup_epochs) == (50, 16)
    assert recipe(30, epochs=400, eval_every=3).eval_every == 3


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
@pytest.mark.parametrize("change", [{"backbone.name": "mini"}, {"backbone.weights": "none"}])
def test_a_backbone_without_pretrained_weights_is_trained_in_full(recipe, backend, change):
    for config in recipe(30, backend, **change), change_config(load_config("voc_best"), change):
        assert not config.backbone.frozen and config.optimizer.backbone_factor == 1
    assert recipe(30, backend, **change, **{"backbone.frozen": "true"}).backbone.frozen


def test_smaller_objects_get_larger_images_in_the_fast_recipe(recipe):
    sizes = [recipe(30, fast=True, side=side).image_size for side in (0.3, 0.055, 0.01)]
    assert sizes == [320, 416, 512]
    assert recipe(30, fast=True, image_size=640).grid.size == 40


@pytest.mark.parametrize("fast", [False, True])
def test_only_small_objects_in_large_images_get_tiles(recipe, fast):
    assert recipe(3, fast=fast, side=0.02, size=(4000, 3000)).tile in range(700, 1000)
    assert recipe(3, fast=fast, side=0.2, size=(4000, 3000)).tile == 0
    assert recipe(3, fast=fast, side=0.02).tile == 0


def test_an_earlier_model_passes_on_its_size_and_grid(recipe):
    earlier = Path(__file__).with_name("format_v1")
    stored = json.loads((earlier / "config.json").read_text())
    config = recipe(30, fast=None, init_from=earlier)
    assert (config.image_size, config.grid.size) == (stored["image_size"], stored["grid"]["size"])
    assert config.backbone.name == stored["backbone"]["name"]
    assert recipe(30, fast=None, init_from=earlier, image_size=96).image_size == 96
