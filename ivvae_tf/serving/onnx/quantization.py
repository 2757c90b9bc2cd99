"""Int8 weights for an ONNX graph, in standard operations.

ONNX Runtime's `quantize_dynamic` gives a whole batch one scale, so an image's answer would depend on the others in its
batch. Here each row of a matrix product has its own.
"""

import math

import numpy as np
import onnx
from onnx import helper, numpy_helper

# Smaller weights, such as a classifier's last layer, would save little and cost accuracy.
_MIN_WEIGHTS = 2**15
_LEVELS = 127
# Bytes are stored unsigned, since products with signed ones overflow on processors without VNNI.
_ZERO_POINT = 128
_MIN_SCALE = 1e-20
# By operation, the axis of its weights' output channels. Each channel has its own scale.
_CHANNEL_AXES = {"MatMul": 1, "Gemm": 1, "Conv": 0, "ConvTranspose": 1}


def quantize_weights(graph: onnx.GraphProto) -> None:
    """Stores large weights as bytes. Matrix products also run in integers, and other operations stay float32."""
    large_weights = {}
    for tensor in graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT and math.prod(tensor.dims) >= _MIN_WEIGHTS:
            large_weights[tensor.name] = tensor

    builder = _Builder(graph)
    for node in graph.node:
        if node.op_type not in _CHANNEL_AXES or node.input[1] not in large_weights:
            builder.nodes.append(node)
            continue
        weights = large_weights[node.input[1]]
        levels, scales = builder.quantized(weights, _CHANNEL_AXES[node.op_type])
        if node.op_type == "MatMul" and len(weights.dims) == 2:
            builder.add_integer_product(node, levels, scales)
        else:
            builder.add_with_restored_weights(node, levels, scales)

    graph.ClearField("node")
    graph.node.extend(builder.nodes)
    _remove_unused_constants(graph)


class _Builder:
    """Collects the graph's new `nodes` in order. Tensors go by their names."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.graph = graph
        self.nodes: list[onnx.NodeProto] = []
        self._quantized: dict[tuple[str, int], tuple[str, str]] = {}
        self._zero_point = self._constant(np.array(_ZERO_POINT, np.uint8))
        self._one = self._constant(np.array(1, np.float32))
        self._levels = self._constant(np.array(_LEVELS, np.float32))
        self._min_scale = self._constant(np.array(_MIN_SCALE, np.float32))

    def quantized(self, weights: onnx.TensorProto, channel_axis: int) -> tuple[str, str]:
        """The weights' bytes and scales. The passes over an image's mirror images share them."""
        key = (weights.name, channel_axis)
        if key not in self._quantized:
            values = numpy_helper.to_array(weights)
            other_axes = tuple(axis for axis in range(values.ndim) if axis != channel_axis)
            scales = np.maximum(np.abs(values).max(other_axes, keepdims=True) / _LEVELS, _MIN_SCALE)
            levels = np.round(values / scales) + _ZERO_POINT
            if other_axes == (0,):
                scales = scales[0]
            self._quantized[key] = (self._constant(levels.astype(np.uint8)), self._constant(scales))
        return self._quantized[key]

    def add_integer_product(self, product: onnx.NodeProto, weight_levels: str, weight_scales: str) -> None:
        rows = product.input[0]
        peaks = self._add("ReduceMax", [self._add("Abs", [rows])], axes=[-1])
        row_scales = self._add("Max", [self._add("Div", [peaks, self._levels]), self._min_scale])
        row_levels = self._add("QuantizeLinear", [self._add("Div", [rows, row_scales]), self._one, self._zero_point])
        sums = self._add("MatMulInteger", [row_levels, weight_levels, self._zero_point, self._zero_point])
        scaled = self._add("Mul", [self._add("Cast", [sums], to=onnx.TensorProto.FLOAT), weight_scales])
        self.nodes.append(helper.make_node("Mul", [scaled, row_scales], product.output))

    def add_with_restored_weights(self, node: onnx.NodeProto, weight_levels: str, weight_scales: str) -> None:
        """A runtime computes these once, as it loads the file. It would run `DequantizeLinear` for every request."""
        levels = self._add("Cast", [weight_levels], to=onnx.TensorProto.FLOAT)
        zero = self._add("Cast", [self._zero_point], to=onnx.TensorProto.FLOAT)
        node.input[1] = self._add("Mul", [self._add("Sub", [levels, zero]), weight_scales])
        self.nodes.append(node)

    def _add(self, operation: str, inputs: list[str], **attributes: int | list[int]) -> str:
        name = f"int8/{operation}_{len(self.nodes)}"
        node = helper.make_node(operation, inputs, [name], name)
        node.attribute.extend(helper.make_attribute(key, value) for key, value in attributes.items())
        self.nodes.append(node)
        return name

    def _constant(self, values: np.ndarray) -> str:
        name = f"int8/constant_{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(values, name))
        return name


def _remove_unused_constants(graph: onnx.GraphProto) -> None:
    used = _used_names(graph)
    kept = [tensor for tensor in graph.initializer if tensor.name in used]
    graph.ClearField("initializer")
    graph.initializer.extend(kept)


def _used_names(graph: onnx.GraphProto) -> set[str]:
    used = {output.name for output in graph.output}
    for node in graph.node:
        used.update(node.input)
        # The branches of a condition may read the outer graph's constants.
        for attribute in node.attribute:
            used |= _used_names(attribute.g)
    return used
