"""Scores a trained model on held-out images."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from tensorflow_probability import distributions as tfd

from ivvae_tf import metrics
from ivvae_tf.batches.image_batch import ImageBatch
from ivvae_tf.core import estimators
from ivvae_tf.core.batching import in_batches
from ivvae_tf.core.errors import InputError, check_seed
from ivvae_tf.core.kl_terms import KLTerms, class_kl, decompose
from ivvae_tf.core.latents import ClassHead, head_key
from ivvae_tf.core.posterior import Posterior
from ivvae_tf.data.labels import as_groups, as_labels
from ivvae_tf.evaluation.classes import class_scores
from ivvae_tf.evaluation.factors import factor_scores
from ivvae_tf.evaluation.thresholds import Outcomes, confidence_needed
from ivvae_tf.vae import IVVAE
from ivvae_tf.vae.predicting import predict
from ivvae_tf.vae.reading import Reader

Scores = dict[str, Any]

# More samples would cost time in proportion and change only the third decimal.
_MOST_SAMPLES = 10_000
_CHUNK_ELEMENTS = 2**23
_DRAWINGS = 128
_ONE_GREY_LEVEL = 1 / 255


def evaluate(
    model: IVVAE,
    images: Any,
    labels: Any = None,
    style_factors: Mapping[str, Any] | None = None,
    *,
    match_classes: bool = False,
    validation_data: tuple[Any, Any] | None = None,
    groups: Any = None,
    seed: int = 0,
) -> Scores:
    """The scores that a run stores under `test` in `metrics.json`. `docs/metrics.md` defines each.

    Args:
        model: a trained model.
        images: N images.
        labels: class ids or names [N], with -1 for none; a dict of them by head; or None.
        style_factors: by name, the values [N] of the known factors other than the class. They add MIG,
            DCI, SAP and the FactorVAE score. Measurements are binned, and NaN is unknown.
        match_classes: first match the model's classes to the labels, for a model trained without any.
        validation_data: other (images, labels) that training has not seen. The thresholds of `confidence_needed` are
            chosen on them, and without them there are none. They may be those that `model.calibrate` was given.
        groups: a name or a number [N] that related images share. The intervals then allow for that.
        seed: of all sampling.
    """
    ids = as_labels(labels, model.latents.heads, len(images))
    groups = as_groups(groups, len(images))
    posterior, elbo_terms = _encode(model, images, check_seed(seed))
    scores: Scores = {"images": len(images), "elbo": 0.0}
    scores |= {name: float(values.mean(dtype=float)) for name, values in elbo_terms.items()}
    scores["psnr"] = float(-10 * np.log10(max(scores.pop("squared_error"), 1e-10)))
    scores["elbo"] = scores["reconstruction"] - scores["kl_style"] - scores["kl_class"]
    scores = scores | _aggregate_terms(model, posterior, seed) | scores

    probs = [head.numpy() for head in posterior.class_probs]
    style = posterior.style(posterior.likeliest_classes)
    mean = style.loc.numpy()
    stddev = style.scale.numpy()
    # Burda et al. (2016) call a dimension active if its mean varies this much between images.
    scores["active_dimensions"] = int((mean.var(0) > 0.01).sum())
    scores["class_effect"] = _class_effect(model, mean, [head.numpy() for head in posterior.likeliest_classes])
    calibrated = [head.numpy() for head in model.calibrated_probs(posterior)]
    other_ids = ids[:0]
    other_probs = [head[:0] for head in calibrated]
    if validation_data is not None and not match_classes:
        others = Reader(model).read(validation_data[0])
        other_ids = as_labels(validation_data[1], model.latents.heads, len(others))
        other_probs = predict(model, others, with_novelty=False).probs
    by_head = {}
    for index, (head, own) in enumerate(zip(model.latents.heads, ids.T, strict=True)):
        by_head[head] = class_scores(own, calibrated[index], match_classes, groups)
        by_head[head] |= _information(own, probs[index], mean, stddev, groups, seed)
        by_head[head]["confidence_needed"] = confidence_needed(
            Outcomes.measure(own, calibrated[index], groups), Outcomes.measure(other_ids[:, index], other_probs[index])
        )
    scores |= merge_heads(by_head) | {"classes_matched": match_classes}
    if style_factors:
        scores |= factor_scores(model.latents, ids, style_factors, probs, mean, stddev, seed)
    return scores


def _encode(model: IVVAE, images: Any, seed: int) -> tuple[Posterior, dict[str, np.ndarray]]:
    """The posterior of N images, and the terms [N] of their ELBO with a sampled hard class."""

    @tf.function(reduce_retracing=True, autograph=False)
    def encode(batch: ImageBatch, batch_seed: tf.Tensor) -> tuple[Posterior, dict[str, tf.Tensor]]:
        batch = model.observe(batch)
        posterior = model.posterior(batch)
        style_seed, *class_seeds = tfp.random.split_seed(batch_seed, 1 + len(posterior.class_logits))
        heads = [tfd.OneHotCategorical(logits, dtype=tf.float32) for logits in posterior.class_logits]
        classes = [head.sample(seed=class_seed) for head, class_seed in zip(heads, class_seeds, strict=True)]
        style = posterior.style(classes)
        likeliest = posterior.likeliest_classes
        drawn = model.draw(posterior.style(likeliest).loc, [*likeliest, *model.site_code(batch)])
        return posterior, {
            "reconstruction": model.explain(batch, style.sample(seed=style_seed), classes)[0],
            "squared_error": tf.reduce_mean(tf.square(drawn - batch.pixels), [1, 2, 3]),
            "kl_style": tf.reduce_sum(tfd.kl_divergence(style, tfd.Normal(0.0, 1.0)), -1),
            "kl_class": class_kl(model.latents, posterior.class_logits),
        }

    def encode_rows(rows: np.ndarray) -> Any:
        # By rows, so that images which are stored small or on disk are never all in memory.
        batch = Reader(model).read(images[rows[0] : rows[-1] + 1])
        return encode(batch, tf.constant([seed, rows[0]], tf.int32))

    if not len(images):
        raise InputError("There are no images to evaluate.")
    posterior, terms = in_batches(encode_rows, np.arange(len(images)))
    return tf.nest.map_structure(tf.constant, posterior), terms


def _aggregate_terms(model: IVVAE, posterior: Posterior, seed: int) -> Scores:
    """The mean of each KL term, with the aggregate posterior taken exactly over all N images."""
    count, temperature = len(posterior.style_mean), model.settings.temperature
    sample = posterior.sample(temperature, tf.constant([seed, -1]))
    rows = np.random.default_rng(seed).permutation(count)[:_MOST_SAMPLES].astype(np.int32)
    size = min(max(_CHUNK_ELEMENTS // (count * model.latents.style_size), 1), len(rows))
    log_weights = estimators.weighted(rows, tf.ones(count, tf.bool), count)
    terms_of = tf.function(functools.partial(decompose, model.latents, temperature), jit_compile=True, autograph=False)
    # The last chunk is filled up, so that one shape compiles once.
    chunks = np.resize(rows, (-(-len(rows) // size), size))
    terms = np.concatenate([np.stack(terms_of(posterior, sample, chunk, log_weights)) for chunk in chunks], 1)
    return dict(zip(KLTerms._fields, terms[:, : len(rows)].mean(1, dtype=float).tolist(), strict=True))


def _class_effect(model: IVVAE, style: np.ndarray, classes: list[np.ndarray]) -> float:
    """How far a drawing moves with another class, as a share of how far it moves with another style."""
    generator = np.random.default_rng(0)
    rows = generator.integers(len(style), size=_DRAWINGS)
    style, classes = style[rows], [head[rows] for head in classes]
    others = [np.roll(head, generator.integers(1, head.shape[1]), 1) for head in classes]
    drawn, restyled = model.draw(style, classes), model.draw(np.roll(style, 1, 0), classes)
    by_class, by_style = (np.mean(np.square(drawn - other)) for other in (model.draw(style, others), restyled))
    return float(np.sqrt(by_class / max(by_style, _ONE_GREY_LEVEL**2)))


def _information(
    labels: np.ndarray, probs: np.ndarray, mean: np.ndarray, stddev: np.ndarray, groups: np.ndarray, seed: int
) -> Scores:
    scores: Scores = {}
    known = labels >= 0
    if len(np.unique(labels[known])) > 1:
        of_class, *of_style = metrics.sampled_information(
            labels[known], mean[known], stddev[known], [probs[known]], seed
        ).matrix[0]
        scores["mi_class_label"], scores["mi_style_label"] = float(of_class), float(sum(of_style))
        scores["leakage"] = metrics.leakage(labels, mean, seed, groups)
        scores["leakage_chance"] = float(np.bincount(labels[known]).max() / known.sum())
    return scores


def merge_heads(by_head: Mapping[ClassHead, Scores]) -> Scores:
    """Each head's scores under its own keys. The plain key of a number holds the mean over heads."""
    numbers = dict.fromkeys(name for own in by_head.values() for name in own if isinstance(own[name], float))
    means = {name: float(np.mean([own[name] for own in by_head.values() if name in own])) for name in numbers}
    return means | {head_key(name, head): value for head, own in by_head.items() for name, value in own.items()}
