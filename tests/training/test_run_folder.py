import importlib.util

import pytest

from yolov1_jax.errors import UserError
from yolov1_jax.training.metrics_log import MetricsLog
from yolov1_jax.training.run_folder import RunFolder, default_workdir


@pytest.mark.parametrize(
    ("config", "data", "workdir"),
    [
        ("configs/voc.py", "/data/cats", "runs/voc"),
        (None, "/data/cats/", "runs/cats"),
        (None, "tfds:voc/2007", "runs/voc2007"),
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


def test_rows_for_a_bucket_wait_until_they_are_flushed(tmp_path):
    folder = RunFolder(tmp_path)
    folder.in_bucket = True
    with MetricsLog(folder, 0) as log:
        log.write(1, loss=2.0)
        log.write(2, map=0.5)
        assert folder.history() == []
        log.flush()
        assert folder.history() == [{"step": 1, "loss": 2.0}, {"step": 2, "map": 0.5}]
