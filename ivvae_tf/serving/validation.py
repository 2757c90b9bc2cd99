"""Validates requests inside the graph.

A server may merge many clients' requests into one batch, so a bad value must spoil only its own row. A row's *fault*
is a sentence that says what is wrong with it, or the empty string. A wrong shape concerns every row, and is an error.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import tensorflow as tf

from ivvae_tf.batches.resizing import as_floats

Tensors = dict[str, tf.Tensor]


class Answer(NamedTuple):
    """The `outputs` for N rows, and a string [N] of `faults` for each check that was made of their values."""

    outputs: Tensors
    faults: Sequence[tf.Tensor] = ()


def respond(handler: Callable[[Tensors], Answer], specs: Mapping[str, tf.TensorSpec], request: Tensors) -> Tensors:
    """The response to a request of N rows, where N may be 0. If the handler checks rows, it has the output `fault`."""
    request = _check_shapes(request, specs)
    count = _row_count(request)
    # Many kernels fail on an empty tensor, so an empty batch is given one row, whose answer is dropped.
    answer = handler({key: _pad_if_empty(tensor) for key, tensor in request.items()})
    outputs = {key: tensor[:count] for key, tensor in answer.outputs.items()}
    if not answer.faults:
        return outputs
    faults = [fault[:count] for fault in answer.faults]
    fault = first_fault([*faults, *_non_finite_faults(outputs)])
    fault = _require_an_answered_row(fault)
    response = {key: _blank_faulty_rows(key, tensor, fault) for key, tensor in outputs.items()}
    response["fault"] = fault
    return response


def fault_where(is_faulty: tf.Tensor, message: str | tf.Tensor) -> tf.Tensor:
    """Strings of the shape of `is_faulty`: the message where that is true, and empty elsewhere."""
    return tf.where(is_faulty, message, "")


def first_fault(faults: Sequence[tf.Tensor]) -> tf.Tensor:
    """For each row, the first of its faults that is not empty."""
    first, *others = faults
    for other in others:
        first = tf.where(first == "", other, first)
    return first


def require(tensor: tf.Tensor, condition: tf.Tensor, message: Sequence[str | tf.Tensor]) -> tf.Tensor:
    """The tensor, once the scalar `condition` has held. Otherwise the whole request fails with the message."""
    with tf.control_dependencies([tf.debugging.Assert(condition, list(message), summarize=8)]):
        return tf.identity(tensor)


def _check_shapes(request: Tensors, specs: Mapping[str, tf.TensorSpec]) -> Tensors:
    """A server does not hold requests to the signature's shapes."""
    shaped = {key: _check_shape(key, request[key], spec.shape) for key, spec in specs.items()}
    if len(shaped) == 1:
        return shaped
    counts = tf.stack([tf.shape(tensor)[0] for tensor in shaped.values()])
    are_equal = tf.reduce_all(counts == counts[0])
    message = [f"The inputs {', '.join(shaped)} need equally many rows; received", counts]
    return {key: require(tensor, are_equal, message) for key, tensor in shaped.items()}


def _check_shape(key: str, tensor: tf.Tensor, expected: tf.TensorShape) -> tf.Tensor:
    # `tf.shape` and `tf.rank` would be folded into the signature's constants, and never look at the request.
    received = tf.raw_ops.Shape(input=tensor)
    rank = tf.math.count_nonzero(received >= 0)
    is_right = rank == expected.rank
    if expected.rank > 1:
        is_right &= tf.reduce_all(received[-1:] == expected[-1])

    if key == "images":
        takes = f"This model takes {expected[-1]} channels, as [N, H, W, {expected[-1]}]"
    elif expected.rank > 1:
        takes = f"{key} must have shape [N, {expected[-1]}]"
    else:
        takes = f"{key} must have shape [N]"
    tensor = require(tensor, is_right, [f"{takes}; received", received])

    if key == "images":
        shape = tf.shape(tensor)
        has_pixels = (shape[0] == 0) | (tf.reduce_min(shape) > 0)
        tensor = require(tensor, has_pixels, ["images must have a height and a width of 1 or more; received", shape])
    return tensor


def _row_count(request: Tensors) -> tf.Tensor:
    first_input = next(iter(request.values()))
    return tf.shape(first_input)[0]


def _pad_if_empty(tensor: tf.Tensor) -> tf.Tensor:
    # LiteRT's converter cannot pad bytes.
    if tensor.dtype == tf.uint8:
        tensor = as_floats(tensor)
    shape = tf.shape(tensor)
    missing = tf.maximum(1 - shape, 0)
    paddings = tf.stack([tf.zeros_like(missing), missing], 1)
    padded = tf.pad(tensor, paddings, constant_values="" if tensor.dtype == tf.string else 0)
    # This changes no values. It gives the graph back the sizes that the signature fixes.
    return tf.reshape(padded, [size or shape[axis] + missing[axis] for axis, size in enumerate(tensor.shape)])


def _non_finite_faults(outputs: Tensors) -> list[tf.Tensor]:
    faults = []
    for key, tensor in outputs.items():
        if tensor.dtype.is_floating:
            is_finite = tf.reduce_all(tf.math.is_finite(tensor), list(range(1, tensor.shape.rank)))
            message = f"The output {key} is not finite. Send an input nearer to those that the model was trained on."
            faults.append(fault_where(~is_finite, message))
    return faults


def _require_an_answered_row(fault: tf.Tensor) -> tf.Tensor:
    """If every row is faulty, an error costs nobody an answer, and a client that ignores `fault` still sees it."""
    has_answer = (tf.size(fault) == 0) | tf.reduce_any(fault == "")
    causes = tf.strings.reduce_join(tf.unique(fault).y[:8], separator=" ")
    return require(fault, has_answer, [causes])


def _blank_faulty_rows(key: str, output: tf.Tensor, fault: tf.Tensor) -> tf.Tensor:
    is_answered = tf.reshape(fault == "", [-1] + [1] * (output.shape.rank - 1))
    return tf.where(is_answered, output, tf.constant(_blank_value(key, output.dtype), output.dtype))


def _blank_value(key: str, dtype: tf.DType) -> str | float:
    """A value that no answer has, and that passes no threshold. NaN would make the REST reply invalid JSON."""
    if dtype == tf.string:
        return ""
    if key == "needs_review":
        return True
    if key == "novelty":
        return dtype.max
    if key == "images" or dtype.is_integer:
        return -1
    return 0
