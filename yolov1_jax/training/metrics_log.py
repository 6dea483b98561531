"""`metrics.jsonl` and TensorBoard."""

import json
import time
from typing import Any

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.summary import scalar

from yolov1_jax import parallel
from yolov1_jax.storage import replacing
from yolov1_jax.training.run_folder import RunFolder


class MetricsLog:
    """Only the lead host writes."""

    def __init__(self, folder: RunFolder, step: int) -> None:
        """Continue after `step`. Later rows are from work that a stopped run lost."""
        self._folder = folder
        self.rows = [row for row in folder.history() if row["step"] <= step]
        if parallel.is_lead():
            self._rewrite()
            (folder.path / "tensorboard").mkdir(exist_ok=True)
            self._board = EventsWriter(str(folder.path / "tensorboard" / "events"))
            # Tells TensorBoard to drop those rows too.
            self._board.write_event(
                Event(step=step + 1, session_log=SessionLog(status=SessionLog.START))
            )

    def write(self, step: int, **values: Any) -> None:
        self.rows.append({"step": step, **values})
        if not parallel.is_lead():
            return
        if "://" in str(self._folder.path):  # an object in a bucket cannot grow
            self._rewrite()
        else:
            with self._folder.metrics_file.open("a") as file:
                file.write(json.dumps(self.rows[-1]) + "\n")
        for name, value in values.items():
            self._board.write_event(
                Event(wall_time=time.time(), step=step, summary=scalar(name, value))
            )
        self._board.flush()

    def close(self) -> None:
        if parallel.is_lead():
            self._board.close()

    def _rewrite(self) -> None:
        with replacing(self._folder.metrics_file) as unfinished:
            unfinished.write_text("".join(json.dumps(row) + "\n" for row in self.rows))
