"""The linear probe that training, the labelling page and the audit share."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from ivvae_tf.data.labels import split_by_head
from ivvae_tf.data.split_names import TRAIN
from ivvae_tf.data.table import ImageTable
from ivvae_tf.probe import clusters, coverage, propagation, zero_shot
from ivvae_tf.probe.domains import DomainCorrection
from ivvae_tf.probe.folds import NO_FOLD, assign_folds
from ivvae_tf.probe.fusion import fit_fusion
from ivvae_tf.probe.pooled import Fusion, PooledFeatures
from ivvae_tf.probe.propagation import LinearClassifier
from ivvae_tf.probe.space import FeatureSpace

_CALIBRATION_FOLDS = 10
# With sites each fold fits the domain correction again, so there are fewer, on a sample of the unlabelled images.
_FOLDS_WITH_SITES = 5
_UNLABELLED_IMAGES_A_FOLD = 3000


class CrossValidated(NamedTuple):
    """K labelled `rows` [K], and the `logits` [K, C] that each gets when its group's labels are hidden."""

    rows: np.ndarray
    logits: np.ndarray


class Uncorrected(NamedTuple):
    """The `features` [N, F] before the domain correction, and their site ids `sites` [N]."""

    features: np.ndarray
    sites: np.ndarray


@dataclasses.dataclass(frozen=True)
class Probe:
    """A semi-supervised linear classifier for each head, on the features of N images. Results are computed on demand.

    Attributes:
        space: the features that the classifiers read, which are fused and corrected.
        labels: class ids [N, heads], with -1 for none.
        class_sizes: the number of classes of each head.
        groups: a number [N] that related images share. They share a fold.
        domain_correction: how the sites were taken out of the features, if there are sites.
        uncorrected: what that correction was fitted to.
        fusion: how `fit` fused the features.
        table_features: the fused features of every image in the table that `fit` was given, before any correction.
        name_scores: the cosines [N, C] of the images with the class names of all heads, if a backbone reads those.
        seed: of the clusters that stand in for the classes of a head without labels.
    """

    space: FeatureSpace
    labels: np.ndarray
    class_sizes: Sequence[int]
    groups: np.ndarray
    domain_correction: DomainCorrection | None = None
    uncorrected: Uncorrected | None = None
    fusion: Fusion | None = None
    table_features: np.ndarray | None = None
    name_scores: np.ndarray | None = None
    seed: int = 0

    @classmethod
    def fit(
        cls,
        features: PooledFeatures,
        table: ImageTable,
        fusion: Fusion | Mapping[str, float] | None = None,
        *,
        rows: slice | None = None,
        seed: int = 0,
    ) -> Self:
        """Fuses the pooled features of a table's images, takes out its sites, and learns from its training labels.

        Args:
            features: of all the table's images.
            table: with the labels, groups and sites.
            fusion: a fitted one, or each view's share. By default the labels choose the shares.
            rows: the images to learn from. By default the training split.
            seed: of the clusters for a head without labels.
        """
        rows = table.rows_of_split(TRAIN) if rows is None else rows
        own = table.take(rows)
        if not isinstance(fusion, Fusion):
            fusion = cls.choose_fusion(features, table, fusion, rows)
        fused = features.fuse(fusion)
        site_count = len(table.info.site_names)
        probe = cls.from_features(
            fused[rows], own.training_labels, own.class_sizes, own.fold_groups, own.site_ids, site_count, seed
        )
        probe = probe.with_names(fusion.name_scores(fused[rows], features.columns, features.class_embeddings))
        return dataclasses.replace(probe, fusion=fusion, table_features=fused)

    @staticmethod
    def choose_fusion(
        features: PooledFeatures,
        table: ImageTable,
        view_shares: Mapping[str, float] | None = None,
        rows: slice | None = None,
    ) -> Fusion:
        """The first step of `fit`, which reads only a sample of the features."""
        rows = table.rows_of_split(TRAIN) if rows is None else rows
        own = table.take(rows)
        return fit_fusion(features.take(rows), own.training_labels, own.fold_groups, own.site_ids, view_shares)

    @classmethod
    def from_features(
        cls,
        features: np.ndarray,
        labels: np.ndarray,
        class_sizes: Sequence[int],
        groups: np.ndarray | None = None,
        sites: np.ndarray | None = None,
        site_count: int = 0,
        seed: int = 0,
    ) -> Self:
        """On features [N, F] that need no fusion. `sites` are ids [N] among `site_count`, with -1 for unknown."""
        if groups is None:
            groups = np.arange(len(labels))
        if sites is None or not site_count:
            return cls(FeatureSpace.build(features), labels, class_sizes, groups, seed=seed)
        correction = DomainCorrection.fit(features, sites, site_count, labels)
        space = FeatureSpace.build(correction.apply(features, sites))
        return cls(space, labels, class_sizes, groups, correction, Uncorrected(features, sites), seed=seed)

    def with_labels(self, labels: np.ndarray, class_sizes: Sequence[int] | None = None) -> Self:
        """On the same features, which costs nothing."""
        return dataclasses.replace(self, labels=labels, class_sizes=class_sizes or self.class_sizes)

    def with_names(self, name_scores: np.ndarray | None) -> Self:
        return dataclasses.replace(self, name_scores=name_scores)

    @functools.cached_property
    def name_logits(self) -> Sequence[np.ndarray | None]:
        """Each head's zero-shot logits [N, C], or None."""
        if self.name_scores is None:
            return [None] * len(self.class_sizes)
        return list(map(zero_shot.name_logits, split_by_head(self.name_scores, self.class_sizes)))

    @functools.cached_property
    def name_weights(self) -> list[float]:
        """For each head, the share of the class names in its pseudo-labels."""
        heads = zip(self.labels.T, self.name_logits, strict=True)
        return [propagation.name_weight(self.space, class_ids, logits) for class_ids, logits in heads]

    def can_guess(self, head: int) -> bool:
        """Whether labels or names have taught that head anything."""
        return propagation.can_learn(self.labels[:, head]) or bool(self.name_weights[head])

    @functools.cached_property
    def classifiers(self) -> list[LinearClassifier]:
        """Each head's. One with neither labels nor names takes clusters for its classes."""
        classifiers = []
        for class_ids, size, name_logits in zip(self.labels.T, self.class_sizes, self.name_logits, strict=True):
            if (class_ids < 0).all() and name_logits is None:
                class_ids = clusters.label_cluster_centres(self.space.points, size, self.seed)
            classifiers.append(propagation.fit_classifier(self.space, class_ids, size, name_logits))
        return classifiers

    def logits(self, fused: np.ndarray, sites: np.ndarray) -> list[np.ndarray]:
        """Each head's [N, C] for other images, from their fused features [N, F] and site ids [N]."""
        features = self.domain_correction.apply(fused, sites) if self.domain_correction else fused
        return [classifier.logits(features) for classifier in self.classifiers]

    @functools.cached_property
    def probs(self) -> list[np.ndarray]:
        """Each head's probabilities [N, C] of the probe's own images."""
        return [classifier.probs(self.space.features) for classifier in self.classifiers]

    @functools.cached_property
    def quick_probs(self) -> list[np.ndarray]:
        """Near `probs`, and fast enough to follow every new label. They are even until it `can_guess`."""
        heads = zip(self.labels.T, self.class_sizes, self.name_logits, strict=True)
        return [propagation.quick_probs(self.space, class_ids, size, logits) for class_ids, size, logits in heads]

    @functools.cached_property
    def cross_validated(self) -> list[CrossValidated]:
        """Each head's logits for its training labels."""
        fold_count = _FOLDS_WITH_SITES if self.domain_correction else _CALIBRATION_FOLDS
        return [self.cross_validate(head, fold_count) for head in range(len(self.class_sizes))]

    def cross_validate(self, head: int, fold_count: int) -> CrossValidated:
        """Hides each fold's labels in turn. Its images stay, as unlabelled ones. Related images share a fold."""
        folds = assign_folds(self.labels[:, head], self.groups, fold_count)
        rows = np.flatnonzero(folds != NO_FOLD)
        logits = np.empty((len(rows), self.class_sizes[head]), np.float32)
        for fold in np.unique(folds[rows]):
            is_hidden = folds == fold
            refitted, kept_rows = self.without_labels(is_hidden)
            classifier = propagation.fit_classifier(
                refitted.space, refitted.labels[:, head], self.class_sizes[head], refitted.name_logits[head]
            )
            logits[is_hidden[rows]] = classifier.logits(refitted.space.features[is_hidden[kept_rows]])
        return CrossValidated(rows, logits)

    def without_labels(self, is_hidden: np.ndarray) -> tuple[Self, np.ndarray]:
        """A probe that owes nothing to the labels that are marked [N], and the rows of this one that it has."""
        visible = np.where(is_hidden[:, None], -1, self.labels)
        if self.domain_correction is None or self.uncorrected is None:
            return self.with_labels(visible), np.arange(len(visible))
        is_labelled = self.labels.max(1) >= 0
        unlabelled = np.random.default_rng(0).permutation(np.flatnonzero(~is_labelled))[:_UNLABELLED_IMAGES_A_FOLD]
        rows = np.union1d(np.flatnonzero(is_labelled), unlabelled)
        features, sites = self.uncorrected
        site_count = len(self.domain_correction.bias)
        refitted = self.from_features(features[rows], visible[rows], self.class_sizes, None, sites[rows], site_count)
        return refitted.with_names(None if self.name_scores is None else self.name_scores[rows]), rows

    @functools.cached_property
    def far_from_labels(self) -> np.ndarray:
        """Bool [N]: the images that lie far from every label of some head, if they are a sizeable part."""
        return np.any([coverage.far_from_labels(self.space, class_ids) for class_ids in self.labels.T], 0)

    def centroids(self, most: int) -> list[np.ndarray]:
        """Two sets [K, F]. An image's distance from the nearest centroid is its out-of-distribution score."""
        return clusters.fit_centroids(self.space, self.groups, most)
