import csv
import json
import os
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import TINY_RUN, command, folder_content, prepared, python, write_folder
from PIL import Image

from ivvae_tf import InputError, data, figures
from ivvae_tf.runs.folder import RunDir
from ivvae_tf.runs.planning import plan_run
from ivvae_tf.runs.request import Request
from ivvae_tf.training.building import build_model
from ivvae_tf.training.run_batches import training_batches
from ivvae_tf.training.trainer import Trainer


@pytest.fixture
def run(finished_run, tmp_path):
    return shutil.copytree(finished_run, tmp_path / "run")


def test_a_run_has_every_file_and_score(finished_run):
    for name in ("config.toml", "report.html", "figures/styles.png", "serving/1/saved_model.pb", "tensorboard/train"):
        assert (finished_run / name).exists(), name
    metrics = json.loads((finished_run / "metrics.json").read_text())
    assert (metrics["format_version"], metrics["labels_used"]) == (4, {"train": 24, "validation": 72})
    assert metrics["train_seconds"] > 0
    names = "error elbo reconstruction kl_style kl_class tc_style vector_independence mi_class_label mi_style_label"
    assert np.isfinite([metrics["test"][name] for name in f"{names} mig_all mig_class mig_style sap".split()]).all()


@pytest.mark.parametrize(("selection", "kept"), [("loss", 1), ("objective", 0)])
@pytest.mark.extended
def test_the_model_is_that_of_the_best_epoch_on_validation(sprites, tmp_path, monkeypatch, selection, kept):

    # The validation split is two batches, and the second one's logs count.
    losses, objectives = iter([0, 5, 0, 3, 0, 4]), iter([1, 3, 2])
    monkeypatch.setattr(Trainer, "_test_step", lambda *_: {"loss": next(losses)})
    monkeypatch.setattr(Trainer, "_criterion", lambda *_: next(objectives))
    monkeypatch.setattr("ivvae_tf.runs.train._finish", lambda *_: None)
    monkeypatch.setattr("ivvae_tf.runs.results.output_files.summary", lambda *_: "")
    command(
        "train",
        f"--dataset={sprites}",
        f"--workdir={tmp_path}",
        "--epochs=3",
        *TINY_RUN,
        f"--set=training.selection={selection}",
    )
    with (tmp_path / "history.csv").open() as file:
        best_epoch = list(csv.DictReader(file))[kept]
    assert int(keras.models.load_model(tmp_path / "model.keras").optimizer.iterations) == int(best_epoch["step"])


def test_hidden_labels_never_reach_training(sprites):
    config, table = prepared(sprites, data={"labels_per_class": 5}, training={"batch_size": 16})
    labels = table.training_labels[:, 0]
    assert np.bincount(labels[labels >= 0]).tolist() == [5, 5, 5]
    assert (labels == table.labels[:, 0])[labels >= 0].all()
    assert (labels != prepared(sprites, data={"labels_per_class": 5}, seed=1)[1].training_labels[:, 0]).any()

    seen = set()
    for batch in training_batches(table, config).dataset.take(20).as_numpy_iterator():
        assert sum(part is not None for part in tf.nest.flatten(batch)) == 5, "two streams, their sizes, and the labels"
        seen |= set(zip(map(bytes, batch.labelled.images.pixels), batch.labelled.labels[:, 0], strict=True))
    assert seen == {(bytes(table.images[row : row + 1]), labels[row]) for row in np.flatnonzero(labels >= 0)}


def test_label_counts_scale_with_the_data_and_each_head_has_its_own(sprites):
    config, table = prepared(sprites, data={"heads": ["shape", "scale"], "label_fraction": 0.05})
    labelled = table.training_labels >= 0
    assert labelled.sum(0).tolist() == [36, 36]
    assert (labelled[:, 0] != labelled[:, 1]).any()
    assert build_model(config, table).latents.class_sizes == [3, 2]


def test_another_run_is_never_overwritten(run, sprites, tmp_path):
    before = folder_content(run)
    with pytest.raises(InputError, match="seed is 0, not 1"):
        command("train", f"--config={run}/config.toml", f"--workdir={run}", "--seed=1")
    with pytest.raises(InputError, match=r"training\.epochs is 2, not 1"):
        command("train", f"--config={run}/config.toml", f"--workdir={run}", "--epochs=1")
    with pytest.raises(InputError, match="holds a run on other images"):
        other = write_folder(tmp_path / "other", 40, 40)
        command("train", f"--config={run}/config.toml", f"--workdir={run}", f"--dataset={other}")
    command("train", f"--config={run}/config.toml", f"--workdir={run}")
    assert folder_content(run) == before

    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="in use"):
        command("train", f"--dataset={sprites}", f"--workdir={tmp_path}/mine")
    assert len(folder_content(tmp_path / "mine")) == 1


def test_the_default_folder_is_the_same_runs_or_a_new_one(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stored = RunDir(shutil.copytree(run, tmp_path / "runs" / "sprites"))
    settings = stored.read_config().to_settings()
    assert plan_run(Request(settings), None).folder.path.name == "sprites"
    assert plan_run(Request(settings | {"seed": 5}), None).folder.path.name == "sprites-2"


def test_evaluate_writes_the_same_results_again_from_moved_data(run, sprites, tmp_path, capsys, without_figures):
    expected = (run / "metrics.json").read_text()
    for name in ("metrics.json", "report.html"):
        (run / name).unlink()
    command("evaluate", f"--workdir={run}", f"--dataset={shutil.copy(sprites, tmp_path)}")
    assert (run / "metrics.json").read_text() == expected
    assert str(run / "report.html") in capsys.readouterr().out


def test_export_publishes_the_next_version(run):
    command("export", f"--workdir={run}")
    assert sorted(folder.name for folder in (run / "serving").iterdir()) == ["1", "2"]


@pytest.mark.parametrize(
    ("flags", "draw"),
    [
        (["--classes=heart,square", "--count=2"], lambda model, *_: figures.samples(model, ["heart", "square"], 2)),
        (
            ["--images=mine.png", "--indices=3", "--classes=heart"],
            lambda model, mine, test: figures.styles(model, np.concatenate([mine, test[3:4]]), ["heart"]),
        ),
        (["--figure=reconstructions", "--indices=4,1"], lambda m, _, test: figures.reconstructions(m, test[[4, 1]])),
        (["--figure=traversals", "--images=mine.png"], lambda model, mine, _: figures.traversals(model, mine[0])),
    ],
)
def test_generate_draws_the_chosen_images_and_classes(finished_run, sprites, tmp_path, monkeypatch, flags, draw):
    monkeypatch.chdir(tmp_path)
    test = data.load(sprites).test.images
    mine = 255 - test[:1]
    Image.fromarray(mine[0, ..., 0]).save("mine.png")
    command("generate", f"--workdir={finished_run}", "--output=a.png", *flags)
    draw(RunDir(finished_run).read_model(), mine, test).savefig("expected.png")
    found, expected = (np.asarray(Image.open(name), float) for name in ("a.png", "expected.png"))
    np.testing.assert_allclose(found, expected, atol=2)


def test_generate_animates(finished_run, tmp_path):
    command("generate", f"--workdir={finished_run}", f"--output={tmp_path}/a.gif", "--indices=0,1")
    assert Image.open(tmp_path / "a.gif").n_frames > 5


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--classes=hart"], "Did you mean 'heart'"),
        (["--indices=72"], "0 to 71; received 72"),
        (["--images=absent.png"], "does not exist"),
        (["--figure=reconstructions", "--classes=heart"], "drop --classes"),
    ],
)
def test_generate_names_mistakes(finished_run, tmp_path, flags, message):
    with pytest.raises(InputError, match=message):
        command("generate", f"--workdir={finished_run}", f"--output={tmp_path}/a.png", *flags)


def test_help_shows_only_this_packages_flags():
    shown = python("-m", "ivvae_tf.train", "--help")
    assert (shown.returncode, shown.stderr) == (0, "")
    assert "--labels_per_class" in shown.stdout
    assert len(shown.stdout.splitlines()) < 70


@pytest.mark.parametrize(("flag", "message"), [("--epoch=3", "Did you mean: epochs"), ("--dataset=mnsit", "'mnist'")])
def test_a_mistake_ends_in_a_short_message(tmp_path, flag, message):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    failed = python("-m", "ivvae_tf.train", flag, cwd=tmp_path, env=environment)
    assert failed.returncode == 1
    assert failed.stderr.startswith("Error: ")
    assert message in failed.stderr
    assert len(failed.stderr.splitlines()) <= 2
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --dataset=./nope", "no file, folder or dataset"),
        ("train --dataset=mnist --set=model.temperature=0", "above 0"),
        ("train --dataset=mnist --objective=vea", "Did you mean 'vae'"),
        ("train --dataset=photos --backbone=dino", "Unknown backbone"),
        ("train --dataset=photos --labels=absent.csv", "absent.csv"),
        ("predict --workdir=nope --images=photos --output=a.csv", "has no run.json"),
        ("sweep --config=absent.toml --workdir=a", "absent.toml"),
        ("label --dataset=nope", "no folder"),
    ],
)
def test_a_mistake_is_refused_before_tensorflow_loads(tmp_path, arguments, message):
    write_folder(tmp_path / "photos", 6, 6)
    failed = python("-X", "importtime", "-m", *f"ivvae_tf.{arguments}".split(), cwd=tmp_path)
    *imports, last = failed.stderr.splitlines()
    assert last.startswith("Error: ") and message in last
    loaded = {line.split("|")[-1].strip().split(".")[0] for line in imports}
    assert "absl" in loaded and not loaded & {"tensorflow", "keras", "sklearn", "matplotlib"}
