"""Labels spread between similar outlines, and lead the pseudo-labels."""

import numpy as np
import pytest
from helpers import toy_images
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import make_moons

from ivvae_tf import IVVAE, data
from ivvae_tf.batches.image_batch import ImageBatch
from ivvae_tf.probe.poisson import PoissonGraph
from ivvae_tf.vae import hog_pseudo_labels as module

SETTINGS = IVVAE.from_preset("mnist", image_shape=(8, 8), network="paper").settings


def first_labels(truth, count):
    return np.where(np.arange(len(truth)) < count, truth, -1)


@given(st.integers(0, 999))
def test_one_label_a_class_follows_the_chain_to_where_the_other_label_is_nearer(seed):
    points, truth = make_moons(200, noise=0.02, random_state=seed)
    labels = np.full(200, -1)
    rows = [np.flatnonzero(truth == 0)[0], np.flatnonzero(truth == 1)[0]]
    labels[rows] = 3, 7
    # Far from the origin, angles are distances.
    guesses = PoissonGraph(np.c_[points, np.full(200, 10)]).pseudo_labels(labels)
    assert (guesses >= 0).mean() > 0.9
    np.testing.assert_array_equal(guesses[guesses >= 0], np.array([3, 7])[truth[guesses >= 0]])


def test_images_that_no_chain_reaches_get_no_guess():
    truth = np.arange(300) % 3
    points = np.eye(3)[truth] + np.random.default_rng(0).normal(0, 0.02, (300, 3))
    np.testing.assert_array_equal(
        PoissonGraph(points).pseudo_labels(first_labels(truth, 2)), np.where(truth < 2, truth, -1)
    )


def test_a_few_right_answers_prove_nothing():
    truth = np.arange(300) % 3
    chains = PoissonGraph(np.eye(3)[truth] + np.random.default_rng(0).normal(0, 0.02, (300, 3)))
    assert [chains.is_reliable(first_labels(truth, count)) for count in (3, 6, 30)] == [False, False, True]


@pytest.mark.parametrize("copies", [3, 8, 10])
def test_copies_do_not_vouch_for_each_other(copies):
    generator = np.random.default_rng(0)
    rows = generator.permutation(2400) // copies
    points = generator.normal(size=(2400, 8))[rows] + generator.normal(0, 0.001, (2400, 8))
    assert not PoissonGraph(points).is_reliable(first_labels(generator.integers(3, size=2400)[rows], 600))


def test_digits_are_guessed_by_their_outlines_but_not_a_head_that_outlines_do_not_show():
    train = data.load("mnist_sample").train
    truth = np.stack([train.labels, np.random.default_rng(0).integers(2, size=len(train.labels))], 1)[:2500]
    labels = np.where(np.arange(2500)[:, None] < 200, truth, -1)
    guesses = module.hog_pseudo_labels(SETTINGS, ImageBatch(train.images[:2500]), labels)
    is_new = (guesses[:, 0] >= 0) & (labels[:, 0] < 0)
    assert is_new.sum() > 500
    assert (guesses[is_new, 0] == truth[is_new, 0]).mean() > 0.99
    np.testing.assert_array_equal(guesses[:, 1], labels[:, 1])
    assert module.hog_pseudo_labels(SETTINGS, ImageBatch(train.images[:2500]), labels.copy()) is guesses


def test_of_many_images_a_sample_is_guessed_which_has_the_labelled_ones(monkeypatch):
    monkeypatch.setattr(module, "_MOST_IMAGES", 600)
    images, truth = toy_images(900)
    noisy = images ^ np.random.default_rng(0).integers(64, size=images.shape, dtype=np.uint8)
    guesses = module.hog_pseudo_labels(
        SETTINGS, ImageBatch(np.stack([noisy] * 4, -1)), first_labels(truth, 45)[:, None]
    )[:, 0]
    assert 500 < (guesses >= 0).sum() <= 600
    np.testing.assert_array_equal(guesses[guesses >= 0], truth[guesses >= 0])


@pytest.mark.parametrize(("lead", "confident"), [(0.0, 0.0), (6.0, 0.5)])
def test_fit_takes_the_guesses_as_pseudo_labels_while_the_model_is_unsure(monkeypatch, lead, confident):
    images, truth = toy_images(600)
    half = np.int32(np.where(np.arange(600) % 2, truth, -1))[:, None]
    monkeypatch.setattr(module, "_guessed", lambda *_: half)
    monkeypatch.setattr(module, "_latest", {})
    model = IVVAE.from_preset("mnist", image_shape=(8, 8), classes=3, network="paper", pseudo_label_lead=lead, seed=0)
    model.compile("sgd")
    logs = model.fit(images, first_labels(truth, 9), 21, steps_per_epoch=1, shuffle=False, verbose=0).history
    assert logs["confident"] == [confident]
