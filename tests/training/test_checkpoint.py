import errno
import json
import os
import re
import shutil
from unittest.mock import Mock

import numpy as np
import orbax.checkpoint as ocp
import pytest
from etils import epath

from yolov1_jax.errors import UserError
from yolov1_jax.training.checkpoint import Checkpoints

ARRAYS = {"step": np.int32(3), "kernel": np.random.default_rng(0).random((40, 50), np.float32)}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = epath.Path(tmp_path_factory.mktemp("checkpoints"))
    with Checkpoints(folder) as checkpoints:
        for step in (1, 2, 3, 3):
            checkpoints.save(step, ARRAYS | {"step": np.int32(step)}, "abc")
    return folder


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "checkpoints")


def restore(folder, like=ARRAYS, frozen="abc"):
    with Checkpoints(epath.Path(folder)) as checkpoints:
        return checkpoints.restore(like, frozen)


def test_the_last_two_are_kept_and_a_relative_path_works(folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    assert sorted(x.name for x in folder.iterdir()) == ["2", "3"]
    np.testing.assert_equal(restore("checkpoints"), ARRAYS)


def test_a_newer_format_asks_for_an_upgrade(folder):
    (folder / "3/format/metadata").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(UserError, match=r"format version 2.*upgrade"):
        restore(folder)


@pytest.mark.parametrize("files", ["**/*", "state/**/d/*", "state/_METADATA", "format/metadata"])
def test_a_cut_checkpoint_is_named_and_the_one_before_it_works(folder, files):
    for file in (folder / "3").glob(files):
        if file.is_file():
            file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    with pytest.raises(UserError, match=r"checkpoints/3 is damaged(?s:.*)Delete that folder"):
        restore(folder)
    shutil.rmtree(folder / "3")
    assert restore(folder)["step"] == 2


def test_a_half_deleted_older_checkpoint_does_no_harm(folder):
    (folder / "2/_CHECKPOINT_METADATA").write_text("{")
    shutil.rmtree(folder / "2/state")
    assert restore(folder)["step"] == 3


@pytest.mark.parametrize("other", [{"kernel": np.zeros((50, 40))}, {"bias": np.zeros(2)}])
def test_another_networks_checkpoint_is_refused(folder, other):
    with pytest.raises(UserError, match="another network's") as refusal:
        restore(folder, ARRAYS | other)
    assert "Delete" not in str(refusal.value)


def test_another_programs_checkpoint_is_refused(folder):
    with ocp.CheckpointManager(folder) as manager:
        manager.save(4, args=ocp.args.StandardSave({"kernel": np.zeros(2)}))
    with pytest.raises(UserError, match="not a checkpoint of this run"):
        restore(folder)


@pytest.mark.parametrize(
    "error",
    [
        PermissionError(errno.EACCES, "Permission denied"),
        MemoryError(),
        ValueError("UNAVAILABLE: All 32 retry attempts failed"),
    ],
)
def test_a_checkpoint_that_cannot_be_reached_is_not_called_damaged(folder, monkeypatch, error):
    monkeypatch.setattr(ocp.CheckpointManager, "restore", Mock(side_effect=error))
    with pytest.raises(UserError, match=f"could not read.*{str(error)[-10:]}") as refusal:
        restore(folder)
    assert not re.search("damaged|Delete", str(refusal.value))


@pytest.mark.parametrize(
    ("code", "remedy"),
    [(errno.ENOSPC, "Free some space"), (errno.EFBIG, "ulimit -f"), (errno.EROFS, "Remove that")],
)
def test_a_failed_save_names_its_own_cause(folder, monkeypatch, code, remedy):
    error = ValueError(f"Error writing [OS error {code}: {os.strerror(code)}]")  # as TensorStore's
    monkeypatch.setattr(ocp.CheckpointManager, "save", Mock(side_effect=error))
    with Checkpoints(epath.Path(folder)) as checkpoints, pytest.raises(UserError) as refusal:
        checkpoints.save(4, ARRAYS)
    message = str(refusal.value)
    assert os.strerror(code) in message and remedy in message
    assert ("Free" in message) == (code == errno.ENOSPC)
