"""The recipe that suits a user's dataset."""

import math

import jax

from yolov1_jax.config import Config, load_config, replace_fields
from yolov1_jax.data.records import Dataset

# The work that a recipe plans for, in images. Two CPU cores get through it in under ten minutes.
_CPU_FEATURE_IMAGES, _CPU_PASSES = 2000, 8000
_ACCELERATOR_PASSES = 40_000
_MOST_VIEWS = 8
_EPOCHS = (10, 200)
_VALIDATIONS = 8
_WARMUP_SHARE = 0.04
_BACKBONE_FACTOR = 0.01


def choose_recipe(dataset: Dataset) -> Config:
    """`configs/custom.py`, sized to the hardware and the number of images."""
    recipe, records = load_config("custom"), dataset.splits.get("train", [])
    images, devices = max(len(records), 1), jax.device_count()
    changes: dict[str, object] = {"batch_size": math.lcm(recipe.batch_size, devices)}
    if jax.default_backend() == "cpu":
        epochs = _CPU_PASSES // images
        changes["cached_views"] = min(max(_CPU_FEATURE_IMAGES // images, 1), _MOST_VIEWS)
    else:
        epochs = _ACCELERATOR_PASSES // images
        changes |= {"backbone.frozen": False, "optimizer.backbone_factor": _BACKBONE_FACTOR}
    epochs = min(max(epochs, _EPOCHS[0]), _EPOCHS[1])
    changes |= {"epochs": epochs, "eval_every": epochs // _VALIDATIONS}
    changes["optimizer.warmup_epochs"] = epochs * _WARMUP_SHARE
    return replace_fields(recipe, changes)
