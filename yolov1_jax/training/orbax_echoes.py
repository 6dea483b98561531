"""Orbax raises a failure once, and also prints it many times. This hides the printed copies."""

import contextlib
import logging
import re
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def hiding_echoes() -> Iterator[None]:
    """When one array fails, Orbax closes its event loop on the transfers of all the others.

    Those complain whenever they end or are collected, so after an error their filters stay on.
    """
    report = sys.unraisablehook

    def report_others(unraisable: "sys.UnraisableHookArgs") -> None:
        # TensorStore's threads name no object, unlike a finaliser in Python.
        if unraisable.object is not None or str(unraisable.exc_value) != "Event loop is closed":
            report(unraisable)

    sys.unraisablehook = report_others
    logging.getLogger("asyncio").addFilter(_is_not_a_transfer)
    logging.getLogger("absl").addFilter(_is_not_a_traceback)
    try:
        yield
    finally:
        logging.getLogger("absl").removeFilter(_is_not_a_traceback)
    logging.getLogger("asyncio").removeFilter(_is_not_a_transfer)
    sys.unraisablehook = report


def _is_not_a_transfer(record: logging.LogRecord) -> bool:
    return not re.search("orbax|tensorstore|OCDBT", record.getMessage())


def _is_not_a_traceback(record: logging.LogRecord) -> bool:
    return not record.exc_info
