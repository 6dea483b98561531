"""`yolov1 train`."""

import argparse
import logging
import shlex
from typing import Any

from yolov1_jax.cli.data_option import add_data_option
from yolov1_jax.errors import UserError
from yolov1_jax.runtime import parallel
from yolov1_jax.runtime.interrupts import Interrupted
from yolov1_jax.training.launch import train
from yolov1_jax.training.run_folder import default_workdir

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", help="a config file or a shipped name; chosen if left out")
    add_data_option(parser, "one or more datasets' folders, or tfds:NAME")
    parser.add_argument("--workdir", help="the run's folder (default: runs/<config or dataset>)")
    parser.add_argument(
        "--fast",
        action=argparse.BooleanOptionalAction,
        help="choose the recipe for a real-time model, or the more accurate one",
    )
    parser.add_argument("--encoding", help="of annotation files that are not UTF-8, such as gbk")
    parser.add_argument("--set", action="append", default=[], help=argparse.SUPPRESS)
    parser.epilog = "Change any config field with --config.FIELD=VALUE, as in --config.epochs=10."


def run(args: argparse.Namespace) -> int:
    parallel.start()
    changes: dict[str, Any] = dict(change.partition("=")[::2] for change in args.set)
    changes |= {name: value for name in ("data", "encoding") if (value := getattr(args, name))}
    if mistaken := changes.keys() & {"config", "workdir", "fast"}:
        raise UserError(f"there is no field {min(mistaken)!r}; did you mean --{min(mistaken)}?")
    workdir = args.workdir or default_workdir(args.config, changes.get("data"))
    try:
        train(args.config, workdir=workdir, fast=args.fast, **changes)
    except Interrupted as stop:
        return 128 + stop.signal_number
    logger.info("To use the model:")
    logger.info("  yolov1 predict --model %s IMAGES --out predictions", shlex.quote(workdir))
    return 0
