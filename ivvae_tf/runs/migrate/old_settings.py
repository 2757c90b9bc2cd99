"""What the settings and the records of old formats mean, whatever today's presets and defaults are."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ivvae_tf import presets
from ivvae_tf.config.schema import Settings

FORMAT_VERSION = 4
LABELLED_FILES = "labelled_files.json"

# A run's config states every setting that existed when it was stored. A setting that comes later goes in the row of
# the newest released format, with the value that gives that format's behaviour. Never change a value here.
_UNSTATED: dict[int, Settings] = {
    1: {
        "data": {"split_names": [], "one_hot": False, "literal_labels": False, "factors": []},
        "model": {
            "leakage_standardised": False,
            "backbone": "none",
            "encoder": "convolutional",
            "decoder": "convolutional",
            "loss_terms": [],
            "feature_stddev": 0.1,
            "propagated_label_weight": 0.0,
            "factor_weight": 0.0,
        },
    },
    2: {
        "training": {"optimizer": "adam"},
        "model": {"backbone_size": 224, "views": "fixed", "decoded_class": "sample"},
        "data": {"no_label": [], "exclude": [], "keep_masks": False, "bands": []},
        "evaluation": {"redrawings": 0},
    },
    3: {
        "model": {
            "backbone_precision": "float32",
            "pseudo_label_lead": 0.0,
            "pseudo_label_clusters": False,
            "encoder_range": [0.0, 1.0],
            "classifier_only": False,
        },
        "data": {"class_names": {}},
        "decision": {"min_recall": 0.9, "class_weight": {}},
        "training": {
            "selection": "loss",
            "jit_compile": True,
            "patience": 0,
            "finetune": "none",
            "finetune_unlabelled_weight": 0.0,
        },
    },
}
# An old run does not say which settings its command gave. Where one of these differs, the command was another.
_TELLING = ["recipe", "seed", "objective.name", "data.heads", "data.labels_per_class"]


def upgrade_run_settings(stored: Mapping[str, Any], version: int) -> Settings:
    """The settings of a run of that format, with those that it could not state."""
    stored = drop_removed_settings(stored)
    for later in range(version, FORMAT_VERSION):
        stored = presets.merge(_UNSTATED[later], stored)
    return dict(stored)


def drop_removed_settings(stored: Mapping[str, Any]) -> Settings:
    """Any file's settings, without those that are gone."""
    if not isinstance(data := stored.get("data"), Mapping):
        return dict(stored)
    return {**stored, "data": {key: value for key, value in data.items() if key != "reader"}}


def upgrade_record(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The content of `run.json`, with the keys that an old one lacks."""
    return {"notices": [], "asked": _TELLING, **stored}


def labelled_files(run: Path) -> tuple[set[Path], set[Path]]:
    """The image files that had every label, and those on the held-out side that did not."""
    stored = json.loads((run / LABELLED_FILES).read_bytes()) if (run / LABELLED_FILES).exists() else {}
    labelled, reserved = ({Path(path).resolve() for path in stored.get(key, ())} for key in ("files", "reserved"))
    return labelled, reserved
