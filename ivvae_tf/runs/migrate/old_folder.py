"""Rewrites an old run's folder in today's format. The record comes last, so a kill leaves a folder that still opens."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from ivvae_tf.core import files
from ivvae_tf.core.latents import head_key
from ivvae_tf.runs.folder import RunDir
from ivvae_tf.runs.manifest import Manifest
from ivvae_tf.runs.migrate.old_settings import FORMAT_VERSION, LABELLED_FILES
from ivvae_tf.training import state
from ivvae_tf.vae import IVVAE

_FORMAT_1_TERMS = (
    *("mi_joint", "mi_class", "mi_style", "vector_independence", "tc_class", "tc_style", "tc_collective"),
    *("reg_class", "reg_style", "kl_class", "kl_style"),
)


def upgrade(run: RunDir, manifest: Manifest, model: Callable[[], IVVAE]) -> None:
    """The caller holds the run's lock. `model` gives the run's model with its optimizer, trained or not."""
    record = run.read_record()
    if record["format_version"] == FORMAT_VERSION or "unverified" in manifest.facts:
        return
    for file in run.checkpoints_folder.glob("step-*.npz"):
        _name_entries(file, model)
    # The config must state everything before the old format's meanings stop applying.
    files.write_text(run.config_file, run.read_config().to_toml())
    record.pop("data_digest", None)
    run.write_manifest(manifest, record)
    files.remove(run.path / LABELLED_FILES)


def _name_entries(file: Path, model: Callable[[], IVVAE]) -> None:
    """The checkpoints of format 1 number their variables."""
    try:
        with np.load(file, allow_pickle=False) as archive:
            entries = dict(archive)
    except Exception:  # Training says so, and takes the checkpoint before.
        return
    numbered_by_group: dict[str, dict[str, np.ndarray]] = {}
    for key in list(entries):
        group, _, name = key.partition("/")
        if name.isdecimal():
            numbered_by_group.setdefault(group, {})[name] = entries.pop(key)
    if not numbered_by_group:
        return
    for group, numbered in numbered_by_group.items():
        for name, values in _named(numbered, model()).items():
            entries[f"{group}/{name}"] = values
    with files.replacing(file) as partial:
        np.savez(partial, **entries)


def _named(stored: Mapping[str, np.ndarray], model: IVVAE) -> dict[str, np.ndarray]:
    """Format 1 stored the weights and the optimizer's variables in order, and then the three of the running means."""
    *values, sums, counts, broken_at = [stored[key] for key in sorted(stored)]
    names = [name for name in state.read(model) if name.startswith(("encoder/", "decoder/", "optimizer/"))]
    named = dict(zip(names, values, strict=True))
    log_rows = np.stack([sums, counts, broken_at], 1)
    for name, row in zip(_format_1_log_names(model), log_rows, strict=True):
        named[f"logs/{name}"] = row
    return named


def _format_1_log_names(model: IVVAE) -> list[str]:
    names = [head_key("error", head) for head in model.latents.heads]
    names += ["unlabelled_loss", "labelled_loss", "classification", "reconstruction", *_FORMAT_1_TERMS]
    if model.settings.pseudo_label_weight and model.settings.augmentation:
        names += ["pseudo_label", "confident"]
    if model.settings.leakage_weight:
        names.append("class_in_style")
    return [*names, "gradient_norm"]
