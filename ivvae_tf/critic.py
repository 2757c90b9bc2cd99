"""A small network that guesses the class from the style, so that the encoder can learn to give it no clue.

A batch of B images cannot show more than log B nats, so the estimate of vector independence goes blind
once the style is rich. A critic remembers what earlier batches showed, and does not.
"""

import itertools
import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ivvae_tf.latents import Latents
from ivvae_tf.posterior import Posterior

_UNITS = 128


class Critic(keras.Layer):
    def __init__(self, latents: Latents, seed: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.latents, self.kernels, self.biases = latents, [], []
        generator = np.random.default_rng([seed, 2])
        for inputs, units in itertools.pairwise([latents.style_size, _UNITS, _UNITS, sum(latents.class_sizes)]):
            initializer = keras.initializers.RandomNormal(0, math.sqrt(1 / inputs), int(generator.integers(2**31 - 1)))
            self.kernels.append(self.add_weight((inputs, units), initializer))
            self.biases.append(self.add_weight((units,), "zeros"))
        self.built = True

    def losses_of(self, posterior: Posterior) -> tuple[tf.Tensor, tf.Tensor]:
        """Two losses [B], summed over heads.

        Returns:
            The KL of the class prior from the critic's guess, which trains only the encoder, and the
            cross-entropy of that guess with the encoder's classes, which trains only the critic.
        """
        style = posterior.style(posterior.likeliest_classes).loc
        prior = np.concatenate([head.prior for head in self.latents.heads], dtype=np.float32)
        weights = [tf.convert_to_tensor(weight) for weight in (*self.kernels, *self.biases)]
        clue = prior * (np.log(prior) - self._log_probs(style, [tf.stop_gradient(weight) for weight in weights]))
        classes = tf.stop_gradient(tf.concat(posterior.class_probs, -1))
        return tf.reduce_sum(clue, -1), -tf.reduce_sum(classes * self._log_probs(tf.stop_gradient(style), weights), -1)

    def _log_probs(self, features: tf.Tensor, weights: list[tf.Tensor]) -> tf.Tensor:
        *hidden, last = zip(weights[: len(self.kernels)], weights[len(self.kernels) :], strict=True)
        for kernel, bias in hidden:
            features = tf.nn.leaky_relu(features @ kernel + bias)
        logits = tf.split(features @ last[0] + last[1], self.latents.class_sizes, -1)
        return tf.concat([tf.nn.log_softmax(head) for head in logits], -1)
