"""Related images share a split by default, and the hold-out gives each class its share."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from layouts import fill, labels_of, load, picture, warned, write
from PIL import Image
from test_related import exposures, photo, shot, videos

from ivvae_tf import data
from ivvae_tf.data.images import provenance

pytestmark = pytest.mark.filterwarnings("ignore::ivvae_tf.data.DataWarning")


def save(folder, images, paths):
    for image, path in zip(images, paths, strict=True):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.squeeze()).save(folder / path)
    return folder


def sides_of(dataset, key):
    """The keys of the labelled images in training, and those in test."""
    return [{key(path) for path in split.paths[split.labels >= 0]} for split in (dataset.train, dataset.test)]


def number(path):
    return int(path.rpartition("/")[2].partition(".")[0])


def test_the_frames_of_a_video_share_a_split(tmp_path):
    paths = [f"{'ab'[frame // 20 % 2]}/{frame}.png" for frame in range(240)]
    trained, tested = sides_of(data.load(save(tmp_path, videos(12, 20), paths)), lambda path: number(path) // 20)
    assert len(tested) == 2 and len(trained) >= 9 and not trained & tested


def test_a_patient_in_the_file_names_keeps_to_one_split_and_the_run_says_so(tmp_path):
    write(tmp_path, *(f"{'ab'[patient % 2]}/P{patient:04}-v{visit}.png" for patient in range(30) for visit in range(4)))
    loaded = load(tmp_path)
    trained, tested = sides_of(loaded, lambda path: path[2:7])
    assert len(tested) == 6 and not trained & tested
    assert "--group_pattern" in str(loaded.description)


def test_a_pattern_states_the_groups(tmp_path):
    write(tmp_path, *(f"{'ab'[row % 2]}/{row}_of_{row % 20}.png" for row in range(120)))
    trained, tested = sides_of(load(tmp_path, group_pattern=r"_of_(\d+)"), lambda path: path.rpartition("_")[2])
    assert len(tested) == 4 and not trained & tested


def test_parts_before_a_fixed_camera_are_all_scored_and_none_is_a_conflict(tmp_path):
    generator = np.random.default_rng(0)
    parts = [shot(photo(3, (192, 192)), generator, flaw=row % 2) for row in range(160)]
    loaded = data.load(save(tmp_path, parts, [f"{['good', 'flawed'][row % 2]}/{row}.png" for row in range(160)]))
    assert np.bincount(loaded.test.labels).min() >= 10
    assert None not in labels_of(loaded).values() and "conflict" not in warned(loaded)


@given(st.integers(0, 1000), st.lists(st.integers(3, 60), min_size=1, max_size=3))
def test_each_class_gives_the_hold_out_its_share(seed, other_sizes):
    sizes = [40, *other_sizes]
    labels = np.repeat(np.arange(len(sizes)), sizes)
    images = np.stack([picture(f"{seed} {row}") for row in range(len(labels))])
    tested = data.load((images, labels), image_shape=(8, 8)).test.labels
    np.testing.assert_allclose(np.bincount(tested, minlength=len(sizes)), 0.2 * np.array(sizes), atol=0.5)


def test_with_no_hold_out_no_label_is_withheld(tmp_path):
    loaded = load(fill(tmp_path, "cat", "dog", count=60), holdout=0)
    assert np.sum(loaded.train.labels >= 0) == 120 and not (loaded.test.labels >= 0).any()


def test_a_given_test_split_of_the_same_objects_is_called_leakage(tmp_path):
    paths = [f"{'train' if row % 4 else 'test'}/{'ab'[row // 4 % 2]}/{row}.png" for row in range(160)]
    assert "that is data leakage" in warned(data.load(save(tmp_path, exposures(40), paths)))


def test_a_redrawing_shares_its_source_s_split_and_is_never_tested_on(tmp_path):
    before = load(fill(tmp_path, "cat", "dog", count=30)).table
    for name, digest in zip(before.names, before.digests, strict=True):
        mark = provenance.redrawing_metadata(provenance.Mark(name, digest.tobytes().hex()), "")
        Image.fromarray(picture(f"from {name}")).save(tmp_path / f"dog/as {name.replace('/', ' ')}", pnginfo=mark)
    after = load(tmp_path)
    tested = set(after.test.paths[after.test.labels >= 0])
    assert tested == set(before.names[before.is_test])
    learnt = set(after.train.paths[after.train.labels >= 0])
    for name in before.names:
        assert name not in tested or f"dog/as {name.replace('/', ' ')}" not in learnt
    assert sum(" " in name for name in learnt) >= 40
