"""Orbax checkpoints of a training state. They do not depend on the number of devices."""

import contextlib
import errno
import os
import re
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from yolov1_jax.errors import UserError
from yolov1_jax.runtime import parallel
from yolov1_jax.runtime.storage import in_bucket
from yolov1_jax.training.orbax_echoes import hiding_echoes

FORMAT_VERSION = 1
_KEPT = 2
# How Python, Orbax and TensorStore report a file that is missing, cut short or garbled.
_SIGNS_OF_DAMAGE = re.compile(
    "FileNotFoundError|JSONDecodeError|UnicodeDecodeError|KeyError|DATA_LOSS|NOT_FOUND|OUT_OF_RANGE"
)
_REMEDIES = {
    errno.ENOSPC: "Free some space",
    errno.EDQUOT: "Free some space in your quota",
    errno.EFBIG: "Raise the limit on a file's size (ulimit -f)",
}


class Checkpoints:
    """The checkpoints in one folder. Every host has the whole state, so only the lead writes.

    No call talks to other hosts, so none of them can be left waiting for one that has failed.
    """

    def __init__(self, folder: epath.Path) -> None:
        self._folder, host = folder, jax.process_index()
        alone = ocp.options.MultiprocessingOptions(primary_host=host, active_processes={host})
        options = ocp.CheckpointManagerOptions(
            preservation_policy=ocp.checkpoint_managers.LatestN(_KEPT),
            multiprocessing_options=alone,
            create=False,
            cleanup_tmp_directories=parallel.is_lead(),
            lightweight_initialize=True,  # so that a half-deleted old checkpoint is never read
        )
        folder.mkdir(parents=True, exist_ok=True)
        # Orbax wants an absolute path, but `resolve` would make a local one of a bucket's.
        place = folder if in_bucket(folder) else os.path.abspath(folder)
        handlers = {
            "state": ocp.StandardCheckpointHandler(multiprocessing_options=alone),
            "format": ocp.JsonCheckpointHandler(multiprocessing_options=alone),
        }
        self._manager = ocp.CheckpointManager(place, options=options, item_handlers=handlers)
        self.latest_step: int | None = self._manager.latest_step()

    def __enter__(self) -> "Checkpoints":
        self._exits = contextlib.ExitStack()
        self._exits.enter_context(hiding_echoes())
        self._exits.callback(self._close)
        return self

    def __exit__(self, *error: Any) -> None:
        self._exits.__exit__(*error)

    def save(self, step: int, arrays: dict[str, Any], frozen: str = "") -> None:
        """Start to save named arrays. The writing goes on in the background.

        `frozen` is a checksum of the weights that the run reads from elsewhere.
        """
        self.wait()
        if step != self.latest_step and parallel.is_lead():
            # Copies, because the next step overwrites the donated state in place.
            state = jax.tree.map(np.array, jax.device_get(arrays))
            items = ocp.args.Composite(
                state=ocp.args.StandardSave(state),
                format=ocp.args.JsonSave({"format_version": FORMAT_VERSION, "frozen": frozen}),
            )
            with self._writing():
                self._manager.save(step, args=items, force=True)
        self.latest_step = step

    def wait(self) -> None:
        with self._writing():
            self._manager.wait_until_finished()

    def raise_if_failed(self) -> None:
        """Report a save that has failed in the background, without waiting for one under way."""
        if not self._manager.is_saving_in_progress():
            self.wait()

    def restore(self, like: dict[str, Any], frozen: str = "") -> dict[str, np.ndarray]:
        """The latest checkpoint's arrays, on the host. `like` gives their names and shapes."""
        folder = self._folder / str(self.latest_step)
        with self._reading():
            description = self._item(format=ocp.args.JsonRestore())
            if (version := description["format_version"]) > FORMAT_VERSION:
                raise UserError(
                    f"{folder} has format version {version}, and this release reads up to "
                    f"{FORMAT_VERSION}; upgrade yolov1-jax"
                )
            if description["frozen"] != frozen:
                raise UserError(
                    f"{folder} was trained on another frozen backbone. Put back the file that "
                    "backbone.weights or init_from names, or start afresh in another --workdir."
                )
            stored = self._manager.item_metadata(self.latest_step)["state"].tree
            shapes = [{name: x.shape for name, x in arrays.items()} for arrays in (stored, like)]
            if unlike := shapes[0].items() ^ shapes[1].items():
                raise UserError(
                    f"{folder} is another network's: it differs from this run in {min(unlike)[0]}. "
                    "Put back the settings or the backbone that it was made with."
                )
            target = {name: np.empty(x.shape, x.dtype) for name, x in like.items()}
            return self._item(state=ocp.args.StandardRestore(target))

    def _close(self) -> None:
        with self._writing():
            self._manager.close()

    def _item(self, **item: ocp.args.CheckpointArgs) -> Any:
        (name,) = item
        return self._manager.restore(self.latest_step, args=ocp.args.Composite(**item))[name]

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # TensorStore reports a full disk as a ValueError
            remedy = remedy_for_no_room(error) or "Remove that cause"
            raise UserError(
                f"could not write a checkpoint in {self._folder}: {_first_line(error)}\n"
                f"The last good one is kept. {remedy}, then run the same command again."
            ) from error

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except UserError:
            raise
        except Exception as error:  # Orbax and TensorStore raise many kinds, some bare
            folder = self._folder / str(self.latest_step)
            if not _SIGNS_OF_DAMAGE.search(_with_causes(error)):
                raise UserError(
                    f"could not read {folder}: {_first_line(error)}\n"
                    "Keep that folder. Remove the cause, then run the same command again."
                ) from error
            remedy = (
                "Delete that folder to resume from the checkpoint before it."
                if len(self._manager.all_steps()) > 1
                else "There is none before it, so start afresh in another --workdir."
            )
            raise UserError(
                f"{folder} is damaged, or is not a checkpoint of this run: {_first_line(error)}\n"
                + remedy
            ) from error


def remedy_for_no_room(error: Exception) -> str | None:
    """None if the error has another cause. TensorStore passes on only the system's words."""
    text = _with_causes(error)
    return next((remedy for code, remedy in _REMEDIES.items() if os.strerror(code) in text), None)


def _with_causes(error: BaseException | None) -> str:
    return f"{type(error).__name__}: {error}\n{_with_causes(error.__cause__)}" if error else ""


def _first_line(error: BaseException) -> str:
    """Of the first cause, without TensorStore's long paths and source locations."""
    while error.__cause__:
        error = error.__cause__
    line = str(error).partition("\n")[0] or type(error).__name__
    return re.sub(r' "/[^"]*"| \[source locations.*', "", line)[:300]
