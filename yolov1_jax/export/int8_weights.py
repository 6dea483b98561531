"""Two adjustments to convolutions' weights, without which int8 costs a MobileNet several mAP."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import onnx
import onnxruntime
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper, numpy_helper

from yolov1_jax.runtime.prefetch import THREADS

# Scaling a channel of their inputs scales that channel of their output.
_SCALABLE = ("Add", "LeakyRelu", "MaxPool", "Relu", "Resize")
_BALANCE = 0.5  # the share of a channel's excess that moves from activations to weights
_MOST_FAN_IN = 1200  # past this, rounding errors cancel by themselves, and compensating is slow
_PATCHES_PER_IMAGE = 128
_DAMPING = 0.01


def balance_channels(model: onnx.ModelProto, images: Sequence[np.ndarray]) -> None:
    """Even out the ranges of a map's channels, which must share one scale. The function stays.

    The convolutions that write a channel divide it by a factor, and those that read it multiply.
    """
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    streams = _streams(model.graph, constants)
    peaks: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(1, np.float32))
    for maps in _activations(model, [name for names in streams for name in names], images):
        for name, values in maps.items():
            peaks[name] = np.maximum(peaks[name], np.abs(values).max(axis=(0, 2, 3)))

    def scale(name: str, factors: np.ndarray) -> None:
        _assign(constants[name], numpy_helper.to_array(constants[name]) * factors)

    convolutions = [node for node in model.graph.node if node.op_type == "Conv"]
    for names in streams:
        ranges = np.max([peaks[name] for name in names], axis=0)
        if not (typical := np.median(ranges)):
            continue
        factors = np.maximum(ranges / typical, 1) ** _BALANCE
        for node in convolutions:
            if node.output[0] in names:
                scale(node.input[1], 1 / factors[:, None, None, None])
                for bias in node.input[2:]:
                    scale(bias, 1 / factors)
            if node.input[0] in names:
                outputs, fan = constants[node.input[1]].dims[:2]
                by_group = factors.reshape(-1, fan, 1, 1)
                scale(node.input[1], by_group.repeat(outputs // len(by_group), axis=0))


def _streams(graph: onnx.GraphProto, constants: Collection[str]) -> list[set[str]]:
    """The sets of maps that must be scaled together, and that only convolutions write and read."""
    stream_of: dict[str, set[str]] = {}
    blocked: set[str] = set()
    for node in graph.node:
        maps = node.input if node.op_type == "Add" else node.input[:1]
        if node.op_type == "Conv":
            stream_of[node.output[0]] = {node.output[0]}
        elif node.op_type in _SCALABLE and all(name in stream_of for name in maps):
            joined = set(node.output).union(*(stream_of[name] for name in maps))
            stream_of |= dict.fromkeys(joined, joined)
        else:
            blocked.update(node.input)
    return [
        names for name, names in stream_of.items() if name == min(names) and not names & blocked
    ]


def compensate_rounding(
    quantised: onnx.ModelProto, original: onnx.ModelProto, images: Sequence[np.ndarray], limit: int
) -> None:
    """Round the kernels again, within ±`limit`, so that their errors cancel on these images.

    This is the method of GPTQ (Frantar et al., 2022).
    """
    kernels = {tensor.name: tensor for tensor in original.graph.initializer}
    layers = [
        node
        for node in original.graph.node
        if node.op_type == "Conv" and np.prod(kernels[node.input[1]].dims[1:]) <= _MOST_FAN_IN
    ]
    moments: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(1, np.float32))
    rng = np.random.default_rng(0)
    for maps in _activations(original, {node.input[0] for node in layers}, images):
        for node in layers:
            patches = _patches(node, maps[node.input[0]][0], rng)
            moments[node.name] = moments[node.name] + patches @ patches.swapaxes(1, 2)

    constants = {tensor.name: tensor for tensor in quantised.graph.initializer}
    makers = {node.output[0]: node for node in quantised.graph.node}
    dequantisers = {n.name: makers[n.input[1]] for n in makers.values() if n.op_type == "Conv"}
    for node in layers:
        integers, scales = (constants[name] for name in dequantisers[node.name].input[:2])
        kernel = numpy_helper.to_array(kernels[node.input[1]])
        levels = kernel.reshape(len(kernel), -1) / numpy_helper.to_array(scales).reshape(-1, 1)
        _assign(integers, _round(levels, moments[node.name], limit).reshape(kernel.shape))


def _patches(node: onnx.NodeProto, planes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """(groups, fan-in, N): some of what a convolution multiplies its kernel by."""
    sides, steps, pads, groups = (
        helper.get_node_attr_value(node, name)
        for name in ("kernel_shape", "dilations", "pads", "group")
    )
    padded = np.pad(planes, ((0, 0), pads[0::2], pads[1::2]))
    reach = tuple((side - 1) * step + 1 for side, step in zip(sides, steps, strict=True))
    windows = sliding_window_view(padded, reach, (1, 2))[..., :: steps[0], :: steps[1]]
    rows, columns = rng.integers(windows.shape[1:3], size=(_PATCHES_PER_IMAGE, 2)).T
    return np.moveaxis(windows[:, rows, columns], 1, -1).reshape(groups, -1, _PATCHES_PER_IMAGE)


def _round(levels: np.ndarray, moments: np.ndarray, limit: int) -> np.ndarray:
    """Round each input's weights in turn, and let the later ones make up for the error."""
    groups, fan_in, _ = moments.shape
    levels = levels.reshape(groups, -1, fan_in).astype(np.float64)
    energy = np.trace(moments, axis1=1, axis2=2)[:, None, None] / fan_in
    damped = moments + (_DAMPING * energy + 1e-12) * np.eye(fan_in)
    spread = np.linalg.cholesky(np.linalg.inv(damped))
    for index in range(fan_in):
        rounded = levels[..., index].round().clip(-limit, limit)
        shares = spread[:, None, index:, index] / spread[:, None, index, index, None]
        levels[..., index:] -= (levels[..., index] - rounded)[..., None] * shares
    return levels.round()


def _activations(
    model: onnx.ModelProto, names: Collection[str], images: Sequence[np.ndarray]
) -> Iterator[dict[str, np.ndarray]]:
    if not names:
        return
    opened = onnx.ModelProto()
    opened.CopyFrom(model)
    opened.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    content = opened.SerializeToString()
    session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    for image in images:
        values = session.run(list(names), {model.graph.input[0].name: image})
        yield dict(zip(names, values, strict=True))


def _assign(tensor: onnx.TensorProto, values: np.ndarray) -> None:
    kind = helper.tensor_dtype_to_np_dtype(tensor.data_type)
    tensor.CopyFrom(numpy_helper.from_array(values.astype(kind), tensor.name))
