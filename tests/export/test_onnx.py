import json
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

from tests.export.random_model import blotches, random_model
from tests.inference.colour_model import colour_model
from yolov1_jax.config import Head
from yolov1_jax.core.grid import Grid
from yolov1_jax.data.images import read_square
from yolov1_jax.data.records import Dataset, Record
from yolov1_jax.export.program import Program
from yolov1_jax.inference.detector import Detector
from yolov1_jax.models.network import Architecture

pytest.importorskip("jax2onnx")
onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
to_onnx = pytest.importorskip("yolov1_jax.export.onnx_file").to_onnx

pytestmark = pytest.mark.slow  # jax2onnx takes seconds to load its plugins

WITHOUT_JAX = """
import json, sys
sys.modules["jax"] = sys.modules["yolov1_jax"] = None
import numpy, onnxruntime
session = onnxruntime.InferenceSession("model.onnx")
boxes, scores, labels = session.run(None, {"image": numpy.load("image.npy")})
classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
print(json.dumps([boxes.tolist(), scores.tolist(), [classes[label] for label in labels]]))
"""
GRID = Grid(size=3, classes=4)
FAMILIES = {
    "darknet": Architecture("fast", head=Head(local=8, hidden=16), grid=GRID, image_size=128),
    # Its finest map is larger than the grid, and shrinks onto it.
    "resnet": Architecture("resnet18", 2, Head("dense_projection", 16, 2, hidden=0), GRID, 64),
    "convnext": Architecture("convnext_atto", 3, Head("conv", 16, 1), GRID, 64, sizes="cube"),
    "dinov2": Architecture(
        "dinov2_small",
        4,
        Head("conv", 64, 1),
        Grid(size=2, classes=4, class_per_box=True),
        image_size=56,
        sizes="logit",
        scores="logit",
    ),
}


def assert_best_boxes_are_found(expected, boxes, scores, names, pixels, share):
    """Order is left aside, because a rounding error may swap two scores that are nearly equal."""
    assert len(expected) >= 3
    for box, score, name in zip(expected.boxes[:3], expected.scores, expected.names, strict=False):
        nearest = np.abs(np.array(boxes) - box).max(axis=1).argmin()
        np.testing.assert_allclose(boxes[nearest], box, atol=pixels)
        assert (names[nearest], scores[nearest]) == (name, pytest.approx(score, rel=share))


@pytest.mark.parametrize("family", FAMILIES)
def test_onnx_runtime_alone_gives_the_same_boxes_on_a_wide_image(family, tmp_path):
    model = random_model(FAMILIES[family])
    size = model.architecture.image_size
    # Whole multiples of the input, so that neither side rounds a pixel and the match is close.
    image = blotches(size, size).repeat(4, axis=1)
    content = to_onnx(Program(model, model.threshold))
    onnx.checker.check_model(content, full_check=True)
    assert {node.domain for node in onnx.load_from_string(content).graph.node} == {""}
    (tmp_path / "model.onnx").write_bytes(content)
    np.save(tmp_path / "image.npy", image)
    output = subprocess.check_output([sys.executable, "-c", WITHOUT_JAX], cwd=tmp_path)
    boxes, scores, names = json.loads(output)

    expected = Detector(model)(image)
    assert len(expected) >= 3
    assert names == expected.names
    np.testing.assert_allclose(boxes, expected.boxes, atol=0.01)
    np.testing.assert_allclose(scores, expected.scores, atol=1e-5)


def test_the_resize_is_that_of_read_square():
    model = onnx.load_from_string(to_onnx(Program(colour_model(), 0.3)))
    model.graph.output.add().name = "square"
    session = onnxruntime.InferenceSession(model.SerializeToString())
    for shape in [(32, 32), (1, 1), (20, 63), (64, 65), (67, 127), (601, 70), (33, 1003)]:
        image = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
        square = session.run(["square"], {"image": image})[0][0].transpose(1, 2, 0)
        np.testing.assert_allclose(square, read_square(image, 32)[0], atol=2)  # it rounds


@pytest.mark.parametrize("family", FAMILIES)
def test_int8_stays_close_and_runs_every_convolution_in_integers(family, tmp_path):
    model, image = random_model(FAMILIES[family]), blotches(200, 100)
    nothing = np.zeros(0)
    records = [Record("", blotches(w, 100), w, 100, nothing, nothing, nothing) for w in (200, 90)]
    content = to_onnx(Program(model, model.threshold), Dataset("", (), {"train": records}))
    onnx.checker.check_model(content, full_check=True)
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    boxes, scores, labels = onnxruntime.InferenceSession(content, options).run(
        None, {"image": image}
    )
    names = [model.classes[label] for label in labels]
    assert_best_boxes_are_found(Detector(model)(image), boxes, scores, names, pixels=5, share=0.3)

    operators = [node.op_type for node in onnx.load(tmp_path / "optimised.onnx").graph.node]
    assert not {"Conv", "FusedConv", "Gemm", "FusedGemm"} & set(operators)
    if family == "darknet":
        last = len(operators) - operators[::-1].index("QLinearConv")
        trunk = Counter(operators[operators.index("QLinearConv") : last])
        assert trunk == {"QLinearConv": 8, "NhwcMaxPool": 6, "QLinearLeakyRelu": 7, "Reshape": 1}
