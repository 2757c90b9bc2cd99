"""The warm start: sets a model with a backbone to the linear IV-VAE of its data, from where training goes on.

The classifier is the linear probe. An image is its class's mean plus a style, which probabilistic PCA finds.
"""

import dataclasses

import numpy as np
from sklearn.utils.extmath import randomized_svd

from ivvae_tf.batches.image_batch import ImageBatch
from ivvae_tf.batches.resizing import preprocess
from ivvae_tf.core.batching import in_batches
from ivvae_tf.core.errors import InputError
from ivvae_tf.data.labels import split_by_head
from ivvae_tf.networks.components import CENTROIDS, FEATURE_COMPONENTS, PIXEL_COMPONENTS, Basis, Start
from ivvae_tf.probe import clusters, continual
from ivvae_tf.probe.probe import Probe
from ivvae_tf.probe.propagation import LinearClassifier
from ivvae_tf.probe.space import FeatureSpace
from ivvae_tf.vae.autoencoder import Autoencoder
from ivvae_tf.vae.decision_fitting import fit_offsets
from ivvae_tf.vae.predicting import classifier_features

# The pixels that the principal components come from take at most 200 MB.
_MAX_PIXEL_VALUES = 50_000_000
_MAX_FEATURE_ROWS = 10_000
_MAX_CENTROID_IMAGES = 2000
_BACKBONE_BATCH = 16
_EPSILON = 1e-6


def warm_start(model: Autoencoder, probe: Probe, images: ImageBatch) -> None:
    """Starts the classifier, the style and any linear decoder from a probe and the N images that it learnt from."""
    if probe.domain_correction is not None:
        model.site_layer.start(*probe.domain_correction)
    model.encoder.set_classifiers(probe.classifiers)
    site_codes = [np.asarray(code) for code in model.site_code(images)]
    start = _linear_model(model, probe, images, np.hstack([*probe.probs, *site_codes]))
    for network in (model.encoder, model.decoder):
        if hasattr(network, "start"):
            network.start(start)


def adapt(model: Autoencoder, images: ImageBatch, labels: np.ndarray, class_weights: np.ndarray | None = None) -> None:
    """What `IVVAE.adapt` does for N images with labels [N, heads]. `class_weights` are [C, heads] or more rows."""
    images = dataclasses.replace(images, backbone_inputs=None)
    is_first = not model.encoder.is_started
    if model.sites and images.sites is None and not model.site_layer.is_started:
        raise InputError("This model has sites. Before fit, show it each image's: model.adapt(images, labels, sites).")
    if is_first:
        probe = _fit_probe(model, images, labels)
        warm_start(model, probe, images)
        classifiers = list(probe.classifiers)
    else:
        classifiers = _updated_classifiers(model, images, labels)
    model.encoder.set_classifiers(classifiers)
    fit_offsets(model, images)
    for head, class_ids in enumerate(labels.T):
        if class_weights is not None and (class_ids >= 0).any():
            classifiers[head] = classifiers[head].reweighted(class_weights[: len(classifiers[head].bias), head])
    model.encoder.set_classifiers(classifiers)


def refit_centroids(model: Autoencoder, images: ImageBatch) -> None:
    """Moves the centroids of the out-of-distribution score to where a backbone that has trained now puts the images."""
    sample = images[np.sort(np.random.default_rng(0).permutation(len(images))[:_MAX_CENTROID_IMAGES])]
    features = in_batches(lambda batch: model.corrected_features(model.observe(batch)), sample, size=_BACKBONE_BATCH)
    model.encoder.set_centroids(clusters.fit_centroids(FeatureSpace.build(features), np.arange(len(sample)), CENTROIDS))


def _fit_probe(model: Autoencoder, images: ImageBatch, labels: np.ndarray) -> Probe:
    class_sizes = model.latents.class_sizes
    features = classifier_features(model, images) if images.sites is None else images.features
    probe = Probe.from_features(features, labels, class_sizes, None, images.sites, len(model.sites), model.seed)
    class_names = [name for head in model.latents.heads for name in head.class_names]
    if model.extractor and model.extractor.knows_classes(class_names):
        return probe.with_names(model.extractor.name_scores(images.features))
    return probe


def _updated_classifiers(model: Autoencoder, images: ImageBatch, labels: np.ndarray) -> list[LinearClassifier]:
    """Each head's classifier after more training. No class that the model knows is forgotten."""
    earlier = _current_classifiers(model)
    if continual.shows_every_class(earlier, labels):
        probe = _fit_probe(model, images, labels)
        if probe.domain_correction is not None:
            model.site_layer.start(*probe.domain_correction)
        return list(probe.classifiers)
    return continual.refit(earlier, model.encoder.distinct_centroids(), classifier_features(model, images), labels)


def _current_classifiers(model: Autoencoder) -> list[LinearClassifier]:
    weights, bias = model.encoder.probe.get_weights()
    sizes = model.latents.class_sizes
    return list(map(LinearClassifier, split_by_head(weights, sizes), split_by_head(bias, sizes)))


def _linear_model(model: Autoencoder, probe: Probe, images: ImageBatch, probs: np.ndarray) -> Start:
    """`probs` [N, C] hold the classes of all heads, and then any sites."""
    shuffled = np.random.default_rng(0).permutation(len(images))
    rows = shuffled[: max(_MAX_PIXEL_VALUES // int(np.prod(model.image_shape)), PIXEL_COMPONENTS)]
    pixels = in_batches(lambda batch: preprocess(images.pixels[batch], model.image_shape), rows).reshape(len(rows), -1)
    pixel_basis = _principal_basis(pixels, PIXEL_COMPONENTS)
    # Whitening would give the faintest components as much say as the strongest.
    pixel_basis = pixel_basis._replace(scales=np.sqrt(pixel_basis.scales * pixel_basis.scales[0]) / 4 + _EPSILON)
    coordinates = (pixels - pixel_basis.mean) @ pixel_basis.axes

    probs = probs[rows]
    # The ridge keeps the mean of a class with hardly any image near that of all.
    class_means = np.linalg.solve(probs.T @ probs + np.eye(probs.shape[1]), probs.T @ coordinates)
    style = _principal_basis(coordinates - probs @ class_means, model.latents.style_size)
    # Probabilistic PCA's posterior (Tipping and Bishop 1999), for a decoder that draws each axis at its full spread.
    noise_variance = model.settings.pixel_stddev**2
    total_variance = style.scales**2 + noise_variance

    feature_basis = _principal_basis(probe.space.features[shuffled[:_MAX_FEATURE_ROWS]], FEATURE_COMPONENTS)
    whole_spread = np.linalg.norm(feature_basis.scales) + _EPSILON
    return Start(
        pixels=pixel_basis,
        features=feature_basis._replace(scales=np.full(FEATURE_COMPONENTS, whole_spread)),
        centroids=probe.centroids(CENTROIDS),
        class_means=class_means / pixel_basis.scales,
        to_style=pixel_basis.scales[:, None] * style.axes * style.scales / total_variance,
        from_style=(style.axes * style.scales).T / pixel_basis.scales,
        log_stddev=np.log(noise_variance / total_variance) / 2,
    )


def _principal_basis(vectors: np.ndarray, count: int) -> Basis:
    """The first `count` principal axes of vectors [N, D], and the spread along each. Those beyond the rank are 0."""
    mean = vectors.mean(0)
    _, values, axes = randomized_svd(vectors - mean, min(count, *vectors.shape), n_iter=4, random_state=0)
    is_real = values > 1e-4 * values[0]
    missing = count - is_real.sum()
    spread = values[is_real] / np.sqrt(len(vectors))
    return Basis(mean, np.pad(axes[is_real].T, [(0, 0), (0, missing)]), np.pad(spread, (0, missing)))
