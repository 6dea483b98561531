"""One side of one case, in its own process: get ready, then time a row whenever asked."""

import importlib
import sys
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from benchmarks.work import Job, Row


def seconds_per_call(call: Callable[[], Any], at_least: float) -> float:
    started, calls = time.perf_counter(), 0
    while not calls or time.perf_counter() - started < at_least:
        call()
        calls += 1
    return (time.perf_counter() - started) / calls


def fastest_way(row: Row, span: float) -> str:
    if row.probe:
        return fastest_way(row.probe, span)
    if len(row.ways) == 1:
        return next(iter(row.ways))
    if row.best is None:
        # Twice each, as the first call after a pause is slow.
        timed = [(seconds_per_call(row.ways[way], span), way) for way in [*row.ways] * 2]
        row.best = min(timed)[1]
    return row.best


def measure(row: Row, job: Job, samples: int) -> dict[str, Any]:
    span = 0.01 if job.quick else 0.15
    way = fastest_way(row, span / 2)
    call, figures = row.ways[way], {}
    if row.turns == 1:
        figures = dict(call())
        seconds = [figures.pop("seconds")]
    else:
        # This raises a GPU's clocks, and uses up what a loader fetched while it waited.
        if job.device == "gpu":
            seconds_per_call(call, span)
        seconds = [seconds_per_call(call, span) for _ in range(samples)]
    time.sleep(span)  # lets background threads come to rest before another side is timed
    about = {"way": way, "items": row.items, "flops": row.flops, "figures": figures}
    return {"seconds": seconds, **about}


def main() -> None:
    parent = Connection(int(sys.argv[1]))
    family, function, options, job = parent.recv()
    importlib.import_module(f"benchmarks.{family}.setup").start(job)
    module, name = function.split(".")
    work = getattr(importlib.import_module(f"benchmarks.{family}.{module}"), name)(job, **options)
    rows = {name: row.turns for name, row in work.rows.items()}
    parent.send((rows, work.numbers, work.detections, job.compile_seconds))
    while True:
        name, samples = parent.recv()
        try:
            parent.send(measure(work.rows[name], job, samples) | {"notes": job.notes})
        except Exception:
            parent.send({"error": traceback.format_exc()})


if __name__ == "__main__":
    main()
