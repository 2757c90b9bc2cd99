"""Datasets of TensorFlow Datasets, without a network."""

import http.server
import threading

import numpy as np
import pytest
import tensorflow as tf
from helpers import toy_images
from layouts import warned

from ivvae_tf import InputError, data
from ivvae_tf.data.sources import tfds

pytestmark = pytest.mark.filterwarnings("ignore::ivvae_tf.data.DataWarning")
IMAGES, LABELS = toy_images(30)


def store(folder, name, images, *splits):
    library = tfds._library()
    kinds = {
        "image": library.features.Image(shape=(*images.shape[1:], 1)),
        "label": library.features.ClassLabel(names=list("abc")),
    }
    examples = tf.data.Dataset.from_tensor_slices({"image": images[..., None], "label": LABELS})
    library.dataset_builders.store_as_tfds_dataset(
        name, "1.0.0", library.features.FeaturesDict(kinds), dict.fromkeys(splits, examples), data_dir=folder
    )


def test_any_prepared_classification_dataset_loads_and_a_split_left_out_is_named(tmp_path):
    store(tmp_path, "bars", IMAGES, "train", "extra")
    loaded = data.load("bars", tmp_path, image_shape=(8, 8))
    assert list(loaded.value_names["class"]) == ["a", "b", "c"]
    assert (loaded.test.images[:, :, 0, 0].argmax(1) // 3 == loaded.test.labels).all()
    assert "'extra' is left out" in warned(loaded)
    both = data.load("bars", tmp_path, split_names=["extra=unlabelled"]).description.splits.values()
    assert [sum(split[kind] for split in both) for kind in ("images", "labelled")] == [60, 30]


def test_emnist_is_upright(tmp_path, monkeypatch):
    monkeypatch.setattr(tfds, "_prepare", lambda _: None)
    store(tmp_path, "emnist", IMAGES.transpose(0, 2, 1), "train")
    splits = data.load("emnist:1.0.0", tmp_path, image_shape=(8, 8)).splits.values()
    assert {image.tobytes() for split in splits for image in split.images} == set(map(np.ndarray.tobytes, IMAGES))


def test_photos_keep_their_own_size_for_the_backbone(tmp_path):
    photos = np.random.default_rng(0).integers(256, size=(30, 90, 120), dtype=np.uint8)
    store(tmp_path, "photos", photos, "train")
    test = data.load("photos", tmp_path).test
    (row,) = np.flatnonzero((photos == test.originals.read(0)[..., 0]).all((1, 2)))
    assert (test.images[0].shape, test.labels[0]) == ((48, 64, 1), LABELS[row])


@pytest.mark.parametrize("name", ["shapes3d", "celeb_a"])
def test_a_dataset_without_a_class_is_refused_before_its_download(tmp_path, monkeypatch, name):
    monkeypatch.setattr(tfds, "_prepare", lambda _: pytest.fail("The download began."))
    with pytest.raises(InputError, match="not an image classification dataset"):
        data.load(name, tmp_path)


def test_a_host_that_refuses_urllib_is_reachable():
    asked = []

    class Refusing(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(403)

    with http.server.HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        tfds.check_reachable(f"http://127.0.0.1:{server.server_port}/two words%21.zip?a=1")
    assert asked == ["/two%20words%21.zip?a=1"]
