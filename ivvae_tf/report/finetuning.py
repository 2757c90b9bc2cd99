"""Says what fine-tuning tried, and what it gained."""

from collections.abc import Mapping
from typing import Any

_SUBJECTS = {
    "convnet": "Training a small convnet",
    "head": "Fine-tuning a patch head",
    "tail": "Fine-tuning the backbone's last blocks",
    "all": "Fine-tuning the whole backbone",
}


def is_finetuned(metrics: Mapping[str, Any]) -> bool:
    return any(trial["kept"] for trial in (metrics.get("finetuning") or {}).get("trials", ()))


def describe_finetuning(metrics: Mapping[str, Any]) -> list[str]:
    """A sentence for each depth, from the content of a `metrics.json`."""
    finetuning = metrics.get("finetuning")
    if not finetuning:
        return []
    if finetuning["skipped"]:
        return [f"Fine-tuning was not tried, because {finetuning['skipped']}."]
    return [_describe_trial(trial) for trial in finetuning["trials"]]


def _describe_trial(trial: Mapping[str, Any]) -> str:
    subject = _SUBJECTS[trial["depth"]]
    if not trial["kept"]:
        return f"{subject} did not clearly help on {trial['labels']:,} cross-validated labels, so it is left out."
    share = f"It has a share of {trial['share']:.0%} in the blend."
    if not trial["labels"]:
        return f"{subject} could not be cross-validated on so few labels. {share}"
    return (
        f"{subject} took the cross-validated error on {trial['labels']:,} training labels from "
        f"{trial['error_before']:.1%} to {trial['error_after']:.1%}. {share}"
    )
