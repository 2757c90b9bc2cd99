import itertools
import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
from helpers import TINY_FOLDER_RUN, command, prepared, read_csv, write_folder
from PIL import Image
from scipy import special

from ivvae_tf import InputError, Run
from ivvae_tf.metrics import calibration
from ivvae_tf.training.building import build_model
from ivvae_tf.training.run_batches import calibration_sample, labels_used

NAMES = ("=top", "<b>middle", "$bottöm^$")


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = write_folder(tmp_path_factory.mktemp("photos"), names=NAMES)
    (folder / NAMES[1] / "001.png").rename(folder / NAMES[0] / "mislabelled.png")
    return folder


@pytest.fixture(scope="module")
def run(tmp_path_factory, photos):
    workdir = tmp_path_factory.mktemp("own") / "run"
    command("train", f"--dataset={photos}", f"--workdir={workdir}", "--epochs=20", *TINY_FOLDER_RUN)
    return workdir


def test_a_folder_gives_scores_predictions_and_a_report(run):
    metrics = json.loads((run / "metrics.json").read_text())
    scores = metrics["test"]
    assert (metrics["recipe"], metrics["held_out"], metrics["labels_used"]["validation"]) == ("tuned", True, 0)
    assert metrics["labels_used"]["train"] + scores["images"] == 180
    tested = read_csv(run / "test_predictions.csv")
    assert scores["error"] == np.mean([row["true"] != row["class"] for row in tested]) < 0.1
    assert scores["error"] + 0.05 < scores["error_interval"][1] < 0.25, "a few dozen images prove little"
    assert "test" not in metrics["labels_used"]
    assert scores["labels_only_error"] < 0.1
    assert metrics["calibration"] == [1.0], "only test labels could have calibrated it"
    rows = [row for row in read_csv(run / "predictions.csv") if row["path"].startswith("unlabelled")]
    assert [row["class"] for row in rows] == ["'=top", *NAMES[1:]] * 20
    page = (run / "report.html").read_text("utf-8")
    assert "<b>middle" not in page
    assert page.rpartition(">Possible label errors")[2].split("</figure>")[0].endswith("mislabelled.png</figcaption>")


def test_validation_labels_calibrate_so_that_the_test_labels_stay_unseen(tmp_path):
    write_folder(tmp_path / "train")
    for file in sorted((tmp_path / "train").glob("*/*.png"), key=lambda file: file.name)[:120]:
        place = tmp_path / ("val" if int(file.stem) < 60 else "test") / file.parent.name
        place.mkdir(parents=True, exist_ok=True)
        file.rename(place / file.name)
    config, table = prepared(tmp_path)
    assert len(calibration_sample(table)[1]) == 60
    assert labels_used(table, config) == {"train": 60, "validation": 60}


def test_predict_answers_as_the_served_model_does(run, photos, tmp_path):
    with Image.open(photos / "unlabelled" / "200.png") as image:
        image.resize((50, 31)).convert("RGB").save(tmp_path / "a.jpg")
        image.convert("LA").save(tmp_path / "b.png")
    (tmp_path / "c.png").touch()
    with pytest.warns(UserWarning, match=r"c\.png is empty"):
        command("predict", f"--workdir={run}", f"--images={tmp_path}", f"--output={tmp_path}/p.csv")
    rows = read_csv(tmp_path / "p.csv")
    served = tf.saved_model.load(run / "serving" / "1")
    contents = [(tmp_path / name).read_bytes() for name in ("a.jpg", "b.png")]
    answer = served.signatures["encode_bytes"](image_bytes=tf.constant(contents))
    assert [row["class"] for row in rows] == [name.decode() for name in answer["class_name"].numpy()]
    np.testing.assert_allclose([float(row["confidence"]) for row in rows], np.max(answer["class_probs"], 1), atol=1e-5)
    np.testing.assert_allclose([float(row["style_2"]) for row in rows], answer["style_mean"][:, 2], atol=1e-4)


def test_what_predict_has_written_survives_its_end_and_is_replaced_by_the_next(run, photos, tmp_path, monkeypatch):
    flags, parts = (f"--workdir={run}", f"--images={photos}", f"--output={tmp_path}/p.csv"), Run.predict_in_parts

    def killed(*arguments, **keywords):
        yield from itertools.islice(parts(*arguments, **keywords), 2)
        raise KeyboardInterrupt

    monkeypatch.setattr("ivvae_tf.vae.reading._GROUP_FILES", 50)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Run, "predict_in_parts", killed)
        command("predict", *flags)
    first = read_csv(tmp_path / "p.csv")
    command("predict", *flags)
    rows = read_csv(tmp_path / "p.csv")
    assert (len(rows), rows[:100]) == (240, first)
    assert {row["path"]: row["class"] for row in rows} == {
        r["path"]: r["class"] for r in read_csv(run / "predictions.csv")
    }


def test_filled_in_suggestions_add_to_the_labels_and_are_never_overwritten(run, photos, tmp_path):
    table, flags = tmp_path / "next.csv", (f"--workdir={run}", f"--images={photos}", "--suggest=5")
    for _ in range(2):
        command("predict", *flags, f"--output={table}")
    rows = read_csv(table)
    assert len({row["path"] for row in rows}) == 5
    assert all("unlabelled" in row["path"] and not row["label"] for row in rows)
    table.write_text(table.read_text("utf-8").replace(".png,,", ".png,=top,"), "utf-8")
    config, loaded = prepared(photos, data={"labels": str(table), "holdout": 0})
    assert labels_used(loaded, config)["train"] == 185
    with pytest.raises(InputError, match="would be lost"):
        command("predict", *flags, f"--output={table}")


def test_settings_follow_the_images_and_the_user_outranks_them(photos, tmp_path):
    ink = prepared(photos)[0]
    assert (ink.preset, ink.model.image_shape, ink.model.likelihood) == ("auto", (32, 32, 1), "bernoulli")
    assert not ink.model.augmentation.flip_horizontal

    images = np.random.default_rng(0).integers(40, 200, (44, 50, 100, 3), dtype=np.uint8)
    np.savez(tmp_path / "c.npz", x_train=images, y_train=np.arange(44) // 40)
    colour, table = prepared(tmp_path / "c.npz", training={"epochs": 7}, model={"backbone": "none"})
    assert (colour.model.image_shape, colour.model.likelihood) == ((32, 64, 3), "gaussian")
    assert colour.training.epochs == 7
    assert build_model(colour, table).latents.heads[0].prior[0] > 0.8
    given = prepared(tmp_path / "c.npz", model={"class_prior": {"1": 3, "0": 1}, "backbone": "none"})
    assert build_model(*given).latents.heads[0].prior == (0.25, 0.75)


def test_the_stored_config_is_the_same_run_wherever_the_images_move(run, photos, tmp_path, capsys):
    moved = shutil.copytree(photos, tmp_path / "moved")
    copy = shutil.copytree(run, tmp_path / "run")
    command("train", f"--config={copy}/config.toml", f"--workdir={copy}", f"--dataset={moved}")
    assert "has finished" in capsys.readouterr().err


def test_calibration_finds_a_known_temperature_and_stays_modest_without_mistakes():
    generator = np.random.default_rng(0)
    logits = 2 * generator.standard_normal((5000, 4))
    labels = (logits + generator.gumbel(size=logits.shape)).argmax(1)
    assert calibration.temperature(3 * logits, labels) == pytest.approx(3, rel=0.05)
    assert calibration.temperature(3 * logits[:29], labels[:29]) == 1
    sure = 20 * np.eye(2)[np.arange(48) % 2]
    assert special.softmax(sure[0] / calibration.temperature(sure, sure.argmax(1)))[0] == pytest.approx(0.98, abs=1e-3)
