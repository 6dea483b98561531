import dataclasses
import io
import json
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from yolov1_jax.cli import main
from yolov1_jax.config import Backbone, Config, Grid, Head
from yolov1_jax.models.network import Architecture, variable_shapes
from yolov1_jax.training.run_folder import RunFolder
from yolov1_jax.weights.model import Model, flatten
from yolov1_jax.weights.model_file import save_model

FILES = ["eval", "--detections", "results", "--data", "data"]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """A devkit without images. Half of the cats are found, and the dogs have no result file."""
    monkeypatch.chdir(tmp_path)
    box = "<bndbox><xmin>11</xmin><ymin>11</ymin><xmax>20</xmax><ymax>20</ymax></bndbox>"
    size = "<size><width>500</width><height>333</height></size>"
    files = {
        f"data/VOC2007/Annotations/{id}.xml": (
            f"<annotation>{size}<object><name>{name}</name>{box}</object></annotation>"
        )
        for id, name in {"1": "cat", "2": "cat", "3": "dog", "4": "cow"}.items()
    }
    files["data/VOC2007/ImageSets/Main/test.txt"] = "1\n2\n3\n"
    files["data/VOC2007/ImageSets/Main/val.txt"] = "4\n"
    files["results/comp4_det_test_cat.txt"] = "1 0.9 11 11 15 20\n"  # 5 of the 10 columns
    files["results/comp4_det_test_cow.txt"] = "3 0.9 11 11 20 20\n"
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.mark.parametrize(
    ("options", "protocol", "ap"), [([], "voc07", 6 / 11), (["--protocol", "area"], "area", 0.5)]
)
def test_json_holds_only_the_scores(capsys, options, protocol, ap):
    assert main([*FILES, "--json", *options]) == 0
    out, err = capsys.readouterr()
    assert json.loads(out) == {"map": ap, "ap": {"cat": ap}, "images": 3, "protocol": protocol}
    assert "left out of the mean: dog" in err
    assert json.loads(Path("runs/eval-results-test/report.json").read_text())["map"] == ap


def test_the_table_has_a_row_for_each_class(capsys):
    assert main([*FILES, "--no-files", "--config.epochs=3"]) == 0
    out, err = capsys.readouterr()
    rows = [line.split() for line in out.splitlines()]
    assert rows[1:4] == [["0.5455", "2", "cat"], ["n/a", "0", "cow"], []]
    assert "mAP 0.5455 over 1 of 3 classes" in out
    assert "--config.epochs: no effect" in err
    assert not Path("runs").exists()


def test_result_files_are_scored_on_the_split_that_they_name(capsys):
    Path("val").mkdir()
    Path("val/comp4_det_val_cow.txt").write_text("4 0.9 11 11 20 20")
    assert main(["eval", "--detections", "val", "--data", "data", "--json", "--no-files"]) == 0
    assert json.loads(capsys.readouterr().out)["ap"] == {"cow": 1}


def test_nothing_is_written_inside_the_dataset(capsys, monkeypatch):
    monkeypatch.chdir("data")
    before = set(Path().rglob("*"))
    assert main(["eval", "--detections", "../results", "--data", "."]) == 0
    assert "No files are written" in capsys.readouterr().err
    assert set(Path().rglob("*")) == before


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["eval"], "--config, --model or --detections"),
        (["eval", "--config", "shapes"], "runs/shapes holds no run"),
        (FILES[:3], "--detections needs --data"),
        ([*FILES, "--workdir", "run"], "Leave it out"),
        ([*FILES, "--split", "dev"], "no labelled dev split"),
        ([*FILES, "--out", "data/new"], "inside the dataset"),
        ([*FILES, "--detections", "nowhere"], "nowhere is not a folder"),
    ],
)
def test_mistakes_are_explained(capsys, words, message):
    assert main(words) == 1
    assert message in capsys.readouterr().err


def test_a_run_is_scored_on_its_own_data_and_its_result_files_score_the_same(capsys):
    Path("data/VOC2007/JPEGImages").mkdir()
    for id in "1234":
        Image.new("RGB", (500, 333)).save(f"data/VOC2007/JPEGImages/{id}.jpg")
    head = Head("dense", width=8, depth=1, hidden=0)
    config = Config(
        data="data", image_size=112, backbone=Backbone("mini"), head=head, train_split="trainval"
    )
    architecture = dataclasses.replace(Architecture.of(config), grid=Grid(classes=1), prior=False)
    shapes = flatten(variable_shapes(architecture))
    weights = {name: np.zeros(shape.shape, np.float32) for name, shape in shapes.items()}
    # With no other weights, the output's bias is the prediction: a cat at the same place always.
    (bias,) = (value for value in weights.values() if value.shape == (7 * 7 * 11,))
    box = [7 * 15 / 500, 7 * 15 / 333, (10 / 500) ** 0.5, (10 / 333) ** 0.5, 1]
    bias.reshape(7, 7, 11)[0, 0] = [*box, *box, 1]
    run = RunFolder("runs/mine")
    run.write_config(config, {})
    save_model(Model(architecture, ("cat",), weights), run.model_file)

    assert main(["eval", "--config", "configs/mine.py", "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert scores == {"map": 0.5, "ap": {"cat": 1, "dog": 0}, "images": 3, "protocol": "voc07"}
    assert "What the grid sees" in Path("runs/mine/eval-test/report.html").read_text("utf-8")
    assert main(["eval", "--detections", "runs/mine/eval-test", "--data", "data", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == scores
    assert main(["eval", "--model", "runs/mine", "--split", "val", "--no-files"]) == 0
    assert "trained on val" in capsys.readouterr().err

    run.config_file.write_text('{"editor": "vi"}')  # a model beside another program's file
    assert main(["eval", f"--model={run.model_file}", "--data=data", "--json", "--no-files"]) == 0
    assert json.loads(capsys.readouterr().out) == scores


def test_a_name_beyond_the_terminals_encoding_is_escaped(monkeypatch):
    labels = Path("data/VOC2007/Annotations/4.xml")
    labels.write_text(labels.read_text().replace("cow", "牛"), "utf-8")
    Path("results/comp4_det_test_cow.txt").rename("results/comp4_det_test_牛.txt")
    terminal = io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)
    monkeypatch.setattr(sys, "stdout", terminal)
    assert main([*FILES, "--no-files"]) == 0
    assert rb"\u725b" in terminal.buffer.getvalue()


def test_result_files_are_scored_without_jax():
    code = f"import sys, yolov1_jax.cli as c; sys.exit(c.main({FILES}) or 'jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0


def test_a_public_detectors_scores_are_reproduced(shared, capsys):
    with tarfile.open(shared / "data/voc2007-scoring.tar.gz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall()
    words = ["--detections", "voc2007-scoring/detections", "--data", "voc2007-scoring"]
    assert main(["eval", *words, "--json", "--no-files"]) == 0
    scores = json.loads(capsys.readouterr().out)
    expected = json.loads(Path("voc2007-scoring/expected_ap.json").read_text())
    assert scores["ap"] == pytest.approx(expected, abs=1e-5)
    assert scores["images"] == 4952
