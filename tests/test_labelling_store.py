import concurrent.futures
import json

import pytest
from helpers import read_csv, write_folder

from ivvae_tf import InputError, data
from ivvae_tf.data.options import Options
from ivvae_tf.labelling import table_file
from ivvae_tf.labelling.store import Outdated, Seen, Store

FILES = [f"unlabelled/{number:03}.png" for number in range(30)]
pytestmark = pytest.mark.filterwarnings("ignore::ivvae_tf.data.findings.DataWarning")


def opened(tmp_path, text="path,label\n", labelled=0, **options):
    folder, table = write_folder(tmp_path / "photos", 30, labelled), tmp_path / "labels.csv"
    table.write_bytes(text.encode())
    store = Store(table, folder, Options(**options))
    store.declare(["cat", "dog"])
    return store


def undo(store):
    return store.undo(store.state().steps[-1].number)


def given(store):
    return {path: label for path, label in store.state().labels.items() if label}


def as_train_reads(store, **options):
    dataset = data.load(store.path.with_name("photos"), labels=store.path, allow_unlabelled=True, **options)
    (names,) = dataset.value_names.values()
    pairs = [pair for split in dataset.splits.values() for pair in zip(split.paths, split.labels, strict=True)]
    return {path: names[label] for path, label in pairs if label >= 0}


@pytest.mark.parametrize("mark,separator,ending", [("", ",", "\n"), ("\ufeff", ";", "\r\n"), ("", "\t", "\n")])
def test_only_the_answered_rows_change_and_undo_restores_the_bytes(tmp_path, mark, separator, ending):
    rows = ["My photos", "note~File~Label", '"two\nlines"~000.png~cat', "", "007~001.png~", '"a"~ 002.png~dog', ""]
    text = mark + ending.join(rows).replace("~", separator)
    store = opened(tmp_path, text)
    store.label([FILES[1], FILES[5]], "dog")
    rows[4], rows[6:] = "007~001.png~dog", [f"~{FILES[5]}~dog", ""]
    assert store.path.read_bytes().decode() == mark + ending.join(rows).replace("~", separator)
    assert as_train_reads(store) == given(store) == dict.fromkeys(FILES[1:3] + FILES[5:6], "dog") | {FILES[0]: "cat"}
    assert undo(store) == [FILES[1], FILES[5]]
    assert store.path.read_bytes().decode() == text


def test_a_table_without_a_header_or_a_last_line_break_grows(tmp_path):
    store = opened(tmp_path, "000.png,cat\n001.png,dog")
    store.label([FILES[2]], "cat")
    assert store.path.read_text() == f"000.png,cat\n001.png,dog\n{FILES[2]},cat\n"


def test_odd_names_are_read_back_as_given_and_are_no_formulas(tmp_path):
    folder = write_folder(tmp_path / "photos", 30, 0)
    names = {"=1+1.png": "=SUM(A1)", 'a,"b".png': 'x, "y"', " é.png": "<b>é</b>"}
    for number, file in enumerate(names):
        (folder / FILES[number]).rename(folder / file)
    table_file.create(tmp_path / "labels.csv")
    store = Store(tmp_path / "labels.csv", folder, Options())
    for file, name in names.items():
        store.add(name)
        store.label([file], name)
    assert as_train_reads(store) == names
    assert read_csv(store.path)[0] == {"path": "./=1+1.png", "label": "'=SUM(A1)"}


def test_class_folders_are_corrected_and_merged_in_the_table(tmp_path):
    store = opened(tmp_path, labelled=9, class_folders="outer")
    store.label(["top/000.png"], "bottom")
    store.rename({"middle": "TOP"})
    assert store.state().notes.classes == ["cat", "dog", "bottom", "top"]
    assert as_train_reads(store, class_folders="outer") == given(store)
    assert sorted(given(store).values()) == ["bottom"] * 4 + ["top"] * 5
    undo(store), undo(store)
    assert store.path.read_text() == "path,label\n"
    assert given(store)["top/000.png"] == "top"


def test_a_label_moves_a_row_out_of_the_unlabelled_split(tmp_path):
    store = opened(tmp_path, "path,label,split\n000.png,,unlabelled\n001.png,dog,train\n")
    store.label([FILES[0]], "cat")
    assert as_train_reads(store) == {FILES[0]: "cat", FILES[1]: "dog"}


def test_a_new_start_finds_the_labels_the_classes_and_the_skips(tmp_path):
    store = opened(tmp_path)
    store.add("ant")
    store.label(FILES[:2], "dog", rejected=FILES[2:3])
    store.skip(FILES[3:4])
    again = Store(store.path, tmp_path / "photos", Options()).state()
    assert (again.labels, again.notes) == (store.state().labels, store.state().notes)
    assert (again.notes.classes, again.notes.skipped) == (["cat", "dog", "ant"], FILES[3:4])


def test_two_stores_on_one_table_lose_nothing(tmp_path):
    stores = [opened(tmp_path), Store(tmp_path / "labels.csv", tmp_path / "photos", Options())]
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda number: stores[number % 2].label([FILES[number]], "cat"), range(30)))
    assert sorted(row["path"] for row in read_csv(stores[0].path)) == FILES


def test_edits_by_another_program_survive_an_answer_and_an_undo(tmp_path):
    store = opened(tmp_path)
    store.label(FILES[:2], "cat")
    store.path.write_text(f"path,label,note\n{FILES[0]},fox,mine\n{FILES[1]},cat,too\n")
    store.label([FILES[2]], "fox")
    undo(store), undo(store)
    assert store.path.read_text() == f"path,label,note\n{FILES[0]},fox,mine\n{FILES[1]},,too\n"


def test_a_table_that_has_become_unreadable_is_left_alone(tmp_path):
    store = opened(tmp_path)
    store.path.write_text(text := "000.png cat\n001.png dog\n")
    with pytest.raises(InputError, match="Save it as CSV"):
        store.label(FILES[2:3], "cat")
    assert store.path.read_text() == text


def test_a_failed_write_changes_nothing(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    store = opened(tmp_path)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space left"):
        patch.setattr("os.fsync", full)
        store.label(FILES[:1], "cat")
    store.label(FILES[1:2], "dog")
    assert as_train_reads(store) == given(store) == {FILES[1]: "dog"}


def test_an_answer_counts_only_for_the_state_that_was_in_view(tmp_path):
    store, blank = opened(tmp_path), Seen(classes=["cat", "dog"])
    store.label(FILES[:1], "cat", seen=blank)
    with pytest.raises(Outdated, match="is now labelled “cat”"):
        store.label(FILES[:1], "dog", seen=blank)
    with pytest.raises(Outdated):
        store.keep(FILES[:1], Seen(classes=["cat", "dog"], labels={FILES[0]: "dog"}))
    store.add("fox")
    store.label(FILES[:2], "dog", seen=blank)
    assert store.state().steps[-1].text == "1 image as “dog”, but not 1 with a newer answer from elsewhere"
    with pytest.raises(Outdated):
        store.rename({"cat": "fox"}, blank)
    store.rename({"cat": "dog", "dog": "cat"})
    with pytest.raises(Outdated):
        store.label(FILES[2:3], "cat", seen=blank)
    assert given(store) == {FILES[0]: "dog", FILES[1]: "cat"}


def test_a_refusal_follows_its_class_to_a_new_name(tmp_path):
    store = opened(tmp_path)
    store.label(FILES[:1], "dog", rejected=FILES[1:2])
    store.rename({"dog": "wolf"})
    assert store.state().notes.rejected == {FILES[1]: "wolf"}


@pytest.mark.parametrize(
    "again,classes",
    [
        ("cat dog fox ant", "kitten fox ant"),
        ("Cat dog fox ant bee", "kitten fox ant bee"),
        ("ant cat fox", "ant fox kitten"),
        ("", "kitten fox ant"),
    ],
)
def test_classes_given_again_undo_no_edit(tmp_path, again, classes):
    store = opened(tmp_path)
    store.declare(["cat", "dog", "fox", "ant"])
    store.rename({"cat": "kitten", "dog": "ant"})
    store.declare(again.split())
    assert store.state().notes.classes == classes.split()


def test_notes_of_the_last_release_open(tmp_path):
    store = opened(tmp_path)
    notes = {"classes": ["dog", "ant"], "skipped": FILES[:1], "confirmed": {}, "rejected": {FILES[1]: "dog"}}
    (tmp_path / ".labels.csv.notes").write_text(json.dumps(notes))
    assert store.state().notes.model_dump(include=set(notes)) == notes


def test_a_stale_undo_is_refused(tmp_path):
    store = opened(tmp_path)
    store.label(FILES[:1], "cat")
    store.label(FILES[1:2], "dog")
    with pytest.raises(InputError, match="Another tab"):
        store.undo(store.state().steps[0].number)
    assert len(given(store)) == 2


@pytest.mark.parametrize(
    "name,cause", [(" ", "needs a name"), ("a\0", "printable"), ("NA", "no label"), ("Cat", "already")]
)
def test_names_that_would_not_be_read_back_are_refused(tmp_path, name, cause):
    with pytest.raises(InputError, match=cause):
        opened(tmp_path).add(name)


@pytest.mark.parametrize(
    "text,remedy",
    [
        ("path,cat,dog,fox\n000.png,1,0,0\n001.png,0,1,0\n", "column of class names"),
        ("path,kind,size\n" + "".join(f"{file},cat,big\n" for file in FILES[:4]), "--label_columns"),
        ("000.png cat\n001.png dog\n", "Save it as CSV"),
    ],
)
def test_tables_that_cannot_be_edited_are_refused(tmp_path, text, remedy):
    with pytest.raises(InputError, match=remedy):
        opened(tmp_path, text)
    assert (tmp_path / "labels.csv").read_text() == text


def test_redo_restores_the_bytes_and_ends_with_a_new_answer(tmp_path):
    store = opened(tmp_path)
    store.label(FILES[:2], "cat")
    store.rename({"cat": "fox"})
    text, notes = store.path.read_text(), store.state().notes
    undo(store), undo(store)
    for step in reversed(store.state().undone):
        store.redo(step.number)
    assert (store.path.read_text(), store.state().notes) == (text, notes)
    undo(store)
    store.skip(FILES[2:3])
    with pytest.raises(Outdated, match="cannot be redone"):
        store.redo(step.number)


def test_folders_that_a_later_start_reads_as_no_classes_leave_none_behind(tmp_path):
    store = opened(tmp_path, labelled=9, class_folders="outer")
    assert store.state().notes.classes == ["cat", "dog", "bottom", "middle", "top"]
    again = Store(store.path, tmp_path / "photos", Options(class_folders="none"))
    assert again.state().notes.classes == ["cat", "dog"]
