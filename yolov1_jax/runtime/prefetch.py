"""Work on a stream in background threads, in order, with bounded memory."""

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import loky

T = TypeVar("T")
R = TypeVar("R")
CORES = loky.cpu_count()  # those that this process may use, within a container's limit
THREADS = min(CORES, 32)


def ordered_map(
    work: Callable[[T], R],
    items: Iterable[T],
    threads: int = THREADS,
    is_quick: Callable[[T], bool] | None = None,
) -> Iterator[R]:
    """Like `map`. Unlike `Executor.map`, it reads only a few items ahead.

    An item that `is_quick` is done on the calling thread, unless others are still under way.
    """
    with ThreadPoolExecutor(threads) as pool:
        pending: collections.deque[Future[R]] = collections.deque()
        for item in items:
            if is_quick and not pending and is_quick(item):
                yield work(item)
                continue
            pending.append(pool.submit(work, item))
            while pending and (len(pending) > 2 * threads or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(itertools.islice(remaining, size)):
        yield batch
