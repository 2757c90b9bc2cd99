"""Converts a traced signature to an ONNX graph, with tf2onnx."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import tensorflow as tf
from tf2onnx import optimizer, tf_loader, tfonnx, utils
from tf2onnx.graph import Graph, Node
from tf2onnx.handler import tf_op

from ivvae_tf.core.errors import InputError
from ivvae_tf.serving import saved_model
from ivvae_tf.serving.servable import Servable
from ivvae_tf.serving.signatures import Signature

_SIGNATURE = "serving_default"
_OPSET = 17
# The others are slow, or fail on MobileNetV3, and ONNX Runtime does their work as it loads the file.
_OPTIMIZERS = {
    "constants": optimizer.ConstFoldOptimizer,
    "duplicates": optimizer.MergeDuplicatedNodesOptimizer,
    "identities": optimizer.IdentityOptimizer,
}


def convert(model: Servable, signature: Signature) -> onnx.ModelProto:
    """The graph from `images` to every output but the text, under the signature's names."""
    # Saving inlines the functions that Keras puts around grouped convolutions, which tf2onnx cannot enter.
    with tempfile.TemporaryDirectory() as folder:
        saved_model.save(model, Path(folder), {_SIGNATURE: signature}, inlined=True)
        loaded = tf.saved_model.load(folder)
    function = loaded.signatures[_SIGNATURE]
    input_names = {function.inputs[0].name: "images"}
    output_names = {}
    for key, tensor in zip(sorted(function.structured_outputs), function.outputs, strict=True):
        if tensor.dtype != tf.string:
            output_names[tensor.name] = key

    try:
        with tf.device("CPU"):
            frozen = tf_loader.from_function(function, list(input_names), list(output_names))
        with tf.Graph().as_default() as frozen_graph:
            tf.import_graph_def(frozen, name="")
            graph = tfonnx.process_tf_graph(
                frozen_graph,
                opset=_OPSET,
                input_names=list(input_names),
                output_names=list(output_names),
                tensors_to_rename=input_names | output_names,
            )
        graph = optimizer.optimize_graph(graph, catch_errors=False, optimizers=_OPTIMIZERS)
        converted = graph.make_model(_SIGNATURE)
    # tf2onnx has no error class of its own.
    except Exception as error:
        raise InputError(
            f"The model cannot be converted to ONNX. Replace the operation at fault, or export a SavedModel.\n{error}"
        ) from error
    _name_free_axes(converted.graph)
    return converted


def _name_free_axes(graph: onnx.GraphProto) -> None:
    for axis, name in zip(graph.input[0].type.tensor_type.shape.dim, "NHW", strict=False):
        axis.dim_param = name
    for output in graph.output:
        output.type.tensor_type.shape.dim[0].dim_param = "N"


@tf_op("Erfc")
class _Erfc:
    """GELU uses the complementary error function, which ONNX lacks."""

    @classmethod
    def version_9(cls, graph: Graph, node: Node, **_: object) -> None:
        one = graph.make_const(utils.make_name("one"), np.ones((), np.float32))
        erf = graph.make_node("Erf", node.input)
        node.type = "Sub"
        graph.replace_inputs(node, [one.output[0], erf.output[0]])


@tf_op("BroadcastArgs")
class _BroadcastArgs:
    """The shape to which two shapes broadcast, which TensorFlow Probability asks for."""

    @classmethod
    def version_9(cls, graph: Graph, node: Node, **_: object) -> None:
        first, second = (graph.make_node("Cast", [shape], {"to": onnx.TensorProto.INT64}) for shape in node.input)
        zeros = graph.make_node("ConstantOfShape", first.output)
        expanded = graph.make_node("Expand", [zeros.output[0], second.output[0]])
        shape = graph.make_node("Shape", expanded.output)
        node.type = "Cast"
        node.set_attr("to", graph.get_dtype(node.output[0]))
        graph.replace_inputs(node, shape.output)
