"""Static int8 quantisation of an ONNX detector's network. Decoding and NMS stay in float."""

import math
import tempfile
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime import quantization

from yolov1_jax.backends.blocks import side_by_side
from yolov1_jax.data.crops import on_crops
from yolov1_jax.data.dataset import Dataset
from yolov1_jax.data.images import read_square
from yolov1_jax.errors import UserError
from yolov1_jax.export.int8_weights import balance_channels, compensate_rounding

CALIBRATION_IMAGES = 128
_WEIGHTED = ("Conv", "Gemm")
# Between two convolutions, these would otherwise force a return to float.
_BETWEEN = ("Add", "LeakyRelu", "MaxPool", "Relu", "Reshape", "Resize", "Transpose")
_GROUP = 4  # pixels that the first convolution takes at once


def calibration_inputs(dataset: Dataset, size: int, tile: int) -> list[np.ndarray]:
    """Training images or their tiles, spread over the split, as (1, 3, size, size) floats."""
    if not (records := dataset.splits.get("train")):
        raise UserError(f"{dataset.name} has no train split to calibrate on. Give other --data.")
    records = on_crops(records, tile)
    chosen = records[:: math.ceil(len(records) / CALIBRATION_IMAGES)]
    squares = (read_square(record.image, size)[0] for record in chosen if record.image is not None)
    return [square.transpose(2, 0, 1)[None].astype(np.float32) for square in squares]


def quantise(model: onnx.ModelProto, images: list[np.ndarray], symmetric: bool) -> onnx.ModelProto:
    """The model with QuantizeLinear pairs, whose ranges are those seen on `images`.

    TensorRT needs them signed and `symmetric`, which wastes half of the levels after a ReLU.
    """

    remaining = iter(images)

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(({model.graph.input[0].name: values} for values in remaining), None)

    balance_channels(model, images)
    if not symmetric:
        _group_first_pixels(model.graph)
    for number, node in enumerate(model.graph.node):  # they are chosen by name
        node.name = f"{node.op_type}_{number}"
    with tempfile.TemporaryDirectory() as folder:
        before, after = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        quantization.quant_utils.add_pre_process_metadata(model)  # it is folded already
        onnx.save(model, before)
        quantization.quantize_static(
            before,
            after,
            Reader(),
            op_types_to_quantize=[*_WEIGHTED, *_BETWEEN],
            nodes_to_quantize=_network_nodes(model.graph),
            activation_type=quantization.QuantType["QInt8" if symmetric else "QUInt8"],
            weight_type=quantization.QuantType.QInt8,
            per_channel=True,
            # With all eight bits, sums overflow on x86 processors without VNNI.
            reduce_range=not symmetric,
            extra_options={
                # Box coordinates and residual streams need more than 256 levels.
                "OpTypesToExcludeOutputQuantization": ["Gemm"],
                "ActivationSymmetric": symmetric,
                "QuantizeBias": not symmetric,  # TensorRT takes no int32 there
            },
        )
        quantised = onnx.load(after)
    compensate_rounding(quantised, model, images, limit=127 if symmetric else 64)
    return quantised


def _network_nodes(graph: onnx.GraphProto) -> list[str]:
    """The layers with weights, and the simple nodes that read nothing but convolutions."""
    weights = {tensor.name for tensor in graph.initializer}
    names: list[str] = []
    in_int8: set[str] = set()
    for node in graph.node:
        weighted = node.op_type in _WEIGHTED and node.input[1] in weights
        if weighted or (node.op_type in _BETWEEN and set(node.input) <= in_int8 | weights | {""}):
            names.append(node.name)
            if node.op_type != "Gemm":
                in_int8.update(node.output)
    return names


def _group_first_pixels(graph: onnx.GraphProto) -> None:
    """Treat four pixels of a row as one of 12 channels, if the first layer is Fast YOLO's.

    The int8 kernels are slow on 3 channels. They keep channels last, where this moves no data.
    """
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    place, conv = next(((i, n) for i, n in enumerate(graph.node) if n.op_type == "Conv"), (0, None))
    if not conv or tensors[conv.input[1]].dims[1:] != [3, 3, 3]:
        return
    if helper.get_node_attr_value(conv, "strides") != [1, 1]:
        return
    kernel, bias = (numpy_helper.to_array(tensors[name]) for name in conv.input[1:])
    # Shifted by the padding, the pixels that a group's outputs read lie in two groups.
    wide = np.array(side_by_side(jnp.asarray(kernel.transpose(2, 3, 1, 0)), _GROUP))
    wide = np.pad(wide, ((0, 0), (0, _GROUP - 2), (0, 0), (0, 0)))
    side = graph.input[0].type.tensor_type.shape.dim[-1].dim_value
    constants = {
        "grouped_kernel": wide.reshape(3, 2, 3 * _GROUP, -1).transpose(3, 2, 0, 1),
        "shift_pads": np.array([0, 0, 0, 1, 0, 0, 0, _GROUP - 1], np.int64),
        "grouped_bias": np.tile(bias, _GROUP),
        "grouped_shape": np.array([1, side, -1, 3 * _GROUP], np.int64),
        "spread_shape": np.array([1, side, side, -1], np.int64),
    }
    for name in conv.input[1:]:
        graph.initializer.remove(tensors[name])
    graph.initializer.extend(numpy_helper.from_array(v, name) for name, v in constants.items())
    nodes = [
        helper.make_node("Pad", [conv.input[0], "shift_pads"], ["shifted"]),
        *_reshape_channels_last("shifted", "grouped_shape", "grouped"),
        helper.make_node(
            "Conv",
            ["grouped", "grouped_kernel", "grouped_bias"],
            ["grouped_out"],
            pads=[1, 0] * 2,
            kernel_shape=[3, 2],
            dilations=[1, 1],
            group=1,
        ),
        *_reshape_channels_last("grouped_out", "spread_shape", conv.output[0]),
    ]
    del graph.node[place]
    for node in reversed(nodes):
        graph.node.insert(place, node)


def _reshape_channels_last(source: str, shape: str, result: str) -> list[onnx.NodeProto]:
    return [
        helper.make_node("Transpose", [source], [f"{shape}_in"], perm=[0, 2, 3, 1]),
        helper.make_node("Reshape", [f"{shape}_in", shape], [f"{shape}_out"]),
        helper.make_node("Transpose", [f"{shape}_out"], [result], perm=[0, 3, 1, 2]),
    ]
