import errno
import os

import pytest

from yolov1_jax.runtime.storage import replacing


@pytest.mark.parametrize("durable", [False, True])
def test_a_file_changes_only_once_it_is_whole(tmp_path, durable):
    file = tmp_path / "new folder" / "model"
    with replacing(file, durable) as unfinished:
        unfinished.write_text("old")
        assert not file.exists()
    with pytest.raises(OSError, match="new folder/model"), replacing(file, durable) as unfinished:
        unfinished.write_text("ne")
        raise OSError(errno.ENOSPC, "full")
    assert (file.read_text(), os.listdir(file.parent)) == ("old", ["model"])


@pytest.mark.parametrize("name", ["a" * 255, "灭" * 85, "model"])
def test_the_temporary_name_fits_and_is_nobody_elses(tmp_path, name):
    mine = {tmp_path / "model.unfinished", tmp_path / ".model.unfinished"}
    for file in mine:
        file.write_text("mine")
    with replacing(tmp_path / name) as first:
        first.write_text("first")
        with replacing(tmp_path / name) as second:
            second.write_text("second")
    assert (tmp_path / name).read_text() == "first"
    assert {file for file in tmp_path.iterdir() if file.read_text() == "mine"} == mine


def test_what_a_killed_writer_left_goes_with_the_next_success(tmp_path):
    with replacing(tmp_path / "model") as unfinished:
        unfinished.write_text("whole")
    later = tmp_path / "later"
    later.mkdir()
    (later / unfinished.name).write_text("half")
    with replacing(later / "model") as unfinished:
        unfinished.write_text("whole")
    assert os.listdir(later) == ["model"]


def test_an_error_about_another_file_keeps_its_name(tmp_path):
    with pytest.raises(FileNotFoundError, match="elsewhere"), replacing(tmp_path / "model"):
        (tmp_path / "elsewhere").read_text()
