"""Images and labels that are already in memory."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ivvae_tf.core.errors import InputError
from ivvae_tf.core.latents import ONLY_HEAD
from ivvae_tf.data.images.image_arrays import as_batch, as_bytes, check_brightness
from ivvae_tf.data.records import Records
from ivvae_tf.data.split_names import TRAIN


class Group(NamedTuple):
    """Images [N, H, W] or [N, H, W, C] of one part: TRAIN, VALIDATION or TEST.

    `labels` are ids, names or one-hot rows, a dict of those by head, or None. Messages call the array `name`, and
    tables call its rows `title`[row].
    """

    name: str
    title: str
    part: int
    images: np.ndarray
    labels: Any


def records(given: Any) -> Records:
    """From a tuple of images and labels, or from images alone."""
    images, labels = given if isinstance(given, tuple) and len(given) == 2 else (given, None)
    return of_groups([Group("the array", "train", TRAIN, images, labels)])


def of_groups(groups: Sequence[Group]) -> Records:
    """The classes are the labels that occur."""
    groups = [group for group in groups if getattr(group.images, "size", 1)]
    groups = [group._replace(images=_pixels(group), labels=_by_head(group)) for group in groups]
    if not groups:
        raise InputError("The dataset has no images.")
    check_brightness(max(group.images.max() for group in groups), training=True)
    labels: dict[str, list[str]] = {head: [] for group in groups for head in group.labels}
    for head, texts in labels.items():
        for group in groups:
            texts += _label_texts(group, head)
    parts = np.concatenate([np.full(len(group.images), group.part) for group in groups])
    return Records.from_labels(labels, parts, arrays={group.title: group.images for group in groups})


def label_texts(labels: Any, count: int) -> dict[str, list[str]]:
    """By head, the labels of so many images as text, with "" for none."""
    group = Group("the list of files", "", TRAIN, np.zeros(count), labels)
    group = group._replace(labels=_by_head(group))
    return {head: _label_texts(group, head) for head in group.labels}


def _pixels(group: Group) -> np.ndarray:
    try:
        return as_bytes(as_batch(group.images, (0, 0, 1)))
    except InputError as error:
        raise InputError(f"{group.name}: {error}") from error


def _by_head(group: Group) -> dict[str, Any]:
    if not isinstance(group.labels, Mapping | pd.DataFrame):
        return {ONLY_HEAD: group.labels}
    return {str(head): labels for head, labels in group.labels.items()} or {ONLY_HEAD: None}


def _label_texts(group: Group, head: str) -> list[str]:
    """Each image's label as text, or "" for none."""
    count = len(group.images)
    labels = group.labels.get(head)
    if labels is None:
        return [""] * count
    # In a list of names, NumPy would turn NaN into the name "nan".
    labels = np.asarray(labels, object if isinstance(labels, list | tuple) else None)
    if labels.dtype == object:
        labels = np.array(np.where(pd.isna(labels), -1, labels).tolist())
    if labels.ndim == 2 and labels.shape[1] > 1 and np.isin(labels, (0, 1)).all() and labels.sum(1).max() <= 1:
        labels = np.where(labels.any(1), labels.argmax(1), -1)
    if labels.shape not in ((count,), (count, 1)):
        raise InputError(f"{group.name} has {count} images, each of one class, but labels of shape {labels.shape}.")
    labels = labels.ravel()
    if labels.dtype.kind in "biuf":
        labels = np.where(np.isnan(labels), -1, labels.astype(float))
        invalid = (labels % 1 != 0) | (labels < -1)
        if invalid.any():
            raise InputError(
                f"The labels of {group.name} must be class ids, or -1 for none; found {labels[invalid][0]}."
            )
        labels = labels.astype(int)
    return ["" if label == "-1" else label.strip() for label in labels.astype(str).tolist()]
