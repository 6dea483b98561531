"""An ONNX graph under construction, for arrays that JAX holds with their channels last."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET, IR_VERSION = 20, 9
_TO_PLANES, _FROM_PLANES = (0, 3, 1, 2), (0, 2, 3, 1)


class Tensor(NamedTuple):
    """A node's output. It remembers that node, so that later ones can fuse with it."""

    name: str
    planar: bool = False  # it holds as (N, C, H, W), which convolutions need, JAX's (N, H, W, C)
    operator: str = ""
    inputs: tuple[Any, ...] = ()
    attributes: Any = None
    shape: tuple[int, ...] = ()  # in JAX, where known


Value: TypeAlias = Tensor | np.ndarray


class Graph:
    def __init__(self, input_name: str) -> None:
        self.input_name = input_name
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._turned: dict[str, Tensor] = {}

    def add(self, operator: str, *inputs: Any, planar: bool = False, **attributes: Any) -> Tensor:
        """Inputs that are not tensors become constants, and None leaves one out."""
        name = f"{operator}_{len(self._nodes)}"
        names = [self._name(value) for value in inputs]
        self._nodes.append(helper.make_node(operator, names, [name], name, **attributes))
        return Tensor(name, planar, operator, inputs, attributes)

    def arranged(self, value: Value, planar: bool) -> Any:
        """In the given layout. It is changed only where needed, and once."""
        order = _TO_PLANES if planar else _FROM_PLANES
        if not isinstance(value, Tensor):
            return value.transpose(order) if planar and value.ndim else value
        if value.planar != planar and value.name not in self._turned:
            self._turned[value.name] = self.add("Transpose", value, planar=planar, perm=order)
        return value if value.planar == planar else self._turned[value.name]

    def model(
        self, input_shape: Sequence[Any], outputs: dict[str, tuple[Value, Sequence[Any]]]
    ) -> onnx.ModelProto:
        """With only the nodes that lead to `outputs`, which are values with their shapes."""
        for name, (value, _) in outputs.items():
            source = self._name(self.arranged(value, planar=False))
            self._nodes.append(helper.make_node("Identity", [source], [name], name))
        graph = helper.make_graph(
            self._nodes,
            "network",
            [_floats(self.input_name, input_shape)],
            [_floats(name, shape) for name, (_, shape) in outputs.items()],
            self._constants,
        )
        versions = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(graph, opset_imports=versions, ir_version=IR_VERSION)
        return onnx.utils.Extractor(model).extract_model([self.input_name], list(outputs))

    def _name(self, value: Any) -> str:
        if value is None or isinstance(value, Tensor):
            return value.name if value else ""
        name = f"constant_{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name


def _floats(name: str, shape: Sequence[Any]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
