"""A run remembers its settings, its split and its labels, and hands the split on when the data change."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import TINY_FOLDER_RUN, command, folder_content, write_folder
from hypothesis import given
from hypothesis import strategies as st
from layouts import fill, load, picture

from ivvae_tf import InputError, Run, data, presets
from ivvae_tf.core import files
from ivvae_tf.data import splits
from ivvae_tf.data.layout import class_folders
from ivvae_tf.data.options import Options
from ivvae_tf.runs import lineage, planning
from ivvae_tf.runs.memory import Memory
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
        patch.setattr("ivvae_tf.runs.results.report_figures.of_run", lambda *_: [])
        patch.setattr("ivvae_tf.runs.folder.export_whole", lambda _, version: version.mkdir(parents=True))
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
    return lineage.find(Request.of("photos", **{"epochs": 1, "set": SETTINGS, **changes}), workdir)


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
    found, request = place(), Request.of("photos", epochs=1, set=SETTINGS)
    assert (found.folder.path, found.dataset.digest) == (run, expected)
    assert (
        planning.resumed(request, found.dataset, found.folder, found.memory).config.to_settings()["model"]
        == stored["model"]
    )


def test_a_setting_that_only_one_of_the_commands_gives_makes_another_run(run):
    assert place(seed=0).folder.path == run
    for changes in ({"seed": 1}, {"set": SETTINGS[:-1]}):
        assert (place(**changes).folder.path.name, place(**changes).predecessor) == ("photos-2", None)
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


def test_the_same_command_on_new_data_trains_a_successor_with_the_same_split(run, capsys, monkeypatch):
    before, earlier = folder_content(run), Run.open(run).images
    fill(Path("photos"), "top", count=2)
    Path("photos/labels.csv").write_text("path,label\nunlabelled/060.png,top\nmiddle/001.png,top\n")
    # Whatever today's rule would hold out.
    monkeypatch.setattr(splits, "draws_of", lambda contents, draws_of=splits.draws_of: 1 - draws_of(contents))
    train(f"--workdir={run}")
    said = capsys.readouterr().out
    assert all(words in said for words in ("2 new images", "3 new labels", "1 changed label", "runs/photos-2"))
    assert folder_content(run) == before
    both = earlier.merge(later := Run.open("runs/photos-2").images, on="digest")
    assert len(both) == 90
    assert (both["held_out_x"] == both["held_out_y"]).all()
    assert not (later["learnt"] & (later["split"] != "train")).any()
    for workdir in (None, run, "runs/photos-2"):
        assert place(workdir).folder.path.name == "photos-2"
    Path("photos/top/0.png").unlink()
    for workdir in (None, run, "runs/photos-2"):
        assert [own.path.name for own in (place(workdir).predecessor, place(workdir).folder)] == [
            "photos-2",
            "photos-3",
        ]


def test_arrays_are_found_by_their_content():
    images = np.stack([picture(str(number)) for number in range(40)])
    loaded = data.load((images, {"a": np.arange(40) % 2, "b": np.arange(40) % 3 - 1}), image_shape=(8, 8))
    memory = Memory.of(loaded, {}, None)
    assert memory.dataset(images[::-1], Options(image_shape=(8, 8, 1))).digest == loaded.digest


@given(st.lists(st.text(st.sampled_from("=+'\", \r\naé\udcff"), max_size=4), min_size=1, max_size=5))
def test_any_name_comes_back_from_a_run_s_table(tmp_path_factory, names):
    file = tmp_path_factory.mktemp("table") / "images.csv"
    files.write_table(file, pd.DataFrame({"path": names, "label": "NA"}, dtype=object), "surrogateescape")
    assert files.read_table(file).to_numpy().tolist() == [[name, "NA"] for name in names]
