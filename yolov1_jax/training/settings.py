"""The settings of a run: a new one's are fitted to the devices, and a resumed one keeps its own."""

import dataclasses
import logging
import math
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import jax

from yolov1_jax.config import Config, flatten_fields, replace_fields
from yolov1_jax.data.splits import FIRST_RULES, INHERITED_RULES, PRESENT_RULES
from yolov1_jax.errors import UserError
from yolov1_jax.training.run_folder import RunFolder
from yolov1_jax.weights.model_file import load_model

logger = logging.getLogger(__name__)
# These do not change what is learned. `data` may move, as its contents are compared instead.
_FREE_FIELDS = {"data", "encoding", "log_every", "checkpoint_seconds", "cache_gigabytes"}
_NOT_THE_USERS_CHOICE = {"grid.classes", "split_version"}
_FOLLOWING_EPOCHS = {"optimizer.warmup_epochs", "eval_every"}
# The same config gave other values in release 0.1, whose runs have `split_version` 1.
_CHANGED_SINCE_FIRST_RELEASE = {"cached_views", *_FOLLOWING_EPOCHS}
_FOLLOWING_BACKBONE = {"backbone.frozen", "optimizer.backbone_factor", "head_only_file"}


class Settings(NamedTuple):
    config: Config
    asked_for: dict[str, Any]  # what the user's config said, where `config` departs from it


def with_unseen_val(config: Config) -> Config:
    """A val that is made up for a new run must not hold what its earlier model was trained on."""
    if config.init_from and load_model(config.init_from).split_version != PRESENT_RULES:
        return dataclasses.replace(config, split_version=INHERITED_RULES)
    return config


def for_new_run(asked: Config) -> Settings:
    """With the batch rounded up to a multiple of the devices, and a learning rate to match."""
    asked = with_unseen_val(asked)
    devices = jax.device_count()
    batch_size = math.ceil(asked.batch_size / devices) * devices
    if batch_size == asked.batch_size:
        return Settings(asked, {})
    # The usual scaling rules: linear for SGD, and the square root for Adam.
    factor = (batch_size / asked.batch_size) ** (1 if asked.optimizer.name == "sgd" else 0.5)
    rate = asked.optimizer.learning_rate
    logger.warning(
        "%d devices do not divide a batch of %d, so batch_size is %d, and the learning rate "
        "%.3g in place of %.3g.",
        *(devices, asked.batch_size, batch_size, rate * factor, rate),
    )
    fitted = {"batch_size": batch_size, "optimizer.learning_rate": rate * factor}
    asked_for = {"batch_size": asked.batch_size, "optimizer.learning_rate": rate}
    return Settings(replace_fields(asked, fitted), asked_for)


def for_stored_run(asked: Config, named: Collection[str], folder: RunFolder) -> Settings:
    """The run's own, with the changes that it allows. The user has set the `named` fields."""
    stored, asked_before = folder.config(), folder.asked_for()
    own = flatten_fields(stored)
    changes = {name: value for name, value in flatten_fields(asked).items() if value != own[name]}
    longer = asked.epochs > stored.epochs

    # A difference in one of these does not mean that the user has changed anything.
    excused = (own.keys() - folder.stored_fields()) | _NOT_THE_USERS_CHOICE
    excused |= _FOLLOWING_EPOCHS if "epochs" in changes else set()
    if stored.split_version == FIRST_RULES:
        excused |= _CHANGED_SINCE_FIRST_RELEASE
        excused |= (
            _FOLLOWING_BACKBONE if {"backbone.name", "backbone.weights"} & {*named} else set()
        )
    excused -= set(named)
    excused |= {name for name, value in asked_before.items() if value == changes.get(name)}
    kept = {name: changes.pop(name) for name in sorted(excused & changes.keys())}
    allowed = _FREE_FIELDS | ({"epochs"} if longer else set())
    refuse_changes(folder, own, {name: changes[name] for name in changes.keys() - allowed})

    kept = {name: value for name, value in kept.items() if name not in _NOT_THE_USERS_CHOICE}
    if kept:
        logger.info("The run keeps its own %s.", ", ".join(f"{x}={own[x]}" for x in kept))
    if jax.process_count() > 1 and stored.batch_size % jax.device_count():
        raise UserError(
            f"{folder.path} keeps its batch of {stored.batch_size}, which {jax.device_count()} "
            "devices do not divide. Resume it on one host, or on a number of devices that does."
        )
    return Settings(replace_fields(stored, own | changes), asked_before | kept)


def refuse_changes(folder: RunFolder, old: Mapping[str, Any], new: Mapping[str, Any]) -> None:
    old, new = flatten_fields(old), flatten_fields(new)
    shared = sorted(old.keys() & new.keys())
    if changes := [f"  {x}: {old[x]} -> {new[x]}" for x in shared if old[x] != new[x]]:
        raise UserError(
            "\n".join([f"{folder.path} holds a run with other settings or data:", *changes])
            + "\nTo resume it, undo these changes (epochs may be raised). To start afresh, "
            "give another --workdir or delete the folder. To build on its model, give another "
            f"--workdir and --config.init_from={folder.path}."
        )
