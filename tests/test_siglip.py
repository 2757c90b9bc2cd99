"""SigLIP's two towers against transformers, and several backbones side by side."""

from pathlib import Path

import keras
import numpy as np
import pytest
import tiny_backbone
import tiny_siglip

from ivvae_tf import backbones
from ivvae_tf.backbones import pretrained_files, siglip
from ivvae_tf.core.errors import InputError
from ivvae_tf.features import class_texts
from ivvae_tf.features.extractor import FeatureExtractor

FIXTURES = Path(__file__).with_name("fixtures")
# benchmarks/torch_siglip.py recorded these.
TINY = np.load(FIXTURES / "siglip_tiny.npz")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_siglip.save(tmp_path_factory.mktemp("siglip"))


def assert_towers_match(folder, recorded):
    backbone = backbones.load(folder)
    pooled, patches = backbone.tokens(backbone.resize(recorded["images"]))[-1]
    np.testing.assert_allclose(pooled, recorded["pooled"], atol=1e-3)
    np.testing.assert_allclose(np.mean(patches, 1), recorded["mean_patch"], atol=1e-3)
    np.testing.assert_allclose(siglip.embed_texts(folder, recorded["texts"]), recorded["text_embeddings"], atol=1e-4)


def test_both_towers_give_what_transformers_gives(folder):
    assert_towers_match(folder, TINY)


@pytest.mark.slow
def test_both_towers_give_what_transformers_gives_with_the_real_weights():
    try:
        folder = pretrained_files.path_of(backbones.SIGLIP)
    except backbones.Unavailable as error:
        pytest.skip(str(error))
    assert_towers_match(folder, np.load(FIXTURES / "siglip_base.npz"))


def test_int8_is_near_float32_where_the_converter_never_sees_the_kernels(folder, tmp_path, monkeypatch):
    monkeypatch.setattr("ivvae_tf.features.litert._LEAST_WEIGHTS_TO_WITHHOLD", 0)
    exact = FeatureExtractor.load(folder).replace(cache_dir=tmp_path)
    int8 = exact.with_precision("int8")
    differences = np.abs(int8.embed_drawings(TINY["images"]) - exact.embed_drawings(TINY["images"])).max(1)
    assert (differences > 1e-4).all() and (differences < 0.02).all()


def test_two_backbones_are_fused_and_stored_without_the_text_tower(folder, tmp_path):
    first = tiny_backbone.save(tmp_path / "first")
    both = FeatureExtractor.load(f"{first}+{folder}").with_classes([["cat", "dog"]], {})
    features = both.embed_drawings(TINY["images"])
    unit = TINY["pooled"] / np.linalg.norm(TINY["pooled"], axis=1, keepdims=True)
    texts = siglip.embed_texts(folder, ["a photo of cat", "a photo of dog"])
    np.testing.assert_allclose(both.name_scores(features), unit @ texts.T, atol=1e-4)
    alone = FeatureExtractor.load(first).embed_drawings(TINY["images"])
    np.testing.assert_allclose(both.first_backbone_features(features), alone * (1.36 / 2.36) ** 0.5, atol=1e-5)

    second = both.backbones[1]
    assert (tiny_siglip.VOCABULARY, tiny_siglip.WIDTH) not in [tuple(weight.shape) for weight in second.weights]
    keras.Sequential([keras.Input((None, None, 3)), second]).save(tmp_path / "model.keras")
    assert keras.saving.load_model(tmp_path / "model.keras").layers[0].digest() == second.digest()


def test_a_folder_with_a_plus_in_its_name_is_one_backbone(tmp_path):
    assert len(FeatureExtractor.load(str(tiny_backbone.save(tmp_path / "c++"))).backbones) == 1


def test_a_description_is_read_once_and_only_given_names_need_the_vocabulary(tmp_path):
    folder = tiny_siglip.save(tmp_path / "siglip")
    backbone = backbones.load(folder)
    first = class_texts.embed_descriptions(backbone, ["cat", "dog"], tmp_path / "cache")
    (folder / "spiece.model").unlink()
    np.testing.assert_array_equal(class_texts.embed_descriptions(backbone, ["dog"], tmp_path / "cache"), first[1:])
    extractor = FeatureExtractor.load(folder).replace(cache_dir=tmp_path / "cache")
    assert extractor.with_classes([["cow", "pig"]], {}).class_embeddings is None
    with pytest.raises(InputError, match=r"spiece\.model"):
        extractor.with_classes([["cow", "pig"]], {"cow": "", "pig": ""})
