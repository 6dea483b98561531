"""The recipe that suits a user's dataset and hardware."""

import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from yolov1_jax.config import Config, flatten_fields, load_config, replace_fields
from yolov1_jax.data.crops import on_crops
from yolov1_jax.data.dataset import Dataset, Record
from yolov1_jax.models.network import Architecture
from yolov1_jax.weights.model_file import load_model
from yolov1_jax.weights.pretrained import weights_source

__all__ = ["change_config", "choose_recipe", "load_config"]
logger = logging.getLogger(__name__)
Fields = Mapping[str, Any]

# The work that a recipe plans for, in images. Two CPU cores get through it in minutes.
_CPU_FEATURE_IMAGES, _CPU_PASSES = 2000, 8000
_FAST_CPU_PIXELS = 10_000 * 512**2
_MOST_FAST_CPU_EPOCHS = 50
_ACCELERATOR_PASSES = 40_000
_VIEWS = (3, 8)  # with fewer than three, none may be augmented
_EPOCHS = (10, 200)
_VALIDATIONS = 8
_WARMUP_SHARE = 0.04
_BACKBONE_FACTOR = 0.01
_FAST_SIZES, _FAST_CELL = (320, 512), 16  # pixels
_CELLS_PER_SMALL_OBJECT = 1.4
_CELLS_PER_OBJECT_IN_A_TILE = 2.5


def choose_recipe(dataset: Dataset, changes: Fields, fast: bool | None = None) -> Config:
    """A shipped recipe, sized to the data and the hardware. The user's `changes` come first.

    Each step derives its fields from those before it, as the user may have changed them.
    """
    records = dataset.splits.get("train", [])
    earlier = load_model(str(changes["init_from"])) if changes.get("init_from") else None
    if fast is None:
        fast = bool(earlier and earlier.architecture.head.separable)
    config = load_config("custom_fast" if fast else "custom")

    def derive(fields: Fields) -> Config:
        return replace_fields(config, {**fields, **changes})

    config = derive({})
    if earlier:
        config = derive(_network_fields(earlier.architecture) | {"tile": earlier.tile})
    else:
        config = derive({"tile": _tile(records, _FAST_SIZES[1] if fast else config.image_size)})
    if fast and not earlier:
        config = derive({"image_size": _fast_size(records, config.tile)})
        config = derive({"grid.size": config.image_size // _FAST_CELL})

    images = max(len(on_crops(records, config.tile)), 1)
    if jax.default_backend() != "cpu":
        passes = _ACCELERATOR_PASSES
        if not fast:
            config = derive(
                {"backbone.frozen": False, "optimizer.backbone_factor": _BACKBONE_FACTOR}
            )
    elif fast:
        passes = min(_FAST_CPU_PIXELS // config.image_size**2, _MOST_FAST_CPU_EPOCHS * images)
    else:
        passes = _CPU_PASSES
        config = derive({"cached_views": int(np.clip(_CPU_FEATURE_IMAGES // images, *_VIEWS))})
    config = derive({"epochs": int(np.clip(passes // images, *_EPOCHS))})
    schedule = {
        "eval_every": max(config.epochs // _VALIDATIONS, 1),
        "optimizer.warmup_epochs": config.epochs * _WARMUP_SHARE,
    }
    return change_config(derive(schedule), changes)


def change_config(config: Config, changes: Fields) -> Config:
    """`replace_fields`, but what protects pretrained weights goes when the changes remove them."""
    changed = replace_fields(config, changes)
    Architecture.of(changed)  # refuses an unknown backbone
    if changed.init_from or weights_source(changed.backbone):
        return changed
    if not any(name in changes for name in ("backbone.name", "backbone.weights", "init_from")):
        return changed
    logger.info("%s has no pretrained weights here, so it starts at random.", changed.backbone.name)
    whole = {
        "backbone.frozen": False,
        "backbone.frozen_stem": False,
        "head_only_file": False,
        "optimizer.backbone_factor": 1,
    }
    return replace_fields(changed, whole | dict(changes))


def _network_fields(earlier: Architecture) -> dict[str, Any]:
    kept = ("image_size", "grid.", "head.")
    fields = {name: x for name, x in flatten_fields(earlier).items() if name.startswith(kept)}
    return fields | {"backbone.name": earlier.backbone, "backbone.stages": earlier.stages}


def _object_sizes(records: Sequence[Record]) -> np.ndarray:
    """(N, 2): each object's width and height, as shares of its image."""
    sizes = [record.boxes[:, 2:] - record.boxes[:, :2] for record in records if len(record.boxes)]
    return np.concatenate(sizes or [np.ones((1, 2))])


def _fast_size(records: Sequence[Record], tile: int) -> int:
    """The least at which nineteen objects in twenty are wider and taller than a cell."""
    shorter_sides = _object_sizes(on_crops(records, tile, with_whole=False)).min(axis=1)
    wanted = _CELLS_PER_SMALL_OBJECT * _FAST_CELL / np.quantile(shorter_sides, 0.05)
    return int(np.clip(math.ceil(wanted / 32) * 32, *_FAST_SIZES))


def _tile(records: Sequence[Record], image_size: int) -> int:
    """0, unless most objects would be smaller than a cell and the images have pixels to spare."""
    share, cell = np.median(_object_sizes(records).prod(axis=1)) ** 0.5, _FAST_CELL / image_size
    side = np.median([math.sqrt(record.width * record.height) for record in records] or 0)
    tile = max(round(side * share / (_CELLS_PER_OBJECT_IN_A_TILE * cell)), image_size)
    return tile if share < cell and side >= 1.5 * tile else 0
