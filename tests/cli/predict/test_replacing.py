import contextlib
import dataclasses
import json
import os
from pathlib import Path

import pytest

import yolov1_jax
from tests.cli.predict.files import contents, printed, save
from tests.inference import colour_model as known
from tests.inference.colour_model import BLUE, RED
from yolov1_jax.runtime.interrupts import Interrupted

RED_NAME = known.CLASSES[0]


def test_only_earlier_predictions_are_replaced(predict, capsys):
    save("in/a.png", RED)
    save("other/a.png", BLUE)
    Path("data/labels").mkdir(parents=True)
    Path("data/labels/a.txt").write_text("0 0.5 0.5 1 1\n")
    os.symlink("in", "link")
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    causes = {"in": "input", "link": "input", "other": "not written", "data": "not written"}
    for out, cause in causes.items():
        assert predict("in", "--out", out, "--format", "yolo") == 1
        assert cause in capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == before

    for _ in range(2):  # the second run neither refuses nor reads the first one's images
        assert predict("in", "--out", "in/out", "--json") == 0
        assert [line["image"] for line in printed(capsys)] == ["in/a.png"]
    assert predict("in/out/a.png", "--out", "in/out") == 1


@pytest.mark.parametrize(
    ("formats", "file"),
    [
        ("yolo", "labels/a.txt"),
        ("yolo", "classes.txt"),
        ("voc", "Annotations/a.xml"),
        ("coco", "coco.json"),
        ("crops", f"crops/{RED_NAME}/a-1.jpg"),
        ("csv", "a.png"),
    ],
)
def test_a_correction_is_refused_before_any_work(predict, capsys, formats, file):
    save("a.png", RED)
    for _ in range(2):
        assert predict("a.png", "--out", "out", "--format", formats) == 0
    Path("out", file).write_text("corrected")
    before, _ = contents(), capsys.readouterr()
    assert predict("a.png", "--out", "out", "--format", formats) == 1
    out, err = capsys.readouterr()
    assert f"{file} has been changed" in err and not out and contents() == before


def test_a_namesake_from_another_folder_is_refused(predict, capsys):
    for path in ("camA/0001.jpg", "camB/0001.jpg", "camB/0002.jpg"):
        save(path, RED)
    os.chdir("camA")
    assert predict("0001.jpg", "--out", "../out", "--format", "yolo") == 0
    os.chdir("../camB")
    assert predict("0001.jpg", "--out", "../out") == 1
    assert "camA/0001.jpg" in capsys.readouterr().err
    assert predict("0002.jpg", "--out", "../out", "--format", "yolo") == 0


def test_other_classes_do_not_change_what_earlier_labels_mean(predict):
    save("a.png", RED)
    save("b.png", RED)
    for name in ("a.png", "b.png"):
        assert predict(name, "--out", "out", "--format", "yolo") == 0
    other = yolov1_jax.Detector(dataclasses.replace(known.colour_model(), classes=("x", "y", "z")))
    with pytest.raises(yolov1_jax.UserError, match=r"classes\.txt was made from .*a\.png"):
        yolov1_jax.predict(other, "b.png", "out", formats="yolo")


def test_the_first_versions_record_vouches_for_nothing(predict, capsys):
    save("in/a.png", RED)
    save("in/out/a.png", BLUE)
    Path("in/out/labels").mkdir()
    Path("in/out/labels/a.txt").write_text("corrected")
    Path("in/out/.predicted").write_text('"labels/a.txt"\n"a.png"\n')
    assert predict("in", "--out", "in/out", "--no-images", "--format", "yolo") == 1
    assert "a.txt is from version 0.1.0" in capsys.readouterr().err
    assert predict("in", "--out", "in/out", "--no-images", "--format", "json") == 0
    assert len(json.loads(Path("in/out/predictions.json").read_bytes())) == 1
    assert Path("in/out/labels/a.txt").read_text() == "corrected"


@pytest.mark.parametrize("damaged", ["ab", "b"])
def test_a_rerun_that_fails_keeps_the_whole_result(predict, damaged):
    for name in "ab":
        save(f"in/{name}.png", RED)
    words = ("in", "--out", "out", "--format", "json,csv,coco,counts,yolo")
    assert predict(*words) == 0
    before = contents("out")
    for name in damaged:
        Path(f"in/{name}.png").write_text("")
    assert predict(*words) == 1
    assert contents("out") == before


@pytest.mark.parametrize("error", [KeyboardInterrupt, BrokenPipeError])
def test_a_stopped_run_keeps_its_results_unless_there_were_more(model, predict, error):
    def stop(_):
        raise error

    def listed_after(on_result):
        with contextlib.suppress(Interrupted, BrokenPipeError):
            yolov1_jax.predict(model, Path("in"), "out", formats="json", on_result=on_result)
        return len(json.loads(Path("out/predictions.json").read_bytes()))

    for name in "abc":
        save(f"in/{name}.png", RED)
    assert [listed_after(stop), listed_after(None), listed_after(stop)] == [1, 3, 3]
