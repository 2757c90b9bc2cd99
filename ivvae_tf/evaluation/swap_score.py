"""The swap score: whether an independent classifier sees the class that the decoder was asked to draw."""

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

_STEPS = 1500
_BATCH_SIZE = 64
_IMAGES_REDRAWN = 1000
_IMAGES_INSPECTED = 100
# A class has a score of its own only with so many drawings.
MIN_DRAWINGS = 8
_MAX_OWN_DRAWINGS = 2000


def train_independent_classifier(
    images: storage.Images, labels: np.ndarray, classes: int, image_shape: Sequence[int]
) -> keras.Model:
    """A small CNN, trained on all the labels [N] that there are. It is the same for every model that it scores."""
    seeds = iter(range(4))

    def initializer() -> keras.Initializer:
        return keras.initializers.HeNormal(next(seeds))

    classifier = keras.Sequential(
        [
            keras.Input(image_shape),
            keras.layers.Conv2D(16, 5, padding="same", activation="relu", kernel_initializer=initializer()),
            keras.layers.MaxPooling2D(padding="same"),
            keras.layers.Conv2D(32, 3, padding="same", activation="relu", kernel_initializer=initializer()),
            keras.layers.MaxPooling2D(padding="same"),
            keras.layers.Flatten(),
            keras.layers.Dense(128, activation="relu", kernel_initializer=initializer()),
            keras.layers.Dense(int(classes), kernel_initializer=initializer()),
        ]
    )
    classifier.compile(
        keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(2e-3, _STEPS)),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
    )
    stream = streams.labelled_stream(images, labels, np.flatnonzero(labels >= 0), _BATCH_SIZE, seed=0)
    pairs = streams.endless(stream, lambda: 0).map(
        lambda labelled: (preprocess(labelled.images.pixels, image_shape), labelled.labels)
    )
    is_black_and_white = len(np.unique(storage.sample(images, _IMAGES_INSPECTED))) <= 2
    if is_black_and_white:
        pairs = pairs.enumerate().map(lambda step, pair: (_blur(pair[0], step), pair[1]))
    classifier.fit(pairs, steps_per_epoch=_STEPS, shuffle=False, verbose=0)
    return classifier


def _blur(images: tf.Tensor, step: tf.Tensor) -> tf.Tensor:
    """Blurs each image by a random amount, up to a 3×3 mean.

    A classifier that has seen only black and white goes by an edge's steps, and takes all drawn shapes for one class.
    """
    amounts = tf.random.stateless_uniform([tf.shape(images)[0], 1, 1, 1], tf.stack([step, step]))
    return images + amounts * (tf.nn.avg_pool2d(images, 3, 1, "SAME") - images)


def swap_scores(
    model: IVVAE, classifier: keras.Model, images: streams.Source, labels: np.ndarray, head: int = 0
) -> dict[str, Any]:
    """The share of images, redrawn as each class but their own, that the classifier takes for the class asked for.

    That is `swap`, and `class_swaps` has it for each class that is asked for.

    Args:
        model: draws them.
        classifier: from `train_independent_classifier`.
        images: N images, of which 1,000 labelled ones are redrawn.
        labels: their class ids of that head, [N].
        head: the position of the class head.
    """
    rows = np.random.default_rng(0).permutation(np.flatnonzero(labels >= 0))[:_IMAGES_REDRAWN]
    if not len(rows):
        raise InputError("The swap score needs labelled images.")
    hits = _hits(model, classifier, images[rows], labels[rows], head)
    return {"swap": float(np.concatenate(hits).mean()), "class_swaps": _hit_rates(hits)}


def own_class_swaps(model: IVVAE, images: streams.Source, head: int = 0) -> list[float | None]:
    """`class_swaps` by the model's own classifier, so without labels. It can only show a failure."""

    def classify(shown: Any) -> tf.Tensor:
        return model.posterior(shown).class_logits[head]

    count = np.clip(_MAX_OWN_DRAWINGS // model.latents.heads[head].size, 2 * MIN_DRAWINGS, _IMAGES_INSPECTED)
    chosen = images[np.random.default_rng(0).permutation(len(images))[:count]]
    return _hit_rates(_hits(model, classify, chosen, np.argmax(classify(chosen), -1), head))


def _hits(
    model: IVVAE, classifier: Callable[[Any], Any], images: streams.Source, labels: np.ndarray, head: int
) -> list[np.ndarray]:
    """For each class, whether the classifier sees it in each image of another class that is redrawn as it."""
    hits = []
    for class_id in range(model.latents.heads[head].size):
        asked = np.full((len(labels), len(model.latents.heads)), UNLABELLED)
        asked[:, head] = class_id
        seen = in_batches(lambda drawn: tf.argmax(classifier(drawn), -1), model.reconstruct(images, asked))
        hits.append(seen[labels != class_id] == class_id)
    return hits


def _hit_rates(hits: Sequence[np.ndarray]) -> list[float | None]:
    return [float(class_hits.mean()) if len(class_hits) >= MIN_DRAWINGS else None for class_hits in hits]
