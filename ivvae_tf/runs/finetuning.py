"""A run's fine-tuning. It is done once, by the chief, and a resumed run and the other workers take its result."""

import zipfile
from collections.abc import Sequence
from typing import Any

import numpy as np

from ivvae_tf import report
from ivvae_tf.config.schema import Config
from ivvae_tf.core import files
from ivvae_tf.core.progress import log
from ivvae_tf.data.split_names import TRAIN
from ivvae_tf.data.table import ImageTable
from ivvae_tf.features.extractor import FeatureExtractor
from ivvae_tf.features.tuned import TunedClassifier
from ivvae_tf.probe.probe import Probe
from ivvae_tf.runs.folder import RunDir
from ivvae_tf.training.devices import Devices
from ivvae_tf.training.finetuning.depths import DEPTHS, new_classifier
from ivvae_tf.training.finetuning.search import finetune

# Up to so many images, the cache keeps the tokens of all, and training again on more labels computes none.
_MAX_CACHED_TOKENS = 5000


def tune(
    config: Config, table: ImageTable, extractor: FeatureExtractor, probe: Probe, folder: RunDir, devices: Devices
) -> tuple[FeatureExtractor, ImageTable]:
    """The extractor with its fine-tuned classifiers, and the table with their logits. Every worker calls this."""
    if config.training.finetune == "none":
        return extractor, table
    train = table.in_split(TRAIN)
    frozen = extractor.replace(tuned=())
    tuned: Sequence[TunedClassifier] = ()
    if devices.is_chief:
        tuned = _restore_or_train(config, train, frozen, probe, folder)
    if devices.is_cluster:
        tuned = _from_chief(tuned, config, train, frozen, devices)
    extractor = frozen.replace(tuned=tuple(tuned))
    if tuned and len(table) <= _MAX_CACHED_TOKENS:
        extractor.cache_tokens(table.originals)
    return extractor, table.replace(tuned_logits=extractor.tuned_logits(table.originals))


def _restore_or_train(
    config: Config, train: ImageTable, frozen: FeatureExtractor, probe: Probe, folder: RunDir
) -> Sequence[TunedClassifier]:
    restored = _restore(config, train, frozen, folder)
    if restored is not None:
        return restored
    extractor, outcome = finetune(config, train, frozen, probe)
    for sentence in report.describe_finetuning({"finetuning": outcome.to_metrics()}):
        log.info(sentence)
    weights: dict[str, Any] = {}
    for classifier in extractor.tuned:
        weights |= {f"{classifier.depth}/{index}": values for index, values in enumerate(classifier.get_weights())}
    outcome.save(folder.finetuning_file)
    with files.replacing(folder.tuned_weights_file) as partial:
        np.savez(partial, **weights)
    return extractor.tuned


def _restore(
    config: Config, train: ImageTable, frozen: FeatureExtractor, folder: RunDir
) -> list[TunedClassifier] | None:
    """None if the run has yet to fine-tune, or its files of that are lost or damaged. The seed then gives the same."""
    if not (folder.finetuning_file.exists() and folder.tuned_weights_file.exists()):
        return None
    restored = []
    try:
        with np.load(folder.tuned_weights_file) as stored:
            for depth in DEPTHS[config.training.finetune]:
                if f"{depth}/0" in stored:
                    classifier = new_classifier(depth, config, train, frozen)
                    classifier.set_weights([stored[f"{depth}/{index}"] for index in range(len(classifier.weights))])
                    restored.append(classifier)
    except (zipfile.BadZipFile, ValueError, KeyError, EOFError):
        return None
    return restored


def _from_chief(
    own: Sequence[TunedClassifier], config: Config, train: ImageTable, frozen: FeatureExtractor, devices: Devices
) -> list[TunedClassifier]:
    by_depth = {classifier.depth: classifier for classifier in own}
    received = []
    for depth in DEPTHS[config.training.finetune]:
        if devices.any(depth in by_depth):
            classifier = by_depth.get(depth) or new_classifier(depth, config, train, frozen)
            classifier.set_weights(devices.from_chief(classifier.get_weights()))
            received.append(classifier)
    return received
