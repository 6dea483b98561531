"""The package's log lines, as plain text on standard error."""

import contextlib
import logging
import sys
from collections.abc import Iterator


class StderrHandler(logging.Handler):
    """Looks up `sys.stderr` for each line, because a progress bar replaces it while it runs."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr, flush=True)


@contextlib.contextmanager
def showing_messages() -> Iterator[None]:
    """Print the log lines during a long call, unless the program has said what to do with them.

    A handler on the root logger says nothing, because libraries and notebooks put one there.
    """
    package = logging.getLogger("yolov1_jax")
    if package.handlers or package.level or package.isEnabledFor(logging.INFO):
        yield
        return
    propagated, package.propagate, package.handlers = package.propagate, False, [StderrHandler()]
    package.setLevel(logging.INFO)
    try:
        yield
    finally:
        package.propagate, package.handlers = propagated, []
        package.setLevel(logging.NOTSET)
