"""Answers an export's requests through TensorFlow's C++ loader with XLA off, as TF Serving does.

python cpp_loader.py EXPORT REQUESTS ANSWERS: both are TFRecords of PredictionLog. It never imports ivvae_tf.
"""

import ctypes
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow_serving.apis import prediction_log_pb2

Pointer = ctypes.c_void_p
library = ctypes.CDLL(str(Path(tf.__file__).with_name("libtensorflow_cc.so.2")))


class Output(ctypes.Structure):
    _fields_ = (("operation", Pointer), ("index", ctypes.c_int))


def call(name, *arguments, returns=Pointer):
    function = getattr(library, name)
    function.restype = returns
    result = function(*arguments)
    return Pointer(result) if returns is Pointer else result


def checked(name, *arguments):
    status = call("TF_NewStatus")
    result = call(name, *arguments, status)
    assert not call("TF_GetCode", status, returns=ctypes.c_int), call("TF_Message", status, returns=ctypes.c_char_p)
    return result


def ports(infos):
    pairs = [info.name.split(":") for info in infos]
    return (Output * len(pairs))(
        *(Output(call("TF_GraphOperationByName", graph, name.encode()), int(index)) for name, index in pairs)
    )


STRING_BYTES = 24


def to_c(proto):
    array = tf.make_ndarray(proto)
    size = ctypes.c_size_t(array.size * STRING_BYTES if array.dtype == object else array.nbytes)
    tensor = call("TF_AllocateTensor", proto.dtype, (ctypes.c_int64 * array.ndim)(*array.shape), array.ndim, size)
    start = call("TF_TensorData", tensor)
    if array.dtype != object:
        ctypes.memmove(start, array.tobytes(), array.nbytes)
        return tensor
    for index, text in enumerate(array):
        place = Pointer(start.value + STRING_BYTES * index)
        call("TF_StringInit", place)
        call("TF_StringCopy", place, text, ctypes.c_size_t(len(text)))
    return tensor


def from_c(tensor):
    dtype, start = tf.as_dtype(call("TF_TensorType", tensor, returns=ctypes.c_int)), call("TF_TensorData", tensor)
    rank = call("TF_NumDims", tensor, returns=ctypes.c_int)
    shape = [call("TF_Dim", tensor, axis, returns=ctypes.c_int64) for axis in range(rank)]
    if dtype == tf.string:
        places = [Pointer(start.value + STRING_BYTES * index) for index in range(shape[0])]
        sizes = [call("TF_StringGetSize", place, returns=ctypes.c_size_t) for place in places]
        texts = map(ctypes.string_at, (call("TF_StringGetDataPointer", place) for place in places), sizes)
        return tf.make_tensor_proto(list(texts))
    content = ctypes.string_at(start, call("TF_TensorByteSize", tensor, returns=ctypes.c_size_t))
    return tf.make_tensor_proto(np.frombuffer(content, dtype.as_numpy_dtype).reshape(shape))


export, requests, answers = sys.argv[1:]
call("_ZN10tensorflow21DisableXlaCompilationEv")
graph, tags = call("TF_NewGraph"), (ctypes.c_char_p * 1)(b"serve")
options = call("TF_NewSessionOptions")
session = checked("TF_LoadSessionFromSavedModel", options, None, export.encode(), tags, 1, graph, None)
saved = saved_model_pb2.SavedModel.FromString(Path(export, "saved_model.pb").read_bytes())
with tf.io.TFRecordWriter(answers) as writer:
    for record in tf.compat.v1.io.tf_record_iterator(requests):
        log = prediction_log_pb2.PredictionLog.FromString(record)
        request = log.predict_log.request
        signature = saved.meta_graphs[0].signature_def[request.model_spec.signature_name]
        given = (Pointer * len(signature.inputs))(*(to_c(request.inputs[key]) for key in signature.inputs))
        results = (Pointer * len(signature.outputs))()
        feeds = ports(signature.inputs.values()), given, len(given)
        fetches = ports(signature.outputs.values()), results, len(results)
        checked("TF_SessionRun", session, None, *feeds, *fetches, None, 0, None)
        for key, result in zip(signature.outputs, results, strict=True):
            log.predict_log.response.outputs[key].CopyFrom(from_c(Pointer(result)))
        writer.write(log.SerializeToString())
assert "ivvae_tf" not in sys.modules
