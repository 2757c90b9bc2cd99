"""Tries one depth after another. Each is cross-validated by group, and trained on all the labels if it is kept."""

import math
import time
from collections.abc import Sequence

import numpy as np

from ivvae_tf.config.schema import Config
from ivvae_tf.data.labels import split_by_head
from ivvae_tf.data.table import ImageTable
from ivvae_tf.features.extractor import FeatureExtractor
from ivvae_tf.features.tuned import TunedClassifier
from ivvae_tf.probe.blending import Blend, choose_blend, mix
from ivvae_tf.probe.folds import NO_FOLD
from ivvae_tf.probe.probe import Probe
from ivvae_tf.training.finetuning import depths
from ivvae_tf.training.finetuning.recipes import RECIPES
from ivvae_tf.training.finetuning.result import FinetuningResult, Trial
from ivvae_tf.training.finetuning.subset import choose_subset
from ivvae_tf.training.finetuning.tuner import Tuner

# The share of a depth that was asked for, where the labels do not speak for a larger one, or cannot speak at all.
_LEAST_ASKED_SHARE = 0.2
_UNTESTED_SHARE = 0.5
# Of a stored token's or pixel's value.
_BYTES_PER_VALUE = 2


def finetune(
    config: Config, train: ImageTable, extractor: FeatureExtractor, probe: Probe
) -> tuple[FeatureExtractor, FinetuningResult]:
    """The extractor with the classifiers that are kept. `train` is the probe's training split, with features."""
    skipped = depths.reason_to_skip(config, train, probe)
    if skipped:
        return extractor, FinetuningResult(skipped=skipped)
    candidates = depths.candidate_depths(config, extractor)
    search = _Search(config, train, extractor, probe, _largest_input(candidates, config, train, extractor))
    for depth in candidates:
        if config.training.finetune != "auto" or depths.is_worth_trying(depth, search.trials):
            search.try_depth(depths.new_classifier(depth, config, train, extractor))
    return extractor.replace(tuned=tuple(search.kept)), search.result


def _largest_input(candidates: Sequence[str], config: Config, train: ImageTable, extractor: FeatureExtractor) -> int:
    """The most bytes that any of those depths keeps of an image."""
    values = extractor.trunk.width
    if "all" in candidates:
        pretrained = extractor.backbones[0]
        side = depths.whole_backbone_side(config, train) if pretrained.network.can_change_size else None
        values = max(values, 3 * (side**2 if side else math.prod(pretrained.size)))
    return _BYTES_PER_VALUE * values


class _Search:
    """Holds the blend so far. Its logits are [M, C], for the subset's images as their fold's classifiers give them."""

    def __init__(
        self, config: Config, train: ImageTable, extractor: FeatureExtractor, probe: Probe, bytes_per_image: int
    ) -> None:
        self._config = config
        self._train = train
        self._extractor = extractor
        self._probe = probe
        self._subset = choose_subset(train, bytes_per_image, config.seed)
        rows, folds, _ = self._subset
        self._is_scored = (folds != NO_FOLD) & train.is_real[rows] & (probe.labels[rows] >= 0).any(1)
        self._columns = split_by_head(np.arange(sum(train.class_sizes)), train.class_sizes)

        self._fold_probes = {}
        self._probe_logits = np.zeros((len(rows), sum(train.class_sizes)), np.float32)
        for fold in np.unique(folds[self._is_scored]):
            is_hidden = np.isin(train.fold_groups, train.fold_groups[rows[folds == fold]])
            fold_probe, its_rows = probe.without_labels(is_hidden)
            in_fold = self._is_scored & (folds == fold)
            features = fold_probe.space.features[np.searchsorted(its_rows, rows[in_fold])]
            self._probe_logits[in_fold] = np.hstack([head.logits(features) for head in fold_probe.classifiers])
            if probe.domain_correction is not None:
                # That probe has a correction and rows of its own, and the pseudo-labels need the run's.
                fold_probe = probe.with_labels(np.where(is_hidden[:, None], -1, probe.labels))
            self._fold_probes[fold] = fold_probe

        self.kept: list[TunedClassifier] = []
        self.trials: list[Trial] = []
        self._probe_share = np.ones(sum(train.class_sizes), np.float32)
        self._tuned_logits = np.zeros_like(self._probe_logits)

    @property
    def result(self) -> FinetuningResult:
        if not self.kept:
            return FinetuningResult(self.trials)
        tuned_logits = np.full((len(self._train), len(self._probe_share)), np.nan, np.float32)
        tuned_logits[self._subset.rows[self._is_scored]] = self._tuned_logits[self._is_scored]
        return FinetuningResult(self.trials, self._probe_share, tuned_logits)

    def try_depth(self, classifier: TunedClassifier) -> None:
        """Cross-validates the classifier, and trains and keeps it if it pays or was asked for."""
        start = time.monotonic()
        rows, folds, affordable_count = self._subset
        kind = RECIPES[classifier.depth]
        if not kind.has_small_inputs:
            rows = rows[:affordable_count]
        label_count = int((self._probe.labels[rows] >= 0).any(1).sum())
        recipe = kind(classifier, self._config.model.augmentation, 1 - label_count / len(rows))
        originals = self._train.originals.take(rows)
        prepared = recipe.prepare(self._extractor.frozen_outputs(classifier, originals))
        tuner = Tuner(recipe, self._config, self._train, self._extractor, self._probe, rows, prepared)
        steps = self._config.training.finetune_steps or recipe.steps(label_count)

        is_asked = classifier.depth == self._config.training.finetune
        current = self._probe_share * self._probe_logits + self._tuned_logits
        logits = np.zeros_like(current)
        is_done = np.zeros(len(current), bool)
        shares = self._shares(current, logits, is_done, is_asked)
        for fold, fold_probe in self._fold_probes.items():
            tuner.train(fold_probe, folds[: len(rows)] != fold, max(round(recipe.fold_share * steps), 1))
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
        scored_count, error_before = self._error(current, is_done)
        _, error_after = self._error(mix(current, logits, shares), is_done)
        share = round(float(np.mean([shares[columns[0]] for columns in self._columns])), 2)
        seconds = round(time.monotonic() - start, 1)
        self.trials.append(Trial(classifier.depth, is_kept, share, scored_count, error_before, error_after, seconds))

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
