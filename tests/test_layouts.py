"""Folder trees as people publish them."""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from layouts import by_folder, fill, folders_in, labels_of, load, picture, warned, write
from PIL import Image

from ivvae_tf import InputError
from ivvae_tf.data.description import Description

pytestmark = pytest.mark.filterwarnings("ignore::ivvae_tf.data.DataWarning")
PETS = ("cat", "dog")


def with_pets(*folders):
    return {f"{folder}/{pet}": pet for folder in folders for pet in PETS}


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("training_set", "test_set"),
        ("train/train", "test/test"),
        ("pets/TrainData", "pets/TestData"),
        ("train/images", "test/images"),
    ],
)
def test_folders_that_hold_the_same_class_folders_are_splits(tmp_path, train, test):
    loaded = load(fill(tmp_path, *with_pets(train, test)))
    assert by_folder(loaded) == with_pets(train, test)
    assert folders_in(loaded.test) == set(with_pets(test))
    assert not loaded.held_out


def test_dev_is_validation_and_a_flat_folder_beside_splits_has_no_labels(tmp_path):
    loaded = load(fill(tmp_path, *with_pets("train", "dev", "test"), "seg_pred/seg_pred"))
    assert by_folder(loaded) == with_pets("train", "dev", "test") | {"seg_pred/seg_pred": None}
    assert folders_in(loaded.validation) == set(with_pets("dev"))


def test_a_split_of_unknown_role_is_asked_about_and_the_answer_is_followed(tmp_path):
    fill(tmp_path, *with_pets("train", "extra"))
    with pytest.raises(InputError, match=r"'extra'.*--split_names=extra=ROLE"):
        load(tmp_path)
    assert folders_in(load(tmp_path, split_names=["extra=test"]).test) == set(with_pets("extra"))
    assert by_folder(load(tmp_path, split_names=["extra=ignore"])) == with_pets("train")
    assert by_folder(load(tmp_path, split_names=["extra=unlabelled"]))["extra/cat"] is None


def test_two_plausible_levels_of_classes_are_both_shown(tmp_path):
    fill(tmp_path, *with_pets("day", "night"))
    with pytest.raises(InputError, match=r"outer the classes are 'day', 'night'.*inner they are 'cat', 'dog'"):
        load(tmp_path)
    assert load(tmp_path, class_folders="outer").value_names == {"class": ["day", "night"]}
    assert by_folder(load(tmp_path, class_folders="inner")) == with_pets("day", "night")
    assert folders_in(load(tmp_path, split_names=["day=train", "night=test"]).test) == set(with_pets("night"))


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        ([*with_pets("pets/train", "pets/test"), "preview"], "'pets' holds splits.*--dataset"),
        ([*PETS, *with_pets("pets")], "--split_names=pets=ROLE"),
    ],
)
def test_a_folder_that_holds_a_whole_dataset_is_no_class(tmp_path, folders, message):
    with pytest.raises(InputError, match=message):
        load(fill(tmp_path, *folders))


def test_folders_within_a_class_are_pointed_out(tmp_path):
    assert "--class_folders=2 gives 3 classes: 'cat', 'dog'" in warned(
        load(fill(tmp_path, *with_pets("images"), "more"))
    )
    assert by_folder(load(tmp_path, class_folders="inner")) == with_pets("images") | {"more": None}


@pytest.mark.parametrize("folders", [("train", "test1"), ("train/train", "test1/test1"), ("images",)])
def test_flat_splits_are_no_classes(tmp_path, folders):
    with pytest.raises(InputError, match="No image has a label"):
        load(fill(tmp_path, *folders))


@pytest.mark.parametrize(
    "expected",
    [
        {"car": "car", "train": "train", "bus": "bus"},
        {"valid": "valid", "invalid": "invalid"},
        {"test_tube": "test_tube", "beaker": "beaker"},
        {"cat/images": "cat", "dog/images": "dog"},
        {"cat/siamese": "cat", "cat/tabby": "cat", "dog/pug": "dog"},
        {"cat/train": "cat", "cat/test": "cat", "dog/train": "dog", "dog/test": "dog"},
        {"train/n01/images": "n01", "train/n02/images": "n02", "val/images": None, "test/images": None},
        {"labeled/cat": "cat", "labeled/dog": "dog", "unlabeled": None},
        {"pets/v2/cat": "cat", "pets/v2/dog": "dog", "pets/v2/unlabelled": None},
        {"cat": "cat", "dog": "dog", "test/cat": "cat", "test/dog": "dog"},
        {"train/train": "train", "train/car": "car", "test/train": "train", "test/car": "car"},
    ],
    ids=" ".join,
)
def test_each_folder_gets_its_label(tmp_path, expected):
    assert by_folder(load(fill(tmp_path, *expected))) == expected


@pytest.mark.parametrize("names", ["123", "ab"])
def test_levels_with_the_same_names_are_no_splits(tmp_path, names):
    fill(tmp_path, *(f"{outer}/{inner}" for outer in names for inner in names))
    with pytest.raises(InputError, match=r"--class_folders=outer.*--class_folders=inner"):
        load(tmp_path)
    assert all(label == folder[-1] for folder, label in by_folder(load(tmp_path, class_folders=2)).items())


def test_levels_that_the_splits_repeat_are_named_and_any_can_be_chosen(tmp_path):
    leaves = ["Fruit/Apple/Golden", "Fruit/Apple/Gala", "Fruit/Kiwi", "Packs/Milk"]
    fill(tmp_path, *(f"{split}/{leaf}" for split in ("train", "test") for leaf in leaves))
    with pytest.raises(InputError, match=r"=1 gives 2 classes.*=2 gives 3 classes: 'Apple'.*=3 gives 4"):
        load(tmp_path)
    expected = {1: "Fruit Packs", "2": "Apple Kiwi Milk", "deepest": "Gala Golden Kiwi Milk"}
    for level, names in expected.items():
        loaded = load(tmp_path, class_folders=level)
        assert (loaded.value_names["class"], len(loaded.test.paths)) == (names.split(), 16)


@pytest.mark.parametrize("name", ["no_label", "Not Labeled", "to-label", "unsorted", "unannotated_images"])
def test_a_folder_that_says_it_has_no_labels_is_no_class(tmp_path, name):
    assert by_folder(load(fill(tmp_path, *PETS, name)))[name] is None
    assert by_folder(load(tmp_path, split_names=f"{name}=class"))[name] == name


def test_a_name_that_may_be_a_class_is_one_beside_its_like_and_is_otherwise_asked_about(tmp_path):
    assert by_folder(load(fill(tmp_path / "a", "no_label", "torn_label")))["no_label"] == "no_label"
    with pytest.raises(InputError, match=r"unknown=unlabelled.*unknown=class"):
        load(fill(tmp_path / "b", *PETS, "unknown"))


@pytest.mark.parametrize(
    "options",
    [
        {"split_names": "Maps=ignore"},
        {"exclude": "maps"},
        {"exclude": ["*/maps/*.PNG"]},
        {"exclude": ["c*/maps/", "dog/m*"]},
    ],
)
def test_files_are_left_out_at_any_depth_and_a_table_may_still_name_them(tmp_path, options):
    fill(tmp_path, *PETS, "cat/maps", "dog/maps")
    table = pd.DataFrame({"file": ["cat/maps/0.png"], "label": ["dog"]})
    assert by_folder(load(tmp_path, table, **options)) == {"cat": "cat", "dog": "dog"}


def test_masks_are_left_out_and_counted(tmp_path):
    generator = np.random.default_rng(0)
    for number in range(12):
        photo = Image.fromarray(generator.integers(256, size=(4, 5, 3), dtype=np.uint8)).resize((60, 48))
        (folder := tmp_path / PETS[number % 2]).mkdir(exist_ok=True)
        photo.save(folder / f"{number}.jpg")
        photo.convert("L").point([0] * 128 + [255] * 128).save(folder / f"{number}_seg.png")
    loaded = load(tmp_path)
    assert {path[-3:] for path in labels_of(loaded)} == {"jpg"}
    assert "Left out 12 masks" in repr(loaded)
    assert len(labels_of(load(tmp_path, keep_masks=True))) == 24


def test_a_zip_unpacks_only_its_images_and_tables(tmp_path):
    folder = fill(tmp_path / "in", *PETS)
    for name in ("weights.bin", "cat/film.mp4", "cat/huge.jpg"):
        (folder / name).write_bytes(bytes(2**24 + 1))
    loaded = load(shutil.make_archive(tmp_path / "pets", "zip", folder), cache_dir=tmp_path / "cache")
    assert {file.suffix for file in loaded.folder.rglob("*.*")} == {".png"}
    assert len(labels_of(loaded)) == 8


def test_a_hub_data_set_s_parquet_files_load_with_their_splits_and_class_names(tmp_path):
    write(tmp_path / "files", *(f"{number}.png" for number in range(20)))
    (tmp_path / "set/data").mkdir(parents=True)
    info = {"huggingface": json.dumps({"info": {"features": {"label": {"names": PETS}}}})}
    for split, numbers in {"train": range(14), "test": range(14, 20)}.items():
        images = [{"bytes": (tmp_path / f"files/{number}.png").read_bytes(), "path": None} for number in numbers]
        table = pyarrow.table({"image": images, "label": [number % 2 for number in numbers]}, metadata=info)
        pyarrow.parquet.write_table(table, tmp_path / f"set/data/{split}-00000-of-00001.parquet")
    loaded = load(tmp_path / "set")
    assert (loaded.value_names, loaded.test.labels.tolist()) == ({"class": list(PETS)}, [0, 1] * 3)
    np.testing.assert_array_equal(loaded.test.images[0][..., 0], picture("14.png"))


def test_a_zip_reads_as_its_folder_does(tmp_path):
    folder = fill(tmp_path / "in", *with_pets("pets"))
    archive = Path(shutil.make_archive(tmp_path / "pets", "zip", folder))
    assert load(archive).digest == load(folder).digest
    archive.write_bytes(archive.read_bytes()[:300])
    with pytest.raises(InputError, match=r"pets\.zip cannot be unpacked"):
        load(archive)


@pytest.mark.parametrize(
    ("tested", "message"),
    [
        (("cats", "dogs"), "'cat'.*'cats'"),
        (("dog", "cats"), "'cat'.*'cats'"),
        (("0", "1"), "shares no class.*'0'.*'cat'"),
    ],
)
def test_test_classes_that_training_lacks_are_refused_with_both_names(tmp_path, tested, message):
    with pytest.raises(InputError, match=message):
        load(fill(tmp_path, *with_pets("train"), *(f"test/{name}" for name in tested)))


def test_one_class_with_no_training_label_is_named(tmp_path):
    assert "No training image has the label 'fox'" in warned(
        load(fill(tmp_path, *with_pets("train", "test"), "test/fox"))
    )


def test_a_class_whose_files_are_all_skipped_is_named(tmp_path):
    fill(tmp_path, *PETS, "fox")
    for file in (tmp_path / "fox").iterdir():
        file.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n")
    loaded = load(tmp_path)
    assert loaded.value_names == {"class": list(PETS)}
    assert "No file of the class 'fox'" in warned(loaded)
    assert "git lfs pull" in warned(loaded)


def test_the_description_counts_classes_and_survives_json(tmp_path):
    loaded = load(write(fill(tmp_path, *with_pets("train", "val", "test")), "train/cat/more.png", "x.png"))
    stored = json.loads(json.dumps(loaded.description.to_dict()))
    assert stored["heads"]["class"]["cat"] == {"train": 5, "validation": 4, "test": 4}
    assert stored["splits"]["train"] == {"images": 10, "labelled": 9}
    assert str(Description(**stored)) == repr(loaded)
    assert ["cat", "5", "4", "4"] in [line.split() for line in repr(loaded).splitlines()]


TRUTH = {f"{side}{pet}{n}": (side, pet) for side in ("a", "b") for pet in ("ant", "bee", "cow") for n in range(2)}
# Each is a training folder and a test folder. The last two have no known roles, so a refusal is right.
SPLIT_NAMES = [("train", "test"), ("Training", "Testing"), ("seg_train", "seg_test"), ("big", "small"), ("train", "x")]
TREES = ["{split}/{pet}", "{split}/{split}/{pet}", "{split}/{pet}/images", "{pet}/{split}", "{split}", "all"]
WRITERS = {
    "csv": lambda frame, path, mark: frame.to_csv(path, sep=mark, index=False),
    "xlsx": lambda frame, path, _: frame.to_excel(path, index=False, startrow=2),
    "jsonl": lambda frame, path, _: frame.to_json(path, orient="records", lines=True),
    "json": lambda frame, path, _: frame.to_json(path, orient="records"),
}


@settings(max_examples=100)
@given(
    wrapper=st.sampled_from(["", "data/", "archive/data/"]),
    names=st.sampled_from(SPLIT_NAMES),
    tree=st.sampled_from(TREES),
    suffix=st.sampled_from(["png", "BMP", "pgm"]),
    form=st.sampled_from(list(WRITERS)),
    mark=st.sampled_from(",;\t|"),
    spell=st.sampled_from(
        [str, lambda p: Path(p).name, lambda p: Path(p).stem, lambda p: f"C:/x/{p}".replace("/", "\\")]
    ),
    one_hot=st.booleans(),
    case=st.sampled_from([str, str.upper]),
    order=st.randoms(),
)
def test_any_layout_gives_the_same_labels_or_a_refusal(
    wrapper, names, tree, suffix, form, mark, spell, one_hot, case, order
):
    splits = dict(zip("ab", names, strict=True))
    paths = {
        key: f"{wrapper}{tree.format(split=splits[side], pet=pet)}/{key}.{suffix}" for key, (side, pet) in TRUTH.items()
    }
    with tempfile.TemporaryDirectory() as scratch:
        root, tables = Path(scratch, "set"), []
        for key, path in paths.items():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(picture(key)).save(root / path)
        if "{pet}" not in tree:
            rows = [(spell(paths[key]), splits[side], pet) for key, (side, pet) in TRUTH.items()]
            frame = pd.DataFrame(order.sample(rows, len(rows)), columns=list(map(case, ["file", "split", "label"])))
            if one_hot:
                frame = pd.get_dummies(frame, columns=[case("label")], prefix="", prefix_sep="", dtype=int)
            tables = [Path(scratch, f"labels.{form}")]
            WRITERS[form](frame[order.sample(list(frame), frame.shape[1])], tables[0], mark)
        try:
            loaded = load(root, tables, cache_dir=scratch)
        except InputError as refusal:
            assert names in SPLIT_NAMES[-2:]
            assert "--" in str(refusal)
            return
        assert labels_of(loaded) == {paths[key]: pet for key, (_, pet) in TRUTH.items()}
        assert set(loaded.test.paths) == {paths[key] for key, (side, _) in TRUTH.items() if side == "b"}
        np.testing.assert_array_equal(loaded.test.images[0][..., 0], picture(Path(loaded.test.paths[0]).stem))
