import contextlib
import csv
import importlib
import itertools
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from PIL import Image
from tensorflow_serving.apis import prediction_log_pb2

import ivvae_tf
from ivvae_tf.runs.planning import plan_run
from ivvae_tf.runs.preparation import resolve_run
from ivvae_tf.runs.request import Request

TINY_RUN = (
    "--recipe=paper",
    "--precision=float32",
    "--labels_per_class=8",
    "--set=model.image_shape=[8, 8, 1]",
    "--set=model.style=2",
    "--set=training.batch_size=128",
)

# The default recipe on a user's folder, cut down.
TINY_FOLDER_RUN = ("--set=model.image_shape=[8, 8, 1]", "--set=training.batch_size=40", "--set=model.style=3")


def toy_images(count, seed=0):
    """8×8 images of a bar. Its row is the class, and its length the style."""
    generator = np.random.default_rng(seed)
    labels = np.arange(count) % 3
    lengths = generator.integers(3, 9, count)
    rows, columns = np.arange(8)[:, None], np.arange(8)
    bars = (rows // 3 == labels[:, None, None]) & (columns < lengths[:, None, None])
    return (255 * bars).astype(np.uint8), labels


def write_sprites(path, seed=0):
    """864 small images in the layout of dSprites, with gaps in the indices as in a part of it."""
    factors = np.array(list(itertools.product([0], range(3), range(2), [0, 4, 8, 12], range(0, 12, 2), range(6))))
    images = np.zeros((len(factors), 16, 16), np.uint8)
    for image, (_, shape, scale, _, x, y) in zip(images, factors, strict=True):
        image[2 * y : 2 * y + 2 + shape + scale, x : x + 5 - shape] = 1
    images[0, 15, 15 - seed] = 1
    np.savez_compressed(path, imgs=images, latents_classes=factors)
    return path


def write_folder(folder, count=240, labelled=180, names=("top", "middle", "bottom")):
    """Toy images as files, the first `labelled` of them in class folders. Faint noise keeps them from being copies."""
    generator = np.random.default_rng(0)
    for index, (image, label) in enumerate(zip(*toy_images(count), strict=True)):
        place = folder / (names[label] if index < labelled else "unlabelled")
        place.mkdir(parents=True, exist_ok=True)
        noisy = image ^ generator.integers(4, size=image.shape, dtype=np.uint8)
        Image.fromarray(noisy.repeat(2, 0).repeat(2, 1)).save(place / f"{index:03}.png")
    return folder


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def new_model(learning_rate=1e-3, **settings):
    model = ivvae_tf.IVVAE(**{"image_shape": (8, 8, 1), "classes": 3, "style": 2, "seed": 0, **settings})
    model.compile(optimizer=keras.optimizers.Adam(learning_rate))
    return model


def prepared(dataset, factors=None, settings=(), **tables):
    """The config and the table of a new run."""
    request = Request.from_arguments(dataset, settings=dict(settings) | tables, factors=factors)
    return resolve_run(request, plan_run(request, Path(tempfile.gettempdir(), "no such run")))


def assert_same_weights(first, second, tolerance=0.0):
    for one, other in zip(first.get_weights(), second.get_weights(), strict=True):
        np.testing.assert_allclose(one, other, rtol=0, atol=tolerance)


def command(name, *flags):
    """Runs a command in this process, which saves starting TensorFlow again."""
    module = importlib.import_module(f"ivvae_tf.{name}")
    module.FLAGS.unparse_flags()
    module.FLAGS([name, *map(str, flags)])
    module.main()


def python(*arguments, **options):
    return subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, check=False, **options
    )


def folder_content(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def ask_cpp(export, requests, folder):
    """The answers to the warm-up requests and then to (signature, inputs) pairs."""
    with tf.io.TFRecordWriter(str(folder / "requests")) as writer:
        for record in tf.data.TFRecordDataset(export / "assets.extra" / "tf_serving_warmup_requests"):
            writer.write(record.numpy())
        for name, inputs in requests:
            tensors = {key: tf.make_tensor_proto(value) for key, value in inputs.items()}
            log = {"request": {"model_spec": {"signature_name": name}, "inputs": tensors}}
            writer.write(prediction_log_pb2.PredictionLog(predict_log=log).SerializeToString())
    loaded = python(Path(__file__).with_name("cpp_loader.py"), export, folder / "requests", folder / "answers")
    assert loaded.returncode == 0, loaded.stderr
    logs = [prediction_log_pb2.PredictionLog.FromString(r.numpy()) for r in tf.data.TFRecordDataset(folder / "answers")]
    return [{key: tf.make_ndarray(value) for key, value in log.predict_log.response.outputs.items()} for log in logs]


DISCS = {"blue": (40, 60, 220), "green": (40, 200, 60), "red": (220, 50, 40)}


def disc_photos(count, seed=0):
    """48×48 photos of a disc on a speckled grey ground. Returns them, their class names, and where each disc is."""
    generator, names = np.random.default_rng(seed), np.resize(list(DISCS), count)
    down, across = generator.uniform(17, 31, (2, count, 1, 1))
    rows, columns = np.indices((48, 48))
    discs = np.hypot(rows - down, columns - across) < 11
    ground = generator.uniform(110, 150, (count, 1, 1, 1)) + generator.normal(0, 5, (count, 48, 48, 1))
    colours = np.array([DISCS[name] for name in names])[:, None, None] + generator.normal(0, 5, (count, 48, 48, 3))
    return np.uint8(np.where(discs[..., None], colours, ground).clip(0, 255)), names, discs


def write_photos(photos, files):
    for photo, file in zip(photos, files, strict=True):
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(photo).save(file)
