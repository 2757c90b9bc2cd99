import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from ivvae_tf import InputError
from ivvae_tf.batches.augment import Augmentation, deskew, distort
from ivvae_tf.core import replicas

IMAGE = np.random.default_rng(0).uniform(size=(1, 10, 10, 2)).astype(np.float32)
EVERYTHING = Augmentation(
    shift=0.2, rotation=30, zoom=0.3, shear=0.3, warp=0.1, cutout=0.5, tone=1, flip_horizontal=True, flip_vertical=True
)


def distorted(limits, position, draw):
    draws = np.zeros((1, 45), np.float32)
    draws[0, position] = draw
    return distort(limits, tf.constant(IMAGE), tf.constant(draws), 1.0).numpy()[0]


@given(st.floats(-1, 1))
def test_shift_and_rotation_match_scipy(draw):
    shifted = ndimage.shift(IMAGE[0], (0, -3 * draw, 0), order=1, mode="nearest")
    np.testing.assert_allclose(distorted(Augmentation(shift=0.3), 1, draw), shifted, atol=1e-5)
    turned = ndimage.rotate(IMAGE[0], 90 * draw, reshape=False, order=1, mode="nearest")
    np.testing.assert_allclose(distorted(Augmentation(rotation=90), 2, draw), turned, atol=1e-5)


def test_flips_happen_only_when_asked_for():
    np.testing.assert_array_equal(distorted(Augmentation(flip_horizontal=True), [8, 9], -1), IMAGE[0, :, ::-1])
    np.testing.assert_array_equal(distorted(Augmentation(flip_vertical=True), [8, 9], -1), IMAGE[0, ::-1])
    np.testing.assert_array_equal(distorted(Augmentation(), slice(None), -1), IMAGE[0])


def test_cutout_blanks_a_square():
    changed = (distorted(Augmentation(cutout=0.4), 12, 1) != IMAGE[0]).any(-1)
    assert changed[3:7, 3:7].all()
    assert changed.sum() == 16


def test_each_image_and_each_seed_gets_its_own_distortion_within_range():
    images = tf.repeat(IMAGE, 4, 0)
    first, again, other = (EVERYTHING(images, replicas.share(images), tf.constant([seed, 0])) for seed in (0, 0, 1))
    np.testing.assert_array_equal(first, again)
    assert len(np.unique(np.concatenate([first, other]), axis=0)) == 8
    assert 0 <= np.min(first) <= np.max(first) <= 1


@pytest.mark.parametrize("slope", [-1, 0, 1])
def test_deskewing_centres_a_stroke_and_stands_it_upright(slope):
    rows = np.arange(1, 6)
    leaning = np.zeros((1, 11, 13, 1), np.float32)
    leaning[0, rows, 4 + slope * (rows - 3)] = 1
    upright = np.zeros_like(leaning)
    upright[0, 3:8, 6] = 1
    np.testing.assert_allclose(deskew(tf.constant(leaning)), upright, atol=1e-5)


def test_deskewing_leaves_a_blank_image_and_a_level_stroke_alone():
    images = np.zeros((2, 9, 9, 1), np.float32)
    images[1, 4, 2:7] = 1
    np.testing.assert_allclose(deskew(tf.constant(images)), images, atol=1e-5)


@pytest.mark.parametrize(("settings", "message"), [({"shift": 4}, "0 to 1; received 4"), ({"rotate": 1}, "'rotation'")])
def test_mistakes_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        Augmentation.parse(settings)
