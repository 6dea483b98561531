"""Orbax checkpoints of a training state. They do not depend on the number of devices."""

import json
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from yolov1_jax.errors import UserError

FORMAT_VERSION = 1
_KEPT = 2


class Checkpoints:
    """The checkpoints in one folder. On several hosts, all must make the same calls."""

    def __init__(self, folder: epath.Path) -> None:
        self._folder = folder
        options = ocp.CheckpointManagerOptions(max_to_keep=_KEPT, cleanup_tmp_directories=True)
        self._manager = ocp.CheckpointManager(folder.resolve(), options=options)

    def __enter__(self) -> "Checkpoints":
        return self

    def __exit__(self, *_: object) -> None:
        self._manager.close()

    @property
    def latest_step(self) -> int | None:
        return self._manager.latest_step()

    def save(self, step: int, arrays: dict[str, Any]) -> None:
        """Start to save named arrays. The writing goes on in the background."""
        self.wait()
        if step != self.latest_step:
            # Copies, because the next step overwrites the donated state in place.
            state = jax.tree.map(np.array, jax.device_get(arrays))
            items = ocp.args.Composite(
                state=ocp.args.StandardSave(state),
                format=ocp.args.JsonSave({"format_version": FORMAT_VERSION}),
            )
            self._manager.save(step, args=items, force=True)

    def wait(self) -> None:
        try:
            self._manager.wait_until_finished()
        except Exception as error:  # TensorStore reports a full disk as a ValueError
            raise UserError(
                f"could not write a checkpoint in {self._folder}: {_first_line(error)}\n"
                "The last good one is kept. Free some space, then run the same command again."
            ) from error

    def restore(self, like: dict[str, Any]) -> dict[str, np.ndarray]:
        """The latest checkpoint's arrays, on the host. `like` gives their names and shapes."""
        step = self.latest_step
        folder = self._folder / str(step)
        try:
            version = json.loads((folder / "format" / "metadata").read_text())["format_version"]
            if version <= FORMAT_VERSION:
                target = {name: np.empty(x.shape, x.dtype) for name, x in like.items()}
                items = ocp.args.Composite(state=ocp.args.StandardRestore(target))
                return self._manager.restore(step, args=items)["state"]
        except Exception as error:  # Orbax and TensorStore raise many kinds, some bare
            raise UserError(
                f"{folder} is damaged, or is not a checkpoint of this run: {_first_line(error)}\n"
                "Delete that folder to resume from the checkpoint before it."
            ) from error
        raise UserError(
            f"{folder} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}; upgrade yolov1-jax"
        )


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0][:300]
