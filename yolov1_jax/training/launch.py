"""`train`: from what the user gives to a run's folder, settings and dataset."""

import contextlib
import dataclasses
import logging
import os
import shlex
from functools import partial
from typing import Any

from yolov1_jax.config import Config, load_config, replace_fields
from yolov1_jax.data.dataset import Dataset
from yolov1_jax.data.load import load_dataset
from yolov1_jax.data.spec import TFDS, Spec, absolute_spec, datasets_in
from yolov1_jax.errors import UserError
from yolov1_jax.inference.detector import Detector
from yolov1_jax.models.network import Architecture
from yolov1_jax.runtime import parallel
from yolov1_jax.runtime.messages import showing_messages
from yolov1_jax.training import driver
from yolov1_jax.training.recipes import change_config, choose_recipe
from yolov1_jax.training.run_folder import RunFolder, default_workdir
from yolov1_jax.training.settings import (
    Settings,
    for_new_run,
    for_stored_run,
    refuse_changes,
    with_unseen_val,
)
from yolov1_jax.weights import pretrained
from yolov1_jax.weights.model_file import load_model

logger = logging.getLogger(__name__)
PathLike = str | os.PathLike[str]
_PROBLEMS_SHOWN = 10


def train(
    config: Config | PathLike | None = None,
    data: Spec | None = None,
    workdir: PathLike | None = None,
    *,
    fast: bool | None = None,
    **fields: Any,
) -> Detector:
    """Train a detector, or resume its run, and return the run's model.

    On Ctrl-C or SIGTERM, it saves a checkpoint and raises `KeyboardInterrupt`.

    Args:
      config: a `Config`, a shipped name or a file. Without one, a recipe is chosen for the data.
      data: anything that `load_dataset` takes. The default is the config's.
      workdir: the run's folder. The default is `runs/` and the name of the config or the data.
      fast: whether the chosen recipe is the real-time one.
      fields: changes to the config, as in `epochs=5` or `**{"grid.size": 14}`.
    """
    if config and fast is not None:
        raise UserError("--fast chooses a recipe, and --config gives one; leave out one of them")
    changes = fields | ({"data": os.pathsep.join(datasets_in(data))} if data else {})
    if isinstance(config, Config):
        workdir = workdir or default_workdir(None, changes.get("data", config.data))
    elif not workdir:
        workdir = default_workdir(os.fspath(config or ""), changes.get("data"))

    with showing_messages(), parallel.watching_hosts(), contextlib.ExitStack() as stack:
        with parallel.failing_together():
            folder = RunFolder(workdir)
            if parallel.is_lead():
                folder.require_reachable()
            folder.require_own()
            asked = _asked(config, changes, folder)
            if parallel.is_lead():
                stack.enter_context(folder.locked())
        with parallel.failing_together():  # all that can fail before the data is downloaded
            folder.require_shared()
            settings = asked and _settle(asked, changes, folder)
        with parallel.failing_together():
            start = partial(load_config, "custom_fast" if fast else "custom", **changes)
            dataset = _load(settings.config if settings else with_unseen_val(start()))
            if not settings or fast is not None:
                recipe = choose_recipe(dataset, changes, fast)
                settings = settings or _settle(recipe, changes, folder)
                backbones = ({"backbone.name": x.backbone.name} for x in (settings.config, recipe))
                refuse_changes(folder, *backbones)
        _describe(settings.config)
        return driver.train(settings.config, dataset, folder, asked_for=settings.asked_for)


def _asked(
    config: Config | PathLike | None, changes: dict[str, Any], folder: RunFolder
) -> Config | None:
    """None if a recipe is to be chosen."""
    if config:
        return change_config(config if isinstance(config, Config) else load_config(config), changes)
    # A resumed run keeps its recipe. One that saved nothing must not pass on its settings.
    if folder.exists() and (folder.has_results() or "data" not in changes):
        return replace_fields(folder.config(), changes)
    if "data" not in changes:
        raise UserError(f"{folder.path} holds no run to resume; give --config NAME or --data PATH")
    return None


def _settle(asked: Config, changes: dict[str, Any], folder: RunFolder) -> Settings:
    asked = dataclasses.replace(asked, data=absolute_spec(asked.data))  # for `eval`, from anywhere
    if folder.has_results():
        return for_stored_run(asked, changes, folder)
    Architecture.of(asked)  # raises if the fields contradict each other
    if TFDS in asked.data:
        _require_weights(asked)
    return for_new_run(asked)


def _require_weights(config: Config) -> None:
    """Fail now, and not after the dataset's far longer download."""
    if config.teacher.model:
        load_model(config.teacher.model)
    if not config.init_from and (source := pretrained.weights_source(config.backbone)):
        pretrained.locate(source)


def _load(config: Config) -> Dataset:
    encoding = config.encoding or None
    dataset = load_dataset(config.data, encoding=encoding, split_version=config.split_version)
    for note in dataset.notes:
        logger.info(note)
    for problem in dataset.problems[:_PROBLEMS_SHOWN]:
        logger.warning("%s", problem)
    if (more := len(dataset.problems) - _PROBLEMS_SHOWN) > 0:
        logger.warning("`yolov1 check %s` lists %d more problems.", shlex.quote(config.data), more)
    return dataset


def _describe(config: Config) -> None:
    logger.info(
        "Recipe: %s%s at %d px, a %s head on a %d×%d grid, %d epochs in batches of %d, flips %s.",
        "frozen " if config.backbone.frozen else "",
        config.backbone.name,
        config.image_size,
        config.head.kind,
        config.grid.size,
        config.grid.size,
        config.epochs,
        config.batch_size,
        "on" if config.augment.flip else "off",
    )
    if config.tile:
        logger.info("It trains on tiles of %d px, and the model will predict on such.", config.tile)
