import gzip
import itertools
import socket
from importlib import resources
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from ivvae_tf import InputError, data
from ivvae_tf.batches import streams
from ivvae_tf.data.options import Options
from ivvae_tf.data.reading import read_images
from ivvae_tf.data.sources import dsprites, mnist, tfds


def write_idx(folder, name_format="{}-{}-idx{}-ubyte", pack=bytes):
    generator = np.random.default_rng(0)
    for prefix, count in {"train": 60, "t10k": 10}.items():
        arrays = {"images": generator.integers(256, size=(count, 5, 4)), "labels": np.arange(count) % 4}
        for kind, array in arrays.items():
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            (folder / name_format.format(prefix, kind, array.ndim)).write_bytes(
                pack(header + array.astype("u1").tobytes())
            )
    return arrays


def test_the_sample_is_small_real_and_credited():
    sample, files = data.load("mnist_sample"), resources.files("ivvae_tf.data.sources")
    splits = [sample.train, sample.validation, sample.test]
    assert [split.images.shape for split in splits] == [(count, 28, 28, 1) for count in (5000, 500, 1000)]
    assert len(np.unique(np.concatenate([split.images for split in splits]), axis=0)) == 6500
    assert len(files.joinpath("mnist_sample.npz").read_bytes()) < 1_500_000
    assert "LeCun" in files.joinpath("mnist_sample.LICENSE").read_text()


@pytest.mark.parametrize(
    "form", [{}, {"name_format": "{}-{}.idx{}-ubyte"}, {"name_format": "{}-{}-idx{}-ubyte.gz", "pack": gzip.compress}]
)
def test_idx_folders_get_the_papers_split(tmp_path, form):
    test = write_idx(tmp_path, **form)
    dataset = data.load(tmp_path)
    assert [len(split.images) for split in (dataset.train, dataset.validation, dataset.test)] == [50, 10, 10]
    np.testing.assert_array_equal(dataset.test.images[..., 0], test["images"])
    np.testing.assert_array_equal(dataset.test.labels, test["labels"])


def test_a_cut_or_missing_idx_file_is_named(tmp_path):
    write_idx(tmp_path)
    file = tmp_path / "t10k-images-idx3-ubyte"
    file.write_bytes(file.read_bytes()[:-3])
    with pytest.raises(InputError, match="t10k-images-idx3-ubyte is cut short"):
        data.load(tmp_path)
    file.unlink()
    with pytest.raises(InputError, match="has no t10k-images"):
        data.load(tmp_path)


def test_sprites_become_white_on_black_with_factors_that_have_no_gaps(sprites):
    dataset = data.load(sprites)
    assert [len(split.images) for split in (dataset.train, dataset.validation, dataset.test)] == [720, 72, 72]
    assert set(np.unique(dataset.train.images[:])) == {0, 255}
    assert set(dataset.train.factors["orientation"]) == {0, 1, 2, 3}
    tops = (dataset.test.images[:][..., 0].max(2) > 0).argmax(1)
    np.testing.assert_array_equal(tops, 2 * dataset.test.factors["y_position"])


def test_tfds_builders_give_the_same_data_as_the_files(sprites):
    with np.load(sprites) as arrays:
        images, factors = arrays["imgs"][..., None], arrays["latents_classes"]
    features = {"image": images} | {f"label_{name}": factors[:, 1 + i] for i, name in enumerate(dsprites.FACTORS)}
    builder = SimpleNamespace(
        as_dataset=lambda split, batch_size: tf.data.Dataset.from_tensor_slices(features).batch(100)
    )
    assert (
        data.Dataset.from_table(read_images(dsprites.from_tfds(builder), Options())).digest == data.load(sprites).digest
    )

    pair = tf.constant(images[::10]), tf.constant(np.arange(87) % 10)
    fashion = mnist.from_tfds(SimpleNamespace(name="fashion_mnist", as_dataset=lambda split, **options: pair))
    assert (fashion.preset, fashion.value_names["class"][9]) == ("fashion_mnist", "Ankle boot")


def test_a_failed_download_says_what_to_do(tmp_path, monkeypatch):
    monkeypatch.setattr(tfds, "_PATIENCE_SECONDS", 0.2)
    check = tfds.check_reachable
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setattr(tfds, "check_reachable", lambda url: check(f"http://127.0.0.1:{silent.getsockname()[1]}"))
        with pytest.raises(InputError, match=r"could not be downloaded.*--dataset=mnist_sample"):
            data.load("mnist", tmp_path)


@given(st.integers(0, 5), st.integers(0, 1000))
def test_kept_labels_are_balanced_true_and_seeded(per_class, seed):
    labels = np.repeat([0, 1, 2], [5, 50, 20])
    kept = data.keep_labels(labels, per_class, seed)
    assert np.bincount(kept[kept >= 0], minlength=3).tolist() == [per_class] * 3
    assert (kept == labels)[kept >= 0].all()
    np.testing.assert_array_equal(kept, data.keep_labels(labels, per_class, seed))


@given(st.integers(1, 40), st.integers(0, 10), st.integers(1, 30), st.integers(0, 20))
def test_an_epoch_reaches_every_image_and_any_step_can_be_resumed(count, labelled, batch_size, start):
    images = np.arange(count, dtype=np.uint8).reshape(-1, 1, 1, 1)
    labels = np.where(np.arange(count) < labelled, np.arange(count), -1).astype(np.int32)[:, None]
    whole, resumed = (streams.training_batches(images, labels, batch_size, 0.5, 0, lambda s=s: s) for s in (0, start))
    taken = list(itertools.islice(whole.dataset.as_numpy_iterator(), start + whole.steps))
    assert set(np.concatenate([batch.images.pixels for batch in taken[: whole.steps]]).flat) == set(range(count))
    np.testing.assert_equal(*map(tf.nest.flatten, (next(resumed.dataset.as_numpy_iterator()), taken[start])))
    for batch in taken:
        assert len(np.unique(batch.images.pixels)) == len(batch.images.pixels)
        assert (batch.labelled is not None) == (labelled > 0)
        if labelled:
            np.testing.assert_array_equal(batch.labelled.images.pixels.ravel(), batch.labelled.labels.ravel())


def test_no_autotuner_can_hold_up_the_end_of_training():
    images, labels = np.zeros((4, 1, 1, 1), np.uint8), np.zeros((4, 1), np.int32)
    assert streams.training_batches(images, labels, 4, 0.5, 0, lambda: 0).dataset.options().autotune.enabled is False
    assert streams.validation_batches(images, labels, 4, 0.5).dataset.options().autotune.enabled is False


def test_the_papers_batch_is_256_and_256_in_196_steps():
    labels = np.where(np.arange(50_000) < 1000, 0, -1).astype(np.int32)[:, None]
    made = streams.training_batches(np.zeros((50_000, 1, 1, 1), np.uint8), labels, 512, 0.5, 0, lambda: 0)
    spec = made.dataset.element_spec
    assert (made.steps, spec.images.pixels.shape[0], spec.labelled.images.pixels.shape[0]) == (196, 256, 256)
