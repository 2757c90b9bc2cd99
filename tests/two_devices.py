"""Compares `fit` on two logical devices with one. They have to be made before TensorFlow starts."""

import keras
import numpy as np
import tensorflow as tf
from helpers import assert_same_weights, toy_images

from ivvae_tf import IVVAE, objectives, optimizers
from ivvae_tf.batches import streams
from ivvae_tf.core import replicas
from ivvae_tf.losses.covariance import Covariance
from ivvae_tf.training.devices import Devices
from ivvae_tf.vae import fit_input

(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_visible_devices([], "GPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
images, labels = toy_images(40)
# With all kinds of term that read the whole batch.
terms = [Covariance(off_diagonal=1, diagonal=2, of_samples=True)]
objective = objectives.FactorVAE(discriminator_layers=1, discriminator_units=8)
models, histories = [], []
# These images are too few to be guessed, and guesses have to reach every device.
fit_input.hog_pseudo_labels = lambda settings, images, known: np.int32(np.where(np.arange(40) % 2, labels, -1))[:, None]
for name, count in (("one_device", 1), ("mirrored", 2)):
    strategy = Devices.start(name).strategy
    assert strategy.num_replicas_in_sync == count
    with strategy.scope():
        changes = {"image_shape": (8, 8), "classes": 3, "labelled_elbo_weight": 1, "pseudo_label_threshold": 0.34}
        changes |= {"objective": objective, "loss_terms": terms, "seed": 0}
        models.append(IVVAE.from_preset("mnist", network="paper", labelled_share=0.2, **changes))
        # Adam would hide a gradient of the wrong size.
        models[-1].compile(keras.optimizers.SGD(1e-4))
        (rival,) = models[-1].rivals.values()
        rival.optimizer = keras.optimizers.SGD(0.1)
        rival.optimizer.build(rival.weights)
    # Neither stream divides evenly.
    fitted = models[-1].fit(
        images, np.where(np.arange(40) < 9, labels, -1), 16, 2, validation_data=(images[:15], labels[:15]), verbose=0
    )
    histories.append(fitted.history)
assert np.isfinite(models[1].evaluate(images[:14], labels[:14], 16, verbose=0)).all(), "a last batch of one"
assert_same_weights(*models, tolerance=1e-5)
for count in (1, 7):
    np.testing.assert_allclose(models[1].predict(images[:count], 4, 0), models[0](images[:count]), atol=1e-4)
models[1].temperature = 0.5
assert models[1].weighting.state == {"temperature": 0.5}
for key, values in histories[0].items():
    # Replicas report the sum of their gradients' norms.
    if key != "gradient_norm":
        np.testing.assert_allclose(histories[1][key], values, rtol=1e-3, atol=1e-3, err_msg=key)

# The commands deal out a whole dataset.
ids = np.int32(labels)[:, None]
batches = streams.training_batches(images[..., None], ids, 12, 0.5, 0, lambda: 0, pseudo_labels=ids).dataset
dealt, whole = next(replicas.distributed(batches, strategy)), next(iter(batches))
for own, expected in zip(*((b.images.pixels, b.labelled.labels, b.pseudo_labels) for b in (dealt, whole)), strict=True):
    np.testing.assert_array_equal(np.concatenate(strategy.experimental_local_results(own)), expected)

# Muon's step is not linear in the gradient, so it has to see the sum over the devices.
parts = np.float32(np.random.default_rng(0).normal(size=(2, 128, 128)))
alone, whole = optimizers.muon(10), keras.Variable(np.zeros_like(parts[0]))
with strategy.scope():
    mirrored, shared = optimizers.muon(10), keras.Variable(np.zeros_like(parts[0]))
    mirrored.build([shared])
gradients = strategy.experimental_distribute_values_from_function(
    lambda context: tf.constant(parts[context.replica_id_in_sync_group])
)
step = tf.function(lambda: strategy.run(lambda gradient: mirrored.apply([gradient], [shared]), (gradients,)))
for _ in range(2):
    alone.apply([tf.constant(parts.sum(0))], [whole])
    step()
assert np.abs(whole.numpy()).mean() > 1e-3
np.testing.assert_allclose(shared.numpy(), whole.numpy(), atol=1e-6)
