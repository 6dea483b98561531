"""`yolov1_jax.train`."""

import asyncio
import json
import logging
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import yolov1_jax as yolo
from yolov1_jax.training.results import Results


def in_a_thread(work):
    with ThreadPoolExecutor() as pool:
        return pool.submit(work).result()


def in_a_notebook(work):
    async def cell():
        return work()

    return asyncio.run(cell())


@pytest.mark.parametrize("place", [in_a_thread, in_a_notebook])
def test_python_trains_what_the_command_does(project, finished, monkeypatch, capsys, place):
    monkeypatch.setattr(Results, "report", lambda *_: None)
    monkeypatch.chdir(project.root)
    logger = logging.getLogger("yolov1_jax")
    monkeypatch.setattr(logger, "handlers", [])  # as in a process that has run no command
    logger.setLevel(logging.NOTSET)
    detector = place(lambda: yolo.train(yolo.load_config(project.config), data=project.data))
    project.assert_same_run(finished, "runs/data")
    np.testing.assert_equal(detector.model.weights, finished.model())
    assert "Epoch 4: mAP" in capsys.readouterr().err and not logger.handlers


def test_a_batch_that_the_devices_do_not_divide_is_adapted(project, finished, capsys):
    asked = {"batch_size": 2, "optimizer__learning_rate": 1.5e-3}
    assert project.train(**asked) == 0
    assert "batch_size is 8, and the learning rate 0.003" in capsys.readouterr().err
    project.assert_same_run(finished)
    assert project.train(**asked, epochs=5) == 0
    assert project.saved_steps() == [12, 15]


@pytest.mark.slow
def test_a_resumed_run_keeps_a_batch_that_the_devices_do_not_divide(used, capsys):
    file = used.root / "run/config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"batch_size": 7}))
    assert used.train(batch_size=7, epochs=5) == 0
    assert "on 7 × cpu" in capsys.readouterr().err
    assert used.saved_steps() == [12, 15]


@pytest.mark.slow
def test_a_run_on_tiles_stores_their_size_and_reports_on_whole_images(project):
    detector = yolo.train(project.config, project.data, project.root / "run", tile=32)
    assert detector.tile == 32 and project.saved_steps()[-1] > 12
    report = json.loads((project.root / "run/report.json").read_text("utf-8"))
    assert report["map"] == pytest.approx(yolo.evaluate(detector, project.data, "val").map)
    assert report["map"] > 0
