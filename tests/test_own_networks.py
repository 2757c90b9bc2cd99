"""Encoders and decoders of the user's own, the weights files of any model, and the Keras that they need."""

import json
import os
import zipfile

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from helpers import assert_same_weights, new_model, python, toy_images
from keras import applications, layers

from ivvae_tf import IVVAE, Decoder, Encoder, InputError

PIXELS = np.random.default_rng(0).integers(256, size=(4, 8, 8, 3)).astype(np.float32)
IMAGES = PIXELS.astype(np.uint8)


def starting_with(scale, name="first"):
    """A network that first applies `scale`. Its `name` may be that of a published network's layer."""
    images = keras.Input((8, 8, 3))
    return keras.Model(images, layers.Dense(4, name=name)(layers.Flatten()(scale(images))))


class Inline(keras.Model):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor
        self.inner = starting_with(layers.Rescaling(1 / 255))

    def call(self, images):
        return self.inner(images * self.factor)


def decoder(activation=None, last=None):
    return keras.Sequential([layers.Dense(192, activation), layers.Reshape((8, 8, 3)), last or layers.Identity()])


def model_with(encoder, **settings):
    return IVVAE((8, 8, 3), 3, 2, encoder=encoder, decoder=decoder(), seed=0, **settings)


def assert_gets(model, encoder, pixels):
    *_, kernel, bias = model.encoder.get_weights()
    logits = np.asarray(encoder(pixels, training=False)).reshape(4, -1) @ kernel[:, :3] + bias[:3]
    np.testing.assert_allclose(model(IMAGES), keras.ops.softmax(logits), atol=1e-4)


ENCODERS = {
    "plain": (lambda: starting_with(layers.Identity()), PIXELS / 255),
    "rescaling": (lambda: keras.Sequential([layers.RandomFlip(), starting_with(layers.Rescaling(1 / 255))]), PIXELS),
    "normalization": (lambda: starting_with(layers.Normalization(mean=120.0, variance=3000.0)), PIXELS),
    "preprocess_input": (lambda: starting_with(applications.mobilenet_v2.preprocess_input), PIXELS),
    "caffe's preprocess_input": (lambda: starting_with(applications.resnet.preprocess_input), PIXELS),
    "written for 0-1": (lambda: starting_with(layers.Lambda(lambda images: 2 * images - 1)), PIXELS / 255),
    "subclass": (lambda: Inline(1), PIXELS),
    "subclass written for 0-1": (lambda: Inline(255), PIXELS / 255),
    "nested": (lambda: Encoder((8, 8, 3), 5, starting_with(layers.Rescaling(1 / 255))), PIXELS / 255),
    "MobileNet": (lambda: starting_with(layers.Identity(), "conv_dw_1"), PIXELS / 127.5 - 1),
    "VGG": (lambda: starting_with(layers.Identity(), "block1_pool"), applications.vgg16.preprocess_input(1 * PIXELS)),
}


@pytest.mark.parametrize("kind", ENCODERS)
def test_an_own_encoder_gets_the_pixels_that_it_expects(kind):
    make, pixels = ENCODERS[kind]
    encoder = make()
    assert_gets(model_with(encoder), encoder, pixels)


def test_an_unknown_range_is_refused_until_it_is_stated():
    encoder = starting_with(layers.Identity(), "block1a_project_conv")
    with pytest.raises(InputError, match="encoder_range"):
        model_with(encoder)
    assert_gets(model_with(encoder, encoder_range=(-1, 1)), encoder, PIXELS / 127.5 - 1)


def drop_meaning(weights_file):
    with h5py.File(weights_file, "r+") as file:
        del file["vars/meaning"]


def test_a_stored_encoder_keeps_its_range_and_one_stored_without_a_range_keeps_0_to_1(tmp_path):
    def new(**settings):
        return model_with(starting_with(layers.Rescaling(1 / 255)), **settings)

    model = new()
    model.save(tmp_path / "new.keras")
    np.testing.assert_array_equal(keras.models.load_model(tmp_path / "new.keras")(IMAGES), model(IMAGES))

    old = new(encoder_range=(0, 1))
    old.save(tmp_path / "stated.keras")
    with zipfile.ZipFile(tmp_path / "stated.keras") as stated, zipfile.ZipFile(tmp_path / "old.keras", "w") as archive:
        config = json.loads(stated.read("config.json"))
        del config["config"]["encoder_range"]
        archive.writestr("config.json", json.dumps(config))
        drop_meaning(stated.extract("model.weights.h5", tmp_path))
        archive.write(tmp_path / "model.weights.h5", "model.weights.h5")
    model.load_weights(tmp_path / "model.weights.h5")
    for loaded in (model, keras.models.load_model(tmp_path / "old.keras")):
        np.testing.assert_array_equal(loaded(IMAGES), old(IMAGES))


@pytest.mark.parametrize("activation", ["tanh", "relu", "sigmoid", "softplus", "elu"])
def test_a_decoder_that_cannot_draw_black_and_white_is_refused(activation):
    for confined in (decoder(activation), decoder(last=layers.Activation(activation))):
        with pytest.raises(InputError, match="must return logits"):
            IVVAE((8, 8, 3), 3, 2, encoder=layers.Flatten(), decoder=confined)


def test_a_decoder_with_small_or_positive_outputs_is_accepted_with_its_weights_unchanged():
    positive = layers.Dense(3, kernel_initializer="zeros", bias_initializer="ones")
    for own in (Decoder((8, 8, 3), 5), decoder("tanh", positive)):
        before = own(np.ones((1, 5)))
        IVVAE((8, 8, 3), 3, 2, encoder=layers.Flatten(), decoder=own)
        np.testing.assert_array_equal(own(np.ones((1, 5))), before)


@pytest.mark.parametrize(
    ("saved", "other"),
    [
        (["a", "b", "c"], ["b", "a", "c"]),
        (["a", "b", "c"], ["a", "b", "d"]),
        (3, ["2", "1", "0"]),
        ({"kind": 2, "size": 2}, {"size": 2, "kind": 2}),
    ],
)
def test_weights_of_other_classes_are_refused_and_change_nothing(saved, other, tmp_path):
    source = new_model(classes=saved, seed=1)
    source.save_weights(tmp_path / "m.weights.h5")
    model = new_model(classes=other)
    with pytest.raises(InputError, match="These weights are of the class"):
        model.load_weights(tmp_path / "m.weights.h5")
    assert_same_weights(model, new_model(classes=other))
    with pytest.warns(UserWarning, match="These weights are of the class"):
        model.load_weights(tmp_path / "m.weights.h5", skip_mismatch=True)
    assert_same_weights(model, source)


def test_counted_classes_can_be_named_on_loading(tmp_path):
    source = new_model(seed=1)
    source.save_weights(tmp_path / "m.weights.h5")
    model = new_model(classes=["a", "b", "c"])
    model.load_weights(tmp_path / "m.weights.h5")
    assert_same_weights(model, source)


def test_keras_2_objects_are_refused_by_the_variable_s_name():
    network = tf_keras.Sequential([tf_keras.layers.Flatten()])
    for call in (
        lambda: new_model(encoder=network),
        lambda: new_model(decoder=lambda plan: network),
        lambda: new_model(backbone=network),
        lambda: new_model().compile(tf_keras.optimizers.Adam()),
        lambda: new_model().predict(toy_images(2)[0], callbacks=[tf_keras.callbacks.History()]),
    ):
        with pytest.raises(InputError, match="TF_USE_LEGACY_KERAS"):
            call()


def test_the_import_names_another_backend_s_variable():
    imported = python("-c", "import ivvae_tf", env=os.environ | {"KERAS_BACKEND": "jax"})
    assert "KERAS_BACKEND=tensorflow" in imported.stderr.splitlines()[-1]


@pytest.mark.slow
def test_the_import_names_the_variable_of_keras_2():
    imported = python("-c", "import ivvae_tf", env=os.environ | {"TF_USE_LEGACY_KERAS": "1"})
    assert imported.returncode == 0
    assert "TF_USE_LEGACY_KERAS makes" in imported.stderr


@pytest.mark.slow
def test_a_command_chooses_tensorflow_and_keras_3(finished_run, tmp_path):
    environment = os.environ | {"KERAS_BACKEND": "jax", "TF_USE_LEGACY_KERAS": "1"}
    flags = (f"--workdir={finished_run}", f"--output={tmp_path / 'served'}")
    exported = python("-m", "ivvae_tf.export", *flags, env=environment)
    assert exported.returncode == 0, exported.stderr
    assert list(tmp_path.rglob("saved_model.pb"))


def test_fit_compiles_for_a_gpu_only_what_supports_xla(monkeypatch):
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda: [tf.config.PhysicalDevice("gpu", "GPU")])
    assert new_model(encoder=keras.Sequential([layers.Flatten()])).jit_compile
    assert not new_model(encoder=keras.Sequential([layers.RandomRotation(0.1)])).jit_compile
