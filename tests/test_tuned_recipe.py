import itertools
import os

import numpy as np
import pytest
import tensorflow as tf
from helpers import python, toy_images
from hypothesis import given
from hypothesis import strategies as st

from ivvae_tf import IVVAE, optimizers
from ivvae_tf.losses import dependence
from ivvae_tf.networks import placement


@given(st.integers(0, 999), st.integers(4, 6))
def test_class_in_style_is_the_u_statistic_of_hsic(seed, count):
    generator = np.random.default_rng(seed)
    style, classes = generator.normal(0, 0.4, (count, 2)), np.eye(3)[generator.integers(3, size=count)]
    distances = np.square(style[:, None] - style).sum(-1)
    near, same = sum(np.exp(-distances / (4 * width)) for width in dependence.BANDWIDTHS), 3 * classes @ classes.T
    # Gretton et al. (2005), over all draws of four distinct images.
    draws = itertools.permutations(range(count), 4)
    expected = np.mean([near[i, j] * (same[i, j] + same[q, r] - 2 * same[i, q]) for i, j, q, r in draws])
    terms = dependence.class_in_style(tf.constant(style, tf.float32), [tf.constant(classes, tf.float32)], range(count))
    assert np.mean(terms) == pytest.approx(expected, abs=1e-5)


def test_class_in_style_is_zero_for_too_few_images():
    assert not np.any(dependence.class_in_style(tf.eye(3), [tf.eye(3)], [0, 1, 2]))


def test_a_faint_dimension_that_gives_the_class_away_counts_once_standardised():
    classes = tf.one_hot(np.arange(200) % 2, 2)
    style = tf.concat([tf.random.stateless_normal([200, 1], [0, 0]), 0.2 * classes[:, :1]], 1)
    plain, standardised = (
        np.mean(dependence.class_in_style(means, [classes], range(200)))
        for means in (style, dependence.standardised(style))
    )
    assert standardised > 10 * abs(plain)


def test_placement_moves_and_enlarges():
    image = np.zeros((1, 20, 40, 1), np.float32)
    image[:, 8:12, 18:22] = 1
    np.testing.assert_allclose(
        placement.place(image, tf.constant([[1.0, -1, 0]])), np.roll(image, (-3, 6), (1, 2)), atol=1e-5
    )
    assert np.sum(placement.place(image, tf.constant([[0, 0, 5 * np.log(2)]], tf.float32))) == pytest.approx(
        64, rel=0.01
    )


def test_the_schedule_warms_up_and_ends_at_zero():
    optimizer, rates = optimizers.adam(100, 0.01), []
    for step in (0, 5, 100):
        optimizer.iterations.assign(step)
        rates.append(float(optimizer.learning_rate))
    assert rates == pytest.approx([0.01 / 6, 0.01, 0], abs=1e-8)


def test_the_default_recipe_is_tuned_and_the_papers_has_no_addition():
    tuned, paper = IVVAE.from_preset("mnist").get_config(), IVVAE.from_preset("mnist", "paper").get_config()
    assert tuned["pseudo_label_weight"] and tuned["leakage_weight"]
    assert paper | {"name": "", "seed": 0} == IVVAE((32, 32, 1), 10, seed=0).get_config() | {"name": ""}


@pytest.mark.extended
def test_importing_and_using_the_package_leaves_the_hosts_settings_alone():
    script = """
import os, keras, tensorflow as tf
threads = tf.config.threading.get_inter_op_parallelism_threads
state = lambda: (dict(os.environ), keras.config.dtype_policy().name, threads())
before = state()
import ivvae_tf
ivvae_tf.IVVAE((8, 8), 2, precision="bfloat16")
assert state() == before
"""
    finished = python("-c", script, env={key: value for key, value in os.environ.items() if not key.startswith("TF_")})
    assert finished.returncode == 0, finished.stderr


@pytest.mark.parametrize("has_labels", [False, True])
def test_the_pixels_teach_the_class_only_where_no_label_does(has_labels):
    images, labels = toy_images(24)
    # Only the reconstruction is left to move anything.
    silent = {"classification_weight": 0.0, "pseudo_label_weight": 0.0, "leakage_weight": 0.0, "augmentation": {}}
    model = IVVAE.from_preset("mnist", image_shape=(8, 8), classes=3, objective=lambda t, _: 0 * t.kl_style, **silent)
    model.compile("sgd")
    before = model.encoder.linear.bias.numpy()
    model.fit(images, labels if has_labels else None, 24, verbose=0)
    assert np.array_equal(model.encoder.linear.bias.numpy()[:3], before[:3]) == has_labels
