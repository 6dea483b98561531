import dataclasses
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.weights.test_model_file import rewrite
from yolov1_jax import Detector, UserError, evaluate
from yolov1_jax.cli import main
from yolov1_jax.config import Backbone, Config, Grid, Head
from yolov1_jax.data.load import load_dataset
from yolov1_jax.models.network import Architecture, variable_shapes
from yolov1_jax.training.run_folder import RunFolder
from yolov1_jax.weights.model import Model, flatten
from yolov1_jax.weights.model_file import load_model, save_model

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
        ([*FILES, "--tile", "900"], "are for a model"),
        ([*FILES, "--detections", "nowhere"], "nowhere is not a folder"),
    ],
)
def test_mistakes_are_explained(capsys, words, message):
    assert main(words) == 1
    assert message in capsys.readouterr().err


@pytest.fixture
def run():
    Path("data/VOC2007/JPEGImages").mkdir()
    for id in "1234":
        Image.new("L", (500, 333), 50 * int(id)).save(f"data/VOC2007/JPEGImages/{id}.jpg")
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
    return run


def test_a_run_is_scored_on_its_own_data_and_its_result_files_score_the_same(run, capsys):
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


def files_in(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


@pytest.mark.parametrize("name", ["report.html", "comp4_det_test_dog.txt", "coco_results.json"])
def test_anothers_file_stops_eval_before_it_scores(run, name, capsys, monkeypatch):
    monkeypatch.setattr("yolov1_jax.cli.eval.evaluate", pytest.fail)
    Path("out").mkdir()
    Path("out", name).write_text("theirs")
    assert main(["eval", "--model", "runs/mine", "--coco", "--out", "out"]) == 1
    assert f"{name} was not written by `yolov1 eval`" in capsys.readouterr().err
    assert files_in("out") == {Path("out", name): b"theirs"}


def test_only_unchanged_files_from_the_same_sources_are_replaced(capsys):
    shutil.copytree("results", "other")
    shutil.copytree("data", "copy")
    for _ in range(2):
        assert main([*FILES, "--out", "out"]) == 0
    before = files_in("out")
    for words, name in ((["--detections", "other"], "results"), (["--data", "copy"], "data")):
        assert main([*FILES[: 3 if name == "data" else 5], *words, "--out", "out"]) == 1
        assert f"was made from {Path(name).resolve()}" in capsys.readouterr().err
    assert files_in("out") == before
    for data in ("data", "copy", "copy"):
        assert main([*FILES[:4], data]) == 0
    assert sorted(os.listdir("runs")) == ["eval-results-test", "eval-results-test-2"]
    Path("out/report.html").write_text("my notes")
    assert main([*FILES, "--out", "out"]) == 1
    assert "report.html has been changed" in capsys.readouterr().err


def test_a_run_keeps_its_files_when_it_moves_and_another_model_cannot_take_them(run, capsys):
    assert main(["eval", "--model", "runs/mine", "--coco"]) == 0
    shutil.copytree("runs/mine", "moved")
    assert main(["eval", "--model", "moved/model.safetensors", "--out", "moved/eval-test"]) == 0
    assert main(["eval", "--model", "runs/mine", "--out", "moved/eval-test"]) == 1
    first = json.loads(Path("moved/eval-test/coco_results.json").read_text())[0]
    assert first["bbox"] == pytest.approx([10, 10, 10, 10])


def test_reports_without_a_ledger_are_kept_and_do_not_stop_a_run_from_being_scored(run):
    (run.path / "eval-test").mkdir()
    for name in ("report.html", "report.json", "eval-test/report.html", "eval-test/report.json"):
        (run.path / name).write_text("from release 0.1.0")
    before = files_in(run.path)
    assert main(["eval", "--model", "runs/mine"]) == 0
    assert files_in(run.path).items() > before.items()
    assert json.loads((run.path / "eval-test-2/report.json").read_text())["map"] == 0.5


def test_the_models_own_tile_is_the_default(run, monkeypatch):
    def cats(*options):
        assert main(["eval", "--model", "runs/mine", *options]) == 0
        return (run.path / "eval-test/comp4_det_test_cat.txt").read_text().splitlines()

    monkeypatch.setattr("yolov1_jax.evaluation.files.write_report", lambda *_, **__: None)
    save_model(dataclasses.replace(load_model(run.path), tile=333), run.model_file)
    # The model sees a cat at the same place in each window, and so one for an image without tiles.
    assert len(cats()) > len(cats("--tile", "0")) == 3


@pytest.fixture
def unsplit():
    """Forty cats in two folders without splits. Call it to write perfect result files."""
    xml = Path("data/VOC2007/Annotations/1.xml").read_text()
    for index in range(40):
        image = Path(f"unsplit/{'monday' if index % 2 else 'tuesday'}/{index // 2}.png")
        image.parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (500, 333), index).save(image)
        image.with_suffix(".xml").write_text(xml)

    def write_results(named, splits, split_version=2):
        dataset = load_dataset("unsplit", split_version=split_version)
        ids = [record.id for split in splits for record in dataset.splits[split]]
        Path("all").mkdir()
        rows = "".join(f"{id} 0.9 11 11 20 20\n" for id in ids)
        Path(f"all/comp4_det_{named}_cat.txt").write_text(rows)
        return len(ids)

    return write_results


@pytest.mark.parametrize(
    ("named", "splits", "split_version", "whole"),
    [
        ("test", ["train", "val"], 2, True),
        ("val", ["train", "val"], 2, True),
        ("test", ["val"], 2, True),
        ("val", ["val"], 2, False),
        ("val", ["val"], 1, False),
        ("train", ["train"], 2, False),
    ],
)
def test_result_files_meet_all_of_an_unsplit_folder_unless_they_are_for_a_part(
    unsplit, capsys, named, splits, split_version, whole
):
    detected = unsplit(named, splits, split_version)
    assert main(["eval", "--detections", "all", "--data", "unsplit", "--json", "--no-files"]) == 0
    scores, images = json.loads(capsys.readouterr().out), 40 if whole else detected
    assert (scores["images"], scores["map"]) == (images, pytest.approx(detected / images))


def test_a_model_is_scored_on_the_val_that_it_was_not_trained_on(run, unsplit):
    first, present = (load_dataset("unsplit", split_version=n) for n in (1, 2))
    ids = [[record.id for record in dataset.splits["val"]] for dataset in (first, present)]
    assert ids[0] != ids[1]
    shutil.copy(run.model_file, "first")
    rewrite(Path("first"), lambda description, _: description.pop("split_version"))
    assert main(["export", "--model", "first", "--out", "first.onnx"]) == 0
    for number, model in ((0, "first"), (0, "first.onnx"), (1, "runs/mine")):
        assert [r.id for r in evaluate(Detector.load(model), "unsplit").records] == ids[number]
    assert main(["eval", "--model", "first.onnx", "--data", "unsplit", "--out", "out"]) == 0
    rows = Path("out/comp4_det_val_cat.txt").read_text().splitlines()
    assert [row.split()[0] for row in rows] == ids[0]
    with pytest.raises(UserError, match="load it with split_version=1"):
        evaluate(Detector.load("first.onnx"), present)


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


@pytest.mark.slow
def test_an_export_scores_like_its_run_without_jax(run, capsys):
    # No box passes this threshold, which is for display and not for scoring.
    assert main(["export", "--model", "runs/mine", "--out", "m.onnx", "--threshold", "1"]) == 0
    words = ["eval", "--model", "m.onnx", "--data", "data", "--json"]
    code = f"import sys, yolov1_jax.cli as c; sys.exit(c.main({words}) or 'jax' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["ap"] == {"cat": 1, "dog": 0}
    assert "in ONNX Runtime" in Path("runs/eval-m.onnx-test/report.html").read_text("utf-8")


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
