"""Where the project keeps its files, and how it writes them without leaving half of one."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from etils import epath

# Where TensorFlow is installed, epath would load it to reach a bucket. gcsfs does that instead.
os.environ.setdefault("EPATH_USE_TF", "false")


def cache_folder() -> Path:
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("YOLOV1_CACHE") or user_cache / "yolov1-jax")


def in_bucket(path: epath.PathLike) -> bool:
    return "://" in os.fspath(path)


@contextlib.contextmanager
def replacing(path: epath.PathLike, durable: bool = False) -> Iterator[epath.Path]:
    """A path to write to, which takes the place of `path` only once it is whole.

    A `durable` file is on the disk by then, so that it also survives the loss of the machine.
    """
    target = epath.Path(path)
    unfinished = target.with_name(f"{target.name}.unfinished")
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield unfinished
        if durable and not in_bucket(target):
            with open(unfinished, "ab") as file:
                os.fsync(file.fileno())
        unfinished.replace(target)
    except OSError as error:
        error.filename = error.filename or os.fspath(target)
        raise
    finally:
        unfinished.unlink(missing_ok=True)
