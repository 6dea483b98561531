"""Finding a config: a file, a shipped name, or the recipe that suits a user's dataset."""

import importlib.resources
import math
import runpy
from pathlib import Path

import jax

from yolov1_jax import fields
from yolov1_jax.config import Config
from yolov1_jax.data.records import Dataset
from yolov1_jax.errors import UserError

# The work that a recipe plans for, in images. Two CPU cores get through it in under ten minutes.
_CPU_FEATURE_IMAGES, _CPU_PASSES = 2000, 8000
_ACCELERATOR_PASSES = 40_000
_MOST_VIEWS = 8
_EPOCHS = (10, 200)
_VALIDATIONS = 8
_WARMUP_SHARE = 0.04
_BACKBONE_FACTOR = 0.01


def load_config(name: str) -> Config:
    """Run a config file, given by its path or by a shipped name such as `voc`."""
    path = Path(name)
    if not path.is_file():
        files = importlib.resources.files("yolov1_jax.configs").iterdir()
        shipped = {Path(f.name).stem: Path(str(f)) for f in files if not f.name.startswith("_")}
        if name not in shipped:
            raise UserError(
                f"{name}: no such config file. The shipped ones are {', '.join(sorted(shipped))}."
            )
        path = shipped[name]
    try:
        config = runpy.run_path(str(path))["get_config"]()
    except Exception as error:  # the user's own code
        raise UserError(f"{path} must define a working get_config(): {error!r}") from error
    if not isinstance(config, Config):
        raise UserError(f"{path}: get_config() must return a yolov1_jax.config.Config")
    return config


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
    return fields.replace_fields(recipe, changes)
