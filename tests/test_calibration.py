"""Which labels fit a run's confidence, and which measure it."""

import functools

import numpy as np
import pytest
import tiny_backbone
from helpers import prepared, toy_images
from scipy import special

from ivvae_tf import IVVAE
from ivvae_tf.data import Dataset, Split
from ivvae_tf.data.images.originals import ArrayOriginals
from ivvae_tf.data.split_names import TEST
from ivvae_tf.metrics.calibration import temperature
from ivvae_tf.probe.probe import Probe
from ivvae_tf.runs.results import calibration
from ivvae_tf.runs.results.measured_factors import measured_factor_scores
from ivvae_tf.training.run_batches import calibration_sample, labels_used
from ivvae_tf.vae.predicting import with_predictions


def split_of(labels, **more):
    return Split(toy_images(len(labels))[0][..., None], {"class": np.int32(labels)}, **more)


def table_of(train, validation, test, extractor=None):
    table = Dataset(train, validation, test, {"class": ["0", "1", "2"]}).table
    return table.replace(features=extractor.embed(table.originals)) if extractor else table


def noisy(count, labelled, seed):
    """The toy images' labels, of which a share is wrong and only the first are known."""
    labels = (np.arange(count) + (np.random.default_rng(seed).random(count) < 0.02)) % 3
    return np.where(np.arange(count) < labelled, labels, -1)


def fitted(model, table, probe=None):
    """The temperature, the thresholds for 95% precision, and the counts of the labels behind them."""
    training = probe and (lambda: probe.cross_validated)
    calibration.calibrate(default_config(), model, table, training)
    scores = calibration.decision_scores(model, table, training, with_predictions(model, table.in_split(TEST)))
    return model.calibration[0], scores["confidence_needed"][0], scores["confidence_labels"]


@functools.cache
def default_config():
    return prepared(toy_images(90), model={"backbone": "none", "image_shape": [8, 8, 1]})[0]


@pytest.fixture
def model(trained):
    copy = IVVAE.from_config(trained.get_config())
    copy.set_weights(trained.get_weights())
    return copy


@pytest.fixture(scope="module")
def featured(tmp_path_factory):
    model = IVVAE((8, 8, 1), 3, 2, backbone=tiny_backbone.save(tmp_path_factory.mktemp("backbone")), seed=0)
    train = split_of(noisy(150, 90, 0))
    model.adapt(train.images, train.labels)
    features = model.extractor.embed(ArrayOriginals.from_arrays(train.images))
    return model, train, Probe.from_features(features, train.labels[:, None], [3])


@pytest.mark.parametrize(("validated", "left_out"), [(0, 90), (20, 90), (330, 0)])
def test_with_a_backbone_test_labels_change_only_the_measured_precision(featured, validated, left_out):
    model, train, probe = featured
    validation = split_of(noisy(330, validated, 1))
    table = table_of(train, validation, split_of(noisy(60, 50, 2)), model.extractor)
    scale, needed, counts = fitted(model, table, probe)
    assert counts == {"validation": validated, "left_out": left_out}
    assert labels_used(table, default_config()) == {"train": 90, "validation": validated}
    assert scale != 1 and needed["labelled"] == 50 and needed["precision"] > 0.9

    mislabelled = table_of(train, validation, split_of((np.arange(60) + 1) % 3), model.extractor)
    other_scale, other, _ = fitted(model, mislabelled, probe)
    assert (other_scale, other["confidence"]) == (scale, needed["confidence"])
    assert other["precision"] < 0.1


def test_without_a_backbone_only_validation_labels_calibrate(model):
    train, test = split_of(noisy(90, 90, 2)), split_of(noisy(200, 200, 0))
    scale, needed, counts = fitted(model, table_of(train, split_of(noisy(90, 29, 1)), test))
    assert (scale, needed["confidence"], counts) == (1, None, {"validation": 29, "left_out": 0})

    labels = noisy(90, 90, 1)
    scale, needed, _ = fitted(model, table_of(train, split_of(labels), test))
    assert scale == pytest.approx(temperature(model.posterior(toy_images(90)[0]).class_logits[0].numpy(), labels), 1e-3)
    assert needed["chosen_on"] == 90 and needed["images"] > 100


def test_a_prior_holds_the_temperature_near_one_until_the_labels_are_many():
    generator = np.random.default_rng(0)
    logits = 2 * generator.standard_normal((3000, 4))
    labels = (logits + generator.gumbel(size=logits.shape)).argmax(1)
    assert 1 < temperature(2 * logits[:30], labels[:30], 0.3) < 0.95 * temperature(2 * logits[:30], labels[:30])
    assert temperature(2 * logits, labels, 0.3) == pytest.approx(2, rel=0.05)


def test_the_information_in_the_class_code_is_the_same_calibrated_or_not(model):
    labels = np.arange(60) % 3
    split = split_of(labels, measured={"row": np.float32(labels)})
    model.calibration = (20.0,)
    assert special.softmax(model.posterior(split.images).class_logits[0] / 20, 1).max() < 0.7
    information = measured_factor_scores(default_config(), model, table_of(split, split, split))["information"]
    assert information["normalised"][information["factors"].index("row")][0] > 0.8


def test_validation_labels_of_objects_that_are_trained_or_tested_on_do_not_calibrate():
    table = table_of(*[split_of(np.arange(12) % 3)] * 3)
    groups = np.arange(36)
    groups[12:17] = [0, 1, 2, 30, 31]
    assert sorted(calibration_sample(table.replace(groups=groups))[0].groups) == list(range(17, 24))


def test_with_sites_cross_validation_owes_nothing_to_the_hidden_labels():
    generator = np.random.default_rng(0)
    truth, sites = generator.integers(3, size=(2, 240))
    features = np.float32(generator.normal(size=(240, 24)) + np.eye(24)[truth] + 4 * np.eye(24)[sites + 3])
    labels = np.where(np.arange(240) < 45, truth, -1)[:, None]
    is_hidden = np.arange(240) < 9
    changed = np.where(is_hidden[:, None], (labels + 1) % 3, labels)
    probes = [Probe.from_features(features, own, [3], None, sites, 3) for own in (labels, changed)]
    assert not np.allclose(probes[0].space.features, probes[1].space.features)
    first, second = (probe.without_labels(is_hidden)[0].probs[0] for probe in probes)
    np.testing.assert_array_equal(first, second)
