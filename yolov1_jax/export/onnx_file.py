"""ONNX: the square detector from jax2onnx, between a resize and a cut to the real detections."""

import json

import jax
import jax2onnx
import numpy as np
import onnx
import onnx.parser

from yolov1_jax.data.records import Dataset
from yolov1_jax.export.onnx_int8 import calibration_inputs, quantise
from yolov1_jax.export.onnx_rewrites import tidy
from yolov1_jax.export.program import Program

OPSET = 20

# The parts whose shapes depend on the image or the result, which JAX cannot express. The loop and
# the Resize after it are `read_square`; "square" goes into the detector, and "all_*" come out.
_FRAME = """
<ir_version: 10, opset_import: ["": {opset}]>
yolov1 (uint8[height, width, 3] image)
    => (float[found, 4] boxes, float[found] scores, int32[found] labels)
<int64[1] first = {{0}}, int64[2] sides = {{2, 3}}, int64[2] size = {{{size}, {size}}},
 int64[4] xyxy = {{1, 0, 1, 0}}, int64[2] no_pads = {{0, 0}}, int64 limit = {{{limit}}},
 float two = {{2}}, int32 padding = {{-1}}>
{{
    planes = Transpose <perm = [2, 0, 1]> (image)
    batch = Unsqueeze (planes, first)
    floats = Cast <to = 1> (batch)
    full_sides = Shape <end = 2> (image)
    longest = ReduceMax <keepdims = 0> (full_sides)
    is_large = GreaterOrEqual (longest, limit)
    shrunk = Loop ("", is_large, floats) <body = halve (
        int64 step, bool going, float[1, 3, ?, ?] before
    ) => (bool still_large, float[1, 3, ?, ?] after) {{
        old = Shape <start = 2> (before)
        is_long = GreaterOrEqual (old, limit)
        old_floats = Cast <to = 1> (old)
        exact_halves = Div (old_floats, two)
        rounded_halves = Round (exact_halves)
        halves = Cast <to = 7> (rounded_halves)
        doubled = Add (halves, halves)
        even = Where (is_long, doubled, old)
        ends = Sub (even, old)
        pads = Concat <axis = 0> (no_pads, ends)
        evened = Pad <mode = "edge"> (before, pads, "", sides)
        new = Where (is_long, halves, old)
        after = Resize <mode = "linear", axes = [2, 3]> (evened, "", "", new)
        new_longest = ReduceMax <keepdims = 0> (new)
        still_large = GreaterOrEqual (new_longest, limit)
    }}>
    square = Resize <mode = "linear", axes = [2, 3]> (shrunk, "", "", size)

    is_real = Greater (all_labels, padding)
    labels = Compress <axis = 0> (all_labels, is_real)
    scores = Compress <axis = 0> (all_scores, is_real)
    fractions = Compress <axis = 0> (all_boxes, is_real)
    corner = Gather (full_sides, xyxy)
    scale = Cast <to = 1> (corner)
    boxes = Mul (fractions, scale)
}}
"""


def to_onnx(program: Program, int8_data: Dataset | None = None) -> bytes:
    """The file's content. With `int8_data`, the network is int8, calibrated on its images."""
    size = program.model.architecture.image_size
    detector = tidy(_convert(program))
    if int8_data:
        detector = quantise(detector, calibration_inputs(int8_data, size))

    model = onnx.parser.parse_model(_FRAME.format(opset=OPSET, size=size, limit=2 * size))
    frame = list(model.graph.node)
    middle = 1 + [node.output[0] for node in frame].index("square")
    del model.graph.node[:]
    model.graph.node.extend([*frame[:middle], *detector.graph.node, *frame[middle:]])
    model.graph.initializer.extend(detector.graph.initializer)
    model.graph.value_info.extend([*detector.graph.input, *detector.graph.output])
    model.producer_name = "yolov1-jax"
    description = program.description()
    onnx.helper.set_model_props(
        model, {key: json.dumps(value, ensure_ascii=False) for key, value in description.items()}
    )
    return model.SerializeToString()


def _convert(program: Program) -> onnx.ModelProto:
    detect_one, size = program.function(), program.model.architecture.image_size
    return jax2onnx.to_onnx(
        lambda planes: tuple(detect_one(planes.transpose(0, 2, 3, 1))),
        [jax.ShapeDtypeStruct((1, 3, size, size), np.float32)],
        opset=OPSET,
        input_names=["square"],
        output_names=["all_boxes", "all_scores", "all_labels"],
    )
