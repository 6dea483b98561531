import dataclasses
import functools
import json
import subprocess
import sys
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

from tests.export.random_model import blotches, random_model
from tests.inference import colour_model as known
from yolov1_jax import Detector, UserError, nms
from yolov1_jax.config import Head
from yolov1_jax.core.grid import Grid
from yolov1_jax.data.dataset import Dataset, Record
from yolov1_jax.data.images import read_square
from yolov1_jax.export.onnx_file import to_onnx
from yolov1_jax.export.program import Program
from yolov1_jax.models.network import Architecture

GRID = Grid(size=3, classes=4)
FAMILIES = {
    "mobilenet": Architecture(
        "mobilenetv4_small", 2, Head("conv", 16, 1, True), Grid(4, 1, 4), 64, "logit", "logit"
    ),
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
# Those of the files' operators that the table in onnx-tensorrt's docs lists as supported.
TENSORRT = """Abs Add ArgMax Cast Clip Concat Conv DequantizeLinear Div Equal Erf Exp Expand Flatten
GatherND Gemm Greater Identity LeakyRelu MatMul Max MaxPool Min Mul NonMaxSuppression Or Pad Pow
QuantizeLinear ReduceMax ReduceSum Relu Reshape Resize ScatterND Shape Sigmoid Slice Sqrt
Sub TopK Transpose Unsqueeze Where"""
SMALL = random_model(Architecture("mini", 1, Head("conv", 8), Grid(8, 2, 3), 64, "logit", "logit"))
each_runtime = pytest.mark.parametrize("runtime", ["onnxruntime", "openvino"])


@functools.cache
def exported(model, int8=False, **variant):
    nothing = np.zeros(0)
    records = [Record("", blotches(w, 100), w, 100, nothing, nothing, nothing) for w in (200, 90)]
    data = Dataset("", (), {"train": records}) if int8 else None
    content = to_onnx(Program(model, model.threshold), data, **variant)
    onnx.checker.check_model(content, full_check=True)
    return content


def opened(content, runtime="onnxruntime"):
    """A function from the file's one input to its outputs."""
    if runtime == "openvino":
        core = pytest.importorskip("openvino").Core()
        exact = {"INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}
        compiled = core.compile_model(core.read_model(content), "CPU", exact)
        return lambda pixels: compiled(pixels).to_tuple()
    session = onnxruntime.InferenceSession(content)
    return lambda pixels: session.run(None, {session.get_inputs()[0].name: pixels})


def assert_same(expected, boxes, scores, labels):
    assert len(expected) >= 3
    assert labels.tolist() == expected.labels.tolist()
    np.testing.assert_allclose(boxes, expected.boxes, atol=0.01)
    np.testing.assert_allclose(scores, expected.scores, atol=1e-5)


def operators_of(content):
    return Counter(node.op_type for node in onnx.load_from_string(content).graph.node)


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_gives_the_same_boxes_and_stays_close_in_int8(family, tmp_path):
    model = random_model(FAMILIES[family])
    size = model.architecture.image_size
    square = blotches(size, size)
    # Whole multiples of the input, so that neither side rounds a pixel and the match is close.
    wide, detector = square.repeat(4, axis=1), Detector(model)
    expected = detector(wide)
    assert_same(expected, *opened(exported(model))(wide))

    fixed = exported(model, fixed_size=True)
    assert operators_of(fixed).keys() <= set(TENSORRT.split())
    boxes, scores, labels = (x[1] for x in opened(fixed)(np.stack([square[::-1], square])))
    assert_same(detector(square), *(column[labels >= 0] for column in (boxes, scores, labels)))

    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "run.onnx"), 3
    session = onnxruntime.InferenceSession(exported(model, int8=True), options)
    boxes, scores, labels = session.run(None, {"image": wide})
    for one in expected[:3]:  # in any order, because rounding may swap two scores
        nearest = np.abs(boxes - one.box).max(axis=1).argmin()
        np.testing.assert_allclose(boxes[nearest], one.box, atol=size / 12)
        assert (labels[nearest], scores[nearest]) == (one.label, pytest.approx(one.score, rel=0.3))
    operators = [node.op_type for node in onnx.load(tmp_path / "run.onnx").graph.node]
    assert not {"Conv", "FusedConv", "Gemm", "FusedGemm"} & set(operators)
    if family == "darknet":
        last = len(operators) - operators[::-1].index("QLinearConv")
        trunk = Counter(operators[operators.index("QLinearConv") : last])
        assert trunk == {"QLinearConv": 8, "NhwcMaxPool": 6, "QLinearLeakyRelu": 7, "Reshape": 1}
    exported.cache_clear()


@pytest.mark.slow
def test_the_real_time_network_is_only_convolutions_in_one_layout():
    nodes = onnx.load_from_string(exported(random_model(FAMILIES["mobilenet"]))).graph.node
    operators = [node.op_type for node in nodes]
    last = len(operators) - operators[::-1].index("Conv")
    assert set(operators[operators.index("Conv") : last]) == {"Conv", "Relu", "Add", "Resize"}
    assert all(len(node.input) == 3 for node in nodes if node.op_type in ("Conv", "Gemm"))


@each_runtime
def test_suppression_is_that_of_nms(runtime):
    squares = np.stack([blotches(width, 64)[:, :64] for width in (64, 80, 99)])
    all_boxes, all_scores = opened(exported(SMALL, fixed_size=True, nms=False), runtime)(squares)
    best_only = np.where(all_scores == all_scores.max(axis=2, keepdims=True), all_scores, 0)
    boxes, scores, labels = map(np.asarray, nms(all_boxes, best_only, SMALL.threshold, 0.4, 300))
    assert 3 < (labels[0] >= 0).sum() < (best_only[0] > SMALL.threshold).sum()

    padded = opened(exported(SMALL, fixed_size=True), runtime)(squares)
    listed = opened(exported(SMALL), runtime)(squares[0])
    for index, column in enumerate([boxes.clip(0, 64), scores, labels]):
        np.testing.assert_allclose(padded[index], column, atol=1e-4)
        np.testing.assert_allclose(listed[index], column[0][labels[0] >= 0], atol=1e-4)


@each_runtime
def test_any_size_is_resized_as_by_read_square(runtime):
    model = onnx.load_from_string(exported(SMALL))
    model.graph.output.append(onnx.helper.make_tensor_value_info("square", 1, [1, 3, 64, 64]))
    run = opened(model.SerializeToString(), runtime)
    shapes = [(64, 64), (1, 1), (40, 127), (128, 129), (135, 255), (1201, 140), (3024, 4032)]
    for height, width in shapes:
        image = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
        square = run(image)[3][0].transpose(1, 2, 0)
        np.testing.assert_allclose(square, read_square(image, 64)[0], atol=2)  # it rounds


@each_runtime
@pytest.mark.parametrize("int8", [False, True])
def test_known_boxes_in_twelve_megapixels_and_none_in_black(runtime, int8):
    run = opened(exported(known.colour_model(), int8), runtime)
    boxes, scores, labels = run(known.image(known.PURPLE, 4000, 3000))
    np.testing.assert_allclose(boxes / [20, 30, 20, 30], [known.RED_BOX, known.BLUE_BOX], atol=0.5)
    np.testing.assert_allclose(scores, [known.RED_SCORE, known.BLUE_SCORE], atol=0.05)
    assert labels.tolist() == [0, 1]
    assert [column.shape for column in run(known.image((0, 0, 0)))] == [(0, 4), (0,), (0,)]


def test_fixed_size_int8_is_signed_and_symmetric_as_tensorrt_needs():
    content = exported(SMALL, int8=True, fixed_size=True)
    assert operators_of(content).keys() <= set(TENSORRT.split())
    graph = onnx.load_from_string(content).graph
    assert [node.op_type for node in graph.node if "images" in node.input] == ["Cast"]
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    zeros = [constants[node.input[2]] for node in graph.node if node.op_type.endswith("Linear")]
    assert zeros and all(zero.dtype == np.int8 and not zero.any() for zero in zeros)


@pytest.mark.parametrize("fixed_size", [False, True])
def test_a_detector_runs_the_file_with_any_settings(tmp_path, fixed_size):
    (tmp_path / "a.onnx").write_bytes(exported(SMALL, fixed_size=fixed_size))
    ours, reference, image = Detector.load(tmp_path / "a.onnx"), Detector(SMALL), blotches(90, 50)
    assert (ours.classes, ours.threshold) == (SMALL.classes, SMALL.threshold)
    uses = [
        lambda detector: detector(image, iou=0.9),
        lambda detector: detector(image, threshold=reference(image).scores[3:5].mean()),
        lambda detector: next(detector.stream_for_scoring([image])),
        lambda detector: detector(image),
    ]
    for use in uses:
        found = use(ours)
        assert_same(use(reference), found.boxes, found.scores, found.labels)
    assert len({len(use(ours)) for use in uses}) == len(uses)


def test_a_detector_tiles_for_the_file_and_loads_no_jax(tmp_path):
    (tmp_path / "a.onnx").write_bytes(exported(dataclasses.replace(known.colour_model(), tile=100)))
    image = known.image((0, 0, 0), 400, 100)
    image[:, :100] = known.RED
    Image.fromarray(image).save(tmp_path / "a.png")
    program = """import sys
sys.modules["jax"] = sys.modules["onnx"] = None
from yolov1_jax import Detector
print(Detector.load("a.onnx")("a.png").boxes.round().tolist())"""
    output = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path)
    assert [15, 10, 35, 40] in json.loads(output)


def test_files_that_a_detector_cannot_run_are_named(tmp_path):
    foreign = onnx.load_from_string(exported(SMALL))
    del foreign.metadata_props[:]
    contents = {
        "damaged": exported(SMALL)[:5000],
        "another program": foreign.SerializeToString(),
        "without --no-nms": exported(SMALL, fixed_size=True, nms=False),
    }
    with pytest.raises(UserError, match="no such model"):
        Detector.load(tmp_path / "a.onnx")
    for cause, content in contents.items():
        (tmp_path / "a.onnx").write_bytes(content)
        with pytest.raises(UserError, match=rf"a\.onnx.*{cause}"):
            Detector.load(tmp_path / "a.onnx")
