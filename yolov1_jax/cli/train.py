"""`yolov1 train`."""

import argparse
import dataclasses
import logging
import shlex

from yolov1_jax.cli.data_option import add_data_option
from yolov1_jax.config import Config, replace_fields
from yolov1_jax.data.load import is_on_disk, load_dataset
from yolov1_jax.data.records import Dataset
from yolov1_jax.data.spec import absolute_spec
from yolov1_jax.errors import UserError
from yolov1_jax.runtime import parallel
from yolov1_jax.runtime.interrupts import Interrupted
from yolov1_jax.training.driver import train
from yolov1_jax.training.recipes import choose_recipe, load_config
from yolov1_jax.training.run_folder import RunFolder, default_workdir

logger = logging.getLogger(__name__)
_PROBLEMS_SHOWN = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", help="a config file or a shipped name; chosen if left out")
    add_data_option(parser, "one or more datasets' folders, or tfds:NAME")
    parser.add_argument("--workdir", help="the run's folder (default: runs/<config or dataset>)")
    parser.add_argument("--encoding", help="of annotation files that are not UTF-8, such as gbk")
    parser.add_argument("--set", action="append", default=[], help=argparse.SUPPRESS)
    parser.epilog = "Change any config field with --config.FIELD=VALUE, as in --config.epochs=10."


def run(args: argparse.Namespace) -> int:
    parallel.start()
    changes = dict(change.partition("=")[::2] for change in args.set)
    changes |= {name: value for name in ("data", "encoding") if (value := getattr(args, name))}
    folder = RunFolder(args.workdir or default_workdir(args.config, changes.get("data")))
    with parallel.failing_together():
        config, dataset = _config_and_dataset(args.config, changes, folder)
    try:
        train(config, dataset, folder)
    except Interrupted as stop:
        return 128 + stop.signal_number
    logger.info("Wrote %s, report.html and detections.jpg. To use the model:", folder.model_file)
    logger.info(
        "  yolov1 predict --model %s IMAGES --out predictions", shlex.quote(str(folder.path))
    )
    return 0


def _base_config(name: str | None, has_data: bool, folder: RunFolder) -> Config | None:
    """What the command line's changes apply to; None if a recipe is to be chosen."""
    if name:
        return load_config(name)
    # A resumed run keeps its recipe. One that saved nothing must not pass on its settings.
    if folder.exists() and (folder.has_results() or not has_data):
        return folder.config()
    if not has_data:
        raise UserError(f"{folder.path} holds no run to resume; give --config NAME or --data PATH")
    return None


def _config_and_dataset(
    name: str | None, changes: dict[str, str], folder: RunFolder
) -> tuple[Config, Dataset]:
    base = _base_config(name, "data" in changes, folder)
    config = replace_fields(base or load_config("custom"), changes)

    dataset = load_dataset(config.data, encoding=config.encoding or None)
    for note in dataset.notes:
        logger.info(note)
    for problem in dataset.problems[:_PROBLEMS_SHOWN]:
        logger.warning("%s", problem)
    if (more := len(dataset.problems) - _PROBLEMS_SHOWN) > 0:
        logger.warning("`yolov1 check %s` lists %d more problems.", shlex.quote(config.data), more)
    if base is None:
        config = choose_recipe(dataset, changes)
    if is_on_disk(config.data):  # `eval` must find the data from any folder
        config = dataclasses.replace(config, data=absolute_spec(config.data))
    _describe(config)
    return config, dataset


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
