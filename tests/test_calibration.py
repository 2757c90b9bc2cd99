"""Which labels fit a run's confidence, and which measure it."""

import dataclasses

import numpy as np
import pytest
import tiny_backbone
from helpers import experiment_of, toy_images
from scipy import special

from ivvae_tf import IVVAE
from ivvae_tf.data import Split
from ivvae_tf.metrics.calibration import temperature
from ivvae_tf.model.answers import Answers
from ivvae_tf.runs.results import calibration, scoring


def split_of(labels, **more):
    return Split(toy_images(len(labels))[0][..., None], {"class": np.int32(labels)}, **more)


def with_splits(experiment, **splits):
    return dataclasses.replace(experiment, dataset=dataclasses.replace(experiment.dataset, **splits))


def noisy(count, labelled, seed):
    """The toy images' labels, of which a share is wrong and only the first are known."""
    labels = (np.arange(count) + (np.random.default_rng(seed).random(count) < 0.02)) % 3
    return np.where(np.arange(count) < labelled, labels, -1)


def fitted(experiment, model):
    """The temperature, the thresholds for 95% precision, and the counts of the labels behind them."""
    calibration.calibrate(experiment, model)
    scores = calibration.threshold_scores(experiment, model, Answers.of(model, experiment.images_of("test")))
    return model.calibration[0], scores["confidence_needed"][0], scores["confidence_labels"]


@pytest.fixture(scope="module")
def plain():
    return experiment_of(toy_images(90), model={"backbone": "none", "image_shape": [8, 8, 1]})


@pytest.fixture
def model(trained):
    copy = IVVAE.from_config(trained.get_config())
    copy.set_weights(trained.get_weights())
    return copy


@pytest.fixture(scope="module")
def featured(tmp_path_factory):
    backbone = str(tiny_backbone.save(tmp_path_factory.mktemp("backbone")))
    experiment = experiment_of(toy_images(90), model={"backbone": backbone, "image_shape": [8, 8, 1]})
    splits = {"train": noisy(150, 90, 0), "validation": noisy(120, 0, 1), "test": noisy(60, 50, 2)}
    experiment = with_splits(experiment, **{name: split_of(labels) for name, labels in splits.items()})
    experiment.prepare(model := experiment.new_model())
    return experiment, model


@pytest.mark.parametrize(("validated", "left_out"), [(0, 90), (20, 90), (100, 0)])
def test_with_a_backbone_test_labels_change_the_measured_precision_and_nothing_else(featured, validated, left_out):
    experiment = with_splits(featured[0], validation=split_of(noisy(120, validated, 1)))
    scale, needed, counts = fitted(experiment, featured[1])
    assert counts == {"validation": validated, "left_out": left_out}
    assert experiment.labels_used == {"train": 90, "validation": validated}
    assert scale != 1 and needed["labelled"] == 50 and needed["precision"] > 0.9

    other_scale, other, _ = fitted(with_splits(experiment, test=split_of((np.arange(60) + 1) % 3)), featured[1])
    assert (other_scale, other["confidence"]) == (scale, needed["confidence"])
    assert other["precision"] < 0.1


def test_without_a_backbone_only_validation_labels_calibrate(plain, model):
    experiment = with_splits(plain, test=split_of(noisy(200, 200, 0)), validation=split_of(noisy(90, 29, 1)))
    scale, needed, counts = fitted(experiment, model)
    assert (scale, needed["confidence"], counts) == (1, None, {"validation": 29, "left_out": 0})

    labels = noisy(90, 90, 1)
    scale, needed, _ = fitted(with_splits(experiment, validation=split_of(labels)), model)
    assert scale == pytest.approx(temperature(model.posterior(toy_images(90)[0]).class_logits[0].numpy(), labels), 1e-3)
    assert needed["chosen_on"] == 90 and needed["images"] > 100


def test_a_prior_holds_the_temperature_near_one_until_the_labels_are_many():
    generator = np.random.default_rng(0)
    logits = 2 * generator.standard_normal((3000, 4))
    labels = (logits + generator.gumbel(size=logits.shape)).argmax(1)
    assert 1 < temperature(2 * logits[:30], labels[:30], 0.3) < 0.95 * temperature(2 * logits[:30], labels[:30])
    assert temperature(2 * logits, labels, 0.3) == pytest.approx(2, rel=0.05)


def test_the_information_in_the_class_code_is_the_same_calibrated_or_not(plain, model):
    labels = np.arange(60) % 3
    split = split_of(labels, measured={"row": np.float32(labels)})
    experiment, model.calibration = with_splits(plain, train=split, validation=split, test=split), (20.0,)
    assert special.softmax(model.posterior(split.images).class_logits[0] / 20, 1).max() < 0.7
    information = scoring._own_factor_scores(experiment, model)["information"]
    assert information["normalised"][information["factors"].index("row")][0] > 0.8
