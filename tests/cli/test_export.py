import dataclasses
import json
import os
import sys
from pathlib import Path

import jax
import numpy as np
import onnxruntime
import pytest
from PIL import Image

from tests.inference import colour_model as known
from tests.inference.colour_model import BLUE, PURPLE, RED, image
from yolov1_jax import cli
from yolov1_jax.export import files
from yolov1_jax.runtime import parallel
from yolov1_jax.weights.model_file import save_model


@pytest.fixture
def export(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model(known.colour_model(), "colours")
    return lambda *words: cli.main(["export", "--model", "colours", *words])


def test_stablehlo_takes_any_size_and_carries_its_classes(export):
    assert export("--out", "new/model.stablehlo") == 0
    detector = jax.export.deserialize(Path("new/model.stablehlo").read_bytes())
    for scale in (1, 3):
        found = detector.call(image(PURPLE, 200 * scale, 100 * scale))
        assert found["labels"].tolist() == [0, 1, -1, -1]
        expected = [known.RED_BOX, known.BLUE_BOX]
        np.testing.assert_allclose(found["boxes"][:2] / scale, expected, atol=1e-3)
        np.testing.assert_allclose(found["scores"], [0.9, 0.6, 0, 0], atol=1e-3)
    assert tuple(json.loads(bytes(found["description"]))["classes"]) == known.CLASSES


@pytest.mark.parametrize("words", [[], ["--int8", "--data", "data"]], ids=["float", "int8"])
def test_onnx(export, words):
    os.makedirs("data/train")
    for number in range(4):
        Image.fromarray(image(PURPLE)).save(f"data/train/{number}.png")
        Path(f"data/train/{number}.txt").write_text("0 0.5 0.5 0.2 0.2\n")
    assert export("--format", "onnx", "--out", "model.onnx", "--threshold", "0.7", *words) == 0

    session = onnxruntime.InferenceSession("model.onnx")
    assert (
        tuple(json.loads(session.get_modelmeta().custom_metadata_map["classes"])) == known.CLASSES
    )
    boxes, scores, labels = session.run(None, {"image": image(RED)})
    np.testing.assert_allclose(boxes, [known.RED_BOX], atol=0.5)
    assert (scores.tolist(), labels.tolist()) == ([pytest.approx(0.9, abs=0.01)], [0])
    assert session.run(["boxes"], {"image": image(BLUE)})[0].shape == (0, 4)
    assert (b"QuantizeLinear" in Path("model.onnx").read_bytes()) == bool(words)


def test_only_an_unchanged_export_of_the_same_model_is_replaced(export, capsys, monkeypatch):
    monkeypatch.setattr(files, "to_stablehlo", lambda program: b"%g" % program.threshold)
    out = Path("m.stablehlo")
    assert export("--out", out.name) == 0
    assert export("--out", out.name, "--model", "./colours", "--threshold", "0.5") == 0
    save_model(known.colour_model(), "other")
    assert export("--out", out.name, "--model", "other") == 1
    assert "was made from" in capsys.readouterr().err
    assert out.read_bytes() == b"0.5"
    out.write_bytes(b"edited")
    assert export("--out", out.name) == 1
    assert out.read_bytes() == b"edited"


def test_an_export_joins_no_cluster_and_says_that_it_does_not_tile(export, capsys, monkeypatch):
    monkeypatch.setattr(files, "to_stablehlo", lambda program: b"")
    monkeypatch.setattr(parallel, "start", pytest.fail)
    save_model(dataclasses.replace(known.colour_model(), tile=64), "colours")
    assert export("--out", "m.stablehlo") == 0
    assert "tiles of 64 pixels, and the file itself does not tile" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--out", "."], "is a folder"),
        (["--out", "./colours", "--format", "stablehlo"], "not written by `yolov1 export`"),
        (["--out", "m.stablehlo", "--model", "m.onnx"], "an export already"),
        (["--out", "m.stablehlo", "--no-nms"], "only for ONNX"),
        (["--out", "run/model.safetensors"], "trained weights"),
        (["--out", "m.onnx", "--int8"], "--int8 and --data go together"),
        (["--out", "m.stablehlo", "--int8", "--data", "shapes"], "only for ONNX"),
        (["--out", "m.stablehlo", "--threshold", "50"], "threshold must be from 0 to 1"),
        (["--out", "m.onnx"], "pip install 'yolov1-jax[onnx]'"),
    ],
)
def test_mistakes_write_nothing(export, capsys, monkeypatch, words, message):
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert export(*words) == 1
    assert message in capsys.readouterr().err
    assert os.listdir() == ["colours"]
