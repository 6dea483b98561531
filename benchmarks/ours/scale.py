"""Time and memory at VOC2007's size and at ten times that. Each job gets a new process."""

import json
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import inputs, processes, tables
from benchmarks.work import Job, Row, Work
from yolov1_jax import cli
from yolov1_jax.config import Config
from yolov1_jax.data import cache
from yolov1_jax.data.dataset import Record
from yolov1_jax.data.load import load_dataset
from yolov1_jax.evaluation import metrics
from yolov1_jax.runtime import parallel
from yolov1_jax.training.batches import Batches
from yolov1_jax.training.examples import Examples, pad_objects

_SIDE = 224  # 50,000 images then take 7.5 GB of disk


def growth(job: Job, images: int) -> Work:
    data = {n: inputs.devkit(job.scratch, n) for n in (images, 10 * images)}
    smaller: dict[str, dict[str, float]] = {}

    def run(name: str, count: int) -> dict[str, float]:
        output = processes.python("-m", __name__, name, data[count], str(count))
        figures = json.loads(output.splitlines()[-1])
        if count == images:
            smaller[name] = figures
            return figures
        return figures | {f"{key}_growth": figures[key] / x for key, x in smaller[name].items()}

    return Work(
        {
            f"{name}, {count}": Row({"": partial(run, name, count)}, count, turns=1)
            for name in _JOBS
            for count in data
        }
    )


def _check(data: str, count: int) -> Callable[[], Any]:
    def check() -> None:
        if cli.main(["check", data, "--json", "--out", os.environ["YOLOV1_CACHE"]]):
            raise RuntimeError("the check failed")

    return check


def _records(data: str) -> list[Record]:
    return [record for split in load_dataset(data).splits.values() for record in split]


def _first_cache(data: str, count: int) -> Callable[[], Any]:
    budget = Config().cache_gigabytes * 1e9
    return lambda: cache.image_rows(_records(data), _SIDE, budget)


def _streamed_batches(data: str, count: int) -> Callable[[], Any]:
    """An epoch's batches, for data that does not fit the cache."""
    records = _records(data)
    examples = Examples(cache.decoded_images(records, _SIDE), *pad_objects(records, True))
    batches = Batches([[examples]], batch_size=64, seed=0)
    return lambda: sum(1 for _ in batches.iterate(0, batches.steps_per_epoch))


def _scoring(data: str, count: int) -> Callable[[], Any]:
    return partial(metrics.average_precisions, *tables.detections_and_truths(count), 20, "voc07")


_JOBS = {
    "check": _check,
    "first cache build": _first_cache,
    "streamed batches": _streamed_batches,
    "scoring": _scoring,
}


def main(name: str, data: str, count: str) -> None:
    with tempfile.TemporaryDirectory(dir=Path(data).parent) as empty:
        os.environ["YOLOV1_CACHE"] = empty
        parallel.start()
        call, started = _JOBS[name](data, int(count)), time.perf_counter()
        call()
        seconds = time.perf_counter() - started
    # Unlike `getrusage`, this does not count the parent's memory from before the `exec`.
    kilobytes = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    print(json.dumps({"seconds": seconds, "megabytes": int(kilobytes) / 1e3}))


if __name__ == "__main__":
    main(*sys.argv[1:])
