"""The `yolov1` command. Each subcommand is a module with `add_arguments` and `run`."""

import argparse
import importlib
import io
import logging
import sys
import warnings
from collections.abc import Sequence

from yolov1_jax.errors import UserError
from yolov1_jax.runtime.messages import StderrHandler

COMMANDS = {
    "check": "show what is in a dataset, and what is wrong with it",
    "train": "train a detector, or resume its run",
    "eval": "score a model or VOC result files",
    "predict": "find objects in images, video or a camera",
    "export": "write a model as ONNX or StableHLO",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one subcommand and return its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    overview = argparse.ArgumentParser(prog="yolov1", description="YOLOv1 detection in JAX.")
    overview.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    choices = overview.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        choices.add_parser(name, help=summary)
    name = overview.parse_args(words[:1]).command

    # Only the chosen command is imported, because each needs other heavy libraries.
    command = importlib.import_module(f"{__name__}.{name}")
    parser = argparse.ArgumentParser(
        prog=f"yolov1 {name}", description=COMMANDS[name], allow_abbrev=False
    )
    command.add_arguments(parser)
    _prepare_output()
    try:
        return command.run(parser.parse_args(_gather_overrides(words[1:])))
    except (UserError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


class _Version(argparse.Action):
    """Looks the version up only when asked, so that a checkout runs without being installed."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print("yolov1", importlib.import_module("importlib.metadata").version("yolov1-jax"))
        parser.exit()


def _gather_overrides(words: list[str]) -> list[str]:
    """Rewrite `--config.FIELD=VALUE` and `--config.FIELD VALUE` as `--set=FIELD=VALUE`."""
    rewritten = []
    remaining = iter(words)
    for word in remaining:
        if word.startswith("--config."):
            value = "" if "=" in word else f"={next(remaining, '')}"
            word = f"--set={word.removeprefix('--config.')}{value}"
        rewritten.append(word)
    return rewritten


def _prepare_output() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may be beyond the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    # Pillow warns from 89 million pixels, which phones reach. `data.images` has its own limit.
    warnings.filterwarnings("ignore", r"Image size \(\d+ pixels\) exceeds")
    logger = logging.getLogger("yolov1_jax")
    logger.handlers = [StderrHandler()]
    logger.setLevel(logging.INFO)
    logger.propagate = False
