"""A run's folder: its files, and the guards that keep one run from overwriting another."""

import contextlib
import dataclasses
import importlib.util
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
from etils import epath

from yolov1_jax.config import Config, flatten_fields, replace_fields
from yolov1_jax.data.cache import digest
from yolov1_jax.errors import UserError
from yolov1_jax.runtime.storage import cache_folder, in_bucket, replacing
from yolov1_jax.weights.model_file import MODEL_FILE

# These do not change what is learned. `data` may move, as its contents are compared instead.
_FREE_FIELDS = {"data", "encoding", "log_every", "checkpoint_seconds", "cache_gigabytes"}
_SUMMARY = "dataset"


def default_workdir(config: str | None, data: str | None) -> str:
    """`runs/` and the name of the config or, without one, of the dataset."""
    if config:
        return f"runs/{Path(config).stem}"
    if not data:
        raise UserError("give --config NAME, --data PATH or both")
    if data.startswith("tfds:"):
        return f"runs/{data.removeprefix('tfds:').replace('/', '')}"
    path = Path(data).resolve()
    return f"runs/{path.parent.name if path.is_file() else path.name}"


class RunFolder:
    def __init__(self, path: epath.PathLike) -> None:
        self.path = epath.Path(os.path.expanduser(path))
        self.in_bucket = in_bucket(self.path)
        if str(self.path).startswith("gs://") and not importlib.util.find_spec("gcsfs"):
            raise UserError(f"{self.path} needs gcsfs; run pip install 'yolov1-jax[gcs]'")
        self.config_file = self.path / "config.json"
        self.metrics_file = self.path / "metrics.jsonl"
        self.model_file = self.path / MODEL_FILE
        self.checkpoints = self.path / "checkpoints"
        self._lock_file = self.path / ".lock"
        if self.in_bucket:  # a bucket has no locks, so this guards one machine only
            self._lock_file = epath.Path(cache_folder() / f"{digest(str(self.path))}.lock")

    def exists(self) -> bool:
        return self.config_file.exists()

    def is_run(self) -> bool:
        """Whether `config.json` is there and is this project's: others use that name too."""
        return self.exists() and _SUMMARY in self._stored()

    def has_results(self) -> bool:
        entries = self.checkpoints.iterdir() if self.checkpoints.exists() else ()
        return any(entry.name.isdigit() for entry in entries) or self.model_file.exists()

    def config(self) -> Config:
        stored = self._stored()
        stored.pop(_SUMMARY, None)
        try:
            return replace_fields(Config(), flatten_fields(stored))
        except UserError as error:
            raise UserError(
                f"{self.config_file} is from another program or release: {error}"
            ) from error

    def history(self) -> list[dict[str, Any]]:
        """The rows of `metrics.jsonl`, without a last one that was cut short."""
        content = self.metrics_file.read_bytes() if self.metrics_file.exists() else b""
        try:
            return [json.loads(line) for line in content.split(b"\n")[:-1] if line.strip()]
        except ValueError as error:
            raise UserError(
                f"{self.metrics_file} has a line that is not JSON; delete the line or the file"
            ) from error

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs out. The lock goes with its process, so a killed run leaves none."""
        try:
            held = filelock.FileLock(self._lock_file).acquire(blocking=False)
        except filelock.Timeout:
            raise UserError(
                f"another run is using {self.path}; wait for it, or choose another --workdir"
            ) from None
        with held:
            yield

    def require_shared(self) -> None:
        """Refuse a folder in which this host cannot see the lock that the lead host holds."""
        if not self.in_bucket and not self._lock_file.exists():
            raise UserError(
                f"the hosts do not see the same {self.path}; give a --workdir on a shared disk, "
                "or gs://BUCKET/NAME"
            )

    def require_same_run(self, config: Config, dataset: dict[str, Any]) -> None:
        """Refuse to go on in a folder that holds the results of other settings or data."""
        if self.exists() and not self.is_run():
            raise UserError(f"{self.config_file} is another program's; choose another --workdir")
        if not self.has_results():
            return
        if not self.exists():
            raise UserError(f"{self.path} has results but no config.json; choose another --workdir")
        earlier = self.config()
        old = flatten_fields(earlier) | flatten_fields({_SUMMARY: self._stored()[_SUMMARY]})
        new = flatten_fields(config) | flatten_fields({_SUMMARY: dataset})
        free = _FREE_FIELDS | ({"epochs"} if config.epochs > earlier.epochs else set())
        changes = [
            f"  {name}: {old[name]} -> {new[name]}"
            for name in sorted((old.keys() & new.keys()) - free)
            if old[name] != new[name]
        ]
        if changes:
            raise UserError(
                "\n".join([f"{self.path} holds a run with other settings or data:", *changes])
                + "\nTo resume it, undo these changes (epochs may be raised). To start afresh, "
                "give another --workdir or delete the folder. To build on its model, give another "
                f"--workdir and --config.init_from={self.path}."
            )

    def write_config(self, config: Config, dataset: dict[str, Any]) -> None:
        with replacing(self.config_file, durable=True) as unfinished:
            stored = dataclasses.asdict(config) | {_SUMMARY: dataset}
            unfinished.write_text(json.dumps(stored, indent=2) + "\n")

    def _stored(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self.config_file.read_bytes()))
        except (TypeError, ValueError) as error:
            raise UserError(f"{self.config_file} is damaged: {error}") from error
