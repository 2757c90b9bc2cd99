"""Dynamic-range quantisation of a LiteRT model: int8 weights, and each row of inputs rounded as it arrives.

LiteRT's converter quantises every layer or none, and a few layers cannot bear it.
"""

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

from ivvae_tf.backbones.tokens import FLOAT32_SCOPE

_QUANTISED_OPERATIONS = (schema.BuiltinOperator.FULLY_CONNECTED, schema.BuiltinOperator.CONV_2D)
# Smaller kernels save no time.
_LEAST_WEIGHTS = 1024
_LARGEST_LEVEL = 127


def quantise(content: bytes) -> bytes:
    """A float32 model with int8 kernels in its dense layers and convolutions, except those in a `FLOAT32_SCOPE`."""
    model = flatbuffer_utils.read_model_from_bytearray(bytearray(content))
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
