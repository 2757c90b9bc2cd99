"""What a second backbone and the class names have given a run, and what the backbone costs."""

from typing import Any

import numpy as np

from ivvae_tf import metrics
from ivvae_tf.backbones.vit import VisionTransformer
from ivvae_tf.data.labels import split_by_head
from ivvae_tf.data.split_names import TEST, TRAIN
from ivvae_tf.data.table import ImageTable
from ivvae_tf.features.extractor import FeatureExtractor
from ivvae_tf.probe import zero_shot
from ivvae_tf.probe.probe import Probe
from ivvae_tf.probe.space import FeatureSpace

_MAX_IMAGES_FOR_AGREEMENT = 3000
# A second probe on all the images of a large set would double the run's memory.
_MAX_UNLABELLED = 10_000


def backbone_scores(extractor: FeatureExtractor, table: ImageTable, probe: Probe) -> dict[str, Any]:
    """What `metrics.json` holds under `backbones` and `zero_shot`. The table has its features."""
    scores: dict[str, Any] = {}
    if len(extractor.backbones) > 1:
        scores["backbones"] = _backbone_costs(extractor, table)
    if probe.name_scores is not None:
        scores["zero_shot"] = name_diagnostics(extractor, table, probe)
    return scores


def name_diagnostics(extractor: FeatureExtractor, table: ImageTable, probe: Probe) -> list[dict[str, Any]]:
    """For each head, the weight of its class names, and the signs of their worth that need no label."""
    train = table.in_split(TRAIN)
    assert train.features is not None
    rows = np.random.default_rng(0).permutation(len(train))[:_MAX_IMAGES_FOR_AGREEMENT]
    graph = FeatureSpace.build(extractor.first_backbone_features(train.features[rows])).graph
    diagnostics = []
    for head, logits in enumerate(probe.name_logits):
        assert logits is not None
        agreement = zero_shot.neighbour_agreement(graph, logits[rows])
        diagnostics.append(
            {
                "weight": round(probe.name_weights[head], 2),
                "labels": int(np.sum(probe.labels[:, head] >= 0)),
                "agreement": round(agreement, 2),
                "lead": round(zero_shot.lead(logits), 2),
                "informative": zero_shot.are_informative(logits, agreement),
                "error": _error_of_names(extractor, table.in_split(TEST), head),
            }
        )
    return diagnostics


def _error_of_names(extractor: FeatureExtractor, test: ImageTable, head: int) -> float | None:
    """That of giving each image the class whose name is nearest, as the backbone alone would."""
    if test.features is None or (test.labels[:, head] < 0).all():
        return None
    cosines = extractor.name_scores(test.features)
    assert cosines is not None
    of_head = split_by_head(cosines, test.class_sizes)[head]
    return metrics.error(test.labels[:, head], of_head.argmax(1))


def _backbone_costs(extractor: FeatureExtractor, table: ImageTable) -> list[dict[str, Any]]:
    costs = []
    for backbone in extractor.backbones:
        network = backbone.network
        operations = network.operations if isinstance(network, VisionTransformer) else None
        costs.append(
            {
                "name": backbone.source,
                "megabytes": round(4 * backbone.count_params() / 1e6),
                "gigaflops": operations and round(operations / 1e9, 1),
            }
        )
    costs[0]["error_alone"] = _error_of_first_backbone(extractor, table)
    return costs


def _error_of_first_backbone(extractor: FeatureExtractor, table: ImageTable) -> float | None:
    """The test error of its own linear probe, as a mean over the heads."""
    test = table.in_split(TEST)
    heads = np.flatnonzero((test.labels >= 0).any(0) & (table.training_labels >= 0).any(0))
    if not len(heads):
        return None
    first = extractor.first_backbone_only()
    unlabelled = np.random.default_rng(0).permutation(np.flatnonzero(~table.is_labelled))
    kept_rows = np.setdiff1d(np.arange(len(table)), unlabelled[_MAX_UNLABELLED:])
    table = table.replace(features=None, predictions=None).take(kept_rows)
    test = table.in_split(TEST)
    probe = Probe.fit(first(table.originals), table)
    assert probe.table_features is not None
    logits = probe.logits(probe.table_features[table.rows_of_split(TEST)], test.site_ids)
    return float(np.mean([metrics.error(test.labels[:, head], logits[head].argmax(1)) for head in heads]))
