"""A model on a backbone, from a folder of photos to a served export."""

import shutil
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import tiny_backbone
from helpers import ask_cpp
from PIL import Image
from scipy.spatial import distance
from sklearn.metrics import roc_auc_score

import ivvae_tf
from ivvae_tf import IVVAE, Run
from ivvae_tf.analysis import file_predictions

COLOURS = {"blue": (40, 60, 200), "green": (40, 190, 60), "red": (210, 50, 40)}
SMALL = {"model.image_shape": [12, 12, 3], "model.style": 4, "training.batch_size": 40}
LINEAR = SMALL | {"model.decoder": "components"}


def toy_photos(count, seed=0):
    """A class's colour under a gradient of light, whose direction is the style."""
    generator, labels = np.random.default_rng(seed), np.arange(count) % 3
    rows, columns = np.mgrid[-1:1:40j, -1:1:48j]
    down, across = generator.uniform(-25, 25, (2, count, 1, 1))
    light = (down * rows + across * columns)[..., None] + generator.normal(0, 6, (count, 40, 48, 3))
    return np.clip(np.array(list(COLOURS.values()))[labels, None, None] + light, 0, 255).astype(np.uint8), labels


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return tiny_backbone.save(tmp_path_factory.mktemp("backbone"))


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for row, (image, label) in enumerate(zip(*toy_photos(150), strict=True)):
        name = list(COLOURS)[label]
        place = folder / ("test" if row >= 120 else "train") / ("unlabelled" if 6 <= row < 120 else name)
        place.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(place / f"{row:03}.jpg", quality=95)
    return folder


@pytest.fixture(scope="module")
def run(tmp_path_factory, photos, backbone):
    own = shutil.copytree(backbone, tmp_path_factory.mktemp("own") / "backbone")
    workdir = ivvae_tf.run(photos, workdir=own.parent / "run", backbone=own, epochs=4, settings=LINEAR).workdir
    # All that follows has to do with what the run has stored.
    shutil.rmtree(own)
    return Run.open(workdir)


def test_two_labels_a_class_give_a_classifier_a_style_and_a_generator(run):
    scores, (images, labels) = run.metrics["test"], toy_photos(30, seed=1)
    assert scores["error"] == 0
    # Six labels leave the classifier unsure, so a certain class is drawn stronger than any image shows it.
    assert scores["psnr"] > 22
    pixels = tf.image.resize(images / 255, (12, 12), antialias=True)
    assert np.mean(tf.image.psnr(run.model.reconstruct(images, soft=True), pixels, 1)) > 30
    assert run.metrics["views"] == run.settings["model"]["views"] == run.model.extractor.fusion.view_shares
    assert "last_layer" in run.summary()
    assert {"regression_error", "start_error", "vector_independence", "tc_style"} <= scores.keys()
    assert (run.workdir / "figures/nearest_styles.png").exists()

    redrawn = 255 * run.model.reconstruct(images[labels == 0], classes="red")
    np.testing.assert_allclose(redrawn.mean((0, 1, 2)), COLOURS["red"], atol=30)
    tilt = [
        np.float32(own[:, :, -1]).mean((1, 2)) - own[:, :, 0].mean((1, 2)) for own in (images[labels == 0], redrawn)
    ]
    assert np.corrcoef(*tilt)[0, 1] > 0.9


def test_noise_and_blanks_are_novel(run):
    noise = np.random.default_rng(0).integers(256, size=(8, 40, 48, 3), dtype=np.uint8)
    strange = np.concatenate([noise, np.full((2, 40, 48, 3), [[[[0]]], [[[255]]]], np.uint8)])
    novelty = run.predict(np.concatenate([toy_photos(30, seed=1)[0], strange]))["novelty"]
    assert roc_auc_score(np.arange(40) >= 30, novelty) == 1


def test_the_export_holds_the_backbone_and_answers_as_predict_does(run, photos, tmp_path):
    files = sorted(photos.glob("test/*/12[0-5].jpg"))
    requests = [
        ("encode_bytes", {"image_bytes": [file.read_bytes() for file in files]}),
        ("serving_default", {"images": np.stack([Image.open(file) for file in files])}),
    ]
    tables = run.predict(files), run.predict(requests[1][1]["images"])
    for answer, table in zip(ask_cpp(run.workdir / "serving/1", requests, tmp_path)[-2:], tables, strict=True):
        assert [name.decode() for name in answer["class_name"]] == table["class"].tolist()
        np.testing.assert_allclose(answer["class_probs"].max(1), table["confidence"], atol=1e-4)
        np.testing.assert_allclose(answer["style_mean"], table.filter(like="style"), atol=1e-3)
        np.testing.assert_allclose(answer["novelty"], table["novelty"], atol=1e-4)


@pytest.mark.slow
def test_a_run_resumes_with_the_backbone_that_it_holds(run, tmp_path, without_figures):
    copy = shutil.copytree(run.workdir, tmp_path / "run")
    longer = ivvae_tf.run(config=copy / "config.toml", workdir=copy, epochs=5)
    assert longer.history["loss"][:4].tolist() == run.history["loss"].tolist()
    assert (len(longer.history), longer.metrics["test"]["error"]) == (5, 0)


def test_fit_takes_a_backbone_and_the_saved_model_holds_it(backbone, tmp_path):
    images, labels = toy_photos(60)
    model = IVVAE((12, 12, 3), classes=3, style=4, backbone=backbone, seed=0)
    model.compile(optimizer="adam")
    some = np.where(np.arange(60) < 6, labels, -1)
    before = [weight.numpy() for weight in model.backbone.weights]
    model.fit(
        images, some, 20, 2, validation_data=tf.data.Dataset.from_tensor_slices((images, labels)).batch(30), verbose=0
    )
    np.testing.assert_equal([weight.numpy() for weight in model.backbone.weights], before)
    model.save(tmp_path / "m.keras")
    probs = keras.models.load_model(tmp_path / "m.keras").predict(images)
    np.testing.assert_allclose(probs, model(images), atol=1e-4)
    np.testing.assert_array_equal(probs.argmax(1), labels)
    endless = tf.data.Dataset.from_tensor_slices(images).batch(20).repeat()
    np.testing.assert_allclose(model.predict(endless, steps=2), probs[:40], atol=1e-4)


def test_a_training_image_is_as_novel_as_any_other_and_a_stranger_among_them_stands_out(backbone):
    images, labels = toy_photos(200)
    images[7] = np.random.default_rng(0).integers(256, size=images[7].shape)
    model = IVVAE((12, 12, 3), classes=3, style=4, backbone=backbone, seed=0)
    model.adapt(images[:100], labels[:100])
    own, other = np.split(model.novelty(images), 2)
    assert own.argmax() == 7 and own[7] > 3 * other.max()
    assert own.min() > other.min() / 3
    assert np.median(own) == pytest.approx(np.median(other), rel=0.3)


def test_a_model_that_was_stored_with_one_set_of_centroids_measures_to_the_nearest(backbone):
    encoder = IVVAE((12, 12, 3), classes=3, style=4, backbone=backbone, seed=0).encoder
    centroids, features = np.split(
        np.float32(np.random.default_rng(0).normal(size=(300, encoder.centroids.shape[1]))), [256]
    )
    encoder.centroids.assign(centroids)
    features[:2] = centroids[[127, 255]]
    np.testing.assert_allclose(encoder.novelty(features), distance.cdist(features, centroids).min(1) ** 2, atol=1e-4)


def test_every_table_has_one_spelling_and_one_answer_for_a_file(run, photos, tmp_path, monkeypatch):
    stored = pd.read_csv(run.workdir / "predictions.csv", index_col="path")
    assert set(stored.index) == {file.relative_to(photos).as_posix() for file in photos.rglob("*.jpg")}
    for table in (run.suggest(5), run.suggest(5, photos / "train")):
        assert table["predicted"].tolist() == stored["class"][table["path"]].tolist()
        np.testing.assert_allclose(table["confidence"], stored["confidence"][table["path"]], atol=0.01)
    assert set(run.doubts(500)["path"]) == {path for path in stored.index if int(path[-7:-4]) < 6}, "no test label"
    assert run.neighbours(stored.index[40], by="features")["path"][0] == stored.index[40]

    monkeypatch.chdir(tmp_path)
    Path("link").symlink_to(photos)
    shutil.copy(photos / stored.index[0], "=new.jpg")
    given = [f"link/{stored.index[0]}", photos / stored.index[1], stored.index[2], "=new.jpg"]
    names, answers = file_predictions.predict_all(run.model, given, run.data_folder)
    assert names == [*stored.index[:3], "./=new.jpg"]
    np.testing.assert_allclose(answers.probs[0][:3], stored[["p_blue", "p_green", "p_red"]][:3], atol=0.01)
