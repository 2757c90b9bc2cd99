"""Runs that earlier versions stored. Never rewrite a fixture: a new format gets a new one beside it."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import command, read_csv

from ivvae_tf.rundir import FORMAT_VERSION


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_stored_run_scores_as_it_did_and_trains_on(version, tmp_path, monkeypatch, without_figures):
    run = shutil.copytree(Path(__file__).with_name("fixtures") / f"run_v{version}", tmp_path / "run")
    stored, history = json.loads((run / "metrics.json").read_text())["test"], read_csv(run / "history.csv")
    command("evaluate", f"--workdir={run}")
    scores = json.loads((run / "metrics.json").read_text())["test"]
    for key in ("error", "kl_style", "kl_class"):
        assert scores[key] == pytest.approx(stored[key], abs=0.003)

    monkeypatch.setattr("ivvae_tf.assessment.write", lambda *_: None)
    command("train", f"--config={run}/config.toml", f"--workdir={run}", f"--epochs={len(history) + 1}")
    *kept, added = read_csv(run / "history.csv")
    assert kept == history
    assert float(added["classification"]) < float(history[0]["classification"])
    assert list(run.glob("serving/*/saved_model.pb"))
