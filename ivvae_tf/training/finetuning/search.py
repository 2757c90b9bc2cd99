"""Tries one depth after another. Each is cross-validated by group, and trained on all the labels if it is kept."""

import math
import time
from collections.abc import Iterator

import numpy as np

from ivvae_tf.config.schema import Config
from ivvae_tf.data.table import ImageTable
from ivvae_tf.features.extractor import FeatureExtractor
from ivvae_tf.features.runtimes import has_gpu
from ivvae_tf.features.tuned import CLASSIFIERS, TunedClassifier
from ivvae_tf.probe.blending import Blend, choose_blend, mix
from ivvae_tf.probe.folds import NO_FOLD
from ivvae_tf.probe.probe import Probe
from ivvae_tf.training.finetuning.recipes import RECIPES
from ivvae_tf.training.finetuning.result import FinetuningResult, Trial
from ivvae_tf.training.finetuning.student import Tuner
from ivvae_tf.training.finetuning.subset import choose_subset

# With fewer cross-validated mistakes, no gain could be told from chance.
_MIN_MISTAKES = 8
_MIN_LABELS_PER_CLASS = 4
# The share of a depth that was asked for, where the labels do not speak for a larger one, or cannot speak at all.
_LEAST_ASKED_SHARE = 0.2
_UNTESTED_SHARE = 0.5
# Images no larger than this lose no pixel at this side, where the whole backbone is quick enough for a processor.
_SMALL_SIDE = 98
_MEASURED_IMAGES = 64
# The next depth takes minutes, so the last must have cut the error to this share.
_DEEPER_ERROR_RATIO = 0.8


def new_classifiers(config: Config, train: ImageTable, extractor: FeatureExtractor) -> Iterator[TunedClassifier]:
    """Untrained, in the order in which they are tried. They are the same on any machine."""
    asked = config.training.finetune
    pretrained = extractor.backbones[0]
    classes = sum(train.class_sizes)
    if asked == "none":
        return
    yield CLASSIFIERS["head"](pretrained, classes, seed=config.seed)
    if asked == "head":
        return
    yield CLASSIFIERS["all" if asked == "auto" else asked](pretrained, classes, _whole_backbone_side(config, train))


def finetune(
    config: Config, train: ImageTable, extractor: FeatureExtractor, probe: Probe
) -> tuple[FeatureExtractor, FinetuningResult]:
    """The extractor with the classifiers that are kept. `train` is the probe's training split, with features."""
    skipped = _reason_to_skip(config, train, probe)
    if skipped:
        return extractor, FinetuningResult(skipped=skipped)
    search = _Search(config, train, extractor, probe)
    for classifier in new_classifiers(config, train, extractor):
        trial = search.try_depth(classifier)
        if config.training.finetune == "auto" and not (_should_try_deeper(trial) and search.may_tune_all):
            break
    return extractor.replace(tuned=tuple(search.kept)), search.result


def _reason_to_skip(config: Config, train: ImageTable, probe: Probe) -> str:
    if not (train.training_labels >= 0).any():
        return "there are no labels"
    for class_ids, size, name_weight in zip(probe.labels.T, probe.class_sizes, probe.name_weights, strict=True):
        if name_weight and len(np.unique(class_ids[class_ids >= 0])) < size:
            return "it would unlearn the classes that have a name but no label"
    if config.training.finetune != "auto":
        return ""
    if train.info.site_names:
        return "it would undo the correction for sites"
    class_sizes = np.concatenate([np.unique(ids[ids >= 0], return_counts=True)[1] for ids in probe.labels.T])
    if np.median(class_sizes) < _MIN_LABELS_PER_CLASS:
        return "the labels are too few to test it"
    mistakes = 0
    for head, (rows, logits) in enumerate(probe.cross_validated):
        mistakes += np.sum(logits.argmax(1) != probe.labels[rows, head])
    return "the linear probe makes too few mistakes for a gain to show" if mistakes < _MIN_MISTAKES else ""


def _should_try_deeper(trial: Trial) -> bool:
    if trial.error_before is None or trial.error_after is None:
        return False
    return trial.kept and trial.error_after <= _DEEPER_ERROR_RATIO * trial.error_before


def _whole_backbone_side(config: Config, train: ImageTable) -> int | None:
    """None is the backbone's own."""
    return config.training.finetune_size or (_SMALL_SIDE if _is_small(train) else None)


def _is_small(train: ImageTable) -> bool:
    rows = np.random.default_rng(0).permutation(len(train))[:_MEASURED_IMAGES]
    return bool(np.median([max(train.originals.read(row).shape[:2]) for row in rows]) <= _SMALL_SIDE)


class _Search:
    """Holds the blend so far. Its logits are [M, C], for the subset's images as their fold's classifiers give them."""

    def __init__(self, config: Config, train: ImageTable, extractor: FeatureExtractor, probe: Probe) -> None:
        self._config = config
        self._train = train
        self._extractor = extractor
        self._probe = probe
        pretrained = extractor.backbones[0]
        side = _whole_backbone_side(config, train) if pretrained.network.can_change_size else None
        is_affordable = has_gpu() or (side is not None and side <= _SMALL_SIDE)
        self.may_tune_all = config.training.finetune == "all" or (config.training.finetune == "auto" and is_affordable)
        pixel_values = 3 * (side**2 if side else math.prod(pretrained.size))
        largest_input = max(extractor.trunk.width, pixel_values if self.may_tune_all else 0)
        # Both a token and a pixel take two bytes.
        self._subset = choose_subset(train, 2 * largest_input, config.seed)
        rows, folds = self._subset
        self._is_scored = (folds != NO_FOLD) & train.is_real[rows] & (probe.labels[rows] >= 0).any(1)
        self._columns = np.split(np.arange(sum(train.class_sizes)), np.cumsum(train.class_sizes)[:-1])

        self._teachers = {}
        self._probe_logits = np.zeros((len(rows), sum(train.class_sizes)), np.float32)
        for fold in np.unique(folds[self._is_scored]):
            is_hidden = np.isin(train.fold_groups, train.fold_groups[rows[folds == fold]])
            teacher = probe.with_labels(np.where(is_hidden[:, None], -1, probe.labels))
            features = probe.space.features[rows[folds == fold]]
            self._probe_logits[folds == fold] = np.hstack([head.logits(features) for head in teacher.classifiers])
            self._teachers[fold] = teacher

        self.kept: list[TunedClassifier] = []
        self._trials: list[Trial] = []
        self._probe_share = np.ones(sum(train.class_sizes), np.float32)
        self._tuned_logits = np.zeros_like(self._probe_logits)

    @property
    def result(self) -> FinetuningResult:
        if not self.kept:
            return FinetuningResult(self._trials)
        tuned_logits = np.full((len(self._train), len(self._probe_share)), np.nan, np.float32)
        tuned_logits[self._subset.rows[self._is_scored]] = self._tuned_logits[self._is_scored]
        return FinetuningResult(self._trials, self._probe_share, tuned_logits)

    def try_depth(self, classifier: TunedClassifier) -> Trial:
        """Cross-validates the classifier, and trains and keeps it if it pays or was asked for."""
        start = time.monotonic()
        rows, folds = self._subset
        recipe = RECIPES[classifier.depth](classifier, self._config.model.augmentation)
        originals = self._train.originals.take(rows)
        prepared = recipe.prepare(self._extractor.frozen_outputs(classifier, originals))
        tuner = Tuner(recipe, self._config, self._train, self._extractor, self._probe, rows, prepared)
        steps = self._config.training.finetune_steps or recipe.steps(int((self._probe.labels[rows] >= 0).any(1).sum()))

        is_asked = classifier.depth == self._config.training.finetune
        current = self._probe_share * self._probe_logits + self._tuned_logits
        logits = np.zeros_like(current)
        is_done = np.zeros(len(rows), bool)
        shares = self._shares(current, logits, is_done, is_asked)
        for fold, teacher in self._teachers.items():
            tuner.train(teacher, folds != fold, max(round(recipe.fold_share * steps), 1))
            in_fold = self._is_scored & (folds == fold)
            logits[in_fold] = tuner.logits(np.flatnonzero(in_fold))
            is_done |= in_fold
            shares = self._shares(current, logits, is_done, is_asked)
            if (
                recipe.is_costly
                and not is_asked
                and not any(blend.share for blend in self._blends(current, logits, is_done))
            ):
                break

        is_kept = bool(shares.any())
        if is_kept:
            tuner.train(self._probe, np.ones(len(rows), bool), steps)
            self._keep(classifier, logits, shares)
        label_count, error_before = self._error(current, is_done)
        _, error_after = self._error(mix(current, logits, shares), is_done)
        share = round(float(np.mean([shares[columns[0]] for columns in self._columns])), 2)
        seconds = round(time.monotonic() - start, 1)
        self._trials.append(Trial(classifier.depth, is_kept, share, label_count, error_before, error_after, seconds))
        return self._trials[-1]

    def _keep(self, classifier: TunedClassifier, logits: np.ndarray, shares: np.ndarray) -> None:
        for earlier in self.kept:
            earlier.share.assign((1 - shares) * earlier.share)
        classifier.share.assign(shares)
        self.kept.append(classifier)
        self._probe_share = (1 - shares) * self._probe_share
        self._tuned_logits = mix(self._tuned_logits, logits, shares)

    def _blends(self, current: np.ndarray, logits: np.ndarray, is_done: np.ndarray) -> list[Blend]:
        """Each head's."""
        rows = self._subset.rows
        blends = []
        for columns, class_ids in zip(self._columns, self._probe.labels[rows].T, strict=True):
            known = np.flatnonzero(is_done & (class_ids >= 0))
            cells = np.ix_(known, columns)
            blends.append(
                choose_blend(current[cells], logits[cells], class_ids[known], self._probe.groups[rows[known]])
            )
        return blends

    def _shares(self, current: np.ndarray, logits: np.ndarray, is_done: np.ndarray, is_asked: bool) -> np.ndarray:
        """The new classifier's share of each logit, [C]. A head without labels gives it none."""
        shares = np.zeros(len(self._probe_share), np.float32)
        for head, blend in enumerate(self._blends(current, logits, is_done)):
            share = blend.share if blend.pays else 0
            if is_asked and (self._probe.labels[:, head] >= 0).any():
                share = max(blend.share, _LEAST_ASKED_SHARE) if is_done.any() else _UNTESTED_SHARE
            shares[self._columns[head]] = share
        return shares

    def _error(self, logits: np.ndarray, is_done: np.ndarray) -> tuple[int, float | None]:
        """The number of labels among the images that are marked [M], and the share of them that the logits miss."""
        labels = self._probe.labels[self._subset.rows]
        predicted = np.stack([logits[:, columns].argmax(1) for columns in self._columns], 1)
        is_wrong = (predicted != labels)[is_done[:, None] & (labels >= 0)]
        return len(is_wrong), float(is_wrong.mean()) if len(is_wrong) else None
