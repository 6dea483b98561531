"""Where the project keeps its files, and how it writes them without leaving half of one."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from etils import epath


def cache_folder() -> Path:
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("YOLOV1_CACHE") or user_cache / "yolov1-jax")


@contextlib.contextmanager
def replacing(path: epath.PathLike) -> Iterator[epath.Path]:
    """A path to write to, which takes the place of `path` only once it is whole."""
    target = epath.Path(path)
    unfinished = target.with_name(f"{target.name}.unfinished")
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield unfinished
        unfinished.replace(target)
    except OSError as error:
        error.filename = error.filename or os.fspath(target)
        raise
    finally:
        unfinished.unlink(missing_ok=True)
