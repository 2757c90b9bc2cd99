"""Lets the labels say whether images gain from a backbone, and from a second one. Both trials read only a sample."""

from collections.abc import Sequence

import numpy as np

from ivvae_tf import backbones
from ivvae_tf.backbones.backbone import Backbone
from ivvae_tf.config.extractors import configure_extractor
from ivvae_tf.config.schema import Config
from ivvae_tf.core.progress import log
from ivvae_tf.data.images.originals import Originals
from ivvae_tf.data.table import ImageTable
from ivvae_tf.features.extractor import FeatureExtractor
from ivvae_tf.features.pixel_features import pixel_features
from ivvae_tf.probe.blending import compare
from ivvae_tf.probe.folds import has_other_groups, sampling_order
from ivvae_tf.probe.probe import Probe

_MAX_LABELS = 300
_UNLABELLED_IMAGES = 200
# With fewer, the pixels do well enough, or the labels are too few for a difference to show.
_MIN_PIXEL_MISTAKES = 10
_MIN_PIXEL_ERROR = 0.15
# Without a backbone the encoder goes on to beat its pixels' probe, so the backbone has to be clearly better than that.
_MAX_ERROR_RATIO = 0.75
# A probe with a lower error leaves a second backbone nothing to show, and that is not even downloaded.
_MIN_ERROR_FOR_SECOND = 0.03
_MIN_STANDARD_ERRORS = 0.75
_MAX_LOSS_RATIO = 0.9
# A few dozen labels can hide a large gain. Names of this weight that change so many classes nearly always bring one.
_MIN_NAME_WEIGHT = 0.2
_MIN_CHANGED_SHARE = 0.1
_CLEAR_LOSS_STANDARD_ERRORS = -1.5


def backbone_pays(train: ImageTable, config: Config, side: int | None) -> bool:
    """Whether a linear probe on the default backbone, at that `side`, clearly beats one on pixels and their edges.

    Both are cross-validated by group.
    """
    labelled = np.flatnonzero((train.training_labels >= 0).any(1))
    if len(labelled) <= _MIN_PIXEL_MISTAKES:
        return False
    sample = train.take(np.sort(np.random.default_rng(0).permutation(labelled)[:_MAX_LABELS]))
    by_pixels = _mistakes_of_features(pixel_features(sample.images), sample)
    if by_pixels.sum() < _MIN_PIXEL_MISTAKES or by_pixels.mean() < _MIN_PIXEL_ERROR:
        return False
    by_backbone = _mistakes_of_features(_backbone_features(sample.originals, config, side), sample)
    log.info(
        f"A linear probe has a cross-validated error of {by_pixels.mean():.1%} on the pixels, and of "
        f"{by_backbone.mean():.1%} on {backbones.DEFAULT}."
    )
    return bool(by_backbone.mean() <= _MAX_ERROR_RATIO * by_pixels.mean())


def second_backbone_pays(train: ImageTable, config: Config, side: int | None) -> bool:
    """Whether the second backbone, with what it reads in the class names, clearly improves the linear probe."""
    sample = _trial_sample(train)
    if sample is None:
        return False
    first = _load(backbones.DEFAULT, config, side)
    alone = Probe.fit(first(sample.originals), sample)
    # One mistake is imagined, so that a handful of right answers proves nothing.
    if np.append(_mistakes(alone), True).mean() < _MIN_ERROR_FOR_SECOND:
        return False

    log.info(f"Trying {backbones.SIGLIP} on {len(sample):,} images. --backbone={backbones.DEFAULT} skips this.")
    both = _load(backbones.SIGLIP, config, None, first.backbones).with_classes_of(train)
    together = Probe.fit(both(sample.originals), sample)
    reasons = [_reason_to_keep(alone, together, head) for head in range(len(sample.class_sizes))]
    reason = next(filter(None, reasons), None)
    log.info(
        f"The cross-validated error is {_mistakes(alone).mean():.1%} without it and {_mistakes(together).mean():.1%} "
        f"with it. {reason or 'That is no clear gain, so it is left out.'}"
    )
    return reason is not None


def _trial_sample(train: ImageTable) -> ImageTable | None:
    """Labels of every class in turn, and some unlabelled images. None if no head's labels can be cross-validated."""
    labels = train.training_labels
    if not any(len(np.unique(ids[has_other_groups(ids, train.fold_groups)])) > 1 for ids in labels.T):
        return None
    labelled, unlabelled = sampling_order(labels, seed=0)
    # Each class needs a few labels, however many classes there are.
    most_labels = max(_MAX_LABELS, 3 * max(train.class_sizes))
    return train.take(np.sort(np.concatenate([labelled[:most_labels], unlabelled[:_UNLABELLED_IMAGES]])))


def _reason_to_keep(before: Probe, after: Probe, head: int) -> str | None:
    rows, logits = before.cross_validated[head]
    gain = compare(logits, after.cross_validated[head].logits, before.labels[rows, head], before.groups[rows])
    is_large = gain.loss_ratio <= _MAX_LOSS_RATIO and gain.mistake_ratio <= 1
    if is_large and gain.standard_errors >= _MIN_STANDARD_ERRORS:
        return "Its log loss is clearly lower, so it is kept."

    is_unlabelled = before.labels[:, head] < 0
    is_changed = before.probs[head].argmax(1) != after.probs[head].argmax(1)
    changed_share = np.sum(is_changed & is_unlabelled) / max(is_unlabelled.sum(), 1)
    are_names_good = after.name_weights[head] >= _MIN_NAME_WEIGHT
    if are_names_good and changed_share >= _MIN_CHANGED_SHARE and gain.standard_errors > _CLEAR_LOSS_STANDARD_ERRORS:
        return f"The labels bear out the class names, and it changes {changed_share:.0%} of the guesses, so it is kept."
    return None


def _load(name: str, config: Config, side: int | None, earlier: Sequence[Backbone] = ()) -> FeatureExtractor:
    """The backbone of that name, after any that are loaded already."""
    return configure_extractor(FeatureExtractor.from_backbones([*earlier, backbones.load(name, size=side)]), config)


def _backbone_features(originals: Originals, config: Config, side: int | None) -> np.ndarray:
    return _load(backbones.DEFAULT, config, side).embed(originals)


def _mistakes_of_features(features: np.ndarray, sample: ImageTable) -> np.ndarray:
    return _mistakes(Probe.from_features(features, sample.training_labels, sample.class_sizes, sample.fold_groups))


def _mistakes(probe: Probe) -> np.ndarray:
    """Bool [K], for the cross-validated labels of all heads."""
    heads = zip(probe.cross_validated, probe.labels.T, strict=True)
    return np.concatenate([logits.argmax(1) != class_ids[rows] for (rows, logits), class_ids in heads])
