"""The memory of the estimator at batch 4096, and the time of all KL terms over 10,000 images.

python benchmarks/estimator.py
"""

import resource
import time

import numpy as np
import tensorflow as tf

from ivvae_tf import IVVAE, evaluation
from ivvae_tf.core.posterior import Posterior

BATCH = 4096


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


model = IVVAE.from_preset("mnist", "paper")
loss, weights, before = model.stream_loss, model.weights_at(0.0), peak_megabytes()


@tf.function(autograph=False)
def gradients(posterior: Posterior) -> Posterior:
    with tf.GradientTape() as tape:
        tape.watch(posterior)
        sample = posterior.sample(weights["temperature"], tf.constant([0, 0]))
        penalty, _ = loss.penalty(posterior, sample, tf.range(BATCH), tf.ones(BATCH, tf.bool), 50_000, 0.0, weights)
    return tape.gradient(penalty, posterior)


logits, mean, log_stddev = tf.unstack(tf.random.normal((3, BATCH, 10)))
gradients(Posterior((logits,), mean, log_stddev))
print(f"Batch {BATCH}, forward and backward: the peak rose from {before:.0f} MB to {peak_megabytes():.0f} MB.")

start = time.perf_counter()
evaluation.evaluate(model, np.random.default_rng(0).random((10_000, 32, 32)))
print(f"The ELBO and every KL term of 10,000 images: {time.perf_counter() - start:.1f} s.")
