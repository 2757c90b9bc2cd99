"""Muon (Jordan et al. 2024) for the hidden layers' kernels, and Adam for every other weight.

A kernel's gradient is dominated by a few directions. Muon steps equally far along all of them, and these small
networks then learn more in a short run.
"""

import math
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

_MOMENTUM = 0.9
_EPSILON = 1e-8
# The root mean square of a kernel's step, in units of the learning rate.
_STEP_SIZE = 0.4
# The first and the last layers are narrower than this, and keep Adam's steps.
_MIN_CONVOLUTION_WIDTH = 30
_MIN_DENSE_WIDTH = 128
# The cost for each weight grows with a matrix's shorter side, so a wide kernel is taken this many rows at a time.
_BLOCK_ROWS = 64
# Five Newton-Schulz iterations of this polynomial take every singular value from 0.003 to 1 to between 0.65 and 1.2.
_POLYNOMIAL = (3.4445, -4.775, 2.0315)
_ITERATIONS = 5


@keras.saving.register_keras_serializable("ivvae_tf")
class Muon(keras.optimizers.Optimizer):
    """`beta_2` is that of the Adam steps. The other arguments are those of every Keras optimizer."""

    def __init__(
        self,
        learning_rate: float | keras.optimizers.schedules.LearningRateSchedule = 0.003,
        beta_2: float = 0.99,
        name: str = "muon",
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, name=name, **kwargs)
        self.beta_2 = beta_2

    def build(self, variables: Sequence[keras.Variable]) -> None:
        if not self.built:
            super().build(variables)
            self._momenta, self._velocities = self.add_optimizer_variables(variables, ["momentum", "velocity"])

    def update_step(self, gradient: tf.Tensor, variable: keras.Variable, learning_rate: tf.Tensor) -> None:
        gradient = tf.convert_to_tensor(gradient)
        index = self._get_variable_index(variable)
        momentum = self._momenta[index]
        velocity = self._velocities[index]
        self.assign_add(momentum, (1 - _MOMENTUM) * (gradient - momentum))
        if _is_hidden_kernel(variable.shape):
            nesterov_momentum = _MOMENTUM * momentum + (1 - _MOMENTUM) * gradient
            step = _STEP_SIZE * orthogonalise(nesterov_momentum)
        else:
            self.assign_add(velocity, (1 - self.beta_2) * (tf.square(gradient) - velocity))
            count = tf.cast(self.iterations + 1, gradient.dtype)
            bias_correction = tf.sqrt(1 - self.beta_2**count) / (1 - _MOMENTUM**count)
            step = bias_correction * momentum / (tf.sqrt(velocity) + _EPSILON)
        self.assign_sub(variable, tf.cast(learning_rate, step.dtype) * step)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "beta_2": self.beta_2}


def _is_hidden_kernel(shape: Sequence[int]) -> bool:
    if len(shape) == 2:
        return min(shape) >= _MIN_DENSE_WIDTH
    return len(shape) > 2 and min(math.prod(shape[:-1]), shape[-1]) >= _MIN_CONVOLUTION_WIDTH


def orthogonalise(kernel: tf.Tensor) -> tf.Tensor:
    """A kernel [..., outputs] with its singular values about equal, and a root mean square of about 1."""
    matrix = tf.reshape(kernel, [-1, kernel.shape[-1]])
    is_tall = matrix.shape[0] > matrix.shape[1]
    wide = tf.transpose(matrix) if is_tall else matrix
    rows, columns = wide.shape
    block_rows = _BLOCK_ROWS if rows % _BLOCK_ROWS == 0 else rows
    blocks = tf.reshape(wide, [-1, block_rows, columns])
    blocks *= tf.math.rsqrt(tf.reduce_sum(tf.square(blocks), [1, 2], keepdims=True) + 1e-20)
    first, third, fifth = _POLYNOMIAL
    for _ in range(_ITERATIONS):
        gram = tf.matmul(blocks, blocks, transpose_b=True)
        blocks = first * blocks + tf.matmul(third * gram + fifth * tf.matmul(gram, gram), blocks)
    wide = math.sqrt(columns) * tf.reshape(blocks, wide.shape)
    return tf.reshape(tf.transpose(wide) if is_tall else wide, kernel.shape)
