"""Orbax checkpoints of a training state. They do not depend on the number of devices."""

import contextlib
import json
import logging
import os
import re
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from yolov1_jax.errors import UserError
from yolov1_jax.runtime.storage import in_bucket

FORMAT_VERSION = 1
_KEPT = 2


class Checkpoints:
    """The checkpoints in one folder. On several hosts, all must make the same calls."""

    def __init__(self, folder: epath.Path) -> None:
        self._folder = folder
        options = ocp.CheckpointManagerOptions(
            max_to_keep=_KEPT,
            cleanup_tmp_directories=True,
            lightweight_initialize=True,  # so that a half-deleted old checkpoint is never read
        )
        # Orbax wants an absolute path, but `resolve` would make a local one of a bucket's.
        place = folder if in_bucket(folder) else os.path.abspath(folder)
        self._manager = ocp.CheckpointManager(place, options=options)

    def __enter__(self) -> "Checkpoints":
        logging.getLogger("absl").addFilter(_is_not_a_traceback)
        return self

    def __exit__(self, *_: object) -> None:
        try:
            with self._writing():
                self._manager.close()
        finally:
            logging.getLogger("absl").removeFilter(_is_not_a_traceback)

    @property
    def latest_step(self) -> int | None:
        return self._manager.latest_step()

    def save(self, step: int, arrays: dict[str, Any], frozen: str = "") -> None:
        """Start to save named arrays. The writing goes on in the background.

        `frozen` is a checksum of the weights that the run reads from elsewhere.
        """
        self.wait()
        if step != self.latest_step:
            # Copies, because the next step overwrites the donated state in place.
            state = jax.tree.map(np.array, jax.device_get(arrays))
            items = ocp.args.Composite(
                state=ocp.args.StandardSave(state),
                format=ocp.args.JsonSave({"format_version": FORMAT_VERSION, "frozen": frozen}),
            )
            with self._writing():
                self._manager.save(step, args=items, force=True)

    def wait(self) -> None:
        with self._writing():
            self._manager.wait_until_finished()

    def restore(self, like: dict[str, Any], frozen: str = "") -> dict[str, np.ndarray]:
        """The latest checkpoint's arrays, on the host. `like` gives their names and shapes."""
        step = self.latest_step
        folder = self._folder / str(step)
        with _reading(folder):
            description = json.loads((folder / "format" / "metadata").read_text())
            version = int(description["format_version"])
        if version > FORMAT_VERSION:
            raise UserError(
                f"{folder} has format version {version}, and this release reads up to "
                f"{FORMAT_VERSION}; upgrade yolov1-jax"
            )
        if description.get("frozen", frozen) != frozen:
            raise UserError(
                f"{folder} was trained on another frozen backbone. Put back the file that "
                "backbone.weights or init_from names, or start afresh in another --workdir."
            )
        with _reading(folder):
            target = {name: np.empty(x.shape, x.dtype) for name, x in like.items()}
            items = ocp.args.Composite(state=ocp.args.StandardRestore(target))
            arrays = self._manager.restore(step, args=items)["state"]
            for name, wanted in like.items():  # Orbax does not check those of NumPy arrays
                if (shape := np.shape(arrays[name])) != wanted.shape:
                    raise ValueError(f"{name} has shape {shape}, expected {wanted.shape}")
        return arrays

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # TensorStore reports a full disk as a ValueError
            raise UserError(
                f"could not write a checkpoint in {self._folder}: {_first_line(error)}\n"
                "The last good one is kept. Free some space, then run the same command again."
            ) from error


@contextlib.contextmanager
def _reading(folder: epath.Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Orbax and TensorStore raise many kinds, some bare
        raise UserError(
            f"{folder} is damaged, or is not a checkpoint of this run: {_first_line(error)}\n"
            "Delete that folder to resume from the checkpoint before it."
        ) from error


def _is_not_a_traceback(record: logging.LogRecord) -> bool:
    """Orbax logs each failure with its traceback, and then raises it as well."""
    return not record.exc_info


def _first_line(error: Exception) -> str:
    """Without TensorStore's long paths and source locations, which bury the cause."""
    return re.sub(r' "/[^"]*"| \[source locations.*', "", str(error).partition("\n")[0])[:300]
