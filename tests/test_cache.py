"""The cache goes by content, never serves stale pixels, and keeps to its size limit."""

import hashlib
import os
import shutil

import numpy as np
import pytest
from layouts import fill, load, picture, write
from PIL import Image

from ivvae_tf import InputError
from ivvae_tf.data.images import cache, file_digests

pytestmark = pytest.mark.filterwarnings("ignore::ivvae_tf.data.DataWarning")


@pytest.fixture
def settled(monkeypatch):
    """Files count as old enough for their hashes to be remembered."""
    monkeypatch.setattr(file_digests, "_SETTLED_AFTER_NS", 0)


def size(folder, pattern="*"):
    return sum(file.stat().st_size for file in folder.rglob(pattern) if file.is_file())


def pixels_by_path(dataset):
    return {
        path: split.images[row][..., 0] for split in dataset.splits.values() for row, path in enumerate(split.paths)
    }


def test_a_chmod_a_move_or_a_copy_adds_no_pixels(tmp_path, settled):
    folder, cache_dir = fill(tmp_path / "pets", "cat", "dog"), tmp_path / "cache"
    expected = pixels_by_path(load(folder, cache_dir=cache_dir))
    before = size(cache_dir, "*.pixels")
    for file in folder.rglob("*.png"):
        file.chmod(0o444)
    load(folder, cache_dir=cache_dir)
    load(shutil.copytree(folder, tmp_path / "copy"), cache_dir=cache_dir)
    np.testing.assert_equal(pixels_by_path(load(folder.rename(tmp_path / "moved"), cache_dir=cache_dir)), expected)
    assert size(cache_dir, "*.pixels") == before > 0


def test_a_moved_zip_is_not_unpacked_again(tmp_path):
    archive = shutil.make_archive(tmp_path / "pets", "zip", fill(tmp_path / "pets", "cat", "dog"))
    load(archive, cache_dir=tmp_path / "cache")
    load(shutil.move(archive, tmp_path / "moved.zip"), cache_dir=tmp_path / "cache")
    assert len(list(tmp_path.glob("cache/*.unpacked"))) == 1


def test_unchanged_files_are_not_hashed_again(tmp_path, settled, monkeypatch):
    load(fill(tmp_path, "cat", "dog"))
    hashed, file_digest = [], hashlib.file_digest
    monkeypatch.setattr(hashlib, "file_digest", lambda file, name: hashed.append(file.name) or file_digest(file, name))
    load(write(tmp_path, "cat/new.png"))
    assert hashed == [str(tmp_path / "cat/new.png")]


def test_files_of_one_size_and_time_that_are_swapped_or_overwritten_give_their_new_pixels(tmp_path, settled):
    write(tmp_path, *(f"{pet}/{number}.bmp" for pet in ("cat", "dog") for number in range(4)))
    for file in tmp_path.rglob("*.bmp"):
        os.utime(file, (0, 0))
    load(tmp_path)
    for old, new in (("cat", "other"), ("dog", "cat"), ("other", "dog")):
        (tmp_path / old).rename(tmp_path / new)
    np.testing.assert_array_equal(pixels_by_path(load(tmp_path))["cat/0.bmp"], picture("dog/0.bmp"))
    Image.fromarray(picture("new")).save(tmp_path / "cat/0.bmp")
    os.utime(tmp_path / "cat/0.bmp", (0, 0))
    np.testing.assert_array_equal(pixels_by_path(load(tmp_path))["cat/0.bmp"], picture("new"))


@pytest.mark.parametrize("sides", [[8] * 10, range(8, 18)], ids=["one shape", "many shapes"])
def test_pixels_are_evicted_without_disturbing_a_dataset_in_use(tmp_path, monkeypatch, sides):
    monkeypatch.setenv("IVVAE_TF_CACHE_GB", "0.0002")
    own_file = write(tmp_path / "cache", "mine.png") / "mine.png"
    datasets = [
        load(fill(tmp_path / str(n), f"cat{n}", f"dog{n}"), cache_dir=tmp_path / "cache", image_shape=(side, side, 1))
        for n, side in enumerate(sides)
    ]
    assert size(tmp_path / "cache") < 200_000 + 80_000
    assert own_file.exists()
    np.testing.assert_array_equal(pixels_by_path(datasets[0])["cat0/1.png"], picture("cat0/1.png"))


def test_features_give_way_oldest_first(tmp_path, monkeypatch):
    monkeypatch.setenv("IVVAE_TF_CACHE_GB", "0.001")
    unused, table = (cache.Table(cache.place(tmp_path, name).with_suffix(".features")) for name in "ab")
    unused.put({b"key": bytes(20_000)})
    for batch in range(20):
        table.put({bytes([batch, row]): bytes(20_000) for row in range(8)})
        assert size(tmp_path) <= 1_000_000
    assert list(table.get([bytes([0, 0]), bytes([16, 0]), bytes([19, 7])])) == [bytes([16, 0]), bytes([19, 7])]


def test_a_limit_that_is_no_number_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("IVVAE_TF_CACHE_GB", "lots")
    with pytest.raises(InputError, match="IVVAE_TF_CACHE_GB must be a number"):
        load(fill(tmp_path, "cat", "dog"))
