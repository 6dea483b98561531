import contextlib
import logging
import sys

import pytest

from yolov1_jax.training.orbax_echoes import hiding_echoes

# As asyncio logs one of Orbax's abandoned writes.
ECHO = "Task exception was never retrieved\nfuture: <Task defined at orbax/type_handlers.py:114>"


@pytest.fixture(autouse=True)
def reported(monkeypatch):
    reported = []
    monkeypatch.setattr(sys, "unraisablehook", lambda x: reported.append(str(x.exc_value)))
    monkeypatch.setattr(logging.getLogger("asyncio"), "filters", [])
    return reported


def test_after_a_failure_late_echoes_are_hidden_and_the_programs_own_errors_are_not(
    reported, caplog
):
    class Client:
        def __del__(self):
            raise RuntimeError("Event loop is closed")

    with contextlib.suppress(OSError), hiding_echoes():
        raise OSError
    Client()
    for message in (ECHO, "the program's own task failed"):
        logging.getLogger("asyncio").error(message)
    assert reported == ["Event loop is closed"]
    assert caplog.messages == ["the program's own task failed"]


def test_without_a_failure_nothing_stays_changed(caplog):
    hook = sys.unraisablehook
    with hiding_echoes():
        pass
    logging.getLogger("asyncio").error(ECHO)
    assert sys.unraisablehook is hook and caplog.messages == [ECHO]
