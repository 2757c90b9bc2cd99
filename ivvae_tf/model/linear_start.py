"""Sets a model with a backbone to the linear IV-VAE of its data, from where training goes on."""

import warnings

import numpy as np
from scipy import special
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.extmath import randomized_svd

from ivvae_tf.batches.observed import Observed
from ivvae_tf.batches.resizing import preprocess
from ivvae_tf.core.batching import in_batches
from ivvae_tf.core.errors import InputError
from ivvae_tf.linear.learner import Learner
from ivvae_tf.linear.sites import SiteEffects
from ivvae_tf.model.answers import features_of
from ivvae_tf.model.autoencoder import Autoencoder
from ivvae_tf.networks.components import FEATURE_COMPONENTS, LANDMARKS, PIXEL_COMPONENTS, Basis, Start

# The pixels that the principal components come from take at most 200 MB.
_MOST_VALUES = 50_000_000
_MOST_CLUSTERED = 10_000
# Landmarks that each stood for one image would make the distances to them noisy.
_IMAGES_A_LANDMARK = 3
_TINY = 1e-6


def adapt(model: Autoencoder, images: Observed, labels: np.ndarray) -> None:
    """Spreads labels [N, heads] over N images' features. The first call also starts the style and the decoder."""
    is_first, sizes = not model.encoder.is_started, model.latents.class_sizes
    if model.sites:
        _adapt_sites(model, images, labels)
    site_code = [np.asarray(code) for code in model.site_code(images)]
    images = Observed(images.pixels, features_of(model, images))
    learner = Learner(images.features)
    kernel, bias = model.encoder.spread_labels.get_weights()
    for ids, size, end in zip(labels.T, sizes, np.cumsum(sizes), strict=True):
        if is_first or (ids >= 0).any():
            learnt = learner.fit(ids if (ids >= 0).any() else _exemplars(learner.points, size, model.seed), size)
            kernel[:, end - size : end], bias[end - size : end] = learnt.weights, learnt.bias
    model.encoder.spread_labels.set_weights([kernel, bias])
    if is_first:
        heads = np.split(images.features @ kernel + bias, np.cumsum(sizes)[:-1], 1)
        start = _start(model, images, np.hstack([*(special.softmax(logits, 1) for logits in heads), *site_code]))
        for network in (model.encoder, model.decoder):
            if hasattr(network, "start"):
                network.start(start)


def _adapt_sites(model: Autoencoder, images: Observed, labels: np.ndarray) -> None:
    if images.sites is not None:
        model.site_layer.start(*SiteEffects.of(images.features, images.sites, len(model.sites), labels))
    elif not model.site_layer.is_started:
        raise InputError("This model has sites. Before fit, show it each image's: model.adapt(images, labels, sites).")


def _start(model: Autoencoder, images: Observed, probs: np.ndarray) -> Start:
    order = np.random.default_rng(0).permutation(len(images))
    rows = order[: max(_MOST_VALUES // int(np.prod(model.image_shape)), PIXEL_COMPONENTS)]
    pixels = in_batches(lambda part: preprocess(images.pixels[part], model.image_shape), rows).reshape(len(rows), -1)
    basis = _basis(pixels, PIXEL_COMPONENTS)
    # Whitening would give the faintest components as much say as the strongest.
    basis = basis._replace(scales=np.sqrt(basis.scales * basis.scales[0]) / 4 + _TINY)
    coordinates = (pixels - basis.mean) @ basis.axes
    # The ridge keeps the mean of a class with hardly any image near that of all.
    class_means = np.linalg.solve(probs[rows].T @ probs[rows] + np.eye(probs.shape[1]), probs[rows].T @ coordinates)
    style = _basis(coordinates - probs[rows] @ class_means, model.latents.style_size)
    # Probabilistic PCA's posterior (Tipping and Bishop 1999), for a decoder that draws each axis at its full spread.
    total = style.scales**2 + model.settings.pixel_stddev**2

    features = images.features[order[:_MOST_CLUSTERED]]
    points = _basis(features, FEATURE_COMPONENTS)
    return Start(
        pixels=basis,
        features=points._replace(scales=np.full(FEATURE_COMPONENTS, np.linalg.norm(points.scales) + _TINY)),
        landmarks=[_landmarks(half, points) for half in np.array_split(features, 2) if len(half)],
        class_means=class_means / basis.scales,
        to_style=basis.scales[:, None] * style.axes * style.scales / total,
        from_style=(style.axes * style.scales).T / basis.scales,
        log_stddev=np.log(model.settings.pixel_stddev**2 / total) / 2,
    )


def _basis(vectors: np.ndarray, count: int) -> Basis:
    """The first `count` principal axes of vectors [N, D], and the spread along each. Those beyond the rank are 0."""
    mean = vectors.mean(0)
    _, values, axes = randomized_svd(vectors - mean, min(count, *vectors.shape), n_iter=4, random_state=0)
    is_real = values > 1e-4 * values[0]
    missing = count - is_real.sum()
    spread = values[is_real] / np.sqrt(len(vectors))
    return Basis(mean, np.pad(axes[is_real].T, [(0, 0), (0, missing)]), np.pad(spread, (0, missing)))


def _landmarks(features: np.ndarray, basis: Basis) -> np.ndarray:
    """The means [K, F] of clusters, found among principal components, since k-means is slow on thousands of values."""
    count = int(np.clip(len(features) // _IMAGES_A_LANDMARK, 1, LANDMARKS))
    ids = _clusters((features - basis.mean) @ basis.axes, count, 0).labels_
    return np.stack([features[ids == cluster].mean(0) for cluster in np.unique(ids)])


def _exemplars(points: np.ndarray, classes: int, seed: int) -> np.ndarray:
    """For want of labels, class ids [N] that give the image at the middle of each cluster a class of its own."""
    middles = _clusters(points, classes, seed, tries=4).transform(points).argmin(0)
    labels = np.full(len(points), -1)
    labels[middles] = np.arange(len(middles))
    return labels


def _clusters(points: np.ndarray, count: int, seed: int, tries: int = 1) -> KMeans:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return KMeans(min(count, len(points)), n_init=tries, random_state=seed).fit(points)
