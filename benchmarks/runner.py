"""Start every side of some cases together, wait for them all, then time them one at a time."""

import contextlib
import dataclasses
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from benchmarks.cases import Case
from benchmarks.results import Results
from benchmarks.work import LANES, Job
from yolov1_jax.runtime.prefetch import CORES

_CHECKOUT = Path(__file__).parent.parent
# Shares of the deadline: for waiting to tune kernels undisturbed, and for getting ready.
_PATIENCE, _BARRIER = 0.45, 0.6
_GPU_ROW_SECONDS = 40


class Side:
    """A worker process. `error` is set once it has failed."""

    def __init__(self, case: Case, name: str, job: Job, patience_ends: float) -> None:
        self.case, self.name = case, name
        self.error = ""
        self.rows: dict[str, int] | None = None  # once ready: the turns that each takes
        family, _, precision = name.partition("_")
        device = "cpu" if case.on_cpu else job.device
        # PyTorch tunes in a short burst, and gets the GPU to itself. XLA is mostly on the CPU.
        lanes = (case.lane,) if family == "ours" else tuple(range(LANES))
        job = dataclasses.replace(
            job,
            device=device,
            precision=precision or "auto",
            lanes=lanes if device == "gpu" else (),
            patience_ends=patience_ends,
        )
        self._log = job.scratch / f"{case.name}-{name}.log"
        self._pipe, theirs = multiprocessing.Pipe()
        with self._log.open("w") as log, theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "benchmarks.worker", str(theirs.fileno())],
                env=_environment(job, family),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._pipe.send((family, case.function, case.options, job))

    @property
    def waiting(self) -> bool:
        return self.rows is None and not self.error

    def wait_until_ready(self, until: float) -> None:
        if self.waiting and (message := self._receive(until)):
            self.rows, self.numbers, self.detections, self.compile_seconds = message

    def measure(self, row: str, samples: int, until: float) -> dict[str, Any]:
        if not self.error:
            with contextlib.suppress(OSError):  # a dead worker shows in `_receive`
                self._pipe.send((row, samples))
            if answer := self._receive(until):
                return answer
            self.fail("passed its deadline")
        return {"error": self.error}

    def fail(self, why: str) -> None:
        self.error = self.error or f"{why}\n{self._log.read_text(errors='replace')[-1500:]}"
        self.end()

    def send_signal(self, number: int) -> None:
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, number)

    def end(self) -> None:
        self.send_signal(signal.SIGKILL)
        self._process.wait()

    def _receive(self, until: float) -> Any:
        try:
            return self._pipe.recv() if self._pipe.poll(max(until - time.time(), 0)) else None
        except (EOFError, OSError):
            self.fail("crashed")


def run(cases: list[Case], job: Job, results: Results, deadline: float) -> None:
    started = time.time()
    end = started + deadline
    groups = [
        [Side(case, name, job, started + _PATIENCE * deadline) for name in case.sides]
        for case in cases
        if case.sides
    ]
    everyone = [side for group in groups for side in group]
    try:
        # Whoever misses the barrier is paused while the rest are timed, and gets the time left.
        for barrier in (started + _BARRIER * deadline, end - 0.08 * deadline):
            for side in everyone:
                side.send_signal(signal.SIGCONT)
            for side in everyone:
                side.wait_until_ready(barrier)
            late = [side for side in everyone if side.waiting]
            for side in late:
                side.send_signal(signal.SIGSTOP)
                print(f"Not ready yet: {side.case.name}, {side.name}", flush=True)
            for group in groups:
                _time_case(group, job, results, end)
            if not late:
                return
            groups = [group for group in groups if any(side in late for side in group)]
        for side in late:
            side.fail("was not ready by the deadline")
            results.fail(f"{side.case.name}, {side.name}", side.error)
    finally:
        for side in everyone:
            side.end()


def _time_case(group: list[Side], job: Job, results: Results, end: float) -> None:
    case = group[0].case
    for side in group:
        if side.rows is None and side.error:
            results.fail(f"{case.name}, {side.name}", side.error)
    ready = [side for side in group if side.rows is not None]
    results.compare(case, {side.name: (side.numbers, side.detections) for side in ready})
    rows = {row: turns for side in ready for row, turns in (side.rows or {}).items()}
    for row, cpu_turns in rows.items():
        # On a CPU the sides take turns, so that a slow spell of the machine hits them all.
        turns, samples = (1, 3) if job.device == "gpu" else (1 if job.quick else cpu_turns, 1)
        sides = [side for side in ready if row in (side.rows or {})]
        timings: dict[str, dict[str, Any]] = {}
        for side in sides * turns:
            until = min(end, time.time() + _GPU_ROW_SECONDS) if job.device == "gpu" else end
            answer = side.measure(row, samples, until)
            if "error" in answer:
                results.fail(f"{case.name} {row}, {side.name}", answer["error"])
                continue
            answer["seconds"] += timings.get(side.name, {}).get("seconds", [])
            timings[side.name] = answer | {"compile_seconds": side.compile_seconds}
        results.add(case, row, timings)


def _environment(job: Job, family: str) -> dict[str, str]:
    paths = filter(None, [str(_CHECKOUT), os.environ.get("PYTHONPATH")])
    on_gpu = job.device == "gpu"
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(paths),
        # The run's own caches, so that what it compiles first is timed from scratch.
        "YOLOV1_CACHE": str(job.scratch / "cache"),
        "TORCHINDUCTOR_CACHE_DIR": str(job.scratch / "inductor"),
        "TORCHINDUCTOR_COMPILE_THREADS": str(min(CORES, 4)),
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "XLA_PYTHON_CLIENT_MEM_FRACTION": os.environ.get("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.28"),
        **({} if on_gpu and family == "ours" else {"JAX_PLATFORMS": "cpu"}),
    }
