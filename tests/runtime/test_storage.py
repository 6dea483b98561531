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
