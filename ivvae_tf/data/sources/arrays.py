"""Makes a dataset of images and labels that are already in memory."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ivvae_tf.core.errors import InputError
from ivvae_tf.core.latents import ONLY_HEAD
from ivvae_tf.data import assembly, class_names, first_release, holdout
from ivvae_tf.data.dataset import Dataset, Split
from ivvae_tf.data.findings import Findings
from ivvae_tf.data.images import storage
from ivvae_tf.data.images.image_arrays import as_batch, check_brightness, resized
from ivvae_tf.data.images.originals import ArrayOriginals
from ivvae_tf.data.images.shapes import choose_shape
from ivvae_tf.data.options import Options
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


def load(given: Any, options: Options) -> Dataset:
    """From a tuple of images and labels, or from images alone."""
    images, labels = given if isinstance(given, tuple) and len(given) == 2 else (given, None)
    try:
        images = np.asarray(images)
    except ValueError as error:
        raise InputError(f"Images must form one array, all of one size: {error}") from error
    return assemble([Group("the array", "train", TRAIN, images, labels)], options)


def assemble(groups: Sequence[Group], options: Options, id_names: Mapping[str, Sequence[str]] | None = None) -> Dataset:
    """`id_names` names each head's ids. Without them the classes are the labels that occur."""
    groups = [group._replace(images=_pixels(group), labels=_by_head(group)) for group in groups if group.images.size]
    if not groups:
        raise InputError("The dataset has no images.")
    check_brightness(max(group.images.max() for group in groups), training=True)
    shape = tuple(options.image_shape or choose_shape(storage.sample(groups[0].images, 200)))
    images = np.stack([resized(image, shape) for group in groups for image in group.images])
    factors, value_names = {}, dict(id_names or {})
    for head in dict.fromkeys(head for group in groups for head in group.labels):
        labels = [label for group in groups for label in _label_texts(group, head)]
        if id_names:
            class_names.check_count(head, len(id_names[head]))
            factors[head] = np.array([int(label or -1) for label in labels], np.int32)
        else:
            value_names[head], factors[head] = class_names.numbered(head, labels)
    parts = np.concatenate([np.full(len(group.images), group.part) for group in groups])
    originals = ArrayOriginals.of(*(group.images for group in groups), titles=[group.title for group in groups])
    whole = Split(images, factors, originals=originals)
    if options.reader == 1:
        return first_release.assemble(whole, parts, value_names, options)
    draws = holdout.draws_of_images((image.tobytes() for group in groups for image in group.images), str)
    return assembly.assemble(whole, parts, draws, value_names, options, Findings())


def _pixels(group: Group) -> np.ndarray:
    try:
        images = as_batch(group.images, (0, 0, 1))
    except InputError as error:
        raise InputError(f"{group.name}: {error}") from error
    return images if images.dtype == np.uint8 else np.round(255 * images).astype(np.uint8)


def _by_head(group: Group) -> dict[str, Any]:
    if not isinstance(group.labels, Mapping | pd.DataFrame):
        return {ONLY_HEAD: group.labels}
    return {str(head): labels for head, labels in group.labels.items()} or {ONLY_HEAD: None}


def _label_texts(group: Group, head: str) -> list[str]:
    """Each image's label as text, or "" for none."""
    count, labels = len(group.images), group.labels.get(head)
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
        if (invalid := (labels % 1 != 0) | (labels < -1)).any():
            raise InputError(
                f"The labels of {group.name} must be class ids, or -1 for none; found {labels[invalid][0]}."
            )
        labels = labels.astype(int)
    return ["" if label == "-1" else label.strip() for label in labels.astype(str).tolist()]
