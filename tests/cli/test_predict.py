import csv
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from tests.inference import colour_model as known
from tests.inference.colour_model import BLUE, PURPLE, RED, image
from yolov1_jax import cli
from yolov1_jax.backends import Backend
from yolov1_jax.data.load import load_dataset
from yolov1_jax.weights.model_file import save_model

RED_NAME, BLUE_NAME, _ = known.CLASSES
OPEN_VIDEO = cv2.VideoCapture


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "colours.safetensors"
    save_model(known.colour_model(), path)
    return str(path)


@pytest.fixture
def predict(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *words: cli.main(["predict", "--model", model, *words])


def save(path, colour):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image(colour)).save(path)


def save_video(path, colours):
    writer = cv2.VideoWriter(path, cv2.VideoWriter.fourcc(*"MJPG"), 10, (200, 100))
    for colour in colours:
        writer.write(image(colour[::-1]))
    writer.release()


def frames_of(path):
    capture, frames = OPEN_VIDEO(path), []
    while (read := capture.read())[0]:
        frames.append(read[1][..., ::-1])
    return frames


def printed(capsys):
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


def names(line):
    return [found["label"] for found in line["detections"]]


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
    drawn = np.asarray(Image.open("out/照片.png"))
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
    assert predict("*.png", "--out", "../out", "--no-pictures", *formats) == 0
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


@pytest.mark.parametrize("labels", ["coco", "yolo"])
def test_predicted_labels_load_as_a_dataset(predict, labels):
    for number in range(3):
        save(f"data/images/{number}.png", BLUE)
    assert predict("data/images", "--out", "data", "--no-pictures", "--format", labels) == 0
    dataset = load_dataset("data")
    record = dataset.splits["train"][0]
    assert [dataset.classes[label] for label in record.labels] == [BLUE_NAME]
    np.testing.assert_allclose(record.boxes * [200, 100, 200, 100], [known.BLUE_BOX], atol=0.01)


def test_equal_names_give_separate_outputs(predict):
    colours = {"a/1.jpg": RED, "a/1.png": BLUE, "b/1.jpg": PURPLE}
    for path, colour in colours.items():
        save(path, colour)
    assert predict("a", "b/1.jpg", "--out", "out", "--format", "yolo") == 0
    for name, colour in zip(["a/1.jpg", "a/1-2.png", "b/1.jpg"], colours.values(), strict=True):
        np.testing.assert_allclose(Image.open(f"out/{name}").getpixel((5, 95)), colour, atol=5)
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


def test_only_earlier_predictions_are_replaced(predict, capsys):
    save("in/a.png", RED)
    save("other/a.png", BLUE)
    Path("data/labels").mkdir(parents=True)
    Path("data/labels/a.txt").write_text("0 0.5 0.5 1 1\n")
    os.symlink("in", "link")
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    for out, cause in {"in": "input", "link": "input", "other": "not an", "data": "not an"}.items():
        assert predict("in", "--out", out, "--format", "yolo") == 1
        assert cause in capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == before

    for _ in range(2):  # the second run neither refuses nor reads the first one's images
        assert predict("in", "--out", "in/out", "--json") == 0
        assert [line["image"] for line in printed(capsys)] == ["in/a.png"]
    assert predict("in/out/a.png", "--out", "in/out") == 1


@pytest.mark.parametrize("name", ["视频", os.fsdecode(b"\xb5\xb5")], ids=["utf-8", "gbk"])
def test_video(predict, capsys, name):
    save_video("clip.avi", [RED, BLUE, RED])
    os.rename("clip.avi", f"{name}.avi")
    assert predict(".", "--out", "out", "--json", "--format", "yolo,json") == 0
    lines = printed(capsys)
    assert [(line["frame"], *names(line)) for line in lines] == list(
        enumerate([RED_NAME, BLUE_NAME, RED_NAME])
    )
    assert json.loads(Path("out/predictions.json").read_bytes()) == lines
    assert Path(f"out/labels/{name}.mp4/000001.txt").read_text().startswith("1 ")
    os.rename(f"out/{name}.mp4", "drawn.mp4")
    corners = [frame[95, 5] for frame in frames_of("drawn.mp4")]
    np.testing.assert_allclose(corners, [RED, BLUE, RED], atol=20)
    assert cv2.VideoCapture("drawn.mp4").get(cv2.CAP_PROP_FPS) == 10


def test_a_cut_video_is_reported(predict, capsys):
    save_video("clip.avi", [RED] * 40)
    os.truncate("clip.avi", os.path.getsize("clip.avi") * 2 // 3)
    assert predict("clip.avi") == 1
    assert "of 40 frames can be read" in capsys.readouterr().err


class FakeCamera:
    """Gives red frames, and calls `on_read` with each one's number first."""

    def __init__(self, on_read):
        self.on_read, self.reads, self.released = on_read, 0, False

    def read(self):
        works = self.on_read(self.reads)
        self.reads += 1
        return works, image(RED[::-1])

    def get(self, _):
        return 0

    def set(self, *_):
        return False

    def release(self):
        self.released = True


@pytest.mark.parametrize("presses", [1, 2])
def test_a_camera_answers_each_frame_and_stops_whole(predict, capsys, monkeypatch, presses):
    lines = []

    def on_read(number):
        lines.extend(printed(capsys))
        assert len(lines) == number
        for _ in range(presses if number == 5 else 0):
            signal.raise_signal(signal.SIGINT)
        return True

    camera = FakeCamera(on_read)
    monkeypatch.setattr(cv2, "VideoCapture", {0: camera}.__getitem__)
    monkeypatch.setattr(Backend, "images_per_call", 16)
    assert predict("0", "--json", "--out", "out", "--format", "json,coco") == 130
    assert camera.released
    assert [names(line) for line in lines] == [[RED_NAME]] * 5
    assert json.loads(Path("out/predictions.json").read_bytes()) == lines
    assert len(json.loads(Path("out/coco.json").read_bytes())["annotations"]) == 5
    if presses == 1:
        assert len(frames_of("out/camera-0.mp4")) == 5


def test_a_missing_camera_is_reported(predict, capsys, monkeypatch):
    monkeypatch.setattr(cv2, "VideoCapture", lambda _: FakeCamera(lambda _: False))
    assert predict("camera:2") == 1
    assert "camera:2: the camera gives no frames" in capsys.readouterr().err


def test_predict_imports_nothing_for_training_or_reports():
    code = "import sys, yolov1_jax.cli.predict; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "yolov1_jax.inference.detector" in loaded
    heavy = {"yolov1_jax.training", "tensorflow_datasets", "orbax", "optax", "matplotlib", "grain"}
    assert not loaded & heavy
