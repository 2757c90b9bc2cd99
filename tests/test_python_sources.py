"""What `data.load` takes from Python, and the images at their own size."""

import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import toy_images, write_folder
from PIL import Image

from ivvae_tf import InputError, data

pytestmark = pytest.mark.filterwarnings("ignore::ivvae_tf.data.DataWarning")
IMAGES, IDS = toy_images(30)
NAMES = np.array(["a", "b", "c"])[IDS].tolist()


def labelled_count(dataset, head="class"):
    return sum((split.factors[head] >= 0).sum() for split in dataset.splits.values())


@pytest.mark.parametrize(
    "labels",
    [
        [*NAMES[:20], *[None] * 10],
        [*NAMES[:20], *[float("nan")] * 10],
        [*NAMES[:20], *[-1] * 10],
        pd.Series([*NAMES[:20], *[None] * 10], index=range(30, 0, -1)),
        pd.Series([*NAMES[:20], *[None] * 10], dtype="category"),
        pd.Series([*IDS[:20], *[None] * 10], dtype="Int64"),
        [*IDS[:20], *[None] * 10],
        np.where(np.arange(30) < 20, IDS, np.nan),
    ],
)
def test_every_way_to_leave_an_array_s_label_out_means_unlabelled(labels):
    loaded, plain = data.load((IMAGES, labels)), data.load((IMAGES, np.where(np.arange(30) < 20, IDS, -1)))
    assert labelled_count(loaded) == 20
    assert list(loaded.value_names["class"]) in (["a", "b", "c"], ["0", "1", "2"])
    np.testing.assert_array_equal(loaded.train.labels, plain.train.labels)


def test_labels_may_stand_beside_an_array_and_tables_may_be_none(tmp_path):
    images, labels = toy_images(60)
    assert data.load(images, labels=labels).digest == data.load((images, labels)).digest
    folder = write_folder(tmp_path, 60, 60)
    assert data.load(folder, labels=None, factors=None).digest == data.load(folder).digest
    with pytest.raises(InputError, match="labels takes the file of a table"):
        data.load(folder, labels=labels)


def test_arrays_may_have_several_heads_or_no_labels():
    loaded = data.load((IMAGES, {"row": NAMES, "odd": IDS % 2}))
    assert loaded.value_names == {"row": ["a", "b", "c"], "odd": ["0", "1"]}
    assert data.load(IMAGES, classes=2).digest == data.load((IMAGES, None), classes=2).digest
    with pytest.raises(InputError, match="No image has a label"):
        data.load(IMAGES)
    with pytest.raises(InputError, match=r"30 images.*\(29,\)"):
        data.load((IMAGES, IDS[1:]))


def test_the_originals_of_arrays_follow_their_rows():
    split = data.load((IMAGES, IDS), image_shape=(4, 4)).table.take(np.array([5, 2]))
    assert len(split.originals) == 2
    assert split.originals.read(0).shape == (8, 8, 3)
    assert [split.originals.read(row)[:, 0, 0].argmax() // 3 for row in range(2)] == split.labels[:, 0].tolist()


def test_the_originals_of_files_have_their_own_size_and_a_key_that_follows_content(tmp_path):
    folder = write_folder(tmp_path / "one", 12, 12)
    Image.linear_gradient("L").resize((2000, 1000)).save(folder / "top" / "large.jpg")

    def by_path(dataset):
        return {p: (s.originals, row) for s in dataset.splits.values() for row, p in enumerate(s.paths)}

    first = data.load(folder)
    assert all((first.folder / path).is_file() for path in first.train.paths)
    originals, row = by_path(first)["top/large.jpg"]
    assert [originals.read(row, shortest).shape for shortest in (224, 600)] == [(500, 1000, 3), (1000, 2000, 3)]
    moved = shutil.copytree(folder, tmp_path / "two")
    (moved / "top" / "large.jpg").rename(moved / "middle" / "renamed.jpg")
    keys = {path: others.key(place) for path, (others, place) in by_path(data.load(moved)).items()}
    assert [path for path, key in keys.items() if key == originals.key(row)] == ["middle/renamed.jpg"]


def test_a_data_frame_is_a_dataset_or_its_labels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = sorted(write_folder(tmp_path / "photos", 30, 0).rglob("*.png"))
    frame = pd.DataFrame({"path": files, "label": [*NAMES[:20], *[None] * 10]})
    loaded = data.load(frame)
    assert labelled_count(loaded) == 20
    assert {loaded.folder / path for split in loaded.splits.values() for path in split.paths} == set(files)
    relative = frame.assign(path=[str(file.relative_to(tmp_path)) for file in files])
    assert data.load(relative).digest == loaded.digest
    frame[:10].to_csv("first.csv", index=False)
    assert data.load("photos", labels=["first.csv", frame[10:]]).digest == data.load("photos", labels=frame).digest


@pytest.mark.parametrize(("rows", "classes"), [(None, []), ("", []), ("000.png,cat", ["cat"])])
def test_a_labelling_tool_may_load_with_too_few_labels(tmp_path, rows, classes):
    folder, table = write_folder(tmp_path / "photos", 12, 0), tmp_path / "labels.csv"
    table.write_text(f"file,label\n{rows}")
    labels = [] if rows is None else [table]
    assert list(data.load(folder, labels=labels, allow_unlabelled=True).value_names["class"]) == classes
    with pytest.raises(InputError):
        data.load(folder, labels=labels)
