"""Which of a user's images are tested on."""

import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from layouts import fill, labels_of, load, picture, warned, write

from ivvae_tf import data
from ivvae_tf.data import splits
from ivvae_tf.data.related.groups import merge_groups
from ivvae_tf.data.split_names import TEST, TRAIN

pytestmark = pytest.mark.filterwarnings("ignore::ivvae_tf.data.DataWarning")
FILES = [f"{number}.png" for number in range(200)]
TABLE = pd.DataFrame({"file": FILES, "label": ["cat", "dog"] * 100})


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write(tmp_path_factory.mktemp("photos"), *FILES)


def reserved(dataset):
    return {path.rpartition("/")[2] for split in dataset.splits.values() for path in split.paths[split.reserved]}


def test_more_labels_move_only_the_few_images_that_balance_the_classes(photos):
    side = reserved(load(photos, allow_unlabelled=True))
    assert 25 < len(side) < 55
    for count in (20, 60, 200):
        assert reserved(load(photos, TABLE[:count], allow_unlabelled=True)) == side
        loaded = load(photos, TABLE[:count])
        assert np.bincount(loaded.test.labels).tolist() == [count // 10] * 2
        drawn = TABLE[:count].file.isin(side).groupby(TABLE.label).sum()
        assert len(reserved(loaded) ^ side) == (drawn - count // 10).abs().sum()
        assert not reserved(loaded) & set(loaded.train.paths[loaded.train.labels >= 0])


def test_moved_renamed_and_copied_files_keep_their_side(photos, tmp_path):
    side = reserved(load(photos, TABLE))
    for file, label in TABLE.to_numpy():
        (tmp_path / label).mkdir(exist_ok=True)
        for prefix in "ab":
            shutil.copy(photos / file, tmp_path / label / f"{prefix}{file}")
    assert reserved(load(tmp_path)) == {f"{prefix}{file}" for file in side for prefix in "ab"}


def test_a_few_images_in_many_copies_are_learnt_from_and_score_nothing():
    labels = np.arange(100) % 2
    loaded = data.load((np.stack([picture(str(label)) for label in labels]), labels))
    assert (set(loaded.train.labels), set(loaded.test.labels)) == ({0, 1}, set())
    assert "no error is measured" in warned(loaded)


def test_copies_of_training_images_leave_a_given_test_split_and_are_named(tmp_path):
    fill(tmp_path, "train/cat", "train/dog", "test/cat", "test/dog")
    for name in ("0.png", "1.png", "2.png"):
        shutil.copy(tmp_path / "train/cat" / name, tmp_path / "test/cat" / f"copy{name}")
    loaded = load(tmp_path)
    assert "Of 11 test images, 3 are also in training: 'test/cat/copy0.png'" in warned(loaded)
    assert (loaded.description.duplicates["test"], len(loaded.test.paths)) == (3, 8)
    assert labels_of(loaded)["test/cat/copy0.png"] is None


def test_copies_with_different_labels_are_a_conflict(tmp_path):
    shutil.copy(fill(tmp_path, "cat", "dog") / "cat/0.png", tmp_path / "dog/same.png")
    assert "conflict: 'cat/0.png' is 'cat' but 'dog/same.png' is 'dog'" in warned(load(tmp_path))


def test_one_label_in_an_unlabelled_test_folder_leaves_the_held_out_labels(tmp_path):
    fill(tmp_path, "train/cat", "train/dog", "test", count=30)
    before, after = load(tmp_path), load(tmp_path, pd.DataFrame({"file": ["test/0.png"], "label": ["cat"]}))
    assert len(before.test.paths) > 5
    assert set(after.test.paths) == {*before.test.paths, "test/0.png"}


@settings(max_examples=200)
@given(st.integers(0, 10**6), st.integers(4, 120), st.floats(0.1, 1), st.floats(0, 1), st.booleans(), st.booleans())
def test_no_copy_of_a_scored_image_is_trained_on(seed, count, variety, labelled, has_splits, has_groups):
    generator = np.random.default_rng(seed)
    copies = np.unique(generator.integers(max(int(variety * count), 1), size=count), return_inverse=True)[1]
    labels = np.where(generator.random(count) < labelled, generator.integers(3, size=count), -1)
    parts = generator.choice(3, count, p=[0.7, 0.1, 0.2]) * has_splits * (np.arange(count) >= 4)
    groups = merge_groups(copies, generator.integers(count // 2, size=count)) if has_groups else copies
    draws = generator.random(count)[groups]
    unknown = np.full(count, splits.EarlierSplit.UNKNOWN)
    division = splits.divide(splits.SplitInputs(parts, labels[:, None], copies, groups, draws, unknown), 0.2)
    assert (division.split == TRAIN).any()
    for group in set(copies):
        assert len(set(division.split[(copies == group) & ~division.unscored])) <= 1
    is_scored = (division.split != TRAIN) & ~division.unscored
    assert not np.isin(copies[is_scored], copies[division.split == TRAIN]).any()
    if not has_splits:
        assert not np.isin(groups[division.held_out], groups[~division.held_out]).any()
        is_learnt = (division.split == TRAIN) & (labels >= 0)
        assert not np.isin(groups[(division.split == TEST) & (labels >= 0)], groups[is_learnt]).any()


def test_a_class_whose_only_label_is_held_out_lends_it(photos):
    # The labelling page's sides are not stratified.
    rare = min(reserved(load(photos, TABLE, allow_unlabelled=True)))
    loaded = load(photos, TABLE.assign(label=TABLE.label.mask(TABLE.file == rare, "owl")), allow_unlabelled=True)
    assert rare in loaded.train.paths
    assert "borrows 1 label" in warned(loaded)


def test_the_names_of_array_images_are_their_rows_in_the_user_s_array(photos):
    images = np.stack([picture(file) for file in FILES])
    test = data.load((images, TABLE.label), image_shape=(8, 8)).test
    np.testing.assert_array_equal([eval(name, {"train": images}) for name in test.names("test")], test.images[..., 0])
    assert set(load(photos, TABLE).test.names("test")) < set(FILES)
