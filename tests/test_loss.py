import numpy as np
import pytest
import tensorflow as tf
from helpers import new_model, toy_images
from scipy import special, stats

from ivvae_tf import objectives
from ivvae_tf.batches.image_batch import ImageBatch
from ivvae_tf.batches.resizing import preprocess
from ivvae_tf.batches.streams import Batch, Labelled
from ivvae_tf.core import row_chunks
from ivvae_tf.losses import likelihoods, pseudo_labels

SEED = tf.constant([0, 0])


class Recorder:
    """A model's networks, noting what the decoder is given."""

    def __init__(self, model):
        self.model, self.posterior, self.propagated, self.classes = model, model.posterior, model.propagated, []
        self.rivals, self.weights_at = model.rivals, model.weights_at

    def explain(self, images, style, classes, training=False):
        self.classes.append(np.concatenate(classes, 1))
        return self.model.explain(images, style, classes)


def batch_of(labels):
    images = preprocess(toy_images(10)[0], (8, 8, 1))
    labelled = Labelled(ImageBatch(images[6:]), tf.constant(labels), tf.constant(10))
    return Batch(ImageBatch(images[:6]), tf.constant(100), labelled)


def test_the_loss_is_equation_21_and_labelled_images_are_decoded_from_their_labels():
    model = new_model(classes={"a": 3, "b": 2}, classification_weight=7, objective="vae")
    batch, networks = batch_of([[0, 1], [2, -1], [-1, -1], [1, 1]]), Recorder(model)
    loss, tallies, _ = model.stream_loss(networks, batch, tf.constant(0.0), SEED, False)
    means = {name: float(total / count) for name, (total, count) in tallies.items()}
    assert float(loss) == pytest.approx(means["unlabelled_loss"] + means["labelled_loss"])
    assert means["unlabelled_loss"] == pytest.approx(means["kl_style"] + means["kl_class"] - means["reconstruction"])
    a, b = (special.log_softmax(logits, 1) for logits in model.posterior(batch.labelled.images).class_logits)
    assert means["classification"] == pytest.approx(-a[[0, 1, 3], [0, 2, 1]].mean() - b[[0, 3], [1, 1]].mean())
    assert [int(tallies[name][1]) for name in ("error_a", "error_b")] == [3, 2]

    unlabelled, labelled = networks.classes
    assert ((unlabelled > 0) & (unlabelled < 1)).all()
    np.testing.assert_array_equal(labelled[[0, 3]], [[1, 0, 0, 0, 1], [0, 1, 0, 0, 1]])
    np.testing.assert_array_equal(labelled[1, :3], [0, 0, 1])
    assert 0 < labelled[1, 3] < 1


@pytest.mark.parametrize(
    ("setting", "log"), [("pseudo_label_weight", "pseudo_label"), ("leakage_weight", "class_in_style")]
)
def test_a_weight_adds_that_many_times_its_term_and_nothing_else(trained, setting, log):
    def means(weight):
        model = new_model(augmentation={"shift": 0.2}, pseudo_label_threshold=0.0, **{setting: weight})
        model.encoder.set_weights(trained.encoder.get_weights())
        _, tallies, _ = model.stream_loss(model, batch_of([[0], [1], [2], [0]]), tf.constant(0.0), SEED, False)
        return {name: float(total / count) for name, (total, count) in tallies.items()}

    without, weighted = means(0), means(5000)
    assert log not in without
    assert abs(5000 * weighted[log]) > 1
    assert weighted["unlabelled_loss"] - without["unlabelled_loss"] == pytest.approx(5000 * weighted[log], abs=0.01)
    assert weighted["labelled_loss"] == pytest.approx(without["labelled_loss"])


def test_likelihoods_match_scipy():
    generator = np.random.default_rng(0)
    logits, pixels = generator.standard_normal((2, 3, 4, 2), np.float32), generator.integers(2, size=(2, 3, 4, 2))
    expected = {
        "bernoulli": stats.bernoulli.logpmf(pixels, special.expit(logits)),
        "gaussian": stats.norm.logpdf(pixels, special.expit(logits), 0.2),
        "linear_gaussian": stats.norm.logpdf(pixels, 0.5 + logits / 4, 0.2),
    }
    for name, densities in expected.items():
        found = likelihoods.LIKELIHOODS[name](tf.constant(logits), 0.2).log_prob(tf.constant(pixels, tf.float32))
        np.testing.assert_allclose(found, densities, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", objectives.OBJECTIVES)
def test_every_objective_has_finite_gradients_that_reach_every_weight(name):
    model = new_model(objective=name)
    tf.config.run_functions_eagerly(True)
    try:
        labelled = batch_of([[0], [1], [2], [0]])
        for batch in (labelled, labelled._replace(labelled=None)):
            with tf.GradientTape() as tape:
                loss, _, _ = model.stream_loss(model, batch, tf.constant(5.0), SEED, True)
            norms = [float(tf.norm(gradient)) for gradient in tape.gradient(loss, model.trainable_weights)]
            assert all(0 < norm < np.inf for norm in norms)
    finally:
        tf.config.run_functions_eagerly(False)


def test_only_confident_images_get_pseudo_labels():
    logits = np.log([[0.95, 0.05], [0.6, 0.4], [0.02, 0.98]], dtype=np.float32)
    np.testing.assert_array_equal(pseudo_labels.targets(logits, (0.5, 0.5), 0.9, 0), [[1, 0], [0, 0], [0, 1]])


def test_balancing_takes_pseudo_labels_from_a_class_that_is_beyond_its_prior():
    logits = np.stack([np.linspace(-2, 8, 100, dtype=np.float32), np.zeros(100, np.float32)], 1)
    plain, even, as_prior = (
        pseudo_labels.targets(logits, prior, 0.8, rounds).numpy().sum(0)
        for prior, rounds in [((0.5, 0.5), 0), ((0.5, 0.5), 20), ((0.8, 0.2), 20)]
    )
    assert plain[0] > 5 * plain[1]
    assert even[0] == pytest.approx(even[1], abs=2)
    assert as_prior[0] > 5 * as_prior[1]


@pytest.mark.parametrize(
    ("settings", "compiled"),
    [
        ({"objective": objectives.JointVAE(warmup_steps=0)}, False),
        ({"conditional_style": True, "estimator": "stratified"}, True),
    ],
)
@pytest.mark.extended
def test_a_batch_taken_in_chunks_has_the_same_loss_and_gradients(settings, compiled, monkeypatch):
    model = new_model(classes={"a": 3, "b": 2}, **settings)
    batch = batch_of([[0, 1], [2, -1], [-1, -1], [1, 1]])
    model.posterior(batch.images)

    def loss_and_gradients():
        with tf.GradientTape() as tape:
            loss, tallies, _ = model.stream_loss(model, batch, tf.constant(0.0), SEED, False)
        return [loss, tallies, tape.gradient(loss, model.trainable_variables)]

    whole = tf.function(loss_and_gradients, jit_compile=compiled, autograph=False)
    expected = whole()
    # Four labelled rows become two chunks of two, and six unlabelled rows six of one.
    monkeypatch.setattr(row_chunks, "MAX_PAIRS", 11)
    chunked = tf.function(lambda: loss_and_gradients(), jit_compile=compiled, autograph=False)
    for found, wanted in zip(tf.nest.flatten(chunked()), tf.nest.flatten(expected), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("count", [1, 3, 7, 10])
def test_chunks_cover_every_row_once_and_stay_within_the_limit(count, monkeypatch):
    monkeypatch.setattr(row_chunks, "MAX_PAIRS", 30)
    values, sizes = tf.range(10.0), []

    def squares(inputs, rows):
        sizes.append(rows.shape[0])
        return tf.gather(inputs, rows)[:, None] ** 2

    with tf.GradientTape() as tape:
        tape.watch(values)
        found = row_chunks.apply(squares, values, tf.range(10 - count, 10), values)
    np.testing.assert_array_equal(found[:, 0], np.arange(10 - count, 10) ** 2)
    gradient = tf.convert_to_tensor(tape.gradient(found, values))
    np.testing.assert_array_equal(gradient, 2 * np.arange(10) * (np.arange(10) >= 10 - count))
    assert max(sizes) <= 3
