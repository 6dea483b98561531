"""A JAX function as ONNX nodes, primitive by primitive, in operators that TensorRT also has.

Where several primitives are one operator with a fast kernel, the last looks back and fuses them.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import onnx
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal

from yolov1_jax.errors import UserError
from yolov1_jax.export.onnx_graph import Graph, Tensor, Value

Rule = Callable[..., Any]  # takes the graph, the equation and its inputs
# A batch of any size is traced as one of this prime size, which no other side is a multiple of.
_ANY_BATCH = 1_000_003


def translate(
    function: Callable[[jax.Array], dict[str, jax.Array]], name: str, size: int, any_batch: bool
) -> onnx.ModelProto:
    """`function` takes float images (N, size, size, 3). The model takes them as planes."""
    images = jax.ShapeDtypeStruct((_ANY_BATCH if any_batch else 1, size, size, 3), np.float32)
    traced, results = jax.make_jaxpr(function, return_shape=True)(images)
    graph, batch = Graph(name), "batch" if any_batch else 1
    values = _evaluate(graph, traced, [Tensor(name, planar=True)])
    outputs: dict[str, Any] = {
        key: (value, (batch, *results[key].shape[1:]))
        for key, value in zip(sorted(results), values, strict=True)
    }
    return graph.model((batch, 3, size, size), outputs)


def _evaluate(graph: Graph, traced: ClosedJaxpr, inputs: Sequence[Value]) -> list[Value]:
    jaxpr, constants = traced.jaxpr, map(np.asarray, traced.consts)
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *inputs], strict=True))

    def read(variable: Any) -> Value:
        is_literal = isinstance(variable, Literal)
        return np.asarray(variable.val, variable.aval.dtype) if is_literal else known[variable]

    for equation in jaxpr.eqns:
        results = _apply(graph, equation, [read(variable) for variable in equation.invars])
        results = results if isinstance(results, list) else [results]
        for variable, value in zip(equation.outvars, results, strict=True):
            shape = variable.aval.shape  # type: ignore[attr-defined]
            known[variable] = value._replace(shape=shape) if isinstance(value, Tensor) else value
    return [read(variable) for variable in jaxpr.outvars]


def _apply(graph: Graph, equation: JaxprEqn, inputs: list[Value]) -> Any:
    name, params = equation.primitive.name, equation.params
    if name in _CALLS:
        return _evaluate(graph, params[_CALLS[name]], inputs)
    if name in ("reshape", "broadcast_in_dim") and _shape(equation) == _shape(equation, 0):
        return inputs[0]
    is_static = all(side % _ANY_BATCH for side in _shape(equation))
    if is_static and not any(isinstance(value, Tensor) for value in inputs):
        return jax.tree.map(np.asarray, equation.primitive.bind(*inputs, **params))
    if name in _KEEPING_LAYOUT:
        planar = any(isinstance(value, Tensor) and value.planar for value in inputs)
        arranged = [graph.arranged(value, planar) for value in inputs]
        return _KEEPING_LAYOUT[name](graph, equation, *arranged)._replace(planar=planar)
    if name in _ON_PLANES:
        return _ON_PLANES[name](graph, equation, graph.arranged(inputs[0], True), *inputs[1:])
    if name not in _OTHERS:
        raise UserError(f"the network uses {name}, which ONNX export lacks. Export StableHLO.")
    return _OTHERS[name](graph, equation, *(graph.arranged(value, False) for value in inputs))


def _shape(equation: JaxprEqn, operand: int | None = None) -> tuple[Any, ...]:
    variable: Any = equation.outvars[0] if operand is None else equation.invars[operand]
    return variable.aval.shape


def _from(value: Any, operator: str) -> bool:
    return isinstance(value, Tensor) and value.operator == operator


def _is_zero(value: Value) -> bool:
    return isinstance(value, np.ndarray) and value.size == 1 and not value.any()


def _direct(operator: str) -> Rule:
    return lambda graph, _, *inputs: graph.add(operator, *inputs)


def _add(graph: Graph, _: JaxprEqn, x: Any, y: Value) -> Tensor:
    """A bias goes into its layer."""
    layer = x.inputs[0] if _from(x, "Reshape") else x
    if (_from(layer, "Conv") and x.planar) or (_from(layer, "Gemm") and not x.planar):
        axis = 1 if x.planar else -1
        features = layer.inputs[1].shape[0 if x.planar else 1]
        is_bias = isinstance(y, np.ndarray) and y.ndim and y.size == y.shape[axis] == features
        if is_bias and len(layer.inputs) == 2:
            biased = graph.add(layer.operator, *layer.inputs, np.ravel(y), **layer.attributes)
            return biased if layer is x else graph.add("Reshape", biased, x.inputs[1])
    return graph.add("Add", x, y)


def _max(graph: Graph, _: JaxprEqn, x: Value, y: Value) -> Tensor:
    return graph.add("Relu", x) if _is_zero(y) else graph.add("Max", x, y)


def _select(graph: Graph, _: JaxprEqn, test: Any, otherwise: Any, then: Value) -> Tensor:
    if _from(test, "Greater") and _from(otherwise, "Mul") and _is_zero(test.inputs[1]):
        slope, scaled = otherwise.inputs
        is_same = len({getattr(x, "name", id(x)) for x in (test.inputs[0], scaled, then)}) == 1
        if is_same and isinstance(slope, np.ndarray) and not slope.ndim:
            return graph.add("LeakyRelu", then, alpha=float(slope))
    return graph.add("Where", test, then, otherwise)


def _power(graph: Graph, equation: JaxprEqn, x: Tensor) -> Tensor:
    exponent = equation.params.get("y", 2)
    return graph.add("Mul", x, x) if exponent == 2 else graph.add("Pow", x, np.float32(exponent))


def _cast(graph: Graph, equation: JaxprEqn, x: Tensor) -> Tensor:
    before, after = equation.invars[0].aval.dtype, equation.params["new_dtype"]  # type: ignore
    kind = onnx.helper.np_dtype_to_tensor_dtype(after)
    return x if before == after else graph.add("Cast", x, to=kind)


def _convolution(graph: Graph, equation: JaxprEqn, x: Tensor, kernel: np.ndarray) -> Tensor:
    params = equation.params
    layout = params["dimension_numbers"]
    if {layout.lhs_spec, layout.out_spec} != {(0, 3, 1, 2)} or max(params["lhs_dilation"]) > 1:
        raise UserError("ONNX export takes only plain convolutions of (N, H, W, C) maps")
    kernel = kernel.transpose(layout.rhs_spec)
    return graph.add(
        "Conv",
        x,
        kernel,
        planar=True,
        kernel_shape=kernel.shape[2:],
        strides=params["window_strides"],
        pads=np.ravel(params["padding"], "F").tolist(),
        dilations=params["rhs_dilation"],
        group=params["feature_group_count"],
    )


def _max_pool(graph: Graph, equation: JaxprEqn, x: Tensor) -> Tensor:
    params = equation.params
    return graph.add(
        "MaxPool",
        x,
        planar=True,
        kernel_shape=params["window_dimensions"][1:3],
        strides=params["window_strides"][1:3],
        pads=np.ravel(params["padding"][1:3], "F").tolist(),
    )


def _reshaped(graph: Graph, x: Value, shape: Sequence[Any]) -> Any:
    if _from(x, "Reshape"):
        x = x.inputs[0]  # type: ignore[union-attr]
    sides = np.array([side if side % _ANY_BATCH else -1 for side in shape], np.int64)
    if not isinstance(x, Tensor):
        return x.reshape(sides)
    return graph.add("Reshape", x, sides)._replace(shape=tuple(shape))


def _transposed(graph: Graph, x: Value, order: Sequence[int]) -> Any:
    if list(order) == sorted(order):
        return x
    return graph.add("Transpose", x, perm=order) if isinstance(x, Tensor) else x.transpose(order)


def _reshape(graph: Graph, equation: JaxprEqn, x: Any) -> Tensor:
    """`repeat` along the rows or columns of planes is a resize, which keeps their layout."""
    before, after = _shape(equation, 0), _shape(equation)
    spaced = x.inputs[0] if _from(x, "Expand") else x
    turned = spaced.inputs[0] if _from(spaced, "Reshape") else None
    planes: Any = turned.inputs[0] if _from(turned, "Transpose") else None  # type: ignore[union-attr]
    for axis in (1, 2) if planes and planes.planar and len(before) == 5 else ():
        head, (side, factor), tail = before[:axis], before[axis : axis + 2], before[axis + 2 :]
        is_repeat = spaced.shape == (*head, side, 1, *tail) and planes.shape == (*head, side, *tail)
        if is_repeat and after == (*head, side * factor, *tail):
            scales = np.where(np.arange(4) == axis + 1, factor, 1).astype(np.float32)
            nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
            resized = graph.add("Resize", planes, None, scales, planar=True, **nearest)
            return planes if factor == 1 else resized
    return _reshaped(graph, x, after)


def _broadcast(graph: Graph, equation: JaxprEqn, x: Value) -> Any:
    shape = _shape(equation)
    own = dict(zip(equation.params["broadcast_dimensions"], _shape(equation, 0), strict=True))
    aligned = tuple(own.get(axis, 1) for axis in range(len(shape)))
    x = _reshaped(graph, x, aligned)
    if aligned == shape:
        return x
    factors = [1 if old == new else new for old, new in zip(aligned, shape, strict=True)]
    if factors[0] != _ANY_BATCH:
        return graph.add("Expand", x, np.array(factors, np.int64))
    batch = graph.add("Shape", Tensor(graph.input_name), end=1)
    others = np.array(factors[1:], np.int64)
    return graph.add("Expand", x, graph.add("Concat", batch, others, axis=0))


def _product(graph: Graph, equation: JaxprEqn, a: Value, b: Value) -> Tensor:
    (summed_a, summed_b), (batch_a, batch_b) = equation.params["dimension_numbers"]

    def matrices(x: Value, operand: int, batch: Any, summed: Any) -> Value:
        shape = _shape(equation, operand)
        free = [axis for axis in range(len(shape)) if axis not in (*batch, *summed)]
        groups = [[axis] for axis in batch] + ([summed, free] if operand else [free, summed])
        x = _transposed(graph, x, [axis for group in groups for axis in group])
        if all(len(group) == 1 for group in groups):
            return x
        return _reshaped(graph, x, [math.prod(shape[axis] for axis in group) for group in groups])

    a, b = matrices(a, 0, batch_a, summed_a), matrices(b, 1, batch_b, summed_b)
    is_layer = isinstance(b, np.ndarray) and b.ndim == 2
    return _reshaped(graph, graph.add("Gemm" if is_layer else "MatMul", a, b), _shape(equation))


def _slice(graph: Graph, equation: JaxprEqn, x: Tensor) -> Tensor:
    params = equation.params
    steps = params["strides"] or [1] * len(_shape(equation))
    changed = np.flatnonzero([a != b for a, b in zip(_shape(equation, 0), _shape(equation))])  # noqa: B905
    columns = params["start_indices"], params["limit_indices"], range(len(steps)), steps
    picked = [np.array([column[axis] for axis in changed], np.int64) for column in columns]
    return graph.add("Slice", x, *picked) if len(changed) else x


def _split(graph: Graph, equation: JaxprEqn, x: Tensor) -> list[Tensor]:
    ends, axis = np.cumsum([0, *equation.params["sizes"]]), [equation.params["axis"]]
    return [graph.add("Slice", x, [a], [b], axis) for a, b in itertools.pairwise(ends)]


def _pad(graph: Graph, equation: JaxprEqn, x: Tensor, value: Value) -> Tensor:
    low, high, between = np.array(equation.params["padding_config"], np.int64).T
    if between.any():
        raise UserError("ONNX export takes no padding between values")
    return graph.add("Pad", x, np.concatenate([low, high]), value)


def _reduction(operator: str) -> Rule:
    return lambda graph, equation, x: graph.add(
        operator, x, np.array(equation.params["axes"], np.int64), keepdims=0
    )


_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
_SAME_NAME = "abs div erf exp log min mul neg pow sqrt sub tanh"
_KEEPING_LAYOUT: dict[str, Rule] = {
    **{name: _direct(name.capitalize()) for name in _SAME_NAME.split()},
    "add": _add,
    "convert_element_type": _cast,
    "gt": _direct("Greater"),
    "integer_pow": _power,
    "logistic": _direct("Sigmoid"),
    "lt": _direct("Less"),
    "max": _max,
    "rsqrt": lambda graph, _, x: graph.add("Div", np.float32(1), graph.add("Sqrt", x)),
    "select_n": _select,
    "square": _power,
    "stop_gradient": lambda _, __, x: x,
}
_ON_PLANES: dict[str, Rule] = {"conv_general_dilated": _convolution, "reduce_window_max": _max_pool}
_OTHERS: dict[str, Rule] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda graph, e, *parts: graph.add("Concat", *parts, axis=e.params["dimension"]),
    "dot_general": _product,
    "pad": _pad,
    "reduce_max": _reduction("ReduceMax"),
    "reduce_sum": _reduction("ReduceSum"),
    "reshape": _reshape,
    "slice": _slice,
    "split": _split,
    "squeeze": lambda graph, equation, x: _reshaped(graph, x, _shape(equation)),
    "transpose": lambda graph, equation, x: _transposed(graph, x, equation.params["permutation"]),
}
