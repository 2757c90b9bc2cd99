"""Runs that earlier versions stored. Never rewrite a fixture: a new format gets a new one beside it."""

import json
import os
import shutil
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from helpers import command, folder_content, read_csv, toy_images
from PIL import Image

from ivvae_tf import InputError, Run, presets
from ivvae_tf.config import sources
from ivvae_tf.config.schema import Config, flatten
from ivvae_tf.runs.migrate import old_settings
from ivvae_tf.runs.planning import plan_run
from ivvae_tf.runs.request import Request

FIXTURES = Path(__file__).with_name("fixtures")
# What the release that stored each run answered, and the loss of the next epoch when it resumed that run.
ANSWERS = {key: values for file in FIXTURES.glob("stored_answers*.npz") for key, values in np.load(file).items()}
IMAGES = toy_images(60)[0]
WITH_COPIES = pytest.mark.parametrize("run", ["run_v2_copies"], indirect=True)


@pytest.fixture(params=sorted(folder.name for folder in FIXTURES.glob("run_*")))
def run(request, tmp_path, monkeypatch):
    """A copy of a stored run, in a working folder that holds its images."""
    monkeypatch.chdir(tmp_path)
    Path("bars/images").mkdir(parents=True)
    for index, image in enumerate(IMAGES):
        Image.fromarray(image).save(f"bars/images/{index:02}.png")
    shutil.copy(FIXTURES / "run_v1_two_heads/labels.csv", "bars")
    shutil.unpack_archive(FIXTURES / "parts.zip")
    return shutil.copytree(FIXTURES / request.param, tmp_path / request.param)


def test_a_stored_model_classifies_generates_and_exports_as_it_did(run):
    model = keras.models.load_model(run / "model.keras")
    code = model.encode(IMAGES[:6])
    probs = np.concatenate(tf.nest.flatten(code.class_probs), 1)
    np.testing.assert_allclose(probs, ANSWERS[f"{run.name}/class_probs"], atol=1e-5)
    np.testing.assert_allclose(code.style_mean, ANSWERS[f"{run.name}/style_mean"], atol=1e-5)
    np.testing.assert_allclose(model.generate(-1, code.style_mean), ANSWERS[f"{run.name}/generated"], atol=1e-5)

    command("export", f"--workdir={run}", "--output=served")
    served = tf.saved_model.load("served/1")
    answer = served.signatures["serving_default"](images=IMAGES[:6, ..., None].repeat(model.image_shape[2], -1))
    np.testing.assert_allclose(
        np.hstack([answer[key] for key in sorted(answer) if "class_probs" in key]), probs, atol=1e-5
    )


@pytest.mark.slow
def test_a_stored_run_scores_as_it_did_and_trains_on(run, monkeypatch, without_figures):
    stored, history = json.loads((run / "metrics.json").read_text())["test"], read_csv(run / "history.csv")
    command("evaluate", f"--workdir={run}")
    scores = json.loads((run / "metrics.json").read_text())["test"]
    for key in ("error", "kl_style", "kl_class") if history else ("error", "start_error", "balanced_error"):
        assert scores[key] == pytest.approx(stored[key], abs=0.003)
    if not history:
        # A checkpoint would take the fixture of format 4 past a megabyte, so that run has only a classifier.
        return

    monkeypatch.setattr("ivvae_tf.runs.train.write_results", lambda *_: None)
    command("train", f"--config={run}/config.toml", f"--workdir={run}", f"--epochs={len(history) + 1}")
    *kept, added = read_csv(run / "history.csv")
    assert [{key: row[key] for key in history[0]} for row in kept] == history
    assert float(added["loss"]) == pytest.approx(ANSWERS[f"{run.name}/next_loss"], rel=1e-3)
    assert list(run.glob("serving/*/saved_model.pb"))


def test_a_stored_run_states_every_setting_and_owes_nothing_to_today_s_presets(run, monkeypatch):
    version = json.loads((run / "run.json").read_text())["format_version"]
    stated = flatten(old_settings.upgrade_run_settings(sources.read_toml(run / "config.toml"), version))
    # TOML cannot state None, and a count of labels takes the place of their share.
    needed = {key for key, field in Config.settings() if field.default is not None}
    assert needed - stated.keys() <= {"objective", "data.label_fraction"}

    other = presets.load("dsprites", "paper")
    monkeypatch.setattr(presets, "load", lambda *_: other)
    assert len(Run.open(run).doubts(1)) == 1
    assert json.loads((run / "run.json").read_text())["format_version"] >= 3
    assert Run.open(run).images.filter(like="learnt").any(axis=None)


def test_an_old_config_loads_away_from_its_run(run):
    assert Request.from_arguments(config=shutil.copy(run / "config.toml", "copy.toml")).config.training.batch_size > 1


def assert_old_split(table):
    for split in ("train", "validation", "test"):
        assert table["path"][table["split"] == split].tolist() == ANSWERS[f"run_v2_copies/{split}"].tolist()


@WITH_COPIES
def test_an_old_run_keeps_the_masks_and_the_split_copies_that_it_had(run):
    assert_old_split(Run.open(run).images)
    assert plan_run(Request.from_arguments("parts", backbone="none"), run).folder.path == run
    shutil.rmtree("parts")
    assert_old_split(table := Run.open(run).images)
    assert table["path"].str.contains("_mask").sum() == 9
    assert "no_label" in set(table["label"])


@WITH_COPIES
@pytest.mark.parametrize("is_corrected", [False, True])
def test_an_old_split_that_parted_copies_is_not_handed_to_a_new_version(run, is_corrected):
    before = folder_content(run)
    Path("parts/unlabelled/31.jpg").rename("parts/bolt/31.jpg")
    if is_corrected:
        Path("parts/nut/18.jpg").rename("parts/bolt/18.jpg")
    place = plan_run(Request.from_arguments("parts", backbone="none"), run)
    assert (place.folder.path, place.keeps_split) == (run / "versions/2", False)
    assert not set(place.table.groups[place.table.is_test]) & set(place.table.groups[~place.table.is_test])
    assert folder_content(run) == before


@WITH_COPIES
@pytest.mark.parametrize("change", ["removed", "relabelled", "rewritten"])
def test_an_old_run_survives_a_change_to_a_held_out_file(run, change):
    tested = set(ANSWERS["run_v2_copies/test"])
    file = Path("parts", min(tested))
    if change == "removed":
        file.unlink()
    elif change == "relabelled":
        file.rename(Path("parts/washer", file.name))
    else:
        Image.open(file).rotate(90).save(file)
    with pytest.warns(UserWarning, match="Its test split is kept"):
        images = Run.open(run).images
    assert tested - {min(tested)} <= set(images["path"][images["split"] == "test"]) <= tested
    assert plan_run(Request.from_arguments("parts", backbone="none"), run).version == 2


@pytest.mark.parametrize("run", ["run_v3"], indirect=True)
def test_a_run_of_format_3_hands_its_split_to_a_new_version(run):
    before = Run.open(run).images.set_index("path")["held_out"]
    Path("parts/unlabelled/31.jpg").rename("parts/bolt/31.jpg")
    place = plan_run(
        Request.from_arguments(
            config=run / "config.toml",
            labels=pd.read_csv(run / "sites.csv").replace("unlabelled/31.jpg", "bolt/31.jpg"),
        ),
        run,
    )
    assert (place.version, place.keeps_split) == (2, True)
    after = pd.Series(place.table.held_out, place.table.names).drop("bolt/31.jpg")
    assert after.to_dict() == before.drop("unlabelled/31.jpg").to_dict()


@WITH_COPIES
def test_an_old_run_refuses_other_data(run):
    with pytest.raises(InputError, match="does not hold the data"):
        Run.open(run, dataset="bars/images").doubts(1)


@pytest.mark.parametrize("run", ["run_v1_two_heads"], indirect=True)
def test_a_migration_that_fails_at_any_write_loses_nothing(run, monkeypatch):
    whole = Run.open(shutil.copytree(run, "whole"))
    expected, replace = whole.images, os.replace
    for allowed in range(4):
        # With no write allowed, the folder is a read-only one.
        writes = iter(range(allowed))

        def failing(*paths, writes=writes):
            if run in Path(paths[1]).absolute().parents and next(writes, None) is None:
                raise PermissionError
            replace(*paths)

        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", failing)
            opened = Run.open(run)
            opened._model = whole.model
            assert opened.images.equals(expected)
    assert Run.open(run).images.equals(expected)
    (ours, theirs) = (dict(np.load(next(folder.glob("checkpoints/*")))) for folder in (run, whole.workdir))
    np.testing.assert_equal(ours, theirs)
    assert json.loads((run / "run.json").read_text())["format_version"] == old_settings.FORMAT_VERSION
