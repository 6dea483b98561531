"""A run's folder: its files, and the guards that keep a run from replacing another's."""

import contextlib
import dataclasses
import functools
import importlib.util
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import fsspec.config
from etils import epath

from yolov1_jax.config import Config, flatten_fields, replace_fields
from yolov1_jax.data.cache import digest
from yolov1_jax.data.spec import TFDS, datasets_in
from yolov1_jax.errors import UserError
from yolov1_jax.evaluation.report import REPORT_FILES
from yolov1_jax.runtime.outputs import Outputs, read_ledger
from yolov1_jax.runtime.storage import cache_folder, in_bucket
from yolov1_jax.weights.model_file import MODEL_FILE

SAMPLES_FILE = "detections.jpg"
_RESULT_FILES = (MODEL_FILE, *REPORT_FILES, SAMPLES_FILE)
# Beside the settings, config.json has a summary of the data, and what was asked for in their place.
_SUMMARY, _ASKED_FOR = "dataset", "asked_for"
_IN_EVERY_RUN = {_SUMMARY, "backbone", "head", "grid", "loss", "augment", "cached_views"}
# gcsfs would remember each listing for ever, and so miss what Orbax and other hosts write.
fsspec.config.conf.setdefault("gcs", {}).setdefault("use_listings_cache", False)


def default_workdir(config: str | None, data: str | None) -> str:
    """`runs/` and the name of the config or, without one, of the dataset."""
    if config:
        return f"runs/{Path(config).stem}"
    if not data:
        raise UserError("give --config NAME, --data PATH or both")
    return f"runs/{'+'.join(map(_name_of, datasets_in(data)))}"


def _name_of(dataset: str) -> str:
    if dataset.startswith(TFDS):
        return dataset.removeprefix(TFDS).replace("/", "")
    path = Path(dataset).expanduser().resolve()
    return path.parent.name if path.is_file() else path.name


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

    @functools.cached_property
    def outputs(self) -> Outputs:
        return Outputs(self.path, "train", "--workdir")

    def exists(self) -> bool:
        return self.config_file.exists()

    def is_run(self) -> bool:
        """Whether `config.json` is there and is this project's: others use that name too."""
        with contextlib.suppress(UserError):
            return self.exists() and self._stored().keys() >= _IN_EVERY_RUN
        return False

    def has_results(self) -> bool:
        return self._has_checkpoint() or self.model_file.exists() or self.lost_checkpoints()

    def lost_checkpoints(self) -> bool:
        """Whether they were deleted. A run that has not saved one yet has an empty folder."""
        if self._has_checkpoint():
            return False
        deleted = not self.in_bucket and not self.checkpoints.exists()  # a bucket has no folders
        return (self.path / SAMPLES_FILE).exists() or (deleted and bool(self.history()))

    def config(self) -> Config:
        stored = {"split_version": 1} | self._stored()
        settings = {name: stored[name] for name in stored.keys() - {_SUMMARY, _ASKED_FOR}}
        try:
            return replace_fields(Config(), flatten_fields(settings))
        except UserError as error:
            raise UserError(
                f"{self.config_file} is from another program or release: {error}"
            ) from error

    def stored_fields(self) -> set[str]:
        """Without those that are newer than the run."""
        return set(flatten_fields(self._stored()))

    def summary(self) -> dict[str, Any]:
        return self._stored()[_SUMMARY]

    def asked_for(self) -> dict[str, Any]:
        """What the user's config said, for each field in which the run departs from it."""
        return self._stored().get(_ASKED_FOR, {})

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

    def require_reachable(self) -> None:
        """Try a bucket now, and not at the first checkpoint."""
        try:
            if self.in_bucket and not (probe := self.path / ".lock").exists():
                probe.write_bytes(b"")
        except Exception as error:  # the libraries' errors share no base class
            raise UserError(
                f"could not write to {self.path}: {error!r}. Check that the bucket exists, and "
                "that this machine's account may read and write it."
            ) from error

    def require_own(self) -> None:
        """Refuse a folder in which a run would replace something that is not its own."""
        if not self.is_run():
            logs = (self.metrics_file, self.checkpoints, self.path / "tensorboard")
            results = (self.path / name for name in _RESULT_FILES)
            for path in (self.config_file, *logs, *results, self.path / ".lock"):
                if path.exists() and (any(path.iterdir()) if path.is_dir() else path.stat().length):
                    raise UserError(
                        f"{path} is not part of a run, because {self.config_file} is missing, "
                        "damaged or another program's; choose another --workdir"
                    )
        elif not self._is_in_ledger():
            return
        # A run with results keeps the settings in config.json, and so the user's edits too.
        names = {*_RESULT_FILES, *([] if self.has_results() else [self.config_file.name])}
        for name in sorted(names - set(REPORT_FILES if self.holds_evals_report() else ())):
            self.outputs.require_replaceable(name)

    def holds_evals_report(self) -> bool:
        evals = Outputs(self.path, "eval")
        return any(evals.sources_of(name) is not None for name in REPORT_FILES)

    def write_config(
        self, config: Config, summary: dict[str, Any], asked_for: Mapping[str, Any] = {}
    ) -> None:
        if self.is_run():
            # Release 0.1 kept no ledger, and a copy of a run may have left it behind.
            if not self._is_in_ledger():
                for name in set(_RESULT_FILES) - {entry.name for entry in read_ledger(self.path)}:
                    self.outputs.adopt(name)
            self.outputs.adopt(self.config_file.name)
        stored = dataclasses.asdict(config) | {_SUMMARY: summary}
        stored |= {_ASKED_FOR: asked_for} if asked_for else {}
        with self.outputs.writing(self.config_file.name, durable=True) as unfinished:
            unfinished.write_text(json.dumps(stored, indent=2) + "\n")

    def _has_checkpoint(self) -> bool:
        entries = self.checkpoints.iterdir() if self.checkpoints.exists() else ()
        return any(entry.name.isdigit() for entry in entries)

    def _is_in_ledger(self) -> bool:
        return any(entry.name == self.config_file.name for entry in read_ledger(self.path))

    def _stored(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self.config_file.read_bytes()))
        except (TypeError, ValueError) as error:
            raise UserError(f"{self.config_file} is damaged: {error}") from error
