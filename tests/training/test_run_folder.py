import importlib.util
import os
import shutil

import pytest

from yolov1_jax.cli import main
from yolov1_jax.errors import UserError
from yolov1_jax.training.metrics_log import MetricsLog
from yolov1_jax.training.run_folder import RunFolder, default_workdir


@pytest.mark.parametrize(
    ("config", "data", "workdir"),
    [
        ("configs/voc.py", "/data/cats", "runs/voc"),
        (None, "/data/cats/", "runs/cats"),
        (None, "tfds:voc/2007", "runs/voc2007"),
        (None, os.pathsep.join(["/data/cats", "tfds:voc"]), "runs/cats+voc"),
    ],
)
def test_the_default_folder(config, data, workdir):
    assert default_workdir(config, data) == workdir


def test_history_reads_a_file_that_was_edited_or_cut(tmp_path):
    folder = RunFolder(tmp_path)
    folder.metrics_file.write_bytes(b'{"step": 1}\r\n\r\n{"step": 2}\n{"st\0\0')
    assert folder.history() == [{"step": 1}, {"step": 2}]
    folder.metrics_file.write_text('{"st\n{"step": 2}\n')
    with pytest.raises(UserError, match=r"metrics\.jsonl has a line that is not JSON"):
        folder.history()


def test_a_host_must_see_the_lead_hosts_folder(tmp_path):
    with RunFolder(tmp_path / "shared").locked():
        RunFolder(tmp_path / "shared").require_shared()
        with pytest.raises(UserError, match="do not see the same"):
            RunFolder(tmp_path / "own disk").require_shared()


def test_a_bucket_names_the_extra_that_it_needs(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    with pytest.raises(UserError, match=r"yolov1-jax\[gcs\]"):
        RunFolder("gs://bucket/run")


def test_a_bucket_that_is_not_there_is_refused_at_once(bucket, capsys):
    assert main(["train", "--config=shapes", f"--workdir={bucket}-missing/run"]) == 1
    assert "Check that the bucket exists" in capsys.readouterr().err


def test_rows_for_a_bucket_wait_until_they_are_flushed(tmp_path):
    folder = RunFolder(tmp_path)
    folder.in_bucket = True
    with MetricsLog(folder, 0) as log:
        log.write(1, loss=2.0)
        log.write(2, map=0.5)
        assert folder.history() == []
        log.flush()
        assert folder.history() == [{"step": 1, "loss": 2.0}, {"step": 2, "map": 0.5}]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("config.json", '{"seed": 0, "dataset": {"classes": ["blue", "red"]}}'),
        ("config.json", "[1] // not JSON"),
        *((name, "theirs") for name in ["model.safetensors", "metrics.jsonl", "report.html"]),
        *((name, "theirs") for name in ["detections.jpg", "checkpoints/last.pt", ".lock"]),
    ],
)
def test_another_programs_folder_is_left_as_it_is(project, capsys, name, text):
    file = project.root / "run" / name
    file.parent.mkdir(parents=True)
    file.write_text(text)
    assert project.train() == 1
    assert f"{name.partition('/')[0]} is not part of a run" in capsys.readouterr().err
    assert [x for x in (project.root / "run").rglob("*") if x.is_file()] == [file]
    assert file.read_text() == text


@pytest.mark.parametrize("name", ["model.safetensors", "report.html", "detections.jpg"])
def test_a_file_that_the_user_has_changed_stops_the_run_before_it_starts(used, capsys, name):
    (used.root / "run" / name).write_text("mine")
    before = used.contents()
    assert used.train(epochs=5) == 1
    assert f"{name} has been changed" in capsys.readouterr().err
    assert used.contents() == before


@pytest.mark.parametrize("deleted", ["checkpoints", "checkpoints/12"])
def test_a_finished_run_without_checkpoints_stays_as_it_is(used, capsys, deleted):
    shutil.rmtree(used.root / "run" / deleted)
    before = used.contents()
    assert used.train() == 0
    assert "is finished" in capsys.readouterr().err
    assert used.train(epochs=5) == 1
    assert "cannot go on from epoch 4" in capsys.readouterr().err
    assert used.contents() == before
    (used.root / "run/model.safetensors").unlink()
    assert used.train() == 1
    assert used.contents().items() < before.items()


def test_a_run_that_never_saved_a_checkpoint_starts_again(used, finished):
    shutil.rmtree(used.root / "run/checkpoints/12")
    (used.root / "run/detections.jpg").unlink()
    assert used.train() == 0
    used.assert_same_run(finished)


def test_a_copy_without_its_hidden_files_and_with_an_edited_config_resumes(used):
    (used.root / "run/.yolov1-outputs").unlink()
    for epochs in (4, 5):
        file = used.root / "run/config.json"
        file.write_text(file.read_text().replace(f'"epochs": {epochs}', f'"epochs": {epochs + 1}'))
        assert used.train(epochs=epochs + 1) == 0
    assert used.saved_steps() == [15, 18]


@pytest.mark.slow
def test_eval_and_train_share_a_runs_folder(project, capsys):
    run = project.root / "run"
    assert project.train(epochs=2) == 0
    for out in ([], [f"--out={run}"]):
        assert main(["eval", f"--model={run}", *out]) == 0
    evals = (run / "report.html").read_bytes()
    assert project.train(report=True) == 0
    assert (run / "report.html").read_bytes() == evals
    assert "is that of `yolov1 eval`" in capsys.readouterr().err
    assert main(["eval", f"--model={run}"]) == 0
