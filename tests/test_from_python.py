"""The model as people use it in a notebook."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import new_model, toy_images, write_folder
from PIL import Image

from ivvae_tf import IVVAE, InputError, optimizers
from ivvae_tf.networks.convolutions import Down, Level, Up

IMAGES, LABELS = toy_images(60, seed=4)


class Pairs(keras.utils.PyDataset):
    def __len__(self):
        return 3

    def __getitem__(self, index):
        return IMAGES[20 * index : 20 * index + 20], LABELS[20 * index : 20 * index + 20]


def test_a_fit_past_the_end_of_the_schedule_warns():
    model = new_model()
    model.compile(optimizers.adam(steps=2))
    model.fit(IMAGES, batch_size=30, verbose=0)
    with pytest.warns(UserWarning, match="schedule"):
        model.fit(IMAGES, batch_size=30, verbose=0)


@pytest.mark.parametrize("batches", [Pairs, lambda: (Pairs()[index] for index in range(3))])
@pytest.mark.extended
def test_a_py_dataset_and_a_generator_fit(batches):
    model = new_model()
    assert model.fit(batches(), verbose=0).history["classification"][0] > 0
    assert int(model.optimizer.iterations) == 3


def test_files_and_datasets_encode_as_arrays_do(trained, tmp_path):
    paths = [tmp_path / f"{row}.png" for row in range(5)]
    for path, image in zip(paths, IMAGES, strict=False):
        Image.fromarray(image).save(path)
    pairs = tf.data.Dataset.from_tensor_slices((IMAGES[:5], LABELS[:5])).batch(2)
    for form in (paths, list(map(str, paths)), np.array(paths, str), pairs):
        np.testing.assert_allclose(trained.encode(form).style_mean, trained.encode(IMAGES[:5]).style_mean, atol=2e-3)


def test_generate_draws_a_mixture_of_classes(trained):
    style = np.zeros(2)
    top, bottom = trained.generate([0, 2], style)
    np.testing.assert_allclose(trained.generate([[1, 0, 0], [0, 0, 1]], style), [top, bottom], atol=1e-6)
    (mixed,) = trained.generate([0.5, 0, 0.5], style)
    assert min(np.abs(mixed - top).max(), np.abs(mixed - bottom).max()) > 0.2
    with pytest.raises(InputError, match="sum to 1"):
        trained.generate([[0.5, 0.1, 0.1]])


def test_datasets_of_floats_up_to_255_are_refused_for_that_alone(trained, tmp_path):
    from_folder = keras.utils.image_dataset_from_directory(write_folder(tmp_path, 9, 9), image_size=(8, 8))
    for call in (trained.predict, trained.encode, new_model().fit):
        with pytest.raises(InputError, match="Divide") as raised:
            call(from_folder)
        assert "batch" not in str(raised.value)


def test_calibration_follows_the_mistakes_changes_no_class_and_is_kept_with_the_weights(trained, tmp_path):
    model, (images, labels) = IVVAE.from_config(trained.get_config()), toy_images(300, seed=5)
    model.set_weights(trained.get_weights())
    model.calibrate(images, noisy := np.where(np.arange(300) % 4, labels, (labels + 1) % 3))
    probs = model.predict(images, verbose=0)
    assert probs.max(1).mean() == pytest.approx(0.75, abs=0.12)
    fits = [np.log((probs**power)[np.arange(300), noisy] / (probs**power).sum(1)).mean() for power in (0.9, 1, 1.1)]
    assert np.argmax(fits) == 1, "no other temperature explains the labels better"
    np.testing.assert_array_equal(probs.argmax(1), trained.classify(images))

    model.save_weights(tmp_path / "m.weights.h5")
    other = IVVAE.from_config(trained.get_config())
    other.predict(images, verbose=0)
    other.load_weights(tmp_path / "m.weights.h5")
    np.testing.assert_allclose(other.predict(images, verbose=0), probs, atol=1e-6)


def test_the_auto_preset_is_derived_from_data_or_refused():
    with pytest.raises(InputError, match="derived from data"):
        IVVAE.from_preset("auto")
    model = IVVAE.from_preset("auto", data=(IMAGES, np.array(["a", "b", "c"])[LABELS]))
    assert (model.class_names, model.backbone, model.settings.likelihood) == (["a", "b", "c"], None, "bernoulli")
    other = IVVAE.from_preset("auto", data=(IMAGES, LABELS), likelihood="gaussian")
    assert other.settings.classification_weight != model.settings.classification_weight


@pytest.mark.parametrize("kind", [Up, Down, Level])
def test_layers_come_back_from_their_configs(kind):
    layer = kind(3, *(["relu"] if kind is Up else []), kernel_initializer=keras.initializers.RandomNormal(seed=0))
    inputs = tf.random.stateless_normal((2, 4, 4, 2), (0, 0))
    np.testing.assert_array_equal(kind.from_config(layer.get_config())(inputs), layer(inputs))


def test_noise_and_blanks_are_more_novel_than_any_real_image(trained):
    noise = np.random.default_rng(0).integers(256, size=(20, 8, 8), dtype=np.uint8)
    strange = np.concatenate([noise, np.full((3, 8, 8), [[[0]], [[128]], [[255]]], np.uint8)])
    assert trained.novelty(strange).min() > trained.novelty(IMAGES).max()


def test_no_private_method_of_keras_is_overridden():
    own = {name for kind in IVVAE.__mro__ if kind.__module__.startswith("ivvae_tf") for name in vars(kind)}
    private = {name for name in dir(keras.Model) if name.startswith("_") and not name.startswith("__")}
    assert not {name for name in own & private if callable(getattr(keras.Model, name))}
