"""Where the project keeps its files, and how it writes them without leaving half of one."""

import contextlib
import functools
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from etils import epath

# Where TensorFlow is installed, epath would load it to reach a bucket. gcsfs does that instead.
os.environ.setdefault("EPATH_USE_TF", "false")

_UNFINISHED = re.compile(r"\.[0-9a-f]{12}\.(.*)\.unfinished(?:\.\w+)?", re.DOTALL)
_NAME_BYTES = 200  # of a file system's 255, which leaves room for the rest of a temporary name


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
    if in_bucket(target):  # an upload appears whole or not at all
        with tempfile.TemporaryDirectory() as folder:
            yield (local := epath.Path(folder) / "upload")
            target.write_bytes(local.read_bytes())
        return
    name = target.name.encode(errors="replace")[-_NAME_BYTES:].decode(errors="ignore")
    # Hidden and unique, so that it is neither a user's file nor that of a second writer.
    unfinished = target.with_name(f".{os.urandom(6).hex()}.{name}.unfinished")
    target.parent.mkdir(parents=True, exist_ok=True)
    abandoned = _unfinished_in(os.path.abspath(target.parent))
    try:
        yield unfinished
        if durable:
            with open(unfinished, "ab") as file:
                os.fsync(file.fileno())
        unfinished.replace(target)
    except OSError as error:
        if error.errno and (not error.filename or unfinished.name in str(error.filename)):
            raise OSError(error.errno, error.strerror, os.fspath(target)) from error
        raise
    finally:
        unfinished.unlink(missing_ok=True)
    for leftover in abandoned.pop(target.name, ()):
        with contextlib.suppress(OSError):
            os.remove(leftover)


def finished_name(name: str) -> str:
    """The name that one of `replacing`'s files is meant to get. Any other stays as it is."""
    return match[1] if (match := _UNFINISHED.fullmatch(name)) else name


@functools.cache
def _unfinished_in(folder: str) -> dict[str, list[str]]:
    """What killed commands left, by finished name. A folder may be huge, so it is listed once."""
    files: dict[str, list[str]] = {}
    for name in filter(_UNFINISHED.fullmatch, os.listdir(folder)):
        files.setdefault(finished_name(name), []).append(os.path.join(folder, name))
    return files
