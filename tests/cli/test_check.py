import argparse
import json
import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from yolov1_jax import cli
from yolov1_jax.cli.data_option import add_data_option
from yolov1_jax.data.images import read_image


@pytest.fixture
def pets(tmp_path, monkeypatch):
    """Five objects, two of which share a cell until the grid has 14 rows, and two problems."""
    monkeypatch.chdir(tmp_path)
    root = tmp_path / "pets"
    labels = {
        "train/a": "0 0.05 0.05 0.1 0.1\n1 0.09 0.09 0.1 0.1\n0 0.5 0.5 0.4 0.4\n0 40 50 9 9",
        "train/cut": "0 0.5 0.5 0.1 0.1",
        "val/b": "0 0.5 0.5 0.4 0.4\n1 1.0 1.0 0.01 0.01",
    }
    for name, text in labels.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / f"{name}.txt").write_text(text)
        Image.new("RGB", (80, 60), (120 + len(name),) * 3).save(root / f"{name}.bmp")
    (root / "train/cut.bmp").write_bytes((root / "train/a.bmp").read_bytes()[:5000])
    (root / "classes.txt").write_text("cat\n[/bold]:dog:")
    return root


def test_json_holds_counts_problems_and_the_grids_share(pets, capsys):
    assert cli.main(["check", str(pets), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["classes"] == ["cat", "[/bold]:dog:"]
    counts = {name: (split["images"], split["objects"]) for name, split in found["splits"].items()}
    assert counts == {"train": (1, 3), "val": (1, 2)}
    assert [(problem["file"], problem["line"]) for problem in found["problems"]] == [
        (str(pets / "train/a.txt"), 4),
        (str(pets / "train/cut.bmp"), None),
    ]
    shares = {(row["size"], row["per_cell"]): row["share"] for row in found["grid"]}
    assert (shares[7, 1], shares[10, 1], shares[14, 1], shares[7, 2]) == (0.8, 0.8, 1, 1)
    red, green, _ = read_image(found["samples"])[0].astype(int).T
    assert np.abs(red - green).max() > 100  # coloured boxes on grey images


def test_the_text_shows_names_as_typed_and_a_better_setting(pets, capsys):
    assert cli.main(["check", str(pets)]) == 0
    text = capsys.readouterr().out
    assert "[/bold]:dog:" in text and "a.txt, line 4" in text and "holds 80.0%" in text
    assert "--config.grid.class_per_box=true --config.grid.boxes=2" in text


def test_the_dataset_is_not_written_to_even_from_inside(pets, monkeypatch, tmp_path):
    monkeypatch.chdir(pets)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    before = sorted(pets.rglob("*"))
    assert cli.main(["check", "."]) == 0
    assert cli.main(["check", ".", "--out", "here"]) == 1
    assert sorted(pets.rglob("*")) == before


def test_an_unusable_folder_fails_with_a_message(tmp_path, capsys):
    assert cli.main(["check", str(tmp_path), "--json"]) == 1
    out, err = capsys.readouterr()
    assert not out and str(tmp_path) in err


def test_check_needs_neither_jax_nor_a_unicode_terminal(pets):
    (pets / "classes.txt").write_text("猫\n狗", encoding="utf-8")
    env = os.environ | {"PYTHONIOENCODING": "ascii"}
    code = "import sys, yolov1_jax.cli as c; sys.exit(c.main(sys.argv[1:]) or 'jax' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, "check", str(pets)], check=True, env=env)


def test_a_folder_named_shapes_is_read_and_not_generated(pets, capsys):
    pets.rename("shapes")
    assert cli.main(["check", "shapes", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["classes"][0] == "cat"


def test_no_place_for_the_samples_does_not_fail_the_dataset(pets, capsys):
    (pets.parent / "runs").write_text("")
    assert cli.main(["check", "pets", "--json"]) == 0
    out, err = capsys.readouterr()
    assert json.loads(out)["samples"] is None
    assert "samples were not saved" in err


def test_samples_replace_only_earlier_samples_of_the_same_dataset(pets, capsys):
    for _ in range(2):
        assert cli.main(["check", "pets", "--json"]) == 0
        sheet = pets.parent / json.loads(capsys.readouterr().out)["samples"]
    sheet.write_bytes(b"my own")
    assert cli.main(["check", "pets"]) == 0
    assert "pets-2.jpg" in capsys.readouterr().out
    assert cli.main(["check", "pets", "--out", "runs/check"]) == 1
    assert sheet.read_bytes() == b"my own"


def test_several_folders_are_checked_as_one(pets, capsys):
    more = pets.with_name("more")
    more.mkdir()
    Image.new("RGB", (8, 8)).save(more / "a.png")
    (more / "a.txt").write_text("0 .5 .5 .5 .5\n1 .4 .4 .2 .2")
    (more / "classes.txt").write_text("bird\ncat")
    assert cli.main(["check", "pets", "more", "--json"]) == 0
    counts = json.loads(capsys.readouterr().out)["splits"]["train"]["classes"]
    assert counts == {"cat": 3, "[/bold]:dog:": 1, "bird": 1}
    assert cli.main(["check", "pets", "more", "--out", "more/here"]) == 1


def test_a_second_data_option_joins_the_first():
    parser = argparse.ArgumentParser()
    add_data_option(parser, "")
    words = ["--data", "a", "tfds:voc", "--data=c"]
    assert parser.parse_args(words).data == os.pathsep.join(["a", "tfds:voc", "c"])


def test_pillow_does_not_warn_of_images_within_our_limit(pets, monkeypatch, recwarn):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 80 * 60 - 1)
    assert cli.main(["check", "pets"]) == 0
    assert Image.DecompressionBombWarning not in [warning.category for warning in recwarn]
