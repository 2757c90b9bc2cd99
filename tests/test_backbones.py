"""Pretrained networks, where they come from, and the cache of their features."""

import json
import multiprocessing
import os
import signal
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tiny_backbone
from helpers import prepared

from ivvae_tf import backbones
from ivvae_tf.backbones import input_ranges
from ivvae_tf.core.errors import InputError
from ivvae_tf.data.images.originals import ArrayOriginals
from ivvae_tf.features.cache import cached_features
from ivvae_tf.features.extractor import FeatureExtractor
from ivvae_tf.probe.pooled import Fusion, Part


def noise(count, shape=(20, 28, 3), seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, *shape), np.uint8)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return backbones.load(tiny_backbone.save(tmp_path_factory.mktemp("backbone")))


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    import keras_hub

    keras.utils.set_random_seed(0)
    folder = tmp_path_factory.mktemp("resnet")
    keras_hub.models.ResNetBackbone(
        [64], [3], [64], [1], [1], "basic_block", image_shape=(32, 32, 3), dtype="float32"
    ).save_to_preset(str(folder))
    return backbones.load(folder)


def convnet(*first, channels=3, side=16, activation="relu"):
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Conv2D(6, 3, activation=activation), keras.layers.BatchNormalization()]
    return keras.Sequential([keras.Input((side, side, channels)), *first, *layers, keras.layers.Dropout(0.5)])


@pytest.fixture(scope="module")
def own():
    return backbones.load(convnet(), "caffe")


def features_of(backbone, images):
    return FeatureExtractor.load(backbone).embed_drawings(images)


def cache_key(backbone):
    return FeatureExtractor.load(backbone).sources[0].cache_key


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def test_dinov2_gives_the_tokens_that_pytorch_gives():
    try:
        backbone = backbones.load(backbones.DEFAULT, size=224)
    except backbones.Unavailable as error:
        pytest.skip(str(error))
    # benchmarks/torch_features.py recorded these.
    recorded = np.load(Path(__file__).with_name("fixtures") / "dinov2_small.npz")
    images, tokens = recorded["images"], recorded["tokens"]
    class_token, patches = backbone.tokens(backbone.resize(images))[-1]
    np.testing.assert_allclose(np.stack([class_token, np.mean(patches, 1)], 1), tokens, atol=1e-3)
    pooled = (tokens / np.linalg.norm(tokens, axis=2, keepdims=True) * [[1], [0.6]]).reshape(2, -1) / 1.36**0.5
    np.testing.assert_allclose(features_of(backbone, images), pooled, atol=1e-4)


def test_features_have_unit_length_whatever_the_size_the_channels_and_the_batch(tiny):
    grey = noise(1, (50, 9, 1))[0]
    images = [grey, grey.repeat(3, 2), *noise(7), np.zeros((1, 1, 3), np.uint8)]
    together = features_of(tiny, images)
    np.testing.assert_allclose(np.linalg.norm(together, axis=1), 1, atol=1e-5)
    np.testing.assert_allclose(together[0], together[1], atol=1e-5)
    np.testing.assert_allclose(
        together,
        [FeatureExtractor.load(tiny).tensors.observe(image[None] / 255).features[0] for image in images],
        atol=1e-4,
    )
    assert np.abs(together[2] - together[3]).max() > 1e-2


@pytest.mark.parametrize("kind", ["tiny", "resnet", "own"])
def test_a_saved_model_holds_the_backbone(kind, request, tmp_path):
    backbone, images = request.getfixturevalue(kind), noise(3)
    keras.Sequential([keras.Input((None, None, 3)), backbone]).save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(loaded(images / 255), backbone(images / 255), atol=1e-4)
    assert loaded.layers[0].digest() == backbone.digest()
    assert not loaded.trainable_weights


def test_several_views_come_from_one_pass_and_a_layer_is_what_a_shorter_network_gives(tiny, tmp_path):
    config = tiny_backbone.save(tmp_path) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"num_hidden_layers": 1}))
    images = noise(3)
    first, last = (backbone.tokens(tiny.resize(images))[-1] for backbone in (backbones.load(tmp_path), tiny))
    assert last.patches.shape == (3, tiny_backbone.GRID**2, tiny_backbone.WIDTH)
    fusion = Fusion({Part(0, "mean_patch", -2): 3, Part(0, "class_token", -1): 4})
    found = FeatureExtractor.load(tiny).replace(fusion=fusion)
    expected = np.hstack([0.6 * unit(np.mean(first.patches, 1)), 0.8 * unit(last.class_token)])
    np.testing.assert_allclose(features_of(found, images), expected, atol=1e-4)
    np.testing.assert_allclose(found.tensors.observe(images / 255).features, expected, atol=1e-4)


def test_flips_make_mirror_images_alike(tiny):
    image = noise(1)[0]
    flipped = FeatureExtractor.load(tiny).with_augmentation({"flip_horizontal": True, "shift": 0.0})
    plain, mirrored, upside_down = features_of(flipped, [image, image[:, ::-1], image[::-1]])
    np.testing.assert_allclose(plain, mirrored, atol=1e-5)
    assert np.abs(plain - upside_down).max() > 1e-2
    class_tokens = unit(features_of(tiny, [image, image[:, ::-1]])[:, :16])
    np.testing.assert_allclose(unit(plain[:16]), unit(class_tokens.sum(0)), atol=1e-5)
    assert flipped.with_augmentation({"flip_horizontal": True}) is flipped
    assert cache_key(flipped) != cache_key(tiny) == cache_key(flipped.with_augmentation({}))


@pytest.mark.parametrize(
    ("shape", "asked", "side"), [((32, 32, 3), None, 224), ((40, 99, 3), None, 176), ((32, 32, 3), 96, 96)]
)
def test_thumbnails_are_seen_in_more_patches(tmp_path, shape, asked, side):
    folder = tiny_backbone.save(tmp_path)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"image_size": 518}))
    config, _ = prepared((noise(8, shape), np.arange(8) % 2), model={"backbone": folder, "backbone_size": asked})
    assert FeatureExtractor.load(folder, config.model.backbone_size).size == (side, side)


def test_photographs_lose_their_backbone_only_when_the_user_says_so(monkeypatch):
    monkeypatch.setattr("ivvae_tf.config.backbone_trial.second_backbone_pays", lambda *_: False)
    photos = (noise(8, (99, 99, 3)), np.arange(8) % 2)
    assert prepared(photos)[0].model.backbone == backbones.DEFAULT
    assert prepared(photos, model={"network": "deep", "backbone": "none"})[0].model.backbone == "none"
    for asked in ({"network": "deep"}, {"encoder": "convolutional"}):
        with pytest.raises(InputError, match=f"model.{next(iter(asked))}.*--backbone=none"):
            prepared(photos, model=asked)


def test_a_keras_model_is_copied_and_stays_frozen_and_is_known_by_its_weights_and_layers():
    model, images = convnet(), noise(3, (16, 16, 3))
    with pytest.warns(UserWarning, match="given pixels from 0 to 1"):
        backbone = backbones.load(model)
    expected, identity = unit(np.mean(model(images / 255), (1, 2))), backbone.digest()
    assert len(model.trainable_weights) == 4
    model.set_weights([2 * weight for weight in model.get_weights()])
    assert not backbone.trainable_weights
    np.testing.assert_allclose(features_of(backbone, images), expected, atol=1e-5)
    np.testing.assert_allclose(unit(np.mean(backbone(images / 255, training=True), 1)), expected, atol=1e-5)
    same, *others = (backbones.load(other, (0, 1)).digest() for other in (convnet(), model, convnet(activation="tanh")))
    assert same == identity not in others


def rescaling_network():
    return convnet(keras.layers.Rescaling(1 / 255), channels=1)


def test_a_function_or_a_file_names_a_keras_model_whose_own_scaling_tells_its_range(tmp_path):
    images = noise(2, (16, 16, 1))
    rescaling_network().save(tmp_path / "own.keras")
    expected = unit(np.mean(rescaling_network()(np.float32(images)), (1, 2)))
    for name in (f"{__name__}:rescaling_network", str(tmp_path / "own.keras")):
        backbone = backbones.load(name)
        assert backbone.source == name
        np.testing.assert_allclose(features_of(backbone, images), expected, atol=1e-4)


@pytest.mark.parametrize(("module", "name"), [("mobilenet", "MobileNet"), ("vgg16", "VGG16")])
def test_an_application_under_a_new_head_gets_the_pixels_of_its_preprocess_input(module, name):
    keras.utils.set_random_seed(0)
    application = getattr(keras.applications, name)(include_top=False, weights=None, input_shape=(32, 32, 3))
    early, images = keras.layers.Flatten()(application.layers[6].output), noise(2, (32, 32, 3))
    classifier = keras.Model(application.input, keras.layers.Dense(3, "softmax")(early))
    prepared = getattr(keras.applications, module).preprocess_input(np.float32(images))
    expected = unit(keras.Model(application.input, early)(prepared))
    np.testing.assert_allclose(features_of(backbones.load(classifier), images), expected, atol=1e-5)


def test_a_keras_model_of_unknown_range_or_of_other_inputs_is_refused():
    images = keras.Input((16, 16, 3))
    with pytest.raises(InputError, match=r"unknown range.*input_range"):
        backbones.load(keras.Model(images, convnet()(images / 127.5 - 1)))
    with pytest.raises(InputError, match=r"takes \[\(None, 16, 16, 4\)\]"):
        backbones.load(convnet(channels=4), (0, 1))
    with pytest.raises(InputError, match="input_range must be"):
        backbones.load(convnet(), "torch")


@pytest.mark.parametrize("family", ["swin", "registers"])
def test_only_patches_are_pooled_as_patches(family, tmp_path):
    import keras_hub

    if family == "registers":
        model = keras_hub.models.DINOV2Backbone(8, 1, 8, 2, 8, num_register_tokens=4, image_shape=(16, 16, 3))
    elif swin := getattr(keras_hub.models, "SwinTransformerBackbone", None):
        model = swin(image_shape=(16, 16, 3), embed_dim=8, depths=(1,), num_heads=(2,), window_size=2)
    else:
        pytest.skip("This KerasHub has no Swin.")
    model.set_weights([np.random.default_rng(0).normal(size=weight.shape) for weight in model.get_weights()])
    model.save_to_preset(str(tmp_path))
    images, (mean, stddev, _) = noise(2, (16, 16, 3)), input_ranges.RANGES["imagenet"]
    tokens = np.array(model(keras.tree.pack_sequence_as(model.input, [np.float32((images / 255 - mean) / stddev)])))
    parts = [tokens.mean(1)] if family == "swin" else [unit(tokens[:, 0]), 0.6 * unit(tokens[:, 5:].mean(1))]
    np.testing.assert_allclose(features_of(backbones.load(tmp_path), images), unit(np.hstack(parts)), atol=1e-4)


def test_the_identity_follows_the_weights_and_not_the_folder(tiny, tmp_path):
    assert backbones.load(tiny_backbone.save(tmp_path / "same")).digest() == tiny.digest()
    assert backbones.load(tiny_backbone.save(tmp_path / "other", seed=1)).digest() != tiny.digest()


def test_an_unknown_name_and_damaged_files_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"Unknown backbone 'dino'.*dinov2_small"):
        backbones.load("dino")
    (tiny_backbone.save(tmp_path) / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(InputError, match="cannot be loaded"):
        backbones.load(tmp_path)


def test_a_vit_s_statistics_are_not_assumed(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "vit"}')
    with pytest.raises(InputError, match=r"Copy its preprocessor_config\.json"):
        backbones.load(tmp_path)


def test_pixels_are_standardised_as_the_folder_says(tmp_path):
    statistics = {"image_mean": [0.5] * 3, "image_std": [0.25] * 3}
    (tiny_backbone.save(tmp_path) / "preprocessor_config.json").write_text(json.dumps(statistics))
    backbone = backbones.load(tmp_path)
    assert (backbone.mean.tolist(), backbone.stddev.tolist()) == ([0.5] * 3, [0.25] * 3)


def test_photographs_suit_a_backbone_in_colour_and_in_grey_and_digits_do_not():
    from sklearn.datasets import load_sample_images

    from ivvae_tf import data

    scenes = load_sample_images().images
    for photos in (scenes, [scene[::13, ::20] for scene in scenes]):
        assert backbones.suits(photos)
        assert backbones.suits([photo.mean(2, keepdims=True).astype(np.uint8) for photo in photos])
    assert not backbones.suits(list(data.load("mnist_sample").train.images[:20]))


class Counting:
    """A backbone whose features are an image's first values, and whose process dies after `lifetime` images."""

    width, detailed_side, dtype = 5, 448, np.float32

    def __init__(self, identity="first", lifetime=np.inf):
        self.cache_key, self.lifetime, self.count = identity, lifetime, 0

    def compute(self, images, cache_dir):
        self.count += len(images)
        if self.count > self.lifetime:
            os.kill(os.getpid(), signal.SIGKILL)
        return np.array([image.ravel()[:5] for image in images], np.float32)


def cost(images, cache, identity="first"):
    backbone = Counting(identity)
    np.testing.assert_array_equal(
        cached_features(backbone, ArrayOriginals.from_arrays(images), cache), images.reshape(len(images), -1)[:, :5]
    )
    return backbone.count


def test_the_cache_costs_only_what_is_new(tmp_path):
    images = noise(100)
    assert cost(images[[*range(70), 3, 3]], tmp_path) == 70
    assert cost(images[:70][::-1], tmp_path) == 0
    assert cost(images, tmp_path) == 30
    assert cost(images, tmp_path, identity="second") == 100


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_the_cache_resumes_after_a_kill(tmp_path):
    images = noise(640)
    arguments = (Counting(lifetime=400), ArrayOriginals.from_arrays(images), tmp_path)
    process = multiprocessing.get_context("fork").Process(target=cached_features, args=arguments)
    process.start()
    process.join(60)
    assert process.exitcode == -signal.SIGKILL
    # It died in its seventh chunk of 64, with at most two others unfinished.
    assert 640 - 6 * 64 <= cost(images, tmp_path) <= 640 - 4 * 64


WORKER = """
import sys, time, pathlib, numpy as np
sys.argv, sys.orig_argv, (cache, name) = ["-m"], ["ivvae_tf.worker"], sys.argv[1:]
from ivvae_tf.features.cache import cached_features
from ivvae_tf.data.images.originals import ArrayOriginals

class Meeting:
    width, detailed_side, cache_key, dtype = 5, 448, "first", np.float32

    def compute(self, images, cache_dir):
        # Each worker holds its first chunk until the other has one too. The worker "doomed" then dies.
        pathlib.Path(cache, f"{name}.began").touch()
        while len(list(pathlib.Path(cache).glob("*.began"))) < 2:
            time.sleep(0.01)
        if name == "doomed":
            __import__("os")._exit(9)
        # In one write, since several threads compute.
        sys.stdout.write(f"{len(images)} ")
        return np.array([image.ravel()[:5] for image in images], np.float32)

originals = ArrayOriginals.from_arrays(np.load(f"{cache}/images.npy"))
np.save(f"{cache}/{name}", cached_features(Meeting(), originals, cache))
"""


@pytest.mark.parametrize("other", ["second", "doomed"])
def test_two_workers_share_the_pass_and_one_that_dies_costs_only_its_chunk(tmp_path, other):
    np.save(tmp_path / "images.npy", images := noise(300))
    workers = [
        subprocess.Popen([sys.executable, "-c", WORKER, tmp_path, name], stdout=subprocess.PIPE)
        for name in ("first", other)
    ]
    counts = [sum(map(int, worker.communicate(timeout=120)[0].split())) for worker in workers]
    assert (sum(counts), counts[1] > 0) == (300, other == "second")
    for name in {"first", other} - {"doomed"}:
        np.testing.assert_array_equal(np.load(tmp_path / f"{name}.npy"), images.reshape(300, -1)[:, :5])


def test_several_devices_give_the_features_of_one(tiny, monkeypatch):
    expected = features_of(tiny, images := noise(19))
    monkeypatch.setattr("ivvae_tf.features.runtimes.devices", lambda: ["/CPU:0"] * 2)
    np.testing.assert_allclose(features_of(tiny, images), expected, atol=1e-6)


def test_a_damaged_cache_is_mended(tmp_path):
    images = noise(10)
    cost(images, tmp_path)
    (file,) = tmp_path.glob("*.features")
    file.write_bytes(file.read_bytes().replace(images[4].ravel()[:5].astype(np.float32).tobytes(), bytes(20)))
    assert cost(images, tmp_path) == 1
    file.write_bytes(b"not a database" * 100)
    assert cost(images, tmp_path) == 10
    assert cost(images, tmp_path) == 0


def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path):
    (tmp_path / "file").touch()
    with pytest.warns(UserWarning, match="cannot be written"):
        assert cost(noise(10), tmp_path / "file" / "cache") == 10
