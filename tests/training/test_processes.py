"""Real processes, signals and limits."""

import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.slow
LONG = {"epochs": 150, "eval_every": 10, "log_every": 50}


@pytest.fixture(scope="module")
def unbroken(new_project, spawn):
    project = new_project()
    spawn(project.command(**LONG)).finish()
    assert project.rows("loss")[-1][1] < project.rows("loss")[0][1] / 2
    return project


def test_signals_save_and_a_full_disk_keeps_what_was_saved(project, unbroken, spawn):
    resource = pytest.importorskip("resource")
    saved = 0
    for number in (signal.SIGTERM, signal.SIGINT):
        process = spawn(project.command(**LONG))
        project.wait_for_step(saved + 4, process)
        process.send_signal(number)
        assert "Stopped and saved" in process.finish(128 + number)[1]
        assert saved < project.saved_steps()[-1] == project.rows("loss")[-1][0] < 450
        saved = project.saved_steps()[-1]

    for seconds, cause in [(0, "could not write a checkpoint"), (300, "model.safetensors")]:
        process = spawn(project.command(**LONG, checkpoint_seconds=seconds))
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (300_000, 300_000))
        message = process.finish(1)[1]
        assert cause in message and "ulimit -f" in message
        assert project.saved_steps()[-1] == saved

    spawn(project.command(**LONG)).finish()
    project.assert_same_run(unbroken)


def test_twenty_kills_corrupt_nothing(project, unbroken, spawn):
    cache = {"YOLOV1_CACHE": str(project.root / "cache")}
    script = Path(__file__).with_name("kill_repeatedly.py")
    statuses, messages = spawn(project.command(**LONG), script=script, **cache).finish()
    assert statuses.split() == [str(-signal.SIGKILL)] * 20, messages
    assert len({line for line in messages.splitlines() if line.startswith("Resuming")}) > 3
    spawn(project.command(**LONG), **cache).finish()
    project.assert_same_run(unbroken)
    assert not [*project.root.rglob("*.unfinished"), *project.root.rglob("*tmp*")]
    assert len(project.saved_steps()) == 2


def test_two_runs_share_a_cache_but_not_a_folder(project, unbroken, spawn):
    cache = {"YOLOV1_CACHE": str(project.root / "cache")}
    first, other = (spawn(project.command(run, **LONG), **cache) for run in ("run", "other"))
    project.wait_for_step(1, first)
    first.send_signal(signal.SIGSTOP)  # so that it is still running, however fast it is
    assert project.train(**LONG) == 1
    first.send_signal(signal.SIGCONT)
    for process, run in [(first, "run"), (other, "other")]:
        process.finish()
        project.assert_same_run(unbroken, run)
    assert len(list(project.root.rglob("*.rows"))) == 2  # train and val


def test_a_checkpoint_moves_from_eight_devices_to_one_and_back(project, finished, spawn):
    for run in ("run", "stayed"):
        shutil.copytree(finished.root / "run", project.root / run)
    assert "Resuming from step 12" in spawn(project.command(epochs=5)).finish()[1]
    assert project.train("stayed", epochs=5) == 0
    for run in ("run", "stayed"):
        assert project.train(run, epochs=6) == 0
    np.testing.assert_allclose(project.rows("loss"), project.rows("loss", "stayed"), rtol=1e-3)


def test_a_failed_checkpoint_prints_its_message_and_nothing_else(spawn, tmp_path):
    pytest.importorskip("resource")
    script = Path(__file__).with_name("fail_repeatedly.py")
    refusals, noise = spawn([str(tmp_path), "4"], script=script).finish()
    assert refusals.count("is damaged") == refusals.count("File too large") == 4
    assert not noise
