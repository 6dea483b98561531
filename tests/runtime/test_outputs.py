import os

import pytest

from yolov1_jax.errors import UserError
from yolov1_jax.runtime.outputs import LEDGER, Outputs, read_ledger


def write(folder, text, sources=("a",), command="predict", name="sub/file"):
    with Outputs(folder, command).writing(name, sources) as path:
        path.write_text(text)


@pytest.fixture
def file(tmp_path):
    write(tmp_path, "first")
    return tmp_path / "sub/file"


@pytest.mark.parametrize("sources", [["a"], ["a", "b"]])
def test_the_same_or_more_sources_replace_a_file(tmp_path, file, sources):
    write(tmp_path, "second", sources)
    assert file.read_text() == "second"
    assert Outputs(tmp_path, "predict").sources_of("sub/file") == sources


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"sources": ["b"]}, "was made from a"), ({"command": "eval"}, "was not written by")],
)
def test_other_sources_or_commands_do_not(tmp_path, file, change, cause):
    with pytest.raises(UserError, match=f"file {cause}"):
        write(tmp_path, "second", **change)
    assert (file.read_text(), os.listdir(file.parent)) == ("first", ["file"])


def test_an_edit_is_kept_even_with_the_old_size_and_time(tmp_path, file):
    outputs, status = Outputs(tmp_path, "predict"), file.stat()
    with pytest.raises(UserError, match="changed"), outputs.writing("sub/file", ["a"]) as path:
        path.write_text("second")
        file.write_text("fir5t")
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(UserError, match="changed"):
        outputs.remove("sub/file", ["a"])
    assert file.read_text() == "fir5t"


def test_a_failed_block_changes_nothing(tmp_path, file):
    outputs = Outputs(tmp_path, "predict")
    with pytest.raises(ZeroDivisionError), outputs.writing("sub/file", ["a"]) as path:
        path.write_text("sec")
        raise ZeroDivisionError
    assert (file.read_text(), len(read_ledger(tmp_path))) == ("first", 1)


def test_links_folders_and_files_in_the_way_are_refused(tmp_path, file):
    (tmp_path / "link").symlink_to("unmounted")
    for name in ("link", "sub", "sub/file/below/it"):
        with pytest.raises(UserError, match="Choose another --out"):
            Outputs(tmp_path, "predict").require_replaceable(name)


def test_a_line_cut_short_spoils_no_other(tmp_path, file):
    with open(tmp_path / LEDGER, "ab") as ledger:
        ledger.write(b'\n{"name": "sub/fi\xff')
    write(tmp_path, "second")
    write(tmp_path, "third")
    assert file.read_text() == "third"
