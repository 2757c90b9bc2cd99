"""From one folder to a served decision: needs_review, --classifier_only, --folds, costs and a known prior."""

import shutil

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import tiny_backbone
from helpers import TINY_FOLDER_RUN, command, new_model, toy_images, write_folder, write_photos

import ivvae_tf
from ivvae_tf import IVVAE, InputError, Run
from ivvae_tf.report import diagnostics

pytestmark = pytest.mark.filterwarnings("ignore::ivvae_tf.data.DataWarning")

TINTS = {"crack": -8, "good": 0, "stain": 50}


def parts(count, seed, shots=1):
    """Photos [N, 32, 32, 3], their classes and their parts. A part's own tint often hides a crack."""
    generator = np.random.default_rng(seed)
    names = np.resize(["crack", "good", "good", "stain"], count)
    tints = np.array([TINTS[name] for name in names]) + generator.normal(0, 6, count)
    grain = generator.normal(0, 25, (count, 8, 8, 3)).repeat(4, 1).repeat(4, 2)
    looks = 120 + grain + tints[:, None, None, None] * np.array([1, 0, -1])
    part = np.repeat(np.arange(count), shots)
    photos = looks[part] + generator.normal(0, 6, looks[part].shape)
    return np.uint8(photos.clip(0, 255)), names[part], part


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return tiny_backbone.save(tmp_path_factory.mktemp("backbone"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("parts")
    photos, names, part = parts(100, 0, shots=3)
    write_photos(photos, [root / name / f"{row}_part{part[row]}.png" for row, name in enumerate(names)])
    return root


@pytest.fixture(scope="module")
def run(tmp_path_factory, folder, backbone):
    workdir = tmp_path_factory.mktemp("runs") / "run"
    flags = (r"--group_pattern=part(\d+)", "--classifier_only", "--folds=4", "--precision=float32")
    command("train", f"--dataset={folder}", f"--workdir={workdir}", f"--backbone={backbone}", *flags)
    return Run.open(workdir)


@pytest.fixture(scope="module")
def new():
    return parts(400, 1)[:2]


@pytest.fixture
def without_export(monkeypatch):
    monkeypatch.setattr("ivvae_tf.IVVAE.export", lambda _, folder: folder.mkdir())


def test_new_parts_get_the_error_and_the_share_passed_wrongly_that_the_run_states(run, new):
    images, names = new
    table = run.predict(images)
    is_wrong = table["class"] != names
    for scores in (run.metrics["test"], run.metrics["cross_validation"]):
        low, high = scores["error_interval"]
        assert low < is_wrong.mean() < high
    assert is_wrong[names == "crack"].mean() > 0.4
    assert (is_wrong & ~table["needs_review"]).groupby(names).mean().max() < 0.2
    assert table["needs_review"][names == "stain"].mean() < 0.3
    assert (
        run.metrics["cross_validation"] | {"folds": 4, "images": 300, "groups": 100} == run.metrics["cross_validation"]
    )


def test_the_scores_of_review_are_those_of_the_test_predictions(run):
    table = pd.read_csv(run.workdir / "test_predictions.csv")
    review = run.metrics["test"]["review"]
    passed_wrongly = ((table["class"] != table["true"]) & ~table["needs_review"]).groupby(table["true"]).mean()
    assert [scores["passed_wrongly"] for scores in review["classes"]] == pytest.approx(passed_wrongly.tolist())
    assert review["reviewed"] == pytest.approx(table["needs_review"].mean())
    assert review["class_labels"] == [20, 40, 20]
    assert np.diff([point["reviewed"] for point in review["curve"]]).min() >= 0
    assert (
        "get a wrong class without review" in run.summary()
        and "Pass or review" in (run.workdir / "report.html").read_text()
    )


def test_the_table_the_keras_file_and_the_saved_model_flag_the_same_images(run, new, tmp_path):
    images = new[0][:100]
    flags = {}
    for min_recall, export in ((None, run.workdir / "serving/1"), (0.6, run.export(tmp_path, min_recall=0.6))):
        flags[min_recall] = run.predict(images, min_recall=min_recall)["needs_review"]
        served = tf.saved_model.load(export).signatures["serving_default"](images=images)
        np.testing.assert_array_equal(served["needs_review"], flags[min_recall])
        model = keras.models.load_model(run.workdir / "model.keras")
        np.testing.assert_array_equal(model.needs_review(images, min_recall), flags[min_recall])
    assert 0 < flags[0.6].sum() < flags[None].sum() < len(images)
    assert run.model.decision.min_recall == 0.9


def test_an_image_of_another_kind_needs_review_whatever_the_min_recall(run):
    stripes = np.zeros((1, 32, 32, 3), np.uint8)
    stripes[:, ::2, :, 1] = 255
    assert run.predict(stripes, min_recall=0)["needs_review"].item()


def test_a_promise_that_the_labels_cannot_keep_says_how_many_it_needs(run, new):
    with pytest.warns(UserWarning, match="takes 33 unrelated training labels for each class: 'crack' has 20, 'stain'"):
        run.predict(new[0][:2], min_recall=0.97)


def test_a_classifier_only_run_draws_nothing(run):
    assert run.history.empty and not (run.workdir / "figures/styles.png").exists()
    assert "generate" not in tf.saved_model.load(run.workdir / "serving/1").signatures
    with pytest.raises(InputError, match="needs a backbone"):
        ivvae_tf.run(toy_images(60), workdir=run.workdir.parent / "other", classifier_only=True, backbone="none")


@pytest.mark.usefixtures("without_export")
def test_costs_and_a_known_prior_move_a_run_s_decision(run, folder, backbone, new, tmp_path):
    def cracks_found(name, **keywords):
        options = {"backbone": backbone, "classifier_only": True, "group_pattern": r"part(\d+)", "precision": "float32"}
        other = ivvae_tf.run(folder, workdir=tmp_path / name, **options, **keywords)
        return np.mean(other.predict(new[0])["class"] == "crack")

    usual = np.mean(run.predict(new[0])["class"] == "crack")
    assert cracks_found("costly", class_weight={"crack": 10}) > usual + 0.15
    assert cracks_found("common", settings={"model.class_prior": [0.7, 0.1, 0.2]}) > usual + 0.15
    with pytest.raises(InputError, match="'cracks'"):
        cracks_found("mistyped", class_weight={"cracks": 10})
    assert not (tmp_path / "mistyped").exists()


@pytest.mark.extended
def test_a_known_prior_moves_the_decision_without_a_backbone():
    # The first two classes look alike, so only the prior can tell which is likelier.
    images, labels = toy_images(120)
    images[labels == 1] = images[labels == 0]
    for prior in ([0.6, 0.1, 0.3], [0.1, 0.6, 0.3]):
        model = new_model(class_prior=prior, classification_weight=30, objective="vae", learning_rate=4e-3)
        model.fit(images, labels, batch_size=40, epochs=12, verbose=0)
        assert np.mean(model.predict(images[labels == 0], verbose=0).argmax(1) == np.argmax(prior)) > 0.9


def test_calibrate_fits_the_review_of_a_model_from_python(backbone, new):
    model = IVVAE((32, 32, 3), list(TINTS), 2, backbone=backbone, seed=0)
    model.adapt(*parts(60, 2)[:2])
    images, names, part = parts(200, 3, shots=2)
    model.calibrate(images, names, groups=part, min_recall=0.8)
    assert [margins.groups for margins in model.decision.margins[0]] == [50, 100, 50]
    is_wrong = np.array(list(TINTS))[model.predict(new[0], verbose=0).argmax(1)] != new[1]
    assert 0.05 < pd.Series(is_wrong & ~model.needs_review(new[0])).groupby(new[1]).mean().max() < 0.3


@pytest.mark.usefixtures("without_export")
def test_the_verdict_names_classes_that_are_missed_or_untested(folder, backbone, tmp_path):
    shutil.copytree(folder, tmp_path / "parts")
    write_photos(parts(2, 5)[0], [tmp_path / f"parts/rare/{name}.png" for name in "ab"])
    options = {"backbone": backbone, "classifier_only": True, "group_pattern": r"part(\d+)", "precision": "float32"}
    metrics = ivvae_tf.run(tmp_path / "parts", workdir=tmp_path / "run", class_weight={"crack": 0.1}, **options).metrics
    warnings = "\n".join(metrics["warnings"])
    assert "recall under 50%, so most of their test images are missed: 'crack'" in warnings
    assert "covers only 3 of the 4 classes. No test image has the label 'rare'" in warnings
    assert "show only 3 of the 4 classes" in diagnostics.verdict(metrics)[0]


@pytest.mark.usefixtures("without_export", "without_figures")
@pytest.mark.slow
def test_without_a_backbone_memorised_wrong_labels_are_doubted_and_folds_train_from_the_start(tmp_path):
    folder = write_folder(tmp_path / "bars", 90, 90)
    wrong = {f"middle/{number:03}.png" for number in (0, 3, 6, 9)}
    for path in wrong:
        (folder / path.replace("middle", "top")).rename(folder / path)
    settings = [flag.removeprefix("--set=") for flag in TINY_FOLDER_RUN]
    settings += ["evaluation.labels_only=false", "model.network=paper", "evaluation.swap=false"]
    run = ivvae_tf.run(folder, workdir=tmp_path / "run", holdout=0, epochs=30, folds=2, set=settings)
    assert set(run.doubts(4)["path"]) == wrong
    assert run.metrics["labels_used"]["train"] == run.metrics["cross_validation"]["images"] == 90
    assert 4 / 90 <= run.metrics["cross_validation"]["error"] < 0.5
