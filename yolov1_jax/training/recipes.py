"""Finding a config: a file, a shipped name, or the recipe that suits a user's dataset."""

import importlib.resources
import runpy
from pathlib import Path

from yolov1_jax.config import Config
from yolov1_jax.data.records import Dataset
from yolov1_jax.errors import UserError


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
    return load_config("custom")
