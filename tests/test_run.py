"""`ivvae_tf.run` and `Run`."""

import concurrent.futures
import html
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import TINY_FOLDER_RUN, command, python, read_csv, toy_images, write_folder

import ivvae_tf
from ivvae_tf import InputError, Run

TINY = {"model.image_shape": [8, 8, 1], "training": {"batch_size": 40}, "model.style": 3}
QUICK = TINY | {"model.network": "paper", "evaluation.labels_only": False}
NAMES = np.array(["top", "middle", "bottom"])
OWN_CODE = """
import dataclasses
import keras
import tensorflow as tf
from ivvae_tf import losses, objectives

@dataclasses.dataclass(frozen=True)
class StyleOnly(objectives.Objective):
    kl_style: float = 3.0

class Ink(losses.LossTerm):
    weight: float = 1.0

    def weights(self):
        return {"ink": self.weight}

    def __call__(self, stream):
        return {"ink": tf.reduce_mean(stream.drawn, [1, 2, 3])}

def dense(plan):
    return keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(7, "relu")])
"""


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("photos"), labelled=0)


@pytest.fixture(scope="module")
def labels():
    table = pd.DataFrame({"file": [f"{row:03}.png" for row in range(150)], "label": NAMES[np.arange(150) % 3]})
    table.loc[7, "label"] = "top"
    return table


@pytest.fixture(scope="module")
def run(tmp_path_factory, photos, labels):
    workdir = tmp_path_factory.mktemp("runs") / "run"
    with concurrent.futures.ThreadPoolExecutor() as threads:
        return threads.submit(ivvae_tf.run, photos, labels=labels, workdir=workdir, epochs=12, settings=TINY).result()


def rows_of(table):
    return np.array([int(Path(path).stem) for path in table["path"]])


@pytest.mark.slow
def test_the_shell_and_python_give_the_same_run(run, photos, labels, tmp_path, without_figures):
    labels.to_csv(tmp_path / "labels.csv", index=False)
    flags = [f"--dataset={photos}", f"--labels={tmp_path}/labels.csv", "--epochs=12", *TINY_FOLDER_RUN]
    command("train", *flags, f"--workdir={tmp_path}/run")
    assert Run.open(tmp_path / "run").metrics["test"] == run.metrics["test"]
    assert run.metrics["test"]["error"] < 0.1
    assert run.history["epoch"].tolist() == list(range(1, 13))


def test_an_opened_run_needs_no_dataframe_and_shows_its_report(run):
    opened = Run.open(run.workdir)
    pd.testing.assert_frame_equal(opened.doubts(3), run.doubts(3))
    assert (run.workdir / "report.html").read_text("utf-8") in html.unescape(opened._repr_html_())


def test_predict_takes_folders_files_and_arrays(run, photos):
    table = run.predict(photos)
    assert list(table.columns) == [
        "path",
        "class",
        "confidence",
        "novelty",
        "style_0",
        "style_1",
        "style_2",
        "p_bottom",
        "p_middle",
        "p_top",
        "needs_review",
    ]
    assert (table["class"] == NAMES[rows_of(table) % 3]).mean() > 0.9
    assert run.predict(table["path"][5])["class"].tolist() == [table["class"][5]]
    assert run.predict(toy_images(240)[0][:6])["class"].tolist() == table["class"][:6].tolist()


def test_suggestions_have_no_label_yet_and_add_to_the_labels(run, photos, labels):
    table = run.suggest(6)
    assert len(set(rows_of(table))) == 6
    assert rows_of(table).min() >= 150
    table["label"] = NAMES[rows_of(table) % 3]
    before, after = (ivvae_tf.run(photos, labels=given, dry_run=True) for given in (labels, [labels, table]))
    assert after.table.is_labelled.sum() == before.table.is_labelled.sum() + 6
    assert not set(table["path"]) & set(run.images.query("held_out")["path"])


def test_the_wrong_label_is_doubted_first(run):
    table = run.doubts(4)
    assert (rows_of(table)[0], table["label"][0], table["class"][0]) == (7, "top", "middle")
    assert table["doubt"].is_monotonic_decreasing


def test_neighbours_are_the_nearest_styles_of_the_class_asked_for(run, photos):
    every = run.predict(photos)
    style = every.filter(like="style").to_numpy()
    table = run.neighbours(every["path"][0], classes="bottom", count=5)
    assert set(table["class"]) == {"bottom"}
    nearest = np.sort(np.linalg.norm(style - style[0], axis=1)[every["class"] == "bottom"])
    np.testing.assert_allclose(table["distance"], nearest[:5], atol=0.05)
    with pytest.raises(InputError, match="one image"):
        run.neighbours(photos)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"epoch": 3}, "Did you mean 'epochs'"),
        ({"batch_size": 3}, r"settings=\{'training.batch_size'"),
        ({"settings": {"epochs": 3}}, "Did you mean 'training.epochs'"),
        ({"objective": "absent:Objective"}, "Could not load absent:Objective"),
        ({"backbone": "no/such/folder"}, "no/such/folder"),
    ],
)
def test_mistakes_are_named_and_leave_no_folder(photos, labels, tmp_path, arguments, message):
    with pytest.raises(InputError, match=message):
        ivvae_tf.run(photos, labels=labels, workdir=tmp_path / "run", **arguments)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_arrays_and_an_objective_made_on_the_spot_run(tmp_path, toy, without_figures):
    def doubled(terms, step):
        return 2 * terms.kl_style

    images, _, some = toy
    settings = QUICK | {"model.leakage_weight": 0, "model.pseudo_label_weight": 0}
    run = ivvae_tf.run(images, labels=some, workdir=tmp_path, objective=doubled, epochs=1, settings=settings)
    (logs,) = run.history.to_dict("records")
    assert logs["unlabelled_loss"] == pytest.approx(2 * logs["kl_style"] - logs["reconstruction"], rel=1e-4)
    assert run.settings["preset"] == "auto"
    with pytest.raises(InputError, match="Give them again"):
        Run.open(tmp_path).suggest(2)
    assert len(Run.open(tmp_path, dataset=(images, some)).suggest(2)) == 2


@pytest.mark.slow
def test_own_code_trains_in_a_sweep_and_is_imported_only_on_trust(
    photos, labels, tmp_path, monkeypatch, without_figures
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("own_code.py").write_text(OWN_CODE)
    labels.to_csv("labels.csv", index=False)
    own = {"model.loss_terms": [{"name": "own_code:Ink", "weight": 50.0}], "model.encoder": "own_code:dense"}
    own |= {"objective": {"name": "own_code:StyleOnly", "kl_style": 2.0}, "model.leakage_weight": 0}
    own |= {"model.pseudo_label_weight": 0, "dataset": photos, "data.labels": "labels.csv", "training.epochs": 1}
    assert len(ivvae_tf.run_sweep(QUICK | own | {"sweep": {"seeds": [0]}}, "sweep")) == 1
    workdir = Path("sweep/base/seed=0")
    logs = {name: float(value) for name, value in read_csv(workdir / "history.csv")[0].items()}
    expected = 2 * logs["kl_style"] + 50 * logs["ink"] - logs["reconstruction"]
    assert logs["unlabelled_loss"] == pytest.approx(expected, rel=1e-4)

    script = f"""
import sys, ivvae_tf
run = ivvae_tf.Run.open({str(workdir)!r})
assert len(run.doubts(2)) == 2 and "own_code" not in sys.modules
trusted = ivvae_tf.Run.open({str(workdir)!r}, trust_code=True)
assert trusted.model.stream_loss.objective == sys.modules["own_code"].StyleOnly(2.0)
"""
    opened = python("-c", script)
    assert opened.returncode == 0, opened.stderr

    shutil.copy(workdir / "metrics.json", "before.json")
    labels[:90].to_csv("labels.csv", index=False)
    with pytest.raises(InputError, match="labels have changed"):
        ivvae_tf.run_sweep(QUICK | own | {"sweep": {"seeds": [0]}}, "sweep")
    assert (workdir / "metrics.json").read_bytes() == Path("before.json").read_bytes()
    del sys.modules["own_code"]
