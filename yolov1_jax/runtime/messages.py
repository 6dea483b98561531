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
    """Print the package's log lines during a long call, unless the program has set up logging."""
    package = logging.getLogger("yolov1_jax")
    with contextlib.ExitStack() as stack:
        if not package.hasHandlers():
            stack.callback(package.setLevel, package.level)
            stack.callback(package.handlers.clear)
            package.addHandler(StderrHandler())
            package.setLevel(package.level or logging.INFO)
        yield
