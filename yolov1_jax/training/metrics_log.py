"""`metrics.jsonl` and TensorBoard."""

import contextlib
import json
import os
import time
from typing import Any

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.summary import scalar

from yolov1_jax.runtime import parallel
from yolov1_jax.runtime.storage import replacing
from yolov1_jax.training.run_folder import RunFolder

_SECONDS_BETWEEN_UPLOADS = 30


class MetricsLog:
    """Only the lead host writes."""

    def __init__(self, folder: RunFolder, step: int) -> None:
        """Continue after `step`. Later rows are from work that a stopped run lost."""
        self._folder = folder
        self._flushed_at = time.monotonic()
        self.rows: list[dict[str, Any]] = []
        if parallel.is_lead():
            self.rows = [row for row in folder.history() if row["step"] <= step]
            self._rewrite()
            (folder.path / "tensorboard").mkdir(exist_ok=True)
            self._board = EventsWriter(str(folder.path / "tensorboard" / "events"), f".{step:09}")
            # Tells TensorBoard to drop those rows too.
            restart = SessionLog(status=SessionLog.START)
            self._board.write_event(Event(step=step + 1, session_log=restart))

    def __enter__(self) -> "MetricsLog":
        return self

    def __exit__(self, *_: object) -> None:
        # What matters was flushed, so a failure here could only hide the run's own error.
        if parallel.is_lead():
            with contextlib.suppress(OSError):
                self._board.close()

    def write(self, step: int, **values: Any) -> None:
        if not parallel.is_lead():
            return
        self.rows.append({"step": step, **values})
        for name, value in values.items():
            event = Event(wall_time=time.time(), step=step, summary=scalar(name, value))
            self._board.write_event(event)
        if not self._folder.in_bucket:
            with self._folder.metrics_file.open("a") as file:
                print(json.dumps(self.rows[-1]), file=file, flush=True)
                os.fsync(file.fileno())  # so that no checkpoint outlives the rows before it
            self._board.flush()
        elif time.monotonic() > self._flushed_at + _SECONDS_BETWEEN_UPLOADS:
            self.flush()

    def flush(self) -> None:
        """Upload the rows. An object in a bucket cannot grow, so it is written anew."""
        if parallel.is_lead() and self._folder.in_bucket:
            self._rewrite()
            self._board.flush()
            self._flushed_at = time.monotonic()

    def _rewrite(self) -> None:
        with replacing(self._folder.metrics_file, durable=True) as unfinished:
            unfinished.write_text("".join(json.dumps(row) + "\n" for row in self.rows))
