"""The paper's 4×4, stride-2 convolutions, with faster arithmetic for training on a CPU.

TensorFlow's CPU kernel for a strided transposed convolution is several times slower than its forward
convolution. It serves both the decoder's forward pass and the encoder's backward pass, so both go
through `_upsample` instead. The weights and the results are those of the stock layers.
"""

import math
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

KERNEL, STRIDE = 4, 2
# A convolution with fewer filters than fill a vector register takes just as long.
_FILTERS_AT_ONCE = 16
# With so many channels, as a colour image has, the stock gradient of a kernel takes four times as long as it need.
_SLOW_CHANNELS = range(2, 8)


def _downsample(images: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    return tf.nn.conv2d(images, kernel, STRIDE, "SAME")


def _kernel_gradient(large: tf.Tensor, kernel: tf.Tensor, small: tf.Tensor, stride: int = STRIDE) -> tf.Tensor:
    if stride == STRIDE and large.shape[3] in _SLOW_CHANNELS:
        return _kernel_gradient_by_products(large, small)
    return tf.raw_ops.Conv2DBackpropFilter(
        input=large, filter_sizes=kernel.shape, out_backprop=small, strides=[1, stride, stride, 1], padding="SAME"
    )


def _kernel_gradient_by_products(large: tf.Tensor, small: tf.Tensor) -> tf.Tensor:
    """Each quarter of the kernel pairs 2×2 blocks of `large` with `small`, which as rows differ only by an offset."""
    (_, _, width, inputs), outputs = small.shape, large.shape[3]
    rows = tf.reshape(tf.pad(large, [[0, 0], [1, 1], [1, 1], [0, 0]]), [-1, 2, width + 1, 2 * outputs])
    blocks, reach = tf.reshape(tf.transpose(rows, [0, 2, 1, 3]), [-1, 4 * outputs]), width + 2
    small = tf.reshape(tf.pad(small, [[0, 0], [0, 1], [0, 1], [0, 0]]), [-1, inputs])[:-reach]
    quarters = [tf.matmul(blocks[at : at - reach or None], small, transpose_a=True) for at in (0, 1, reach - 1, reach)]
    by_quarter = tf.reshape(tf.stack(quarters), [2, 2, 2, 2, outputs, inputs])
    return tf.reshape(tf.transpose(by_quarter, [0, 2, 1, 3, 4, 5]), [KERNEL, KERNEL, outputs, inputs])


def _upsample(small: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor | None = None, relu: bool = False) -> tf.Tensor:
    """The transpose of `_downsample`: [B, h, w, I] and a [4, 4, O, I] kernel give [B, 2h, 2w, O].

    Each pixel of a 2×2 output block sees its own quarter of the kernel, so 2×2 convolutions compute all four, with
    the bias and the ReLU in the same pass. The blocks lie one pixel off the output's grid.
    """
    _, height, width, inputs = small.shape
    outputs = kernel.shape[2]
    quarters = tf.reverse(tf.reshape(kernel, [2, 2, 2, 2, outputs, inputs]), [0, 2])
    quarters = tf.reshape(tf.transpose(quarters, [0, 2, 5, 1, 3, 4]), [2, 2, inputs, 4 * outputs])

    def convolved(filters: tf.Tensor, row_padding: list[int]) -> tf.Tensor:
        blocks = tf.nn.conv2d(small, filters, 1, [[0, 0], row_padding, [1, 1], [0, 0]])
        if bias is not None:
            blocks = tf.nn.bias_add(blocks, tf.tile(bias, [filters.shape[-1] // outputs]))
        return tf.nn.relu(blocks) if relu else blocks

    if 4 * outputs <= _FILTERS_AT_ONCE:
        upper, lower = tf.split(convolved(quarters, [1, 1]), 2, -1)
        even_and_odd = [lower[:, :-1], upper[:, 1:]]
    else:
        upper, lower = tf.split(quarters, 2, -1)
        even_and_odd = [convolved(lower, [1, 0]), convolved(upper, [0, 1])]
    # The same as `depth_to_space` and a crop, but it copies whole rows.
    rows = tf.concat([tf.reshape(part, [-1, (2 * width + 2) * outputs]) for part in even_and_odd], 1)
    rows = tf.slice(tf.reshape(rows, [-1, (2 * width + 2) * outputs]), [0, outputs], [-1, 2 * width * outputs])
    return tf.reshape(rows, [-1, 2 * height, 2 * width, outputs])


def _bias_gradient(outputs: tf.Tensor) -> tf.Tensor:
    # A matrix product sums over the batch several times faster than the stock kernel.
    rows = tf.reshape(outputs, [-1, math.prod(outputs.shape[1:])])
    sums = tf.cast(tf.matmul(tf.ones([1, tf.shape(rows)[0]], rows.dtype), rows), tf.float32)
    return tf.cast(tf.reduce_sum(tf.reshape(sums, [-1, outputs.shape[-1]]), 0), outputs.dtype)


@tf.custom_gradient
def _convolve(large: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
    def gradients(small: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return _upsample(small, kernel), _kernel_gradient(large, kernel, small)

    return _downsample(large, kernel), gradients


def _convolve_transposed(small: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor, relu: bool) -> tf.Tensor:
    @tf.custom_gradient
    def layer(small: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
        outputs = _upsample(small, kernel, bias, relu)

        def gradients(large: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
            large = tf.ensure_shape(large, outputs.shape)
            large = tf.raw_ops.ReluGrad(gradients=large, features=outputs) if relu else large
            return _downsample(large, kernel), _kernel_gradient(large, kernel, small), _bias_gradient(large)

        return outputs, gradients

    return layer(small, kernel, bias)


@tf.custom_gradient
def _convolve_level(inputs: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
    def gradients(outputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        mirrored = tf.transpose(tf.reverse(kernel, [0, 1]), [0, 1, 3, 2])
        return tf.nn.conv2d(outputs, mirrored, 1, "SAME"), _kernel_gradient(inputs, kernel, outputs, 1)

    return tf.nn.conv2d(inputs, kernel, 1, "SAME"), gradients


@tf.custom_gradient
def _add_bias(features: tf.Tensor, bias: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
    def gradients(outputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return outputs, _bias_gradient(tf.ensure_shape(outputs, features.shape))

    return tf.nn.bias_add(features, bias), gradients


def _apply(layer: keras.Layer, convolve: Callable[..., tf.Tensor], inputs: tf.Tensor) -> tf.Tensor:
    features = convolve(inputs, tf.convert_to_tensor(layer.kernel))
    return layer.activation(_add_bias(features, tf.convert_to_tensor(layer.bias)))


def _on_cpu() -> bool:
    return not tf.config.get_visible_devices("GPU")


def _settings(kernel: int, stride: int, activation: str | None) -> dict[str, Any]:
    shape = {"kernel_size": kernel, "strides": stride, "padding": "same", "data_format": "channels_last"}
    return shape | {"activation": activation}


@keras.saving.register_keras_serializable("ivvae_tf")
class Level(keras.layers.Conv2D):
    """A 3×3 convolution that keeps the height and width."""

    def __init__(self, filters: int, **kwargs: Any) -> None:
        super().__init__(filters, **kwargs | _settings(3, 1, "relu"))

    def call(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        if not (training and _on_cpu()):
            return super().call(inputs)
        return _apply(self, _convolve_level, inputs)


@keras.saving.register_keras_serializable("ivvae_tf")
class Down(keras.layers.Conv2D):
    """Halves the height and width, rounding up."""

    def __init__(self, filters: int, **kwargs: Any) -> None:
        super().__init__(filters, **kwargs | _settings(KERNEL, STRIDE, "relu"))

    def call(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        # Odd sizes are padded in another way than `_upsample` assumes.
        if not (training and _on_cpu()) or inputs.shape[1] % 2 or inputs.shape[2] % 2:
            return super().call(inputs)
        return _apply(self, _convolve, inputs)


@keras.saving.register_keras_serializable("ivvae_tf")
class Up(keras.layers.Conv2DTranspose):
    """Doubles the height and width."""

    def __init__(self, filters: int, activation: str | None, **kwargs: Any) -> None:
        super().__init__(filters, **kwargs | _settings(KERNEL, STRIDE, activation))

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        if not _on_cpu():
            return super().call(inputs)
        kernel, bias = tf.convert_to_tensor(self.kernel), tf.convert_to_tensor(self.bias)
        relu = self.activation is keras.activations.relu
        outputs = _convolve_transposed(inputs, kernel, bias, relu)
        return outputs if relu else self.activation(outputs)
