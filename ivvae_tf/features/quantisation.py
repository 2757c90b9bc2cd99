"""Dynamic-range quantisation of a LiteRT model: int8 weights, and each row of inputs rounded as it arrives.

LiteRT's converter quantises every layer or none, and a few layers cannot bear it.
"""

from collections.abc import Mapping

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

from ivvae_tf.backbones.tokens import FLOAT32_SCOPE

_QUANTISED_OPERATIONS = (schema.BuiltinOperator.FULLY_CONNECTED, schema.BuiltinOperator.CONV_2D)
# Smaller kernels save no time.
_LEAST_WEIGHTS = 1024
_LARGEST_LEVEL = 127


def quantise(content: bytes, withheld: Mapping[str, np.ndarray]) -> bytes:
    """A float32 model with int8 kernels in its dense layers and convolutions, except those in a `FLOAT32_SCOPE`.

    The inputs that are named in `withheld` become constants with those values.
    """
    model = flatbuffer_utils.read_model_from_bytearray(bytearray(content))
    _fill_in(model, withheld)
    for graph in model.subgraphs:
        for operation in graph.operators:
            if model.operatorCodes[operation.opcodeIndex].builtinCode not in _QUANTISED_OPERATIONS:
                continue
            kernel = graph.tensors[operation.inputs[1]]
            is_constant = model.buffers[kernel.buffer].data is not None
            is_large = np.prod(kernel.shape) >= _LEAST_WEIGHTS
            is_kept = FLOAT32_SCOPE.encode() in graph.tensors[operation.outputs[0]].name
            if is_constant and is_large and not is_kept and kernel.type == schema.TensorType.FLOAT32:
                _quantise_kernel(kernel, model.buffers[kernel.buffer])
    return bytes(flatbuffer_utils.convert_object_to_bytearray(model))


def _fill_in(model: schema.ModelT, values: Mapping[str, np.ndarray]) -> None:
    graph = model.subgraphs[0]
    remaining_inputs = []
    for index in graph.inputs:
        tensor = graph.tensors[index]
        if tensor.name.decode() not in values:
            remaining_inputs.append(index)
            continue
        buffer = schema.BufferT()
        buffer.data = values[tensor.name.decode()].ravel().view(np.uint8)
        tensor.buffer = len(model.buffers)
        model.buffers.append(buffer)
    graph.inputs = remaining_inputs


def _quantise_kernel(kernel: schema.TensorT, buffer: schema.BufferT) -> None:
    """Each output channel gets a scale of its own."""
    weights = np.frombuffer(buffer.data, np.float32).reshape(kernel.shape[0], -1)
    largest = np.abs(weights).max(1)
    scales = np.where(largest > 1e-30, largest / _LARGEST_LEVEL, 1)
    buffer.data = np.rint(weights / scales[:, None]).astype(np.int8).ravel().view(np.uint8)
    kernel.type = schema.TensorType.INT8
    kernel.quantization = schema.QuantizationParametersT()
    kernel.quantization.scale = scales
    kernel.quantization.zeroPoint = np.zeros(len(scales), np.int64)
