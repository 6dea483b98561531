"""From jax2onnx's literal translation to the operators that runtimes have fast kernels for."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import onnx
import onnx_ir as ir
import onnxruntime
from onnx_ir.passes.common import NameFixPass, RemoveUnusedNodesPass


def tidy(proto: onnx.ModelProto) -> onnx.ModelProto:
    """The same function, in standard operators, with constants folded and layout changes gone."""
    model = ir.from_proto(proto)
    for node in list(model.graph):
        if node.op_type in _REWRITES and (nodes := _REWRITES[node.op_type](node)):
            ir.convenience.replace_nodes_and_values(
                model.graph, node, [node], nodes, node.outputs, nodes[-1].outputs
            )
    RemoveUnusedNodesPass()(model)
    NameFixPass()(model)

    with tempfile.TemporaryDirectory() as folder:
        options = onnxruntime.SessionOptions()
        # Higher levels would tie the file to ONNX Runtime and to this processor.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(Path(folder, "tidy.onnx"))
        options.log_severity_level = 3
        content = ir.to_proto(model).SerializeToString()
        onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        tidied = onnx.load(options.optimized_model_filepath)
    del tidied.opset_import[:]  # it lists every domain that the runtime knows
    tidied.opset_import.extend(proto.opset_import)
    return tidied


def _leaky_relu(where: ir.Node) -> list[ir.Node]:
    """Where(x > 0, x, slope * x)."""
    test, scaled = _maker(where, "Greater"), _maker(where, "Mul", 2)
    x = where.inputs[1]
    if not (test and scaled and test.inputs[0] is x and scaled.inputs[1] is x):
        return []
    slope = _scalar(scaled.inputs[0])
    if slope is None or _scalar(test.inputs[1]) != 0:
        return []
    return [ir.node("LeakyRelu", [x], {"alpha": slope})]


def _max_pool(squeeze: ir.Node) -> list[ir.Node]:
    """A window over all four axes of an NHWC array, which is given two more to make it legal."""
    pool = _maker(squeeze, "MaxPool")
    outer = pool and _maker(pool, "Unsqueeze")
    inner = outer and _maker(outer, "Unsqueeze")
    if not (pool and inner):
        return []
    window = {name: list(value.as_ints()) for name, value in pool.attributes.items()}
    planar = {name: [*axes[1:3], *axes[5:7]] for name, axes in window.items()}
    planes = ir.node("Transpose", inner.inputs[:1], {"perm": [0, 3, 1, 2]})
    pooled = ir.node("MaxPool", planes.outputs, planar)
    return [planes, pooled, ir.node("Transpose", pooled.outputs, {"perm": [0, 2, 3, 1]})]


def _convolution(add: ir.Node) -> list[ir.Node]:
    """Transpose(Conv(x, kernel)) + bias."""
    back = _maker(add, "Transpose")
    conv, bias = back and _maker(back, "Conv"), _bias(add)
    if not (back and conv and bias):
        return []
    biased = ir.node("Conv", [*conv.inputs, bias], conv.attributes)
    return [biased, ir.node("Transpose", biased.outputs, back.attributes)]


def _dense(add: ir.Node) -> list[ir.Node]:
    """Einsum(x, kernel) + bias, with or without a Reshape between them."""
    reshape = _maker(add, "Reshape")
    product, bias = _maker(reshape or add, "Einsum"), _bias(add)
    if not (product and bias and product.attributes["equation"].as_string() == "ni,io->no"):
        return []
    gemm = ir.node("Gemm", [*product.inputs, bias])
    return [gemm, ir.node("Reshape", [gemm.outputs[0], reshape.inputs[1]])] if reshape else [gemm]


def _antialiased(resize: ir.Node) -> list[ir.Node]:
    """`jax.image.resize` widens its filter when it shrinks, and jax2onnx leaves that out."""
    before, after = resize.inputs[0], resize.outputs[0]
    assert before and before.shape and after.shape
    if after.shape.numpy() < before.shape.numpy():
        resize.attributes["antialias"] = ir.AttrInt64("antialias", 1)
    return []


_REWRITES: dict[str, Callable[[ir.Node], list[ir.Node]]] = {
    "Where": _leaky_relu,
    "Squeeze": _max_pool,
    "Add": lambda add: _convolution(add) or _dense(add),
    "Resize": _antialiased,
}


def _maker(node: ir.Node, op_type: str, index: int = 0) -> ir.Node | None:
    """The node that makes one of `node`'s inputs, if it is of this type."""
    value = node.inputs[index]
    maker = value.producer() if value else None
    return maker if maker and maker.op_type == op_type else None


def _bias(add: ir.Node) -> ir.Value | None:
    widened = _maker(add, "Unsqueeze", 1)
    bias = widened.inputs[0] if widened else None
    constant = bias.const_value if bias else None
    return bias if constant is not None and len(constant.shape) == 1 else None


def _scalar(value: ir.Value | None) -> float | None:
    constant = value.const_value if value else None
    return constant.numpy().item() if constant is not None and constant.size == 1 else None
