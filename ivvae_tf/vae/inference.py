"""What a trained model says of arrays. `IVVAE` documents each function."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ivvae_tf.batches.image_batch import ImageBatch
from ivvae_tf.core.batching import in_batches
from ivvae_tf.core.errors import InputError, check_choice, check_integer, check_seed
from ivvae_tf.core.latents import ClassHead
from ivvae_tf.core.posterior import replace_classes
from ivvae_tf.core.predictions import Code
from ivvae_tf.data.labels import UNLABELLED, as_labels
from ivvae_tf.vae.autoencoder import Autoencoder
from ivvae_tf.vae.predicting import predict
from ivvae_tf.vae.reading import Reader


def encode(model: Autoencoder, images: Any) -> Code:
    return predict(model, ImageBatch.wrap(images), with_novelty=False).code(model.latents)


def novelty(model: Autoencoder, images: Any) -> np.ndarray:
    return predict(model, ImageBatch.wrap(images)).novelty


def generate(model: Autoencoder, classes: Any, style: Any, seed: int, site: Any) -> np.ndarray:
    latents = model.latents
    generator = np.random.default_rng(check_seed(seed))
    class_ids, mixtures = _ids_and_mixtures(classes, latents.heads)
    class_counts = {len(class_ids), *map(len, mixtures.values())}
    if style is None:
        style = generator.standard_normal((max(class_counts), latents.style_size))
    style = latents.join_style(style)

    counts = {*class_counts, len(style)}
    count = max(counts)
    if 0 in counts or not counts <= {1, count}:
        asked = max(class_counts - {1}, default=1)
        raise InputError(f"There are {asked} classes but {len(style)} styles. Give equally many, or one.")

    random_ids = generator.integers(latents.class_sizes, size=(count, len(latents.heads)))
    class_ids = np.where(class_ids >= 0, class_ids, random_ids)
    vectors = []
    for index, head in enumerate(latents.heads):
        one_hot = np.eye(head.size, dtype=np.float32)[class_ids[:, index]]
        vectors.append(np.broadcast_to(mixtures.get(head.name, one_hot), (count, head.size)))
    if site is not None:
        site_ids = Reader(model).site_ids(site, count)
        vectors.append(np.eye(len(model.sites), dtype=np.float32)[np.maximum(site_ids, 0)])
    return _decode(model, np.broadcast_to(style, (count, latents.style_size)), vectors)


def reconstruct(model: Autoencoder, images: Any, classes: Any, soft: bool, sites: Any) -> np.ndarray:
    def redraw(batch: ImageBatch, ids: np.ndarray) -> tf.Tensor:
        seen = model.observe(batch)
        posterior = model.posterior(seen)
        own_classes = posterior.class_probs if soft else posterior.likeliest_classes
        own_vectors = [*own_classes, *model.site_code(seen)]
        # A model without sites has no vector for the last column of ids.
        asked = list(ids.T)[: len(own_vectors)]
        return model.draw(posterior.style(own_classes).loc, replace_classes(own_vectors, asked))

    site_ids = np.full(len(images), -1, np.int32) if sites is None else Reader(model).site_ids(sites, len(images))
    class_ids = as_labels(classes, model.latents.heads, len(images))
    return in_batches(redraw, images, np.column_stack([class_ids, site_ids]))


def interpolate(model: Autoencoder, pair: Any, steps: int, along: str) -> np.ndarray:
    check_choice("value of along", along, ("both", "style", "class"))
    if len(pair) != 2:
        raise InputError(f"interpolate goes between two images; received {len(pair)}.")
    seen = model.observe(pair)
    posterior = model.posterior(seen)
    classes = posterior.likeliest_classes
    shares = np.linspace(0, 1, check_integer("steps", steps, 2), dtype=np.float32)[:, None]

    def path(ends: tf.Tensor, moves: bool) -> np.ndarray:
        progress = shares if moves else np.zeros_like(shares)
        return np.asarray(ends[0] + progress * (ends[1] - ends[0]))

    style = path(posterior.style(classes).loc, along != "class")
    vectors = [path(head, along != "style") for head in classes]
    vectors += [path(code, along != "class") for code in model.site_code(seen)]
    return _decode(model, style, vectors)


def _decode(model: Autoencoder, style: np.ndarray, vectors: Sequence[np.ndarray]) -> np.ndarray:
    """The images of styles [N, J], and of a vector [N, C] for each head and for any sites."""
    return in_batches(lambda style, *vectors: model.draw(style, vectors), style, *vectors)


def _ids_and_mixtures(classes: Any, heads: tuple[ClassHead, ...]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Class ids [N, heads], and by name the probabilities [N, C] of the heads that were given those instead."""
    if not isinstance(classes, Mapping) and len(heads) > 1:
        return as_labels(classes, heads), {}
    given = dict(classes) if isinstance(classes, Mapping) else {heads[0].name: classes}
    mixtures = {}
    for name in given:
        check_choice("class head", name, (head.name for head in heads))
    for head in heads:
        values = np.asarray(given.get(head.name, UNLABELLED))
        # [0., 1., 0.] could be three ids, as which it has always been read.
        is_mixture = values.dtype.kind in "biuf" and (values.ndim == 2 or (values % 1).any())
        if is_mixture and values.shape[-1:] == (head.size,):
            probs = np.atleast_2d(values).astype(np.float32)
            is_wrong = ~((probs >= 0).all(1) & (np.abs(probs.sum(1) - 1) < 1e-2))
            if is_wrong.any():
                raise InputError(f"Class probabilities must be at least 0 and sum to 1; received {probs[is_wrong][0]}.")
            mixtures[head.name] = probs
            given[head.name] = 0
    return as_labels(given if mixtures else classes, heads), mixtures
