"""A progress bar on a terminal, and an occasional line in a log file."""

import datetime
import logging
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich import progress
from rich.console import Console
from rich.table import Column

logger = logging.getLogger(__name__)
T = TypeVar("T")
_SECONDS_BETWEEN_LINES = 20


class Progress:
    def __init__(self, title: str, total: int, done: int = 0) -> None:
        self._title, self._total = title, total
        self._last_line = time.monotonic()
        console = Console(stderr=True)
        self._bar = progress.Progress(
            progress.TextColumn(title, markup=False),
            progress.BarColumn(bar_width=12),
            progress.TextColumn("{task.description}", markup=False, table_column=Column()),
            console=console,
            disable=not console.is_terminal,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=2,
        )
        self._task = self._bar.add_task("", total=total, completed=done)

    def __enter__(self) -> "Progress":
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def show(self, done: int, per_second: float, details: str = "", now: bool = False) -> None:
        left = duration((self._total - done) / per_second)
        text = "  ".join(filter(None, [f"{done}/{self._total}", details, f"{left} left"]))
        self._bar.update(self._task, completed=done, description=text)
        due = now or time.monotonic() > self._last_line + _SECONDS_BETWEEN_LINES
        if self._bar.disable and due:
            logger.info("%s %s", self._title, text)
            self._last_line = time.monotonic()


def track(title: str, items: Iterable[T], total: int) -> Iterator[T]:
    started = time.perf_counter()
    with Progress(title, total) as bar:
        for done, item in enumerate(items, 1):
            yield item
            bar.show(done, done / (time.perf_counter() - started))


def duration(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(seconds)))
