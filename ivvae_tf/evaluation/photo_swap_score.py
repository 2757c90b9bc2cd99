"""The swap score of a model with a backbone, whose few labels could not teach a judge to see."""

from typing import Any

import numpy as np
from PIL import Image
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import KFold, cross_val_predict

from ivvae_tf.batches.image_batch import ImageBatch
from ivvae_tf.data.images.image_arrays import as_bytes
from ivvae_tf.data.images.pixel_ranges import as_image
from ivvae_tf.data.labels import UNLABELLED
from ivvae_tf.evaluation.swap_score import MIN_DRAWINGS
from ivvae_tf.vae import IVVAE

MIN_PHOTOS_PER_CLASS = 3
# Photos and drawings are both shrunk to this, so that the judge does not go by sharpness.
_SIDE = 24
_DRAWINGS, _FEWEST_PHOTOS, _MOST_PHOTOS, _PHOTOS_A_CLASS = 100, 120, 300, 5
# A class has a score of its own only if the judge finds so many of its real photos.
_LEAST_RECALL = 0.75


def swap_scores(
    model: IVVAE, real: ImageBatch, labels: np.ndarray, images: ImageBatch, own: np.ndarray, head: int
) -> dict[str, Any]:
    """`swap`, `class_swaps`, and as `swap_real` the share of real photos that the same judge gets right.

    Args:
        model: draws.
        real: M photos for the judge to learn from. It is a ridge regression on the backbone's features.
        labels: their class ids of that head [M], with -1 for none.
        images: N images, whose styles are redrawn as other classes.
        own: their class ids [N].
        head: the position of the class head.
    """
    generator, classes = np.random.default_rng(0), np.unique(labels[labels >= 0])
    each = max(int(np.clip(_PHOTOS_A_CLASS * len(classes), _FEWEST_PHOTOS, _MOST_PHOTOS)) // len(classes), 2)
    rows = np.sort(np.concatenate([generator.permutation(np.flatnonzero(labels == c))[:each] for c in classes]))
    seen = _softly_seen(model, real.pixels[rows])
    mean, spread = seen.mean(0), np.sqrt(seen.var(0).sum()) + 1e-6
    seen, judge = (seen - mean) / spread, RidgeClassifier(0.3, class_weight="balanced")
    guessed = cross_val_predict(judge, seen, labels[rows], cv=KFold(min(len(rows), 10), shuffle=True, random_state=0))

    redrawn = np.sort(np.resize(generator.permutation(len(images)), min(_DRAWINGS, len(images) * (len(classes) - 1))))
    asked = np.full((len(redrawn), len(model.latents.heads)), UNLABELLED)
    asked[:, head] = [generator.choice(classes[classes != class_id]) for class_id in own[redrawn]]
    drawn = _softly_seen(model, as_bytes(model.reconstruct(images[redrawn], asked)))
    answers = judge.fit(seen, labels[rows]).predict((drawn - mean) / spread)
    hits, is_right = answers == asked[:, head], guessed == labels[rows]

    def of_class(class_id: int) -> float | None:
        own = hits[asked[:, head] == class_id]
        is_judged = len(own) >= MIN_DRAWINGS and is_right[labels[rows] == class_id].mean() >= _LEAST_RECALL
        return float(own.mean()) if is_judged else None

    return {
        "swap": float(hits.mean()),
        "class_swaps": [of_class(class_id) for class_id in range(model.latents.heads[head].size)],
        "swap_real": float(is_right.mean()),
        "swap_chance": 1 / len(classes),
    }


def _softly_seen(model: IVVAE, pixels: np.ndarray) -> np.ndarray:
    pictures = (as_image(own).convert("RGB") for own in pixels)
    assert model.extractor is not None
    return model.extractor.embed_drawings(
        [np.asarray(own.resize((_SIDE, _SIDE), Image.Resampling.BICUBIC)) for own in pictures]
    )
