"""An ONNX file: the translated network, between the parts that JAX cannot express."""

import json
import re

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper

from yolov1_jax.data.dataset import Dataset
from yolov1_jax.export.onnx_graph import IR_VERSION, OPSET
from yolov1_jax.export.onnx_int8 import calibration_inputs, quantise
from yolov1_jax.export.onnx_operators import translate
from yolov1_jax.export.program import Program
from yolov1_jax.inference.forward import most_detections
from yolov1_jax.inference.onnx_engine import FORMAT_VERSION, nms_constants

_LONGEST_SIDE = 2**16  # up to which an image is halved as often as it needs
_TOP_K_RANGE = 300, 3840  # enough to score with, and TensorRT's limit

# Each part before the network makes "square". Those after it read "all_boxes" and "all_scores".
_FIXED_SIZE = """
    floats = Cast <to = 1> (images)
    square = Transpose <perm = [0, 3, 1, 2]> (floats)
"""
# `read_square`. Most photos need only to shrink a little. Their three planes can then be resized
# as one matrix, which is the one form that both ONNX Runtime and OpenVINO are quick at.
_ANY_SIZE = """
    bytes = Transpose <perm = [2, 0, 1]> (image)
    planes0 = Cast <to = 1> (bytes)
    image_shape = Shape (image)
    height = Gather (image_shape, first)
    longest = ReduceMax (image_shape)
    is_short = Less (height, side)
    is_large = Greater (longest, twice_side)
    is_unusual = Or (is_short, is_large)
    square = If (is_unusual) <
        then_branch = unusual () => (float[1, 3, ?, ?] unusual_square) {{
            {halvings}
            stretched = Resize <mode = "linear"> (shrunk0, "", "", planes_shape)
            unusual_square = Reshape (stretched, square_shape)
        }},
        else_branch = usual () => (float[1, 3, ?, ?] usual_square) {{
            matrix = Flatten <axis = 2> (planes0)
            stretched_matrix = Resize <mode = "linear"> (matrix, "", "", matrix_shape)
            usual_square = Reshape (stretched_matrix, square_shape)
        }}
    >
"""
# Nested in itself, in place of a Loop, which OpenVINO never leaves when the shapes change.
_HALVE = """
    old{n} = Shape (planes{n})
    longest{n} = ReduceMax (old{n})
    is_large{n} = Greater (longest{n}, twice_side)
    shrunk{n} = If (is_large{n}) <
        then_branch = halve{n} () => (float[3, ?, ?] shrunk{next}) {{
            is_long{n} = GreaterOrEqual (old{n}, twice_side)
            old_floats{n} = Cast <to = 1> (old{n})
            exact_halves{n} = Mul (old_floats{n}, half)
            rounded_halves{n} = Round (exact_halves{n})
            halves{n} = Cast <to = 7> (rounded_halves{n})
            doubled{n} = Add (halves{n}, halves{n})
            even{n} = Where (is_long{n}, doubled{n}, old{n})
            ends{n} = Sub (even{n}, old{n})
            pads{n} = Concat <axis = 0> (no_pads, ends{n})
            evened{n} = Pad <mode = "edge"> (planes{n}, pads{n})
            new{n} = Where (is_long{n}, halves{n}, old{n})
            planes{next} = Resize <mode = "linear"> (evened{n}, "", "", new{n})
            {further}
        }},
        else_branch = leave{n} () => (float[3, ?, ?] left{n}) {{ left{n} = Identity (planes{n}) }}
    >
"""
# A row of "chosen" is an image, a class and a box.
_NMS = """
    by_class = Transpose <perm = [0, 2, 1]> (all_scores)
    best_class = ArgMax <axis = 1> (by_class)
    is_best = Equal (best_class, class_ids)
    counts = Or (is_best, every_class)
    candidates = Where (counts, by_class, zero)
    chosen = NonMaxSuppression (all_boxes, candidates, box_count, iou_threshold, score_threshold)
    chosen_scores = GatherND (candidates, chosen)
"""
_LISTED = """
    chosen_count = Shape (chosen_scores)
    found_count = Min (chosen_count, most)
    scores, order = TopK (chosen_scores, found_count)
    ranked = Gather (chosen, order)
    long_labels = Gather <axis = 1> (ranked, class_column)
    labels = Cast <to = 6> (long_labels)
    box_ids = Gather <axis = 1> (ranked, box_column)
    own_boxes = Squeeze (all_boxes, first)
    fractions = Gather (own_boxes, box_ids)
    clipped = Clip (fractions, zero, one)
    corner = Gather (image_shape, xyxy)
    scale = Cast <to = 1> (corner)
    boxes = Mul (clipped, scale)
"""
_PADDED = """
    zeros = Mul (candidates, zero)
    kept = ScatterND (zeros, chosen, chosen_scores)
    flat = Flatten (kept)
    scores, places = TopK (flat, top_count)
    is_real = Greater (scores, zero)
    long_labels = Div (places, box_count)
    any_labels = Cast <to = 6> (long_labels)
    labels = Where (is_real, any_labels, padding_label)
    class_starts = Mul (long_labels, box_count)
    box_ids = Sub (places, class_starts)
    box_places = Unsqueeze (box_ids, last)
    fractions = GatherND <batch_dims = 1> (all_boxes, box_places)
    clipped = Clip (fractions, zero, one)
    scale = Where (is_real, size, zero)
    scales = Unsqueeze (scale, last)
    boxes = Mul (clipped, scales)
"""
_WITHOUT_NMS = """
    boxes = Mul (all_boxes, size)
    scores = Identity (all_scores)
"""


def to_onnx(
    program: Program, int8_data: Dataset | None = None, fixed_size: bool = False, nms: bool = True
) -> bytes:
    """The file's content.

    Args:
      int8_data: make the network int8, calibrated on these images.
      fixed_size: take a batch of images of the network's size, with operators that TensorRT has.
      nms: if not, which needs `fixed_size`, give every box with its score for every class.
    """
    size = program.model.architecture.image_size
    network = translate(program.candidates(), "square", size, any_batch=fixed_size)
    if int8_data:
        images = calibration_inputs(int8_data, size, program.model.tile)
        network = quantise(network, images, symmetric=fixed_size)

    model = _frame(program, fixed_size, nms)
    frame = list(model.graph.node)
    middle = 1 + [node.output[0] for node in frame].index("square")
    del model.graph.node[:]
    model.graph.node.extend([*frame[:middle], *network.graph.node, *frame[middle:]])
    model.graph.initializer.extend(network.graph.initializer)
    model.graph.value_info.extend([*network.graph.input, *network.graph.output])
    model.producer_name = "yolov1-jax"
    variant = {"yolov1_jax": FORMAT_VERSION, "fixed_size": fixed_size, "nms": nms}
    description = program.description() | variant
    onnx.helper.set_model_props(
        model, {key: json.dumps(value, ensure_ascii=False) for key, value in description.items()}
    )
    return model.SerializeToString()


def _frame(program: Program, fixed_size: bool, nms: bool) -> onnx.ModelProto:
    size, grid = program.model.architecture.image_size, program.model.architecture.grid
    box_count = grid.size**2 * grid.boxes
    top = min(np.clip(box_count, *_TOP_K_RANGE), box_count * grid.classes)
    inputs, before = f"uint8[batch, {size}, {size}, 3] images", _FIXED_SIZE
    if not fixed_size:
        inputs, before = "uint8[height, width, 3] image", _ANY_SIZE.format(halvings=_halvings(size))
    if nms:
        rows, after = (f"batch, {top}", _PADDED) if fixed_size else ("found", _LISTED)
        outputs = f"float[{rows}, 4] boxes, float[{rows}] scores, int32[{rows}] labels"
        body = before + _NMS + after
    else:
        rows = f"batch, {box_count}"
        outputs = f"float[{rows}, 4] boxes, float[{rows}, {grid.classes}] scores"
        body = before + _WITHOUT_NMS
    model = onnx.parser.parse_model(
        f'<ir_version: {IR_VERSION}, opset_import: ["": {OPSET}]>'
        f"yolov1 ({inputs}) => ({outputs}) {{ {body} }}"
    )
    integers = {
        "first": [0],
        "last": [-1],
        "class_column": 1,
        "box_column": 2,
        "xyxy": [1, 0, 1, 0],
        "no_pads": [0, 0, 0],
        "side": size,
        "twice_side": 2 * size,
        "planes_shape": [3, size, size],
        "matrix_shape": [3 * size, size],
        "square_shape": [1, 3, size, size],
        "class_ids": np.arange(grid.classes)[:, None],
        "box_count": [box_count],
        "most": [most_detections(grid, every_class=True)],
        "top_count": [top],
    }
    floats = {"zero": 0, "half": 0.5, "one": 1, "size": size}
    constants: dict[str, np.ndarray] = {
        **{name: np.array(value, np.int64) for name, value in integers.items()},
        **{name: np.array(value, np.float32) for name, value in floats.items()},
        "padding_label": np.array(-1, np.int32),
        **nms_constants(program.settings),
    }
    used = set(re.findall(r"\w+", body))
    model.graph.initializer.extend(
        numpy_helper.from_array(value, name) for name, value in constants.items() if name in used
    )
    return model


def _halvings(size: int, done: int = 0) -> str:
    if 2 * size << done >= _LONGEST_SIDE:
        return f"shrunk{done} = Identity (planes{done})"
    return _HALVE.format(n=done, next=done + 1, further=_halvings(size, done + 1))
