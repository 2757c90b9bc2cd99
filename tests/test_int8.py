"""The int8 runtime: how close its features are, and that runs, models and the cache keep precisions apart."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tiny_backbone
from PIL import Image

import ivvae_tf
from ivvae_tf import IVVAE, Run, backbones
from ivvae_tf.core.errors import InputError
from ivvae_tf.features.extractor import FeatureExtractor

QUICK = {"model.image_shape": [12, 12, 3], "model.style": 2, "model.decoder": "components"}


def photos(count):
    """Smooth images [count, 48, 40, 3], reddish and bluish in turn."""
    coarse = np.random.default_rng(0).integers(0, 150, (count, 6, 5, 3), np.uint8)
    coarse[::2, ..., 0] += 100
    coarse[1::2, ..., 2] += 100
    return np.stack([Image.fromarray(image).resize((40, 48), Image.Resampling.BICUBIC) for image in coarse])


def model_on(backbone, **changes):
    return IVVAE.from_preset("auto", image_shape=(12, 12, 3), classes=2, backbone=backbone, **changes)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A backbone that is just wide enough for its kernels to become int8."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiny_backbone, "WIDTH", 32)
        return tiny_backbone.save(tmp_path_factory.mktemp("backbone"))


@pytest.fixture(scope="module")
def int8(folder):
    return FeatureExtractor.load(folder).with_precision("int8")


@pytest.fixture
def suits_int8(monkeypatch):
    monkeypatch.setattr("ivvae_tf.backbones.vit._LEAST_WEIGHTS_FOR_INT8", 0)


def test_int8_features_are_near_those_of_float32_for_images_of_any_size_and_colour(int8):
    first, second, third = photos(3)
    images = [first, second[:20, :9], third[..., :1], np.zeros_like(first)]
    expected = int8.with_precision("float32").sources[0].compute(images)
    differences = np.abs(int8.sources[0].compute(images) - expected).max(1)
    assert (differences > 1e-4).all() and (differences < 0.02).all()


def test_an_images_features_do_not_depend_on_its_neighbours(int8):
    images = photos(9)
    alone = [int8.embed_drawings([image])[0] for image in images]
    np.testing.assert_array_equal(int8.embed_drawings(images), alone)


def test_the_rotated_network_gives_the_same_tokens(folder):
    backbone = backbones.load(folder)
    rotated = backbone.for_int8()
    assert np.abs(rotated.network.embedding.numpy() - backbone.network.embedding.numpy()).max() > 0.1
    np.testing.assert_allclose(rotated(photos(2) / 255), backbone(photos(2) / 255), atol=1e-4)


def test_a_network_is_converted_once_and_again_if_the_cache_loses_it(folder, tmp_path, monkeypatch):
    def features():
        extractor = FeatureExtractor.load(folder).with_precision("int8").replace(cache_dir=tmp_path)
        return extractor.embed_drawings(photos(2))

    expected = features()
    with monkeypatch.context() as patch:
        patch.delattr(tf.lite.TFLiteConverter, "from_concrete_functions")
        np.testing.assert_array_equal(features(), expected)
    (file,) = tmp_path.glob("*.network")
    file.write_bytes(b"damaged" * 100)
    monkeypatch.setenv("IVVAE_TF_CACHE_GB", "0.00002")
    np.testing.assert_array_equal(features(), expected)
    assert file.stat().st_size < 20_000


def test_a_saved_model_keeps_its_precision_and_the_cache_keeps_them_apart(folder, tmp_path):
    images = photos(6)
    exact = model_on(str(folder))
    quick = model_on(str(folder), backbone_precision="int8")
    exact.adapt(images, np.arange(6) % 2)
    quick.set_weights(exact.get_weights())
    quick.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")

    style = quick.encode(images).style_mean
    assert 1e-5 < np.abs(style - exact.encode(images).style_mean).max() < 0.5
    np.testing.assert_array_equal(loaded.encode(images).style_mean, style)
    np.testing.assert_allclose(exact.predict(images, verbose=0), exact(images), atol=1e-4)
    np.testing.assert_allclose(loaded(images), exact(images), atol=1e-6)


def test_only_a_network_that_gains_takes_int8_by_default(folder, request):
    keras_network = keras.Sequential(
        [keras.Input((8, 8, 3)), keras.layers.Rescaling(1 / 255), keras.layers.Conv2D(4, 3)]
    )
    assert FeatureExtractor.load(folder).with_precision(None).precision == "float32"
    request.getfixturevalue("suits_int8")
    assert FeatureExtractor.load(folder).with_precision(None).precision == "int8"
    assert FeatureExtractor.load(keras_network).with_precision(None).precision == "float32"


def test_a_keras_network_runs_in_int8_on_request_or_says_why_not():
    def extractor(activation):
        layers = [
            keras.Input((8, 8, 3)),
            keras.layers.Rescaling(1 / 255),
            keras.layers.Conv2D(64, 3),
            keras.layers.Activation(activation),
        ]
        return FeatureExtractor.load(keras.Sequential(layers))

    usual = extractor("relu")
    difference = usual.with_precision("int8").embed_drawings(photos(2)) - usual.embed_drawings(photos(2))
    assert 1e-5 < np.abs(difference).max() < 0.01

    @keras.saving.register_keras_serializable("test_int8")
    def bessel(values):
        return tf.math.bessel_i0e(values)

    assert np.isfinite(extractor(bessel).with_precision(None).embed_drawings(photos(2))).all()
    with pytest.raises(InputError, match=r"cannot run .* in int8 .*BesselI0e.* float32"):
        extractor(bessel).with_precision("int8").embed_drawings(photos(2))


@pytest.mark.slow
@pytest.mark.usefixtures("without_figures", "suits_int8")
@pytest.mark.parametrize(("precision", "recorded"), [(None, "int8"), ("float32", "float32")])
def test_a_run_records_its_precision_and_its_next_version_keeps_it(folder, tmp_path, precision, recorded):
    def train(labelled, **keywords):
        labels = np.where(np.arange(60) < labelled, np.arange(60) % 2, -1)
        ivvae_tf.run((photos(60), labels), workdir=tmp_path, backbone=folder, epochs=1, settings=QUICK, **keywords)
        run = Run.open(tmp_path)
        return run.settings["model"]["backbone_precision"], run.model.get_config()["backbone"]["precision"]

    assert train(20, precision=precision) == (recorded, recorded)
    assert train(30) == (recorded, recorded)
