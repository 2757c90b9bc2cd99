"""The swap score: whether a separate classifier sees the class that the decoder was asked to draw."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ivvae_tf.batches import streams
from ivvae_tf.batches.resizing import preprocess
from ivvae_tf.core.batching import in_batches
from ivvae_tf.core.errors import InputError
from ivvae_tf.data.images import storage
from ivvae_tf.data.labels import UNLABELLED
from ivvae_tf.vae import IVVAE

_STEPS, _BATCH_SIZE = 1500, 64
_IMAGES_REDRAWN, _IMAGES_INSPECTED = 1000, 100
# A class has a score of its own only with so many drawings.
MIN_DRAWINGS = 8
_MOST_OWN_DRAWINGS = 2000


def train_independent_classifier(
    images: Any, labels: np.ndarray, classes: int, image_shape: Sequence[int]
) -> keras.Model:
    """A small CNN, trained on all the labels [N] that there are. It is the same for every model that it judges."""
    seeds = iter(range(4))

    def weights() -> dict[str, Any]:
        return {"kernel_initializer": keras.initializers.HeNormal(next(seeds))}

    judge = keras.Sequential(
        [
            keras.Input(image_shape),
            keras.layers.Conv2D(16, 5, padding="same", activation="relu", **weights()),
            keras.layers.MaxPooling2D(padding="same"),
            keras.layers.Conv2D(32, 3, padding="same", activation="relu", **weights()),
            keras.layers.MaxPooling2D(padding="same"),
            keras.layers.Flatten(),
            keras.layers.Dense(128, activation="relu", **weights()),
            keras.layers.Dense(int(classes), **weights()),
        ]
    )
    judge.compile(
        keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(2e-3, _STEPS)),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
    )
    stream = streams.labelled_stream(images, labels, np.flatnonzero(labels >= 0), _BATCH_SIZE, seed=0)
    pairs = streams.endless(stream, lambda: 0).map(
        lambda labelled: (preprocess(labelled.images.pixels, image_shape), labelled.labels)
    )
    if len(np.unique(storage.sample(images, _IMAGES_INSPECTED))) <= 2:
        pairs = pairs.enumerate().map(lambda step, pair: (_softened(pair[0], step), pair[1]))
    judge.fit(pairs, steps_per_epoch=_STEPS, shuffle=False, verbose=0)
    return judge


def _softened(images: tf.Tensor, step: tf.Tensor) -> tf.Tensor:
    """Blurs each image by a random amount, up to a 3×3 mean.

    A judge that has seen only black and white goes by the steps of an edge, and takes every drawn shape for one class.
    """
    amounts = tf.random.stateless_uniform([tf.shape(images)[0], 1, 1, 1], tf.stack([step, step]))
    return images + amounts * (tf.nn.avg_pool2d(images, 3, 1, "SAME") - images)


def swap_scores(model: IVVAE, judge: keras.Model, images: Any, labels: np.ndarray, head: int = 0) -> dict[str, Any]:
    """The share of images, redrawn as each class but their own, that the judge takes for the class asked for.

    That is `swap`, and `class_swaps` has it for each class that is asked for.

    Args:
        model: draws them.
        judge: from `train_independent_classifier`.
        images: N images, of which 1,000 labelled ones are redrawn.
        labels: their class ids of that head, [N].
        head: the position of the class head.
    """
    rows = np.random.default_rng(0).permutation(np.flatnonzero(labels >= 0))[:_IMAGES_REDRAWN]
    if not len(rows):
        raise InputError("The swap score needs labelled images.")
    hits = _hits(model, judge, images[rows], labels[rows], head)
    return {"swap": float(np.concatenate(hits).mean()), "class_swaps": _shares(hits)}


def own_class_swaps(model: IVVAE, images: Any, head: int = 0) -> list[float | None]:
    """`class_swaps` with the model's own classifier as the judge, so without labels. It can only show a failure."""

    def own_judge(shown: Any) -> tf.Tensor:
        return model.posterior(shown).class_logits[head]

    count = np.clip(_MOST_OWN_DRAWINGS // model.latents.heads[head].size, 2 * MIN_DRAWINGS, _IMAGES_INSPECTED)
    chosen = images[np.random.default_rng(0).permutation(len(images))[:count]]
    return _shares(_hits(model, own_judge, chosen, np.argmax(own_judge(chosen), -1), head))


def _hits(model: IVVAE, judge: Callable[[Any], Any], images: Any, labels: np.ndarray, head: int) -> list[np.ndarray]:
    """For each class, whether the judge sees it in each image of another class that is redrawn as it."""
    hits = []
    for class_id in range(model.latents.heads[head].size):
        asked = np.full((len(labels), len(model.latents.heads)), UNLABELLED)
        asked[:, head] = class_id
        seen = in_batches(lambda drawn: tf.argmax(judge(drawn), -1), model.reconstruct(images, asked))
        hits.append(seen[labels != class_id] == class_id)
    return hits


def _shares(hits: Sequence[np.ndarray]) -> list[float | None]:
    return [float(own.mean()) if len(own) >= MIN_DRAWINGS else None for own in hits]
