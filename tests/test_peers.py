"""FactorVAE and DIP-VAE against plain NumPy."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import assert_same_weights, new_model, toy_images
from scipy import special

from ivvae_tf import objectives
from ivvae_tf.core import replicas
from ivvae_tf.core.posterior import Posterior, Sample
from ivvae_tf.losses import Stream, discriminator, objective_terms
from ivvae_tf.training import state

SMALL = objectives.FactorVAE(gamma=4, discriminator_layers=2, discriminator_units=32, discriminator_learning_rate=0.003)


def stream_of(mean, log_stddev=0.0, **fields):
    mean = tf.constant(mean, tf.float32)
    whole = Posterior((tf.zeros((len(mean), 2)),), mean, log_stddev + 0 * mean)
    given = {"whole": whole, "share": replicas.share(mean), "sample": Sample((), mean), "seed": tf.constant([0, 0])}
    return Stream(**dict.fromkeys(Stream._fields) | given | fields)


@pytest.mark.parametrize("name", ["dip_vae_i", "dip_vae_ii"])
def test_dip_vae_penalises_the_gap_from_the_covariance_to_the_identity(name):
    generator = np.random.default_rng(0)
    mean, log_stddev = (
        generator.normal(1, 1, (30, 3)) @ generator.normal(size=(3, 3)),
        generator.normal(-1, 0.3, (30, 3)),
    )
    gap = np.cov(mean.T, bias=True) - np.eye(3)
    if name == "dip_vae_ii":
        gap += np.diag(np.exp(2 * log_stddev).mean(0))
    (term,) = objective_terms.terms_for(objectives.get(name, off_diagonal=2, diagonal=7))
    values = term(stream_of(mean, np.float32(log_stddev)))
    found = sum(weight * values[log] for log, weight in term.weights().items())
    np.testing.assert_allclose(found, np.full(30, (np.where(np.eye(3), 7, 2) * gap**2).sum()), rtol=1e-4)


def test_the_discriminator_s_loss_matches_numpy_and_validation_teaches_it_nothing():
    model, style = new_model(objective=SMALL), np.random.default_rng(0).normal(size=(20, 2))
    (term,), (rival,) = model.stream_loss.terms, model.rivals.values()
    weights = rival.get_weights()
    values = term(stream_of(style, rival=rival, training=False))

    def probability(inputs):
        for kernel, bias in zip(weights[:-2:2], weights[1::2], strict=False):
            inputs = np.maximum(inputs @ kernel + bias, 0.2 * (inputs @ kernel + bias))
        return special.expit(inputs @ weights[-2] + weights[-1])[:, 0]

    shuffled = discriminator.shuffled_dimensions(tf.constant(style), tf.constant([0, 0])).numpy()
    np.testing.assert_array_equal(np.sort(shuffled, 0), np.sort(style, 0))
    np.testing.assert_allclose(values["discriminated_tc"], special.logit(probability(style)), atol=1e-5)
    expected = -(np.log(probability(style)) + np.log(1 - probability(shuffled))) / 2
    np.testing.assert_allclose(values["discriminator_loss"], expected, atol=1e-5)
    np.testing.assert_equal(rival.get_weights(), weights)


def test_the_discriminator_finds_a_known_total_correlation():
    model, generator = new_model(objective=SMALL), np.random.default_rng(0)
    (term,), (rival,) = model.stream_loss.terms, model.rivals.values()
    template = stream_of(np.zeros((512, 2)), rival=rival, training=True)
    step = tf.function(lambda style, seed: term(template._replace(sample=Sample((), style), seed=seed)))
    draws = np.float32(generator.multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], (400, 512)))
    estimates = [np.mean(step(style, tf.constant([row, 0]))["discriminated_tc"]) for row, style in enumerate(draws)]
    assert np.mean(estimates[-100:]) == pytest.approx(-np.log(1 - 0.9**2) / 2, abs=0.05)


@pytest.mark.extended
def test_factor_vae_resumes_exactly_from_a_saved_model_and_from_a_checkpoint(tmp_path):
    images = toy_images(40)[0]
    model = new_model(objective=SMALL)
    (rival,) = model.rivals.values()
    first = rival.get_weights()[0]
    logs = {name: values[0] for name, values in model.fit(images, batch_size=20, verbose=0).history.items()}
    expected = logs["kl_style"] + logs["kl_class"] + 4 * logs["discriminated_tc"] - logs["reconstruction"]
    assert logs["loss"] == pytest.approx(expected, rel=1e-5)
    assert int(rival.optimizer.iterations) == 2
    assert not np.array_equal(rival.get_weights()[0], first)

    model.save(tmp_path / "m.keras")
    loaded, checkpoint = keras.models.load_model(tmp_path / "m.keras"), state.read(model)
    for own in (model, loaded):
        own.fit(images, batch_size=20, verbose=0)
    assert_same_weights(model, loaded)
    state.assign(loaded, checkpoint)
    loaded.fit(images, batch_size=20, verbose=0)
    assert_same_weights(model, loaded)
