"""Runs that earlier versions stored. Never rewrite a fixture: a new format gets a new one beside it."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import command, read_csv, toy_images
from PIL import Image

from ivvae_tf import Run, presets
from ivvae_tf.runs import formats, layers
from ivvae_tf.runs.config import Config, flatten

FIXTURES = Path(__file__).with_name("fixtures")
# What the release that stored each run answered, and the loss of the next epoch when it resumed that run.
ANSWERS = np.load(FIXTURES / "stored_answers.npz")
IMAGES = toy_images(60)[0]


@pytest.fixture(params=[f"run_v{version}" for version in range(1, formats.FORMAT_VERSION + 1)] + ["run_v1_two_heads"])
def run(request, tmp_path, monkeypatch):
    """A copy of a stored run, in a working folder that holds its images."""
    monkeypatch.chdir(tmp_path)
    Path("bars/images").mkdir(parents=True)
    for index, image in enumerate(IMAGES):
        Image.fromarray(image).save(f"bars/images/{index:02}.png")
    shutil.copy(FIXTURES / "run_v1_two_heads/labels.csv", "bars")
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
    answer = served.signatures["serving_default"](images=tf.constant(IMAGES[:6, ..., None]))
    np.testing.assert_allclose(np.hstack([answer[key] for key in sorted(answer) if "probs" in key]), probs, atol=1e-5)


@pytest.mark.slow
def test_a_stored_run_scores_as_it_did_and_trains_on(run, monkeypatch, without_figures):
    stored, history = json.loads((run / "metrics.json").read_text())["test"], read_csv(run / "history.csv")
    command("evaluate", f"--workdir={run}")
    scores = json.loads((run / "metrics.json").read_text())["test"]
    for key in ("error", "kl_style", "kl_class"):
        assert scores[key] == pytest.approx(stored[key], abs=0.003)

    monkeypatch.setattr("ivvae_tf.runs.results.output_files.write", lambda *_: None)
    command("train", f"--config={run}/config.toml", f"--workdir={run}", f"--epochs={len(history) + 1}")
    *kept, added = read_csv(run / "history.csv")
    assert [{key: row[key] for key in history[0]} for row in kept] == history
    assert float(added["loss"]) == pytest.approx(ANSWERS[f"{run.name}/next_loss"], rel=1e-3)
    assert list(run.glob("serving/*/saved_model.pb"))


def test_the_presets_are_those_that_runs_of_this_format_began_with():
    """The command that began a run resumes it only if it still gives the same settings."""
    today = {name: {recipe: presets.load(name, recipe) for recipe in presets.RECIPES} for name in presets.names()}
    today["with_backbone"] = presets.with_backbone()
    released = json.loads((FIXTURES / f"presets_v{formats.FORMAT_VERSION}.json").read_text())
    assert {name: today[name] for name in released} == released


def test_a_stored_run_states_every_setting_and_owes_nothing_to_today_s_presets(run, monkeypatch):
    version = json.loads((run / "run.json").read_text())["format_version"]
    stated = flatten(formats.completed(layers.read_toml(run / "config.toml"), version))
    # TOML cannot state None, and a count of labels takes the place of their share.
    needed = {key for key, field in Config.settings() if field.default is not None} - {
        "objective",
        "data.label_fraction",
    }
    assert needed - stated.keys() == set()

    monkeypatch.setattr(presets, "load", lambda *_: pytest.fail("A preset was read."))
    assert len(Run.open(run).doubts(1)) == 1
