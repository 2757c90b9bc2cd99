import json

import numpy as np
import pytest
import tensorflow as tf
from helpers import toy_images
from scipy import special, stats

from ivvae_tf import InputError, evaluation
from ivvae_tf.core import estimators
from ivvae_tf.core.kl_terms import decompose
from ivvae_tf.evaluation import swap_score

IMAGES, LABELS = toy_images(600, seed=3)


@pytest.fixture(scope="module")
def scores(trained):
    return evaluation.evaluate(trained, IMAGES, LABELS)


def test_labels_without_factors_give_no_mig(scores):
    assert scores["error"] < 0.05
    assert scores["mi_class_label"] > 0.8 * np.log(3) > scores["mi_style_label"]
    assert not [name for name in scores if "mig" in name]
    assert json.loads(json.dumps(scores, allow_nan=False)) == scores


def test_thresholds_come_from_other_images_or_not_at_all(trained, scores):
    assert [needed["confidence"] for needed in scores["confidence_needed"]] == [None, None]
    images, labels = toy_images(90, seed=7)
    wrong = np.where(np.arange(600) % 2, LABELS, (LABELS + 1) % 3)
    needed, rare = evaluation.evaluate(trained, IMAGES, wrong, validation_data=(images, labels))["confidence_needed"]
    assert (needed["chosen_on"], rare["confidence"]) == (90, None)
    assert needed["images"] > 500 and needed["precision"] == pytest.approx(0.5, abs=0.03)


def test_the_elbo_matches_a_plain_computation(trained, scores):
    code, generator = trained.encode(IMAGES), np.random.default_rng(0)
    classes = (np.log(code.class_probs) + generator.gumbel(size=(600, 3))).argmax(1)
    means = np.float64(trained.generate(classes, generator.normal(code.style_mean, code.style_stddev))[..., 0])
    reconstruction = (special.xlogy(IMAGES > 0, means) + special.xlogy(IMAGES == 0, 1 - means)).sum((1, 2)).mean()
    kl_style = (0.5 * (code.style_mean**2 + code.style_stddev**2 - 1) - np.log(code.style_stddev)).sum(1).mean()
    kl_class = stats.entropy(code.class_probs, np.full((1, 3), 1 / 3), axis=1).mean()
    assert (scores["kl_style"], scores["kl_class"]) == pytest.approx((kl_style, kl_class), rel=1e-4)
    assert scores["elbo"] == pytest.approx(reconstruction - kl_style - kl_class, abs=0.8)


def test_chunks_give_the_terms_of_the_whole_set(trained, monkeypatch):
    monkeypatch.setattr(evaluation.scores, "_CHUNK_ELEMENTS", 600 * 2 * 70)
    found = evaluation.evaluate(trained, IMAGES)
    posterior, rows = trained.posterior(IMAGES), tf.range(600)
    sample = posterior.sample(0.67, tf.constant([0, -1]))
    whole = decompose(trained.latents, 0.67, posterior, sample, rows, estimators.weighted(rows, rows >= 0, 600))
    for name, values in whole._asdict().items():
        assert found[name] == pytest.approx(np.mean(values), abs=1e-3), name
    assert "error" not in found


def test_matching_scores_renamed_classes_and_factors_add_mig(trained, scores):
    lengths = (IMAGES.max(1) > 0).sum(1)
    found = evaluation.evaluate(trained, IMAGES, (LABELS + 1) % 3, {"length": lengths}, match_classes=True)
    assert found["error"] == scores["error"]
    assert found["mig_all"] == pytest.approx((found["mig_class"] + found["mig_style"]) / 2)
    assert found["information"]["factors"] == ["class", "length"]
    assert np.shape(found["information"]["normalised"]) == (2, 3)
    with pytest.raises(InputError, match="'length' has shape"):
        evaluation.evaluate(trained, IMAGES, LABELS, {"length": lengths[1:]})


def test_swap_tells_a_decoder_that_obeys_the_class_from_one_that_ignores_it(trained, monkeypatch):
    monkeypatch.setattr(swap_score, "_STEPS", 60)
    classifier = swap_score.train_independent_classifier(IMAGES[..., None], LABELS, 3, (8, 8, 1))
    assert swap_score.swap_scores(trained, classifier, IMAGES, LABELS)["swap"] > 0.9
    monkeypatch.setattr(trained, "reconstruct", lambda images, classes: np.float32(images[..., None] / 255))
    assert swap_score.swap_scores(trained, classifier, IMAGES, LABELS)["swap"] < 0.05


@pytest.mark.parametrize(("greys", "is_softened"), [([0, 255], True), ([0, 128, 255], False)])
def test_only_a_judge_of_black_and_white_images_learns_soft_edges_too(greys, is_softened, monkeypatch):
    batches = []
    monkeypatch.setattr("keras.Sequential.fit", lambda _, pairs, **__: batches.append(next(iter(pairs))[0].numpy()))
    swap_score.train_independent_classifier(
        np.random.default_rng(0).choice(np.uint8(greys), (600, 8, 8, 1)), LABELS, 3, (8, 8, 1)
    )
    assert (set(np.round(255 * batches[0]).ravel()) != set(greys)) == is_softened
    assert batches[0].mean() == pytest.approx(0.5, abs=0.03)


def test_the_model_s_own_classifier_finds_the_class_that_cannot_be_drawn(trained, toy, monkeypatch):
    images, labels, _ = toy
    np.testing.assert_array_equal(trained.classify(images[:3]), labels[:3])
    # Asked for the middle bar, this decoder draws the top one.
    drawings = np.float32(images[[0, 0, 2], ..., None] / 255)
    monkeypatch.setattr(type(trained), "reconstruct", lambda self, given, asked: drawings[asked[:, 0]])
    assert swap_score.own_class_swaps(trained, images) == [1, 0, 1]
