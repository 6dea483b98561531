import jax
import numpy as np
import pytest

from yolov1_jax.core.augment import MOSAIC_IMAGES
from yolov1_jax.data.records import Dataset, Record
from yolov1_jax.models.network import Architecture
from yolov1_jax.training.recipes import choose_recipe
from yolov1_jax.weights.pretrained import weights_source


@pytest.fixture
def recipe(monkeypatch):
    boxes, labels = np.array([[0.2, 0.3, 0.4, 0.6]]), np.zeros(1, np.int32)
    record = Record("a", None, 640, 480, boxes, labels, np.zeros(1, bool))

    def choose(images, backend="cpu", devices=1):
        monkeypatch.setattr(jax, "default_backend", lambda: backend)
        monkeypatch.setattr(jax, "device_count", lambda: devices)
        return choose_recipe(Dataset("mine", ("logo",), {"train": [record] * images}))

    return choose


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_any_size_and_device_count_gets_a_pretrained_recipe_that_can_run(recipe, backend):
    for images, devices in [(0, 1), (1, 8), (300, 3), (100_000, 32)]:
        config = recipe(images, backend, devices)
        Architecture.of(config)  # refuses a network that cannot be built
        assert weights_source(config.backbone)
        assert config.batch_size % (devices * (MOSAIC_IMAGES if config.augment.mosaic else 1)) == 0
        assert config.train_split == "train" and config.eval_every <= config.epochs
        assert config.optimizer.warmup_epochs < config.epochs
        assert not config.augment.flip  # it would mirror text and logos


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_more_images_get_fewer_epochs(recipe, backend):
    epochs = [recipe(images, backend).epochs for images in (30, 300, 3000, 30_000)]
    assert epochs == sorted(epochs, reverse=True) and epochs[0] > epochs[-1]


def test_a_cpu_trains_only_the_head_on_cached_features(recipe):
    few, many = recipe(30), recipe(30_000)
    assert few.backbone.frozen and many.backbone.frozen
    assert few.cached_views > many.cached_views >= 1
