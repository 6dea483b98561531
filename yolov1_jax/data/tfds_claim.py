"""One host works while the others wait, in a bucket, which has no locks."""

import contextlib
import logging
import secrets
import threading
import time
from collections.abc import Callable, Iterator

from fsspec import AbstractFileSystem

logger = logging.getLogger(__name__)

# In seconds: how often the working host renews its claim, and when a claim counts as dead.
HEARTBEAT, ABANDONED = 5.0, 60.0


@contextlib.contextmanager
def claiming(files: AbstractFileSystem, claim: str, is_done: Callable[[], bool]) -> Iterator[None]:
    """Enter once this host holds the file `claim`, or another has done the work."""
    own = secrets.token_hex(8)
    while _read(files, claim) != own:
        _await_release(files, claim)
        if is_done():
            yield
            return
        files.pipe_file(claim, own.encode())
        time.sleep(HEARTBEAT)  # of hosts that wrote at the same moment, the last one wins
    finished = threading.Event()

    def renew() -> None:
        while not finished.wait(HEARTBEAT):
            files.pipe_file(claim, secrets.token_hex(8).encode())

    renewing = threading.Thread(target=renew)
    renewing.start()
    try:
        yield
    finally:
        finished.set()
        renewing.join()
        with contextlib.suppress(FileNotFoundError):
            files.rm_file(claim)


def _await_release(files: AbstractFileSystem, claim: str) -> None:
    """By this host's clock alone, since the hosts' clocks may differ."""
    seen, changed = "", 0.0
    while content := _read(files, claim):
        if not seen:
            logger.info("Waiting for another host, which holds %s.", claim)
        if content != seen:
            seen, changed = content, time.monotonic()
        elif time.monotonic() > changed + ABANDONED:
            return
        time.sleep(HEARTBEAT)


def _read(files: AbstractFileSystem, claim: str) -> str:
    try:
        return files.cat_file(claim).decode()
    except FileNotFoundError:
        return ""
