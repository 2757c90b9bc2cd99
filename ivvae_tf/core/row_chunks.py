"""Computes a function of all pairs of a batch a few rows at a time, so that its memory stays bounded."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

# The pairs in one chunk. The paper's largest batch, 1024 × 1024, is a single one.
MAX_PAIRS = 2**20


def fits(rows: tf.Tensor, columns: tf.Tensor) -> bool:
    """Whether R `rows` against B `columns` are known to be one chunk while the graph is built."""
    if rows.shape[0] is None or columns.shape[0] is None:
        return False
    return rows.shape[0] * columns.shape[0] <= MAX_PAIRS


def apply(
    function: Callable[[Any, tf.Tensor], tf.Tensor], inputs: Any, rows: tf.Tensor, columns: tf.Tensor
) -> tf.Tensor:
    """`function(inputs, rows)`, under XLA. The backward pass computes each chunk again.

    Args:
        function: gives [R, K] for R rows, each independent of the other rows.
        inputs: a nest of the float tensors that need gradients.
        rows: int32 [R].
        columns: any tensor [B] with an entry for each of the things that a row is paired with.
    """
    count = tf.size(rows)
    max_chunk_size = tf.maximum(MAX_PAIRS // tf.size(columns), 1)
    chunks = (count + max_chunk_size - 1) // max_chunk_size

    def split(tensor: tf.Tensor) -> tf.Tensor:
        # Chunks of one size compile once. The padding's results are dropped, and its gradients are zero.
        other_axes = [[0, 0]] * (tensor.shape.rank - 1)
        padded = tf.pad(tensor, [[0, -count % chunks], *other_axes])
        return tf.reshape(padded, [chunks, -1, *tensor.shape[1:]])

    @tf.function(jit_compile=True, autograph=False)
    def forward(flat: list[tf.Tensor], chunk: tf.Tensor) -> tf.Tensor:
        return function(tf.nest.pack_sequence_as(inputs, flat), chunk)

    @tf.function(jit_compile=True, autograph=False)
    def backward(flat: list[tf.Tensor], totals: list[tf.Tensor], piece: tuple[tf.Tensor, tf.Tensor]) -> list[tf.Tensor]:
        chunk, upstream = piece
        with tf.GradientTape() as tape:
            tape.watch(flat)
            values = forward.python_function(flat, chunk)
        parts = tape.gradient(values, flat, upstream, unconnected_gradients="zero")
        return [tf.ensure_shape(total + part, total.shape) for total, part in zip(totals, parts, strict=True)]

    # `tf.recompute_grad` inside a loop fails on tensors that the function captures.
    @tf.custom_gradient
    def chunked(*flat: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], list[tf.Tensor]]]:
        values = tf.map_fn(
            functools.partial(forward, flat), split(rows), fn_output_signature=tf.float32, parallel_iterations=1
        )
        shape = [rows.shape[0], values.shape[-1]]

        def gradients(upstream: tf.Tensor) -> list[tf.Tensor]:
            upstream = tf.ensure_shape(tf.convert_to_tensor(upstream), shape)
            pieces = (split(rows), split(upstream))
            zeros = [tf.zeros_like(tensor) for tensor in flat]
            return tf.foldl(functools.partial(backward, flat), pieces, zeros, parallel_iterations=1)

        return tf.ensure_shape(tf.reshape(values, [-1, shape[1]])[:count], shape), gradients

    return chunked(*tf.nest.flatten(inputs))
