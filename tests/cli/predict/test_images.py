import csv
import json
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from tests.cli.predict.files import names, printed, rows_of, save
from tests.inference import colour_model as known
from tests.inference.colour_model import BLUE, PURPLE, RED
from yolov1_jax import cli
from yolov1_jax.data.load import load_dataset
from yolov1_jax.inference.image_files import class_folders
from yolov1_jax.runtime.outputs import read_ledger

RED_NAME, BLUE_NAME, _ = known.CLASSES


def test_json_lines_and_images(predict, capsys):
    save("照片.png", PURPLE)
    assert predict("照片.png", "--json", "--out", "out") == 0
    text = capsys.readouterr().out
    assert "照片" in text and "红色" in text
    assert json.loads(text) == {
        "image": "照片.png",
        "detections": [
            {"box": known.RED_BOX, "label": RED_NAME, "score": known.RED_SCORE},
            {"box": known.BLUE_BOX, "label": BLUE_NAME, "score": known.BLUE_SCORE},
        ],
    }
    with Image.open("out/照片.png") as file:
        drawn = np.asarray(file)
    assert tuple(drawn[40, 50]) != PURPLE and tuple(drawn[95, 10]) == PURPLE


def test_without_out_it_only_prints(predict, capsys):
    save("a.png", BLUE)
    assert predict("a.png") == 0
    assert capsys.readouterr().out == "a.png: =1+1 0.60 [90, 65, 200, 85]\n"
    assert os.listdir() == ["a.png"]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["--threshold", "0.7"], [RED_NAME]),
        (["--classes", "=1+1"], [BLUE_NAME]),
        (["--classes", f"=1+1, {RED_NAME}"], [RED_NAME, BLUE_NAME]),
        (["--classes", "third, unused"], []),
    ],
)
def test_filters(predict, capsys, words, expected):
    save("a.png", PURPLE)
    assert predict("a.png", "--json", *words) == 0
    assert names(printed(capsys)[0]) == expected


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["a.png", "--out", "out", "--format", "csv", "--classes", "dog"], "no class 'dog'"),
        (["a.png", "--out", "out", "--threshold", "50"], "threshold must be from 0 to 1"),
        (["a.png", "--out", "out", "--format", "xml"], "--format must be one of json"),
        (["a.png", "--format", "csv"], "--format needs --out"),
        (["a.png", "--out", "a.png"], "is a file"),
        (["*.jpg", "--out", "out"], "*.jpg: no such file"),
    ],
)
def test_mistakes_write_nothing(predict, capsys, words, message):
    save("a.png", RED)
    assert predict(*words) == 1
    assert message in capsys.readouterr().err
    assert os.listdir() == ["a.png"]


def test_label_files(predict):
    save("in/=a.png", PURPLE)
    save("in/empty.png", (0, 0, 0))
    os.chdir("in")
    formats = ["--format", "json,csv", "--format", "coco,yolo"]
    assert predict("*.png", "--out", "../out", "--no-images", *formats) == 0
    os.chdir("../out")
    assert not list(Path().rglob("*.png"))

    listed = json.loads(Path("predictions.json").read_bytes())
    assert list(map(names, listed)) == [[RED_NAME, BLUE_NAME], []]
    assert Path("predictions.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    assert list(csv.reader(Path("predictions.csv").read_text("utf-8").splitlines()))[1:] == [
        ["'=a.png", "", RED_NAME, "0.9", "30.0", "10.0", "70.0", "40.0"],
        ["'=a.png", "", "'=1+1", "0.6", "90.0", "65.0", "200.0", "85.0"],
    ]
    coco = json.loads(Path("coco.json").read_bytes())
    assert coco["images"][1] == {"id": 2, "file_name": "empty.png", "width": 200, "height": 100}
    assert coco["categories"][1] == {"id": 2, "name": BLUE_NAME}
    assert [(a["id"], a["image_id"], a["category_id"], a["bbox"]) for a in coco["annotations"]] == [
        (1, 1, 1, [30, 10, 40, 30]),
        (2, 1, 2, [90, 65, 110, 20]),
    ]
    expected = [[0, 0.25, 0.25, 0.2, 0.3], [1, 0.725, 0.75, 0.55, 0.2]]
    np.testing.assert_allclose(np.loadtxt("labels/=a.txt"), expected, atol=1e-6)
    assert Path("labels/empty.txt").read_text() == ""


@pytest.mark.parametrize("labels", ["coco", "yolo", "voc"])
def test_predicted_labels_load_as_a_dataset(predict, labels):
    for number in range(3):
        save(f"data/images/{number}.png", BLUE)
    assert predict("data/images", "--out", "data", "--no-pictures", "--format", labels) == 0
    dataset = load_dataset("data")
    record = dataset.splits["train"][0]
    assert [dataset.classes[label] for label in record.labels] == [BLUE_NAME]
    np.testing.assert_allclose(record.boxes * [200, 100, 200, 100], [known.BLUE_BOX], atol=0.01)


@pytest.mark.parametrize("edited", ["classes.txt", "obj.names"])
def test_the_class_list_that_was_corrected_is_followed(predict, edited):
    save("data/images/0.png", BLUE)
    assert predict("data/images", "--out", "data", "--no-images", "--format", "yolo") == 0
    assert Path("data/obj.names").read_bytes() == Path("data/classes.txt").read_bytes()
    Path("data", edited).write_text("red\nblue\n")
    assert load_dataset("data").classes == ("red", "blue")


def test_equal_names_give_separate_outputs(predict):
    colours = {"a/1.jpg": RED, "a/1.png": BLUE, "b/1.jpg": PURPLE}
    for path, colour in colours.items():
        save(path, colour)
    assert predict("a", "b/1.jpg", "--out", "out", "--format", "yolo") == 0
    for name, colour in zip(["a/1.jpg", "a/1-2.png", "b/1.jpg"], colours.values(), strict=True):
        with Image.open(f"out/{name}") as drawn:
            np.testing.assert_allclose(drawn.getpixel((5, 95)), colour, atol=5)
    assert len({path.read_text() for path in Path("out/labels").rglob("*.txt")}) == 3


def test_unreadable_sources_are_named_and_the_rest_go_on(predict, capsys):
    save("in/1.png", RED)
    save("in/5.png", BLUE)
    for name in ("2.jpg", "3.mp4", "4.heic"):
        Path("in", name).write_text("not an image")
    assert predict("gone.jpg", "in", "--json", "--out", "out") == 1
    out, err = capsys.readouterr()
    assert [names(json.loads(line)) for line in out.splitlines()] == [[RED_NAME], [BLUE_NAME]]
    assert all(name in err for name in ("gone.jpg", "2.jpg", "3.mp4", "4.heic"))
    assert sorted(path.name for path in Path("out").glob("[!.]*")) == ["1.png", "5.png"]


def test_labelling_tools_find_what_they_require(predict):
    save("in/a & b.png", PURPLE)
    assert predict("in", "--out", "out", "--format", "coco,voc") == 0
    coco = json.loads(Path("out/coco.json").read_bytes())
    assert (coco["info"], coco["licenses"], coco["annotations"][0]["segmentation"]) == ({}, [], [])
    root = ElementTree.parse("out/Annotations/a & b.xml").getroot()
    assert [root.findtext(tag) for tag in ("filename", "size/width")] == ["a & b.png", "200"]
    assert [name.text for name in root.iterfind("object/name")] == [RED_NAME, BLUE_NAME]
    corners = [[int(corner.text) for corner in box] for box in root.iterfind("object/bndbox")]
    assert corners == [[31, 11, 70, 40], [91, 66, 200, 85]]
    assert Path("out/ImageSets/Main/default.txt").read_text() == "a & b\n"
    assert Path("out/labelmap.txt").read_text("utf-8").splitlines()[1] == "=1+1:::"


def test_counts_have_a_zero_where_nothing_is_found(predict):
    save("in/both.png", PURPLE)
    save("in/none.png", (0, 0, 0))
    assert predict("in", "--out", "out", "--format", "counts") == 0
    assert rows_of("out/counts.csv") == [
        ["image", RED_NAME, "'=1+1", "third, unused"],
        ["in/both.png", "1", "1", "0"],
        ["in/none.png", "0", "0", "0"],
    ]
    assert predict("in", "--out", "out", "--format", "counts", "--classes", RED_NAME) == 0
    assert rows_of("out/counts.csv")[:2] == [["image", RED_NAME], ["in/both.png", "1"]]


def test_crops_are_clean_and_those_of_an_earlier_run_go(predict):
    save("a.png", PURPLE)
    red, blue = Path(f"out/crops/{RED_NAME}/a-1.jpg"), Path("out/crops/=1+1/a-2.jpg")
    assert predict("a.png", "--out", "out", "--format", "crops") == 0
    for path, shape in ((red, (30, 40, 3)), (blue, (20, 110, 3))):
        with Image.open(path) as crop:
            np.testing.assert_allclose(crop, np.full(shape, PURPLE), atol=5)
    assert predict("a.png", "--out", "out", "--format", "crops", "--threshold", "0.7") == 0
    assert list(Path("out/crops").rglob("*.jpg")) == [red]
    kinds = {entry.name: entry.kind for entry in read_ledger("out")}
    assert kinds["a.png"] == kinds[f"crops/{RED_NAME}/a-1.jpg"] == "drawing"


def test_class_names_never_lead_out_of_the_crops_folder():
    assert class_folders(("../x", "a/b", "A_b", "..")) == ["_._x", "a_b", "A_b-2", "__"]


def test_tiles_reach_the_detector(predict, capsys):
    save("a.png", RED)
    assert predict("a.png", "--json", "--tile", "100") == 0
    tiled = printed(capsys)[0]["detections"]
    assert [15, 10, 35, 40] in [found["box"] for found in tiled]  # in the first square


def test_skipped_files_are_counted_by_type(predict, capsys):
    save("in/a.png", RED)
    for name in ("a.txt", "b.TXT", "c.docx", "README"):
        Path("in", name).touch()
    assert predict("in", "in/*") == 0
    assert "Skipped 4 file(s): 2 .txt, 1 without a suffix, 1 .docx." in capsys.readouterr().err


def test_the_longest_names_get_every_output(predict):
    stem = "n" * 251
    save(f"in/{stem}.png", RED)
    assert predict("in", "--out", "out", "--format", "yolo,voc,crops") == 0
    assert Path(f"out/{stem}.png").exists() and Path(f"out/labels/{stem}.txt").exists()
    assert len(list(Path("out/crops").rglob("nnn*.jpg"))) == 1


def test_one_failing_output_spoils_no_other(predict, capsys):
    save("in/" + "n" * 252 + ".x", RED, "PNG")  # no suffix of three letters fits
    save("in/z.png", BLUE)
    assert predict(*sorted(map(str, Path("in").iterdir())), "--out", "out", "--format", "csv") == 1
    assert "nnn.jpg cannot be written" in capsys.readouterr().err
    assert len(rows_of("out/predictions.csv")) == 3 and Path("out/z.png").exists()


def test_predict_imports_nothing_for_training_or_reports():
    code = "import sys, yolov1_jax.cli.predict; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "yolov1_jax.inference.detector" in loaded
    heavy = {"yolov1_jax.training", "tensorflow_datasets", "orbax", "optax", "matplotlib", "grain"}
    assert not loaded & (heavy | {"jax", "av", "pypdfium2", "rich", "etils"})


def test_predict_joins_no_cluster(predict, monkeypatch):
    cluster = {"COORDINATOR_ADDRESS": "127.0.0.1:1", "NUM_PROCESSES": "2", "PROCESS_ID": "1"}
    for name, value in cluster.items():
        monkeypatch.setenv(f"JAX_{name}", value)
    monkeypatch.setattr("jax.distributed.initialize", lambda **_: pytest.fail("it would wait"))
    save("a.png", RED)
    assert predict("a.png") == 0


@pytest.mark.slow
def test_an_onnx_model_needs_no_jax(model, predict):
    pytest.importorskip("onnxruntime")
    save("a.png", RED)
    assert cli.main(["export", "--model", model, "--format", "onnx", "--out", "m.onnx"]) == 0
    code = "import sys, yolov1_jax.cli as c; sys.exit(c.main() or 'jax' in sys.modules)"
    words = ["predict", "--model", "m.onnx", "a.png", "--json", "--out", "out"]
    assert names(json.loads(subprocess.check_output([sys.executable, "-c", code, *words]))) == [
        RED_NAME
    ]


def test_drawings_and_crops_inside_a_dataset_are_not_learnt_from(predict):
    for number, colour in enumerate((RED, BLUE, PURPLE)):
        save(f"data/images/{number}.png", colour)
    assert predict("data/images", "--out", "data", "--no-images", "--format", "yolo,crops") == 0
    assert predict("data/images", "--out", "data/drawn", "--format", "yolo,voc,coco") == 0
    records = [record for split in load_dataset("data").splits.values() for record in split]
    assert sorted(record.labels.tolist() for record in records) == [[0], [0, 1], [1]]
