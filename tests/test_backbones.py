"""Pretrained networks, where they come from, and the cache of their features."""

import json
import multiprocessing
import os
import signal
from pathlib import Path

import huggingface_hub
import keras
import numpy as np
import pytest
import tiny_backbone

from ivvae_tf import backbones
from ivvae_tf.backbones import features
from ivvae_tf.core.errors import InputError
from ivvae_tf.data.images.originals import ArrayOriginals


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


def test_dinov2_gives_the_tokens_that_pytorch_gives():
    try:
        backbone = backbones.load(backbones.DEFAULT)
    except backbones.Unavailable as error:
        pytest.skip(str(error))
    # benchmarks/torch_features.py recorded these.
    recorded = np.load(Path(__file__).with_name("fixtures") / "dinov2_small.npz")
    images, tokens = recorded["images"], recorded["tokens"]
    standardised = (images.astype(np.float32) / 255 - backbone.mean) / backbone.stddev
    np.testing.assert_allclose(backbone.network(standardised), tokens, atol=1e-3)
    pooled = (tokens / np.linalg.norm(tokens, axis=2, keepdims=True) * [[1], [0.6]]).reshape(2, -1) / 1.36**0.5
    np.testing.assert_allclose(backbone.features(images), pooled, atol=1e-4)


def test_features_have_unit_length_whatever_the_size_the_channels_and_the_batch(tiny):
    grey = noise(1, (50, 9, 1))[0]
    images = [grey, grey.repeat(3, 2), *noise(7), np.zeros((1, 1, 3), np.uint8)]
    together = tiny.features(images)
    np.testing.assert_allclose(np.linalg.norm(together, axis=1), 1, atol=1e-5)
    np.testing.assert_allclose(together[0], together[1], atol=1e-5)
    np.testing.assert_allclose(together, [tiny(image[None] / 255)[0] for image in images], atol=1e-4)
    assert np.abs(together[2] - together[3]).max() > 1e-2


@pytest.mark.parametrize("kind", ["tiny", "resnet"])
def test_a_saved_model_holds_the_backbone(kind, request, tmp_path):
    backbone, images = request.getfixturevalue(kind), noise(3)
    keras.Sequential([keras.Input((None, None, 3)), backbone]).save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(loaded(images / 255), backbone.features(images), atol=1e-4)
    assert loaded.layers[0].identity == backbone.identity
    assert not loaded.trainable_weights


def test_the_identity_follows_the_weights_and_not_the_folder(tiny, tmp_path):
    assert backbones.load(tiny_backbone.save(tmp_path / "same")).identity == tiny.identity
    assert backbones.load(tiny_backbone.save(tmp_path / "other", seed=1)).identity != tiny.identity


def test_an_unknown_name_and_damaged_files_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"Unknown backbone 'dino'.*dinov2_small"):
        backbones.load("dino")
    (tiny_backbone.save(tmp_path) / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(InputError, match="cannot be loaded"):
        backbones.load(tmp_path)


@pytest.fixture
def questions_to_a_dead_hub(monkeypatch, tmp_path):
    questions, download = [], huggingface_hub.hf_hub_download

    def ask(url, timeout):
        questions.append(timeout)
        raise ConnectionError("no route")

    def from_the_cache(repository, file, local_files_only):
        assert local_files_only, "a download would retry for minutes"
        return download(repository, file, local_files_only=True, cache_dir=tmp_path)

    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", ask)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", from_the_cache)
    return questions


def test_without_the_hub_the_refusal_comes_after_one_short_question(questions_to_a_dead_hub):
    with pytest.raises(backbones.Unavailable, match=r"no route.*into a folder"):
        backbones.load(backbones.DEFAULT)
    assert questions_to_a_dead_hub == [5]


def test_cached_weights_need_no_hub(questions_to_a_dead_hub, tiny, tmp_path):
    repository, commit = tmp_path / "models--owner--tiny", "0" * 40
    tiny_backbone.save(repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    assert backbones.load("hf://owner/tiny").identity == tiny.identity
    assert not questions_to_a_dead_hub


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

    feature_size = 5

    def __init__(self, identity="first", lifetime=np.inf):
        self.identity, self.lifetime, self.count = identity, lifetime, 0

    def features(self, images):
        self.count += len(images)
        if self.count > self.lifetime:
            os.kill(os.getpid(), signal.SIGKILL)
        return np.array([image.ravel()[:5] for image in images], np.float32)


def cost(images, cache, identity="first"):
    backbone = Counting(identity)
    np.testing.assert_array_equal(
        features.of(ArrayOriginals.of(images), backbone, cache), images.reshape(len(images), -1)[:, :5]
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
    images = noise(200)
    arguments = (ArrayOriginals.of(images), Counting(lifetime=150), tmp_path)
    process = multiprocessing.get_context("fork").Process(target=features.of, args=arguments)
    process.start()
    process.join(60)
    assert process.exitcode == -signal.SIGKILL
    assert cost(images, tmp_path) == 200 - 128


def test_a_damaged_cache_is_mended(tmp_path):
    images = noise(10)
    cost(images, tmp_path)
    (file,) = tmp_path.glob("*.sqlite")
    file.write_bytes(file.read_bytes().replace(images[4].ravel()[:5].astype(np.float32).tobytes(), bytes(20)))
    assert cost(images, tmp_path) == 1
    file.write_bytes(b"not a database" * 100)
    assert cost(images, tmp_path) == 10
    assert cost(images, tmp_path) == 0
