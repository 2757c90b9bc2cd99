"""A run remembers its settings, its split and its labels, and a workdir gains a version when the data change."""

import shutil
from pathlib import Path

import hypothesis
import numpy as np
import pandas as pd
import pytest
import tiny_backbone
from helpers import TINY_FOLDER_RUN, command, folder_content, read_csv, write_folder
from hypothesis import given
from hypothesis import strategies as st
from layouts import fill, load, picture
from PIL import Image, PngImagePlugin

from ivvae_tf import InputError, Run, data, presets
from ivvae_tf.core import files
from ivvae_tf.data import splits
from ivvae_tf.data.layout import class_folders
from ivvae_tf.data.options import Options
from ivvae_tf.runs import preparation
from ivvae_tf.runs.manifest import Manifest
from ivvae_tf.runs.planning import plan_run
from ivvae_tf.runs.request import Request

pytestmark = pytest.mark.filterwarnings("ignore::ivvae_tf.data.DataWarning")

FLAGS = (
    "--dataset=photos",
    "--epochs=1",
    "--set=evaluation.labels_only=false",
    "--set=model.network=paper",
    *TINY_FOLDER_RUN,
)
SETTINGS = [flag.removeprefix("--set=") for flag in FLAGS[2:]]


def train(*flags):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ivvae_tf.runs.results.report_figures.draw_figures", lambda *_: [])
        patch.setattr("ivvae_tf.IVVAE.export", lambda _, folder: folder.mkdir())
        command("train", *FLAGS, *flags)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(home := tmp_path_factory.mktemp("home"))
        write_folder(Path("photos"), 90, 60)
        train()
    return home


@pytest.fixture
def run(first, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(first, tmp_path / "home"))
    return Path("runs/photos")


def place(workdir=None, **changes):
    return plan_run(Request.from_arguments("photos", **{"epochs": 1, "set": SETTINGS, **changes}), workdir)


def test_the_split_and_the_labels_are_read_from_the_run(run, first):
    shutil.rmtree("photos")
    table, loaded = Run.open(run).images, load(first / "photos")
    for name, split in loaded.splits.items():
        assert table["path"][table["split"] == name].tolist() == split.paths.tolist()
    assert (table["label"].fillna("unlabelled") == table["path"].str.split("/").str[0]).all()
    assert (table["learnt"] == (table["label"].notna() & (table["split"] == "train"))).all()


def test_new_presets_and_reading_rules_leave_a_run_as_it_is(run, monkeypatch):
    expected, stored = load("photos").digest, Run.open(run).settings
    changed = {"model": {"temperature": 3.0}, "data": {"holdout": 0.5}}
    monkeypatch.setattr(presets, "load", lambda *names, load=presets.load: presets.merge(load(*names), changed))
    for rule in (f"{class_folders.__name__}.infer", f"{splits.__name__}.divide"):
        monkeypatch.setattr(rule, lambda *_: pytest.fail("The data were read again."))
    found, request = place(), Request.from_arguments("photos", epochs=1, set=SETTINGS)
    assert (found.folder.path, data.Dataset.from_table(found.table).digest) == (run, expected)
    assert preparation.resolve_run(request, found)[0].to_settings()["model"] == stored["model"]


def test_a_setting_that_only_one_of_the_commands_gives_makes_another_run(run):
    assert place(seed=0).folder.path == run
    for changes in ({"seed": 1}, {"set": SETTINGS[:-1]}):
        assert (place(**changes).folder.path.name, place(**changes).version) == ("photos-2", 1)
        with pytest.raises(InputError, match="other settings"):
            place(run, **changes)


def test_renamed_files_are_the_same_data_and_changed_ones_are_named(run):
    Path("photos/top/000.png").rename("photos/top/renamed.png")
    assert place(run).folder.path == run
    shutil.copy("photos/top/003.png", "photos/top/renamed.png")
    with pytest.raises(InputError, match=r"1 are missing or have changed: 'top/000\.png'"):
        Run.open(run, dataset="photos").doubts(1)


def test_an_edited_table_of_images_is_refused(run):
    (run / "images.csv").write_text((run / "images.csv").read_text().replace(",test,", ",train,"))
    with pytest.raises(InputError, match=r"images\.csv is not as the run wrote it"):
        place(run)


def test_the_same_command_on_new_data_adds_a_version_which_the_workdir_then_means(run, capsys, monkeypatch):
    before, first = folder_content(run), Run.open(run)
    fill(Path("photos"), "top", count=2)
    Path("photos/labels.csv").write_text("path,label\nunlabelled/060.png,top\nmiddle/001.png,top\n")
    # Whatever today's rule would hold out.
    monkeypatch.setattr(splits, "draws_of", lambda contents, draws_of=splits.draws_of: 1 - draws_of(contents))
    train(f"--workdir={run}")
    said = capsys.readouterr().out
    assert all(words in said for words in ("2 new images", "3 new labels", "1 changed label", "keeps the split"))
    kept = folder_content(run / "versions/1")
    assert kept == {path: content for path, content in before.items() if path.parts[0] not in (".lock", "serving")}

    newest = Run.open(run)
    assert (first.version, first.workdir, newest.version, newest.workdir) == (1, run / "versions/1", 2, run)
    assert (run / "model.keras").read_bytes() == (run / "versions/2/model.keras").read_bytes()
    assert sorted(folder.name for folder in (run / "serving").iterdir()) == ["1", "2"]
    both = first.images.merge(newest.images, on="digest")
    assert len(both) == 90 and (both["held_out_x"] == both["held_out_y"]).all()
    assert not (newest.images["learnt"] & (newest.images["split"] != "train")).any()

    def predicted(*flags):
        command("predict", f"--workdir={run}", "--images=photos/bottom", "--output=new.csv", *flags)
        return [float(row["style_0"]) for row in read_csv(Path("new.csv"))]

    assert predicted() == pytest.approx(newest.predict("photos/bottom")["style_0"], abs=1e-5)
    assert predicted() != predicted("--version=1") == pytest.approx(first.predict("photos/bottom")["style_0"], abs=1e-5)
    with pytest.raises(InputError, match=r"no version 3. Its versions are \[1, 2\]"):
        Run.open(run, version=3)

    shutil.rmtree(run / "versions/1")
    assert place().manifest and place().version == Run.open(run).version == 2
    Path("photos/top/0.png").unlink()
    assert (place().version, place().changes) == (3, ["1 removed image", "1 removed label"])


@pytest.mark.slow
def test_a_new_version_loses_no_file_and_shows_no_stale_one(run):
    fill(Path("photos"), "top", count=2)
    train()
    (run / "figures").mkdir()
    (run / "figures/mine.png").write_text("mine")
    for folder in (run, run / "versions/2"):
        (folder / "classifier.onnx").write_text("of version 2")
    fill(Path("photos"), "top", count=4)
    train()
    assert (run / "figures/mine.png").read_text() == "mine"
    assert not (run / "classifier.onnx").exists() and (run / "versions/2/classifier.onnx").exists()
    with pytest.raises(InputError, match="one version of an experiment"):
        place(run / "versions/2")


@pytest.mark.slow
def test_an_export_between_a_kill_and_its_resuming_is_not_left_as_the_newest(run, monkeypatch):
    fill(Path("photos"), "top", count=2)
    with monkeypatch.context() as patch:
        patch.setattr("ivvae_tf.runs.folder.RunDir.mark_finished", lambda *_: 1 / 0)
        for _ in range(2):
            with pytest.raises(ZeroDivisionError):
                train()
    assert sorted(folder.name for folder in (run / "serving").iterdir()) == ["1", "2"]
    (run / "serving/3").mkdir()
    train()
    assert (run / "serving/4/assets.extra/origin.txt").read_text().startswith("Version 2,")


@pytest.mark.slow
def test_training_on_leaves_the_finished_model_until_it_has_finished_again(run, monkeypatch):
    before = (run / "model.keras").read_bytes()
    monkeypatch.setattr("ivvae_tf.runs.train._finish", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        train("--epochs=2")
    assert (run / "model.keras").read_bytes() == before


@pytest.mark.slow
def test_a_deleted_version_is_neither_shown_nor_left_as_the_newest_export(run):
    fill(Path("photos"), "top", count=2)
    train()
    shutil.rmtree(run / "versions/2")
    assert Run.open(run).workdir == run / "versions/1"
    fill(Path("photos"), "top", count=4)
    train()
    assert (Run.open(run).workdir, Run.open(run).version) == (run, 2) and (run / "serving/3").exists()


def test_corrected_groups_make_a_new_version(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths = sorted(write_folder(Path("photos"), 90, 90).glob("*/*.png"), key=lambda path: path.name)
    patients = pd.DataFrame({"file": [path.name for path in paths], "patient": np.arange(90) // 2})
    first = record_version(labels=patients, group_column="patient")
    learnt = patients["patient"][~patients["file"].isin(held_out_files(first))].unique()
    assert place(labels=patients[::-1], group_column="patient").is_resumed
    merged = patients.replace({"patient": {learnt[0]: learnt[1]}})
    assert place(labels=merged, group_column="patient").changes == ["other groups"]


def test_another_task_does_not_take_over_a_workdir(run):
    Path("other/photos/top").mkdir(parents=True)
    shutil.copy("photos/top/000.png", "other/photos/top")
    fill(Path("other/photos"), "top", "middle", count=20)
    for name in ("top", "middle", "bottom"):
        Path("photos", name).rename(f"photos/not {name}")
    for dataset in ("photos", "other/photos"):
        request = Request.from_arguments(dataset, epochs=1, set=SETTINGS)
        assert plan_run(request, None).folder.path.name == "photos-2"
        with pytest.raises(InputError, match="other images or other classes"):
            plan_run(request, run)


def test_a_run_finds_its_images_after_they_were_tagged(run):
    expected = Run.open(run, dataset="photos").doubts(5)
    for file in Path("photos").glob("*/*.png"):
        tag(file, "five stars")
    pd.testing.assert_frame_equal(Run.open(run, dataset="photos").doubts(5), expected)


def test_an_unfinished_version_is_not_served(run, monkeypatch):
    before = (run / "model.keras").read_bytes()
    fill(Path("photos"), "top", count=2)
    monkeypatch.setattr("ivvae_tf.runs.train.Trainer.fit", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        train()
    assert (place().version, Run.open(run).version) == (2, 1)
    assert (run / "model.keras").read_bytes() == before


def test_the_newest_of_numbered_folders_is_found_when_the_first_is_gone(run):
    run.rename("runs/photos-3")
    assert place().manifest and place().folder.path.name == "photos-3"


def test_files_of_one_size_that_swap_their_class_folders_are_noticed(run):
    for name in ("top", "middle"):
        for number in range(4):
            Image.fromarray(picture(f"{name}{number}")).save(f"photos/{name}/{number}.bmp")
    record_version()
    for number in range(4):
        Path(f"photos/top/{number}.bmp").rename("moving.bmp")
        Path(f"photos/middle/{number}.bmp").rename(f"photos/top/{number}.bmp")
        Path("moving.bmp").rename(f"photos/middle/{number}.bmp")
    assert place().changes == ["8 changed labels"]


def test_a_replaced_backbone_is_noticed_and_used(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_folder(Path("photos"), 30, 30)
    record_version(backbone=tiny_backbone.save("net"))
    assert place(backbone="net").manifest
    tiny_backbone.save("net", seed=1)
    assert place(backbone="net").changes == ["other weights of the backbone"]


def record_version(**changes):
    """Plans a run and writes its record, which is all that the next plan reads. Returns the plan."""
    request = Request.from_arguments("photos", **{"epochs": 1, "set": SETTINGS, **changes})
    plan = plan_run(request, "runs/photos")
    preparation.record_run(request, plan, *preparation.resolve_run(request, plan), extractor=None)
    return plan


def tag(file, text):
    """Writes metadata, and changes no pixel."""
    note = PngImagePlugin.PngInfo()
    note.add_text("Rating", text)
    Image.open(file).copy().save(file, pnginfo=note)


def held_out_files(plan):
    return {Path(name).name for name in plan.table.names[plan.table.held_out]}


def test_new_groups_or_the_loss_of_a_given_test_split_draw_a_new_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_folder(Path("photos/train"), 200, 200)
    fill(Path("photos/test"), "top", "middle", "bottom")
    record_version()
    shutil.rmtree("photos/test")
    ungrouped = record_version()
    assert "no longer compare" in ungrouped.describe_changes() and 25 < ungrouped.table.is_test.sum() < 55

    paths = sorted(ungrouped.table.names, key=lambda path: Path(path).name)
    grouped = place(labels=pd.DataFrame({"file": paths, "patient": np.arange(200) // 4}), group_column="patient")
    assert "no longer compare" in grouped.describe_changes() and 20 <= grouped.table.is_test.sum() <= 60


def test_a_borrowed_label_goes_back(run):
    table = place().table
    held_out = next(name for name in table.names[table.held_out] if name.startswith("unlabelled"))
    learnable = next(name for name in table.names[table.learnable] if name.startswith("unlabelled"))
    Path("photos/labels.csv").write_text(f"path,label\n{held_out},rare\n")
    assert held_out not in (first := record_version().table).names[first.is_test]
    Path("photos/labels.csv").write_text(f"path,label\n{held_out},rare\n{learnable},rare\n")
    assert held_out in (second := record_version().table).names[second.is_test]


@given(
    st.lists(
        st.tuples(st.sampled_from(["add", "remove", "label", "tag", "tag and move"]), st.integers(0, 99)),
        min_size=1,
        max_size=4,
    )
)
@hypothesis.settings(max_examples=12)
def test_no_sequence_of_changes_moves_an_image_to_the_other_side(tmp_path_factory, changes):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("home"))
        write_folder(Path("photos"), 90, 60)
        earlier = record_version()
        for step, (kind, seed) in enumerate(changes):
            chosen = np.random.default_rng(seed).permutation(sorted(Path("photos").glob("*/*.png")))
            if kind == "add":
                Image.fromarray(picture(f"{step} {seed}")).save(f"photos/top/new{step}.png")
            for file in chosen if "tag" in kind else ():
                tag(file, f"{step} {seed}")
            for file in chosen[:3] if kind == "remove" else ():
                file.unlink()
            for file in chosen[:9] if kind in ("label", "tag and move") else ():
                file.rename(Path("photos", "middle" if file.parent.name == "top" else "top", file.name))

            plan = record_version()
            assert (plan.version, plan.keeps_split) == (earlier.version + 1, True)
            common = {Path(name).name for name in plan.table.names} & {Path(name).name for name in earlier.table.names}
            assert held_out_files(plan) & common == held_out_files(earlier) & common
            assert place().manifest and place().version == plan.version
            earlier = plan


def test_arrays_are_found_by_their_content():
    images = np.stack([picture(str(number)) for number in range(40)])
    loaded = data.load((images, {"a": np.arange(40) % 2, "b": np.arange(40) % 3 - 1}), image_shape=(8, 8))
    restored = Manifest.from_table(loaded.table).restore(images[::-1], Options(image_shape=(8, 8, 1)), ())
    assert data.Dataset.from_table(restored).digest == loaded.digest


@given(st.lists(st.text(st.sampled_from("=+'\", \r\naé\udcff"), max_size=4), min_size=1, max_size=5))
def test_any_name_comes_back_from_a_run_s_table(tmp_path_factory, names):
    file = tmp_path_factory.mktemp("table") / "images.csv"
    files.write_table(file, pd.DataFrame({"path": names, "label": "NA"}, dtype=object), "surrogateescape")
    assert files.read_table(file).to_numpy().tolist() == [[name, "NA"] for name in names]
