import itertools
from unittest.mock import Mock

import numpy as np
import pytest

from yolov1_jax.inference import speed


@pytest.mark.parametrize(
    ("seconds", "calls", "text"),
    [
        (0.008, 50, "8.0 ms for a 50×30 image, or 125.0 a second"),
        (2.0, 3, "2,000.0 ms for a 50×30 image, or 0.5 a second"),
    ],
)
def test_compiling_and_one_slow_call_do_not_count(monkeypatch, seconds, calls, text):
    durations = itertools.chain([60, 3 * seconds], itertools.repeat(seconds))
    spent = []
    monkeypatch.setattr(speed, "perf_counter", lambda: sum(spent))
    image = np.zeros((30, 50, 3), np.uint8)
    monkeypatch.setattr(speed, "THREADS", 2)
    detector = Mock(side_effect=lambda _: spent.append(next(durations)), is_exported=True)
    assert str(speed.measure_speed(detector, image)) == f"{text}, in ONNX Runtime on 2 CPU cores"
    assert len(spent) == 1 + calls
