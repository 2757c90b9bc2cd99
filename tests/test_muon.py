import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import assert_same_weights, new_model
from hypothesis import given
from hypothesis import strategies as st

from ivvae_tf import optimizers
from ivvae_tf.core import muon


@given(st.integers(0, 999), st.sampled_from([(3, 3, 8, 32), (40, 200), (200, 64)]), st.floats(1e-3, 1e3))
def test_a_step_keeps_the_gradients_directions_and_evens_their_lengths(seed, shape, scale):
    gradient = np.float32(scale * np.random.default_rng(seed).normal(size=shape) * np.geomspace(1, 0.2, shape[-1]))
    matrix = gradient.reshape(-1, shape[-1])
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    lengths = left.T @ muon.orthogonalise(tf.constant(gradient)).numpy().reshape(matrix.shape) @ right.T
    lengths /= np.sqrt(max(matrix.shape))
    np.testing.assert_allclose(lengths - np.diag(np.diag(lengths)), 0, atol=1e-3)
    assert 0.65 < np.diag(lengths).min() <= np.diag(lengths).max() < 1.21


def test_a_gradient_of_zeros_gives_no_step():
    assert not muon.orthogonalise(tf.zeros((256, 128))).numpy().any()


def test_narrow_weights_take_kerass_adam_steps_and_hidden_kernels_do_not():
    generator, shapes = np.random.default_rng(0), [(5,), (256, 12), (4, 4, 1, 32), (4, 4, 32, 32), (128, 256)]
    steps = [[np.float32(generator.normal(size=shape)) for shape in shapes] for _ in range(3)]
    ends = []
    for optimizer in (optimizers.adam(10), optimizers.muon(10)):
        ends.append([keras.Variable(np.ones(shape, np.float32)) for shape in shapes])
        for gradients in steps:
            optimizer.apply(list(map(tf.constant, gradients)), ends[-1])
    gaps = [np.abs(np.subtract(one, other)).max() for one, other in zip(*ends, strict=True)]
    assert gaps[:3] == pytest.approx([0] * 3, abs=1e-6)
    assert min(gaps[3:]) > 1e-3


@pytest.mark.extended
def test_a_saved_model_goes_on_with_the_same_steps(toy, tmp_path):
    model = new_model()
    model.compile(optimizers.muon(10))
    model.fit(toy[0], toy[2], batch_size=24, steps_per_epoch=2, verbose=0)
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    for one in (model, loaded):
        one.fit(toy[0], toy[2], batch_size=24, steps_per_epoch=2, verbose=0)
    assert_same_weights(model, loaded)
