"""Which depths of fine-tuning a run tries, and when it tries none."""

from collections.abc import Sequence

import numpy as np

from ivvae_tf.config.schema import Config
from ivvae_tf.data.table import ImageTable
from ivvae_tf.features.extractor import FeatureExtractor
from ivvae_tf.features.runtimes import has_gpu
from ivvae_tf.features.tuned import CLASSIFIERS, TunedClassifier
from ivvae_tf.probe.probe import Probe
from ivvae_tf.training.finetuning.result import Trial

# By the value of `--finetune`, in the order in which they are tried.
DEPTHS = {
    "none": (),
    "auto": ("convnet", "head", "all"),
    "convnet": ("convnet",),
    "head": ("head",),
    "tail": ("head", "tail"),
    "all": ("head", "all"),
}
# With fewer cross-validated mistakes, no gain could be told from chance.
_MIN_MISTAKES = 8
_MIN_LABELS_PER_CLASS = 4
# Where the labels give plain edges this share of the fusion, the backbone misses what a convnet can learn.
_MIN_EDGES_SHARE = 0.3
_LARGE_GAIN_ERROR_RATIO = 0.8
# Images no larger than this lose no pixel at this side, where the whole backbone trains several times faster.
_SMALL_SIDE = 98
_MEASURED_IMAGES = 64


def reason_to_skip(config: Config, train: ImageTable, probe: Probe) -> str:
    """Why nothing is tried, or ""."""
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


def candidate_depths(config: Config, extractor: FeatureExtractor) -> list[str]:
    """Those that suit these features and this machine."""
    depths = list(DEPTHS[config.training.finetune])
    if config.training.finetune == "auto":
        if extractor.fusion.view_shares.get("edges", 0) < _MIN_EDGES_SHARE:
            depths.remove("convnet")
        if not has_gpu():
            depths.remove("all")
    return depths


def is_worth_trying(depth: str, earlier: Sequence[Trial]) -> bool:
    """For "auto". After a convnet's large gain the tokens add little, and only a large gain justifies the deepest."""
    has_large_gain = any(map(_is_large_gain, earlier))
    return has_large_gain if depth == "all" else not has_large_gain


def new_classifier(depth: str, config: Config, train: ImageTable, extractor: FeatureExtractor) -> TunedClassifier:
    """Untrained, and the same on any machine."""
    side = whole_backbone_side(config, train) if depth == "all" else None
    return CLASSIFIERS[depth](extractor.backbones[0], sum(train.class_sizes), side, config.seed)


def whole_backbone_side(config: Config, train: ImageTable) -> int | None:
    """None is the backbone's own."""
    if config.training.finetune_size:
        return config.training.finetune_size
    rows = np.random.default_rng(0).permutation(len(train))[:_MEASURED_IMAGES]
    usual_side = np.median([max(train.originals.read(row).shape[:2]) for row in rows])
    return _SMALL_SIDE if usual_side <= _SMALL_SIDE else None


def _is_large_gain(trial: Trial) -> bool:
    if trial.error_before is None or trial.error_after is None:
        return False
    return trial.kept and trial.error_after <= _LARGE_GAIN_ERROR_RATIO * trial.error_before
