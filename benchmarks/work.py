"""What a side of a case is given, and what it hands back to be timed."""

import contextlib
import resource
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import filelock

LANES = 2
_FEW_FAULTS, _CALM_EPOCHS, _MOST_EPOCHS = 20_000, 3, 12


@dataclass
class Job:
    device: str
    data: Path
    scratch: Path
    model: str
    quick: bool
    eager: bool
    precision: str = "auto"
    lanes: tuple[int, ...] = ()  # the locks that this side holds while it tunes GPU kernels
    patience_ends: float = 0.0  # after this time, it no longer waits for them
    compile_seconds: float = 0.0
    notes: list[str] = field(default_factory=list)

    @contextlib.contextmanager
    def compiling(self) -> Iterator[Callable[[], None]]:
        """Times a first call. Call the yielded function before its first kernel runs.

        Kernels are chosen by timing them, which goes wrong while others use the GPU.
        """
        locks = [filelock.FileLock(self.scratch / f"lane{lane}.lock") for lane in self.lanes]

        def take_turn() -> None:
            asked = time.time()
            try:
                for lock in locks:
                    lock.acquire(timeout=max(self.patience_ends - time.time(), 0))
            except filelock.Timeout:
                self.notes.append("chose its kernels on a busy GPU")
            self.compile_seconds -= time.time() - asked

        started = time.time()
        try:
            yield take_turn
        finally:
            self.compile_seconds += time.time() - started
            for lock in locks:
                lock.release(force=True)

    def settle(self, epoch: Callable[[], Any]) -> None:
        """On a CPU, run short epochs untimed until the heap has stopped faulting pages in."""
        if self.device != "cpu" or self.quick:
            return
        calm = 0
        for _ in range(_MOST_EPOCHS):
            before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
            epoch()
            faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before
            calm = calm + 1 if faults < _FEW_FAULTS else 0
            if calm == _CALM_EPOCHS:
                return


@dataclass
class Row:
    """Ways to do one piece of work. Each returns once it is done, and the fastest is timed."""

    ways: dict[str, Callable[[], Any]]
    items: int = 1
    flops: float = 0.0  # of the network's products and convolutions, for each item
    turns: int = 5  # on a CPU; a row of one turn returns its own seconds and other figures
    probe: "Row | None" = None  # a shorter piece of work on which to choose the way
    best: str | None = None


@dataclass
class Work:
    rows: dict[str, Row] = field(default_factory=dict)
    # Results that every side must agree on: numbers, or each image's (K, 6) detections.
    numbers: list[float] = field(default_factory=list)
    detections: list[Any] = field(default_factory=list)
