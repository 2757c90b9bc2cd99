"""Names of classes, sites, splits and files are read as they were meant, and printed as text."""

import os
import re
import resource
import shlex
import subprocess
import sys

import pandas as pd
import pytest
from layouts import fill, folders_in, labels_of, load, warned, write

from ivvae_tf import InputError
from ivvae_tf.core import files
from ivvae_tf.data.layout import own_tables

pytestmark = pytest.mark.filterwarnings("ignore::ivvae_tf.data.DataWarning")
FILES = [f"{number}.png" for number in range(24)]


def with_columns(folder, options=None, **columns):
    return load(write(folder, *FILES), pd.DataFrame({"file": FILES, **columns}), **options or {})


@pytest.mark.parametrize(
    "names",
    [
        ["glass", "plastic", "glass bottle", "plastic bottle"],
        ["glass", "plastic", "bottle", "glass bottle", "plastic bottle", "can"],
        ["oak", "red oak", "northern red oak", "maple", "red maple", "sugar maple"],
    ],
)
def test_class_names_may_share_words(tmp_path, names):
    assert with_columns(tmp_path, label=names * (24 // len(names))).value_names == {"class": sorted(names)}


@pytest.mark.parametrize("names", [("train", "test_labeled"), ("labelled", "LabelledTestSet")])
def test_a_labelled_test_folder_is_the_test_split(tmp_path, names):
    fill(tmp_path, *(f"{split}/{pet}" for split in names for pet in ("cat", "dog")))
    assert folders_in(load(tmp_path).test) == {f"{names[1]}/cat", f"{names[1]}/dog"}


@pytest.mark.parametrize(
    ("common", "rare", "is_slip"),
    [
        ("hydromedusae_typeE", "hydromedusae_typeF", False),
        ("ventricle_of_heart_left", "ventricle_of_heart_right", False),
        ("normal", "abnormal", False),
        ("stage II", "stage III", False),
        ("HER2+", "HER2-", False),
        ("ankle boot", "ankle bot", True),
        ("ankle boot", "Ankle-Boots", True),
    ],
)
def test_only_a_slip_of_typing_is_called_a_misspelling(tmp_path, common, rare, is_slip):
    assert ("spell them alike" in warned(with_columns(tmp_path, label=[common] * 21 + [rare] * 3))) == is_slip


def test_sites_are_compared_as_class_names_are(tmp_path):
    sites = ["north"] * 10 + ["north.", "ｎｏｒｔｈ", "nortth"] + ["A+"] * 6 + ["A-"] * 5
    loaded = with_columns(tmp_path, {"site_column": "lab"}, label=["cat", "dog"] * 12, lab=sites)
    assert sorted(loaded.table.info.site_names) == ["A+", "A-", "north", "nortth"]
    assert "The site 'nortth' has 1 image and 'north' has 12" in warned(loaded)


def test_a_warning_names_its_head(tmp_path):
    heads = {"pet": ["cat", "dog"] * 12, "shoe": ["sandal"] * 12 + ["boot"] * 11 + ["sandel"]}
    loaded = with_columns(tmp_path, {"label_columns": list(heads)}, **heads)
    assert "Head 'shoe': The class 'sandel' has 1 image" in warned(loaded)


def page_writes(folder, rows, is_marked):
    """Earlier releases did not mark the table that they created."""
    table = folder / "labels.csv"
    table.write_text("path,label\n")
    if is_marked:
        own_tables.note_page_start(table, None)
    table.write_text("path,label\n" + "".join(f'{path},"{label}"\n' for path, label in rows.items()))


@pytest.mark.parametrize("is_marked", [True, False])
@pytest.mark.parametrize(("deleted", "namesake"), [("day2/IMG.png", "IMG.png"), ("IMG.png", "unsorted/IMG.png")])
def test_the_page_s_rows_are_read_as_written(tmp_path, is_marked, deleted, namesake):
    rows = dict(zip(FILES, ["glass", "green", "glass, green", "glass|can"] * 6, strict=True))
    page_writes(write(tmp_path, *FILES, namesake), {deleted: "glass", **rows}, is_marked)
    loaded = load(tmp_path)
    assert labels_of(loaded) == {**rows, namesake: None}
    assert f"1 missing file: {deleted!r}" in warned(loaded)


def test_a_table_that_the_page_created_is_exact_however_many_photos_are_gone(tmp_path):
    rows = {f"day2/{name}": "cat" for name in FILES[:20]} | dict(zip(FILES[20:], ["NA", "1.0", "1", "-1"], strict=True))
    page_writes(write(tmp_path, *FILES), rows, is_marked=True)
    assert labels_of(load(tmp_path)) == {name: rows.get(name) for name in FILES}


def test_another_program_s_table_with_the_page_s_header_keeps_its_loose_paths(tmp_path):
    rows = {f"images/{name}": label for name, label in zip(FILES, ["0", "1.0", "-1"] * 8, strict=True)}
    page_writes(write(tmp_path, *FILES), rows, is_marked=False)
    own_tables.note_page_start(tmp_path / "labels.csv", None)
    assert labels_of(load(tmp_path)) == dict(zip(FILES, ["0", "1", None] * 8, strict=True))


def test_a_class_folder_takes_the_letter_case_that_the_page_gave_it(tmp_path):
    page_writes(fill(tmp_path, "glass", "can"), {f"glass/{number}.png": "Glass" for number in range(3)}, True)
    assert load(tmp_path).value_names == {"class": ["can", "Glass"]}


@pytest.mark.parametrize("name", ["$(touch x)", "old [1]", "it's"])
def test_a_suggested_flag_can_be_pasted(tmp_path, name):
    fill(tmp_path, "train/cat", "train/dog", "test/cat", "test/dog", name)
    hint = re.search(r"To leave them out: (.*)\.$", warned(load(tmp_path)), re.MULTILINE)[1]
    (argument,) = shlex.split(hint)
    assert len(labels_of(load(tmp_path, exclude=argument.removeprefix("--exclude=")))) == 16
    fill(tmp_path, f"{name}/cat", f"{name}/dog")
    with pytest.raises(InputError, match=re.escape(f"--split_names={shlex.quote(f'{name}=ROLE')}")):
        load(tmp_path)


def test_a_command_prints_terminal_codes_and_any_script_as_text_in_an_ascii_locale(tmp_path):
    write(tmp_path, *(f"é{name}" for name in FILES))
    rows = {f"é{name}": label for name, label in zip(FILES, ["猫", "\x1b[2Jdog"] * 12, strict=True)}
    pd.DataFrame(rows.items(), columns=["file", "label"]).to_csv(tmp_path / "labels.csv", index=False)
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-m", "ivvae_tf.train", f"--dataset={tmp_path}", "--dry_run", "--backbone=none"]
    done = subprocess.run(command, env=os.environ | locale, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert b"\x1b" not in done.stdout + done.stderr
    assert rb"\x1b[2Jdog" in done.stdout and rb"\u732b" in done.stdout


def test_a_short_write_is_an_error_that_names_the_file_and_leaves_whole_rows(tmp_path):
    parts = [pd.DataFrame({"path": ["x" * 98] * 10})] * 3
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2950, limits[1]))
    try:
        with pytest.raises(OSError, match=r"Could not write .*out\.csv"):
            files.write_in_parts(tmp_path / "out.csv", parts)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert pd.read_csv(tmp_path / "out.csv")["path"].tolist() == ["x" * 98] * 20
