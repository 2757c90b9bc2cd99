import importlib
import itertools
import subprocess
import sys

import keras
import numpy as np

import ivvae_tf

TINY_RUN = (
    "--recipe=paper",
    "--labels_per_class=8",
    "--set=model.image_shape=[8, 8, 1]",
    "--set=model.style=2",
    "--set=training.batch_size=128",
)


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


def new_model(learning_rate=1e-3, **settings):
    model = ivvae_tf.IVVAE(**{"image_shape": (8, 8, 1), "classes": 3, "style": 2, **settings})
    model.compile(optimizer=keras.optimizers.Adam(learning_rate))
    return model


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
