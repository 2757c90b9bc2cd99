"""Class names as a prior: in the probe, in the reading of the data, in a run and on the labelling page."""

import types
import warnings

import huggingface_hub.constants
import hypothesis
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import tensorflow as tf
import tiny_backbone
import tiny_siglip
from helpers import prepared
from hypothesis import strategies as st
from PIL import Image
from sklearn.metrics import cohen_kappa_score

import ivvae_tf
from ivvae_tf import InputError, Run, backbones
from ivvae_tf.backbones import pretrained_files, siglip
from ivvae_tf.config import backbone_trial
from ivvae_tf.data.options import Options
from ivvae_tf.data.split_names import TRAIN
from ivvae_tf.features.extractor import FeatureExtractor
from ivvae_tf.labelling import loading, start
from ivvae_tf.labelling.active_learner import ActiveLearner
from ivvae_tf.probe import zero_shot
from ivvae_tf.probe.probe import Probe
from ivvae_tf.runs.planning import plan_run
from ivvae_tf.runs.request import Request
from ivvae_tf.training.finetuning.search import finetune

COLOURS = {"blue": (40, 40, 210), "green": (40, 210, 40), "red": (210, 40, 40)}
SMALL = {"model.image_shape": [12, 12, 3], "model.style": 2, "training.batch_size": 40, "evaluation.redrawings": 1}


def blobs(sizes, seed=0, spread=0.3):
    """Features, their classes, and cosines with names that are right for about three quarters of them."""
    generator, truth = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    features = np.eye(12)[truth] + spread * generator.normal(size=(len(truth), 12))
    cosines = 0.03 * np.eye(len(sizes))[truth] + 0.018 * generator.normal(size=(len(truth), len(sizes)))
    return np.float32(features), truth, np.float32(cosines)


def probe_on(features, labels, cosines, classes=4):
    return Probe.from_features(features, labels[:, None], [classes]).with_names(cosines)


def error_of(probe, truth):
    return np.mean(probe.probs[0].argmax(1) != truth)


@pytest.mark.parametrize("sizes", [[100] * 4, [240, 100, 40, 20], [200, 200, 0, 0]], ids=["even", "uneven", "absent"])
def test_names_that_spread_over_the_images_beat_the_names_alone(sizes):
    features, truth, cosines = blobs(sizes)
    probe = probe_on(features, np.full(len(truth), -1), cosines)
    assert error_of(probe, truth) < np.mean(cosines.argmax(1) != truth) / 2


def test_a_name_that_fits_every_image_does_not_take_them_all():
    _, _, cosines = blobs([100] * 4)
    cosines[:, 0] += 0.04
    assert np.mean(cosines.argmax(1) == 0) > 0.7
    assert np.mean(zero_shot.name_logits(cosines).argmax(1) == 0) < 0.55


@hypothesis.given(st.integers(0, 1000), st.integers(1, 10))
def test_meaningless_names_change_nothing(seed, per_class):
    features, truth, _ = blobs([40] * 4, seed)
    labels = np.where(np.arange(160) % 40 < per_class, truth, -1)
    cosines = np.float32(0.005 * np.random.default_rng(seed).normal(size=(160, 4)))
    np.testing.assert_array_equal(probe_on(features, labels, cosines).probs, probe_on(features, labels, None).probs)


def test_the_labels_overrule_names_that_are_swapped_and_lean_on_those_that_are_right():
    features, truth, cosines = blobs([100] * 4)
    labels = np.where(np.arange(400) % 100 < 10, truth, -1)
    assert probe_on(features, labels, cosines).name_weights[0] > 0.2
    assert probe_on(features, labels, np.roll(cosines, 1, 1)).name_weights == [0]


def test_a_class_without_labels_is_learnt_from_its_name():
    features, truth, cosines = blobs([100] * 4)
    labels = np.where((np.arange(400) % 100 < 3) & (truth < 2), truth, -1)
    assert error_of(probe_on(features, labels, cosines), truth) < 0.15


def test_the_agreement_of_neighbours_is_cohens_kappa():
    generator = np.random.default_rng(0)
    guesses = generator.choice(3, 400, p=[0.6, 0.3, 0.1])
    guesses[1:300:2] = guesses[:300:2]
    partners = np.arange(400) ^ 1
    graph = types.SimpleNamespace(rows=np.arange(400), averaging=np.eye(400)[partners])
    expected = cohen_kappa_score(guesses, guesses[partners])
    assert zero_shot.neighbour_agreement(graph, np.eye(3)[guesses]) == pytest.approx(expected)


def photo(name, generator):
    coarse = np.clip(COLOURS[name] + generator.integers(-40, 41, (5, 5, 3)), 0, 255).astype(np.uint8)
    return Image.fromarray(coarse).resize((100, 100), Image.Resampling.BICUBIC)


def write_photos(folder, per_class=20, labelled=0):
    """The first `labelled` of each class lie in its folder."""
    generator = np.random.default_rng(len(folder.name))
    for index in range(3 * per_class):
        name = list(COLOURS)[index % 3]
        place = folder / name if index < 3 * labelled else folder
        place.mkdir(parents=True, exist_ok=True)
        photo(name, generator).save(place / f"{index:03}.png")
    return folder


@pytest.fixture(scope="module")
def networks(tmp_path_factory):
    """Two tiny ones, and for each colour the vector that a text tower would give if it knew it."""
    home = tmp_path_factory.mktemp("networks")
    folders = {
        backbones.DEFAULT: tiny_backbone.save(home / "first"),
        backbones.SIGLIP: tiny_siglip.save(home / "second"),
    }
    reader = backbones.load(folders[backbones.SIGLIP])
    pictures = np.stack([photo(name, np.random.default_rng(0)) for name in COLOURS])
    pooled = reader.tokens(reader.resize(pictures))[-1].class_token.numpy()
    return folders, dict(zip(COLOURS, pooled / np.linalg.norm(pooled, axis=1, keepdims=True), strict=True))


@pytest.fixture
def tiny_hub(networks, monkeypatch, tmp_path):
    """The built-in names stand for the tiny networks. It lists what was asked of it."""
    folders, vectors = networks
    asked = []
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(pretrained_files, "path_of", lambda name: asked.append(name) or folders[name])

    def embed_texts(folder, texts):
        return np.stack([vectors.get(text.split()[-1], np.zeros(tiny_siglip.WIDTH, np.float32)) for text in texts])

    monkeypatch.setattr(siglip, "embed_texts", embed_texts)
    return asked


def test_names_join_the_labelled_classes_whatever_their_case(tmp_path):
    write_photos(tmp_path, labelled=6)
    with warnings.catch_warnings(action="ignore"):
        plain = ivvae_tf.data.load(tmp_path).table
        named = ivvae_tf.data.load(tmp_path, class_names=["Red", "amber=a yellow light"]).table
    assert list(named.class_names["class"]) == ["amber", "blue", "green", "red"]
    np.testing.assert_array_equal(named.names, plain.names)
    np.testing.assert_array_equal(named.labels, np.where(plain.labels >= 0, plain.labels + 1, -1))


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("red", "two classes or more"),
        ("red,,blue", "empty name"),
        (["red", "Red"], "one class twice"),
        (["greens", "red"], "'greens', and the labels have 'green'"),
        (["cat", "dog"], "--class_folders=none"),
        ({"red": 1, "blue": 2}, "data.class_names must be"),
    ],
)
def test_names_that_cannot_be_meant_are_refused(tmp_path, names, message):
    with pytest.raises(InputError, match=message):
        ivvae_tf.data.load(write_photos(tmp_path, 4, labelled=4), class_names=names)


@pytest.mark.parametrize("backbone", ["none", backbones.DEFAULT])
def test_names_need_a_text_tower(tmp_path, tiny_hub, backbone):
    with pytest.raises(InputError, match="siglip_base"):
        ivvae_tf.run(
            write_photos(tmp_path / "in", 4), class_names=[*COLOURS], backbone=backbone, workdir=tmp_path / "r"
        )
    assert not (tmp_path / "r").exists()
    with pytest.raises(InputError, match="siglip_base"):
        start.open_page(tmp_path / "in", Options.from_keywords({"class_names": [*COLOURS]}), backbone=backbone)
    with warnings.catch_warnings(action="ignore"):
        dataset = ivvae_tf.data.load(tmp_path / "in", class_names=[*COLOURS])
    with pytest.raises(InputError, match="siglip_base"):
        ivvae_tf.IVVAE.from_preset("auto", data=dataset, backbone=backbone)


def test_fine_tuning_leaves_a_class_that_has_only_a_name_alone(tmp_path, tiny_hub):
    folder = write_photos(tmp_path / "in", labelled=10)
    (folder / "red").rename(folder / "unlabelled")
    config, table = prepared(folder, data={"class_names": [*COLOURS]}, training={"finetune": "tail"})
    extractor = FeatureExtractor.load(config.model.backbone).with_classes_of(table)
    probe = Probe.fit(extractor(table.originals), table)
    tuned, result = finetune(config, table.in_split(TRAIN), extractor, probe)
    assert not tuned.tuned and "a name but no label" in result.skipped


def test_held_out_labels_do_not_choose_the_backbone_of_the_page(tmp_path, tiny_hub, monkeypatch):
    table, options = loading.load_table(write_photos(tmp_path / "in", labelled=20), Options())
    seen = []
    monkeypatch.setattr(backbone_trial, "second_backbone_pays", lambda train, *_: seen.extend(train.names))
    loading.probe_fitter(table, options)
    assert table.held_out.any() and set(seen) == set(table.names[table.learnable])


@pytest.mark.parametrize("first_knows", [False, True])
def test_the_second_backbone_is_fetched_only_if_the_first_errs_and_kept_if_it_pays(
    tmp_path, tiny_hub, monkeypatch, first_knows
):
    load = backbone_trial._load

    def blinded(name, *arguments):
        extractor = load(name, *arguments)
        extractor.backbones[0].network.embedding.assign(0 * extractor.backbones[0].network.embedding)
        return extractor

    if not first_knows:
        monkeypatch.setattr(backbone_trial, "_load", blinded)
    config, _ = prepared(write_photos(tmp_path / "photos", labelled=18))
    assert config.model.backbone == (backbones.DEFAULT if first_knows else backbones.DINOV2_AND_SIGLIP)
    assert (backbones.SIGLIP in tiny_hub) != first_knows


def test_a_second_backbone_that_knows_no_more_is_left_out(tmp_path, tiny_hub):
    images = np.stack([photo("red", np.random.default_rng(seed)) for seed in range(60)])
    assert prepared((images, np.arange(60) % 2))[0].model.backbone == backbones.DEFAULT
    assert backbones.SIGLIP in tiny_hub


def test_without_the_hub_the_second_backbone_names_the_way_to_go_without_it(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(backbones.Unavailable, match="--backbone=dinov2_small"):
        FeatureExtractor.load(backbones.SIGLIP)


def test_useless_names_are_called_so(tmp_path, tiny_hub):
    with pytest.warns(UserWarning, match="seem to mean nothing"):
        run = ivvae_tf.run(
            write_photos(tmp_path / "in"), class_names="a1,a2", classifier_only=True, workdir=tmp_path / "run"
        )
    assert "seem to mean nothing" in run.summary()
    tiny_hub.clear()
    reopened = Run.open(tmp_path / "run")
    assert set(reopened.suggest(3).iloc[:, 2]) <= {"a1", "a2"}
    assert reopened.evaluate()["zero_shot"] == run.metrics["zero_shot"] and not tiny_hub


def test_the_page_guesses_from_the_names_before_any_answer(tmp_path, tiny_hub):
    table, options = loading.load_table(write_photos(tmp_path / "in"), Options())
    learner = ActiveLearner(table, loading.probe_fitter(table, options, classes=[*COLOURS]))
    notes = types.SimpleNamespace(classes=["red", "blue", "green"], skipped=[], confirmed={}, rejected={})
    offer, _ = learner.advice(types.SimpleNamespace(labels={}, notes=notes), "label")
    truth = [list(COLOURS)[int(table.names[row][:3]) % 3] for row in offer.rows]
    assert [notes.classes[guess] for guess in offer.guesses] == truth
    assert set(truth) == set(COLOURS)

    described = Options.from_keywords({"class_names": ["sky=light blue", "green"]})
    summary = start.open_page(tmp_path / "in", described).summary()
    assert [entry["name"] for entry in summary["classes"]] == ["sky", "green"]
    assert "'--class_names=sky=light blue,green'" in summary["command"]


@pytest.mark.slow
def test_a_folder_and_names_give_a_whole_served_model_and_labels_then_add_a_version(tmp_path, tiny_hub):
    folder, workdir = write_photos(tmp_path / "photos"), tmp_path / "run"
    names = {"sky": "something blue", "green": "", "red": ""}
    run = ivvae_tf.run(folder, class_names=names, workdir=workdir, epochs=2, settings=SMALL)
    new = write_photos(tmp_path / "new", 3)
    expected = ["sky", "green", "red"] * 3
    assert run.predict(new)["class"].tolist() == expected
    assert "error" not in run.metrics["test"] and run.metrics["test"]["redrawn"] == 1
    assert "promises no recall" in run.summary() and "arbitrary" not in run.summary()
    assert "mean nothing" not in run.summary()

    pixels = np.stack([Image.open(file) for file in sorted(new.iterdir())])
    probs = run.predict(new).filter(like="p_").to_numpy()
    served = tf.saved_model.load(str(workdir / "serving/1"))
    np.testing.assert_allclose(served.signatures["serving_default"](images=pixels)["class_probs"], probs, atol=0.02)
    session = onnxruntime.InferenceSession(run.export(format="onnx"))
    np.testing.assert_allclose(session.run(["class_probs"], {"images": pixels})[0], probs, atol=0.02)

    files = [f"{index:03}.png" for index in range(45)]
    pd.DataFrame({"path": files, "label": expected * 5}).to_csv(folder / "labels.csv", index=False)
    request = Request.from_arguments(folder, class_names=names, epochs=2, settings=SMALL)
    assert plan_run(request, workdir).version == 2
