"""Labels spread between similar outlines, and lead the pseudo-labels."""

import numpy as np
import pytest
from helpers import toy_images
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import make_moons

from ivvae_tf import IVVAE, data, presets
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


def blobs(sizes):
    """A graph of clusters that just touch, and each point's cluster."""
    truth = np.repeat(np.arange(len(sizes)), sizes)
    points = np.eye(len(sizes))[truth] + np.random.default_rng(0).normal(0, 0.2, (len(truth), len(sizes)))
    return PoissonGraph(points), truth


def labels_of_each_class(truth, count):
    labels = np.full_like(truth, -1)
    for class_id in np.unique(truth):
        labels[np.flatnonzero(truth == class_id)[:count]] = class_id
    return labels


def test_even_clusters_are_named_by_one_label_each_even_if_one_lies_in_another_cluster():
    graph, truth = blobs([300] * 5)
    labels = labels_of_each_class(truth, 1)
    assert np.mean(graph.cluster_labels(labels) == truth) > 0.97
    labels[0] = -1
    labels[450] = 0
    guesses = graph.cluster_labels(labels)
    # Two labels in one cluster cannot say which of them is at home there, but the other classes stay right.
    assert np.mean(guesses[600:] == truth[600:]) > 0.97
    assert sorted([np.median(guesses[:300]), np.median(guesses[300:600])]) == [0, 1]


def test_uneven_clusters_are_refused():
    graph, truth = blobs([150, 300, 600])
    assert graph.cluster_labels(labels_of_each_class(truth, 1)) is None


def test_clusters_that_the_labels_contradict_are_refused():
    graph, truth = blobs([300] * 3)
    labels = labels_of_each_class(truth, 10)
    labels[[0, 1, 300, 301, 600, 601]] = 1, 1, 2, 2, 0, 0
    assert graph.cluster_labels(labels) is None


def test_the_labels_of_one_class_name_no_clusters():
    graph, truth = blobs([300] * 3)
    assert graph.cluster_labels(first_labels(truth, 5)) is None


def test_a_cloud_without_clusters_is_refused():
    graph = PoissonGraph(np.random.default_rng(0).normal(size=(900, 16)))
    assert graph.cluster_labels(first_labels(np.arange(900), 3)) is None


def test_one_label_a_digit_is_enough_only_for_clusters():
    train = data.load("mnist_sample").train
    labels = labels_of_each_class(train.labels, 1)[:, None]
    images = ImageBatch(train.images)
    guesses = module.hog_pseudo_labels(SETTINGS, images, labels)[:, 0]
    is_guessed = guesses >= 0
    assert is_guessed.mean() > 0.4
    assert (guesses == train.labels)[is_guessed].mean() > 0.99
    assert module.hog_pseudo_labels(SETTINGS.changed(pseudo_label_clusters=False), images, labels) is None


@pytest.mark.parametrize("preset", presets.names())
def test_only_the_preset_of_all_digits_takes_clusters_for_classes(preset):
    assert presets.load(preset, "tuned")["model"]["pseudo_label_clusters"] == (preset == "mnist")


@pytest.mark.parametrize("by_clusters", [False, True])
def test_digits_are_guessed_by_their_outlines_but_not_a_head_that_outlines_do_not_show(by_clusters):
    settings = SETTINGS.changed(pseudo_label_clusters=by_clusters)
    train = data.load("mnist_sample").train
    truth = np.stack([train.labels, np.random.default_rng(0).integers(2, size=len(train.labels))], 1)[:2500]
    labels = np.where(np.arange(2500)[:, None] < 200, truth, -1)
    guesses = module.hog_pseudo_labels(settings, ImageBatch(train.images[:2500]), labels)
    is_new = (guesses[:, 0] >= 0) & (labels[:, 0] < 0)
    assert is_new.sum() > 500
    assert (guesses[is_new, 0] == truth[is_new, 0]).mean() > 0.99
    np.testing.assert_array_equal(guesses[:, 1], labels[:, 1])
    assert module.hog_pseudo_labels(settings, ImageBatch(train.images[:2500]), labels.copy()) is guesses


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
@pytest.mark.extended
def test_fit_takes_the_guesses_as_pseudo_labels_while_the_model_is_unsure(monkeypatch, lead, confident):
    images, truth = toy_images(600)
    half = np.int32(np.where(np.arange(600) % 2, truth, -1))[:, None]
    monkeypatch.setattr(module, "_guessed", lambda *_: half)
    monkeypatch.setattr(module, "_latest", {})
    model = IVVAE.from_preset("mnist", image_shape=(8, 8), classes=3, network="paper", pseudo_label_lead=lead, seed=0)
    model.compile("sgd")
    logs = model.fit(images, first_labels(truth, 9), 21, steps_per_epoch=1, shuffle=False, verbose=0).history
    assert logs["confident"] == [confident]
