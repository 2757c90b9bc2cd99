"""FactorVAE's estimate of the style's total correlation (Kim and Mnih 2018), by a network that learns beside it."""

import itertools
from collections.abc import Sequence

import keras
import tensorflow as tf

from ivvae_tf.core import replicas
from ivvae_tf.core.latents import Latents
from ivvae_tf.core.schedules import Weight
from ivvae_tf.losses.term import LossTerm, Stream


class Discriminator(keras.layers.Layer):
    """Tells styles from those whose dimensions are shuffled between images. It has its own `optimizer`.

    Its weights do not count as trainable, which keeps the model's optimizer away from them.
    """

    def __init__(self, sizes: Sequence[int], learning_rate: float, seed: int) -> None:
        super().__init__(dtype="float32", name="discriminator")
        for number, (inputs, outputs) in enumerate(itertools.pairwise(sizes)):
            initializer = keras.initializers.GlorotUniform((seed + number) % 2**31)
            self.add_weight((inputs, outputs), initializer, trainable=False, name="kernel")
            self.add_weight((outputs,), "zeros", trainable=False, name="bias")
        self.optimizer = keras.optimizers.Adam(learning_rate, beta_1=0.5, beta_2=0.9, epsilon=1e-8)
        self.optimizer.build(self.weights)
        self.output_shape = (None, sizes[-1])
        self.build((None, sizes[0]))

    def build(self, input_shape: tuple[int | None, int]) -> None:
        """Nothing to do, but `summary` shows the shape only of a layer that was told its input's."""


class DiscriminatedCorrelation(LossTerm):
    """The discriminator's log odds that a style is real estimate log q(z) / Π q(z_j)."""

    gamma: Weight
    sizes: tuple[int, ...]
    learning_rate: float

    def weights(self) -> dict[str, float]:
        return {"discriminated_tc": self.gamma, "discriminator_loss": 0.0}

    def rival(self, latents: Latents, seed: int) -> Discriminator:
        return Discriminator([latents.style_size, *self.sizes, 1], self.learning_rate, seed)

    def __call__(self, stream: Stream) -> dict[str, tf.Tensor]:
        discriminator = stream.rival
        weights = [tf.convert_to_tensor(weight) for weight in discriminator.weights]
        real = stream.share.of(stream.sample.style)
        shuffled = stream.share.of(shuffled_dimensions(stream.sample.style, stream.seed))
        with tf.GradientTape() as tape:
            tape.watch(weights)
            real_log_odds = log_odds(weights, real)
            shuffled_log_odds = log_odds(weights, shuffled)
            losses = (tf.nn.softplus(-real_log_odds) + tf.nn.softplus(shuffled_log_odds)) / 2
            loss = tf.reduce_sum(losses) / tf.cast(stream.share.count, tf.float32)
        if stream.training:
            gradients = tape.gradient(loss, weights)
            # A broken step is reported through the logs, and must not reach the weights.
            is_finite = tf.math.is_finite(replicas.total(tf.linalg.global_norm(gradients)))
            gradients = [tf.where(is_finite, gradient, 0.0) for gradient in gradients]
            discriminator.optimizer.apply(gradients, discriminator.weights)
        return {"discriminated_tc": real_log_odds, "discriminator_loss": losses}


def log_odds(weights: Sequence[tf.Tensor], style: tf.Tensor) -> tf.Tensor:
    """[B], for styles [B, J], from each layer's kernel and bias in turn."""
    outputs = tf.matmul(style, weights[0]) + weights[1]
    for kernel, bias in zip(weights[2::2], weights[3::2], strict=True):
        outputs = tf.matmul(tf.nn.leaky_relu(outputs), kernel) + bias
    return outputs[:, 0]


def shuffled_dimensions(style: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Styles [B, J] with each dimension in a random order of its own: samples of Π q(z_j)."""
    columns = tf.stop_gradient(tf.transpose(style))
    order = tf.argsort(tf.random.stateless_uniform(tf.shape(columns), seed))
    return tf.transpose(tf.gather(columns, order, batch_dims=1))
