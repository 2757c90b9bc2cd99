"""Lets the labels say whether images that do not look like photographs gain from a backbone."""

import numpy as np

from ivvae_tf import backbones
from ivvae_tf.config.schema import Config
from ivvae_tf.core.progress import log
from ivvae_tf.data.images.originals import Originals
from ivvae_tf.data.table import ImageTable
from ivvae_tf.features.extractor import FeatureExtractor
from ivvae_tf.features.pixel_features import pixel_features
from ivvae_tf.probe.probe import Probe

_MAX_LABELS = 300
_FOLDS = 5
# With fewer, the pixels do well enough, or the labels are too few for a difference to show.
_MIN_PIXEL_MISTAKES = 10
_MIN_PIXEL_ERROR = 0.15
# Without a backbone the encoder goes on to beat its pixels' probe, so the backbone has to be clearly better than that.
_MAX_ERROR_RATIO = 0.75


def backbone_pays(train: ImageTable, config: Config, side: int | None) -> bool:
    """Whether a linear probe on the default backbone, at that `side`, clearly beats one on pixels and their edges.

    Both are cross-validated by group, on a sample of the labels.
    """
    labelled = np.flatnonzero((train.training_labels >= 0).any(1))
    if len(labelled) <= _MIN_PIXEL_MISTAKES:
        return False
    sample = train.take(np.sort(np.random.default_rng(0).permutation(labelled)[:_MAX_LABELS]))
    by_pixels = _cross_validated_mistakes(pixel_features(sample.images), sample)
    if by_pixels.sum() < _MIN_PIXEL_MISTAKES or by_pixels.mean() < _MIN_PIXEL_ERROR:
        return False
    by_backbone = _cross_validated_mistakes(_backbone_features(sample.originals, config, side), sample)
    log.info(
        f"A linear probe has a cross-validated error of {by_pixels.mean():.1%} on the pixels, and of "
        f"{by_backbone.mean():.1%} on {backbones.DEFAULT}."
    )
    return bool(by_backbone.mean() <= _MAX_ERROR_RATIO * by_pixels.mean())


def _backbone_features(originals: Originals, config: Config, side: int | None) -> np.ndarray:
    extractor = FeatureExtractor.load(backbones.DEFAULT, side).with_precision(config.model.backbone_precision)
    return extractor.replace(cache_dir=config.data.cache_dir).embed(originals)


def _cross_validated_mistakes(features: np.ndarray, sample: ImageTable) -> np.ndarray:
    """Bool [K], for the labels of all heads."""
    probe = Probe.from_features(features, sample.training_labels, sample.class_sizes, sample.fold_groups)
    mistakes = []
    for head, class_ids in enumerate(sample.training_labels.T):
        rows, logits = probe.cross_validate(head, _FOLDS)
        mistakes.append(logits.argmax(1) != class_ids[rows])
    return np.concatenate(mistakes)
