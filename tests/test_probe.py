"""The linear probe, which learns from a few labels and many unlabelled features."""

import subprocess
import sys

import numpy as np
import pytest
from scipy import special
from sklearn.linear_model import LogisticRegression

from ivvae_tf.probe import continual, propagation, space
from ivvae_tf.probe.probe import Probe
from ivvae_tf.probe.space import FeatureSpace


def clusters(sizes, seed=0, gap=3.2):
    """Features in which each class is a cloud in ten of forty dimensions, and their classes."""
    generator, truth = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    points = generator.normal(size=(len(truth), 10)) + gap * np.eye(10)[truth]
    features = points @ np.linalg.qr(generator.normal(size=(40, 10)))[0].T
    return (features + generator.normal(5, 0.02, features.shape)).astype(np.float32), truth


def first_labels(truth, per_class):
    labels = np.full(len(truth), -1)
    for label in np.unique(truth):
        labels[np.flatnonzero(truth == label)[:per_class]] = label
    return labels


def learnt_probs(features, labels, classes):
    return propagation.fit_classifier(FeatureSpace.build(features), labels, classes).probs(features)


def errors(features, labels, truth):
    """Those of the probe, and of a logistic regression on the labels alone."""
    regression = LogisticRegression(max_iter=500).fit(features[labels >= 0], labels[labels >= 0])
    guesses = learnt_probs(features, labels, truth.max() + 1).argmax(1)
    return np.mean(guesses != truth), 1 - regression.score(features, truth)


@pytest.mark.parametrize(("sizes", "share"), [([200] * 4, 0.8), ([500, 200, 100, 50], 0.9)])
def test_unlabelled_images_lower_the_error_with_even_and_uneven_classes(sizes, share):
    tasks = [clusters(sizes, seed) for seed in range(6)]
    own, regression = np.mean([errors(features, first_labels(truth, 2), truth) for features, truth in tasks], 0)
    assert own < share * regression


def test_wrong_labels_are_outvoted():
    features, truth = clusters([200] * 4, gap=5)
    labels = first_labels(truth, 25)
    wrong = np.flatnonzero(labels >= 0)[::5]
    labels[wrong] = (labels[wrong] + 1) % 4
    assert np.mean(learnt_probs(features, labels, 4).argmax(1)[wrong] == truth[wrong]) >= 0.9


def test_with_every_label_it_is_as_good_as_a_logistic_regression():
    features, truth = clusters([300] * 4)
    own, regression = errors(features, truth, truth)
    assert own < regression + 0.01


def test_confidence_grows_with_the_labels_and_is_lower_on_mistakes():
    features, truth = clusters([200] * 4)
    few, many = (learnt_probs(features, first_labels(truth, count), 4) for count in (1, 30))
    is_right = many.argmax(1) == truth
    assert few.max(1).mean() < many.max(1).mean() == pytest.approx(is_right.mean(), abs=0.1)
    assert many.max(1)[~is_right].mean() < many.max(1)[is_right].mean() - 0.1


def test_the_scale_and_the_origin_of_the_features_do_not_matter():
    features, truth = clusters([100] * 3)
    labels = first_labels(truth, 3)
    np.testing.assert_allclose(learnt_probs(features * 50 - 9, labels, 3), learnt_probs(features, labels, 3), atol=0.02)


def test_labels_count_even_if_their_images_are_left_out_of_the_graph(monkeypatch):
    monkeypatch.setattr(space, "_MAX_GRAPH_NODES", 200)
    monkeypatch.setattr(space, "_CHUNK_ROWS", 128)
    features, truth = clusters([200] * 3, gap=6)
    found, visible = FeatureSpace.build(features), truth.copy()
    assert len(found.graph.rows) == 200
    np.testing.assert_allclose(found.points, (features - found.mean) @ found.axes, atol=1e-5)
    visible[found.graph.rows] = -1
    labels = np.where(visible >= 0, first_labels(visible, 3), -1)
    assert np.mean(learnt_probs(features, labels, 3).argmax(1) == truth) > 0.97


def test_a_class_without_labels_is_never_chosen():
    features, truth = clusters([50] * 3, gap=6)
    labels = first_labels(truth, 3)
    probs = learnt_probs(features, np.where(labels == 1, -1, labels), 3)
    assert probs[:, 1].max() < 1e-6
    assert np.mean(probs.argmax(1)[truth == 2] == 2) > 0.95
    np.testing.assert_allclose(learnt_probs(features, np.where(labels == 2, 2, -1), 3)[:, 2], 1)
    np.testing.assert_allclose(learnt_probs(features, np.full(150, -1), 3), 1 / 3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("count", [1, 2, 3, 30])
@pytest.mark.parametrize("spread", [0, 1])
def test_tiny_sets_and_identical_images_give_probabilities(count, spread):
    features = np.random.default_rng(0).normal(1, spread, (count, 8)).astype(np.float32)
    labels = np.where(np.arange(count) < 2, np.arange(count), -1)
    probs = learnt_probs(features, labels, 2)
    np.testing.assert_allclose(probs.sum(1), 1, atol=1e-5)
    if spread:
        np.testing.assert_array_equal(probs.argmax(1)[:2], labels[:2])


@pytest.mark.parametrize("classes", [2, 3])
def test_many_labels_bring_it_nearer_to_a_logistic_regression(classes):
    generator = np.random.default_rng(0)
    features = np.float32(generator.normal(5, [1, 10, 0.1], (3000, 3)))
    logits, before = 2 * ((features - 5) / [1, 10, 0.1])[:, :classes], features.copy()
    labels = (logits + generator.gumbel(size=logits.shape)).argmax(1)
    blank = propagation.LinearClassifier(np.zeros((3, classes)), np.zeros(classes))
    mixed = propagation._blend_with_logistic(blank, features, labels)
    np.testing.assert_allclose(mixed.probs(features), special.softmax(0.55 * logits, 1), atol=0.08)
    np.testing.assert_array_equal(features, before)
    assert propagation._blend_with_logistic(blank, features[:100], labels[:100]) is blank


def test_labels_that_mean_nothing_are_fitted_but_not_foreseen():
    features = np.random.default_rng(0).normal(size=(300, 200)).astype(np.float32)
    labels = np.where(np.arange(300) < 200, np.arange(300) % 2, -1)
    probe = Probe.from_features(features, labels[:, None], [2])
    assert np.mean(probe.probs[0].argmax(1)[:200] == labels[:200]) > 0.85
    rows, logits = probe.cross_validated[0]
    assert sorted(rows) == list(range(200))
    assert np.mean(logits.argmax(1) == labels[rows]) == pytest.approx(0.5, abs=0.1)


def test_copies_do_not_give_each_others_labels_away():
    features, copies = np.random.default_rng(0).normal(size=(100, 200)).astype(np.float32), np.arange(200) % 100
    labels = copies % 2
    probes = (Probe.from_features(features[copies], labels[:, None], [2], groups) for groups in (None, copies))
    apart, together = (probe.cross_validated[0].logits.argmax(1) for probe in probes)
    assert np.mean(apart == labels) > 0.85 and np.mean(together == labels) < 0.65


def test_labels_left_out_foretell_the_error_and_a_lone_label_is_kept():
    features, truth = clusters([200] * 4, gap=2.5)
    labels = first_labels(truth, 50)
    labels[-1] = 4
    probe = Probe.from_features(features, labels[:, None], [5])
    rows, logits = probe.cross_validated[0]
    assert len(rows) == 200 and 799 not in rows
    assert probe.with_labels(np.full((800, 1), -1)).cross_validated[0].logits.shape == (0, 5)
    unseen = np.mean((probe.probs[0].argmax(1) != truth)[labels < 0])
    assert np.mean(logits.argmax(1) != labels[rows]) == pytest.approx(unseen, abs=0.04)


def test_one_fit_scores_each_label_as_a_regression_without_it_would():
    features, truth = clusters([30, 20, 5])
    found, rows = FeatureSpace.build(features), np.arange(0, 55, 2)
    inputs, ids = propagation._smoothed_inputs(found, rows).astype(float), truth[rows]
    roots, ridge = np.sqrt(np.bincount(ids).mean() / np.bincount(ids)[ids])[:, None], np.diag([1] * 40 + [0.02]) ** 0.5
    for place, scores in enumerate(propagation.leave_one_out_scores(found, rows, ids)):
        known, targets = (np.delete(roots * part, place, 0) for part in (inputs, np.eye(3)[ids]))
        solution = np.linalg.lstsq(np.vstack([known, ridge]), np.pad(targets, [(0, 41), (0, 0)]))[0]
        np.testing.assert_allclose(scores, inputs[place] @ solution, atol=1e-8)


def test_the_quick_probabilities_are_the_classifier_s_until_the_labels_are_many():
    features, truth = clusters([100] * 3)
    probe = Probe.from_features(features, first_labels(truth, 5)[:, None], [3])
    np.testing.assert_allclose(probe.quick_probs[0], probe.probs[0], atol=1e-3)


@pytest.mark.parametrize("has_centroids", [True, False])
def test_a_refit_on_data_that_lack_a_class_keeps_it(has_centroids):
    features, truth = clusters([100] * 3, gap=6)
    first = Probe.from_features(features, first_labels(truth, 5)[:, None], [3])
    centroids = np.vstack(first.centroids(20))
    centroids = centroids[has_centroids | (first.classifiers[0].logits(centroids).argmax(1) < 2)]
    (refitted,) = continual.refit(first.classifiers, centroids, features[:200], first_labels(truth[:200], 8)[:, None])
    assert np.mean(refitted.logits(features).argmax(1) == truth) > 0.95


def test_the_probe_needs_no_tensorflow():
    as_command = 'import sys; sys.argv, sys.orig_argv = ["-m"], ["ivvae_tf.train"]'
    code = f"{as_command}; import ivvae_tf.probe.probe; print('tensorflow' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
