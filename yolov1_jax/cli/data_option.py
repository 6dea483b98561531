"""`--data`, which every command takes in the same way."""

import argparse
import os
from typing import Any

from yolov1_jax.data.spec import GENERATED


class JoinDatasets(argparse.Action):
    """`--data a b` and `--data a --data b` both give one string, as `Config.data` stores it."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        if "" in values:  # from a shell variable that is not set
            raise argparse.ArgumentError(self, "a dataset's path is empty")
        named = [getattr(namespace, self.dest), *map(_prefer_folder, values)]
        setattr(namespace, self.dest, os.pathsep.join(filter(None, named)))


def add_data_option(parser: argparse.ArgumentParser, help: str) -> None:
    parser.add_argument("--data", nargs="+", action=JoinDatasets, metavar="PATH", help=help)


def _prefer_folder(text: str) -> str:
    """The user's own folder `shapes` beats the generated dataset."""
    return os.path.join(os.curdir, text) if text == GENERATED and os.path.isdir(text) else text
