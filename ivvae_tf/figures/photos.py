"""Figures made of real photos, which are sharper than anything that the decoder draws."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ivvae_tf.batches.resizing import preprocess
from ivvae_tf.figures.canvas import Figure, image_grid
from ivvae_tf.figures.pictures import class_choices
from ivvae_tf.model import IVVAE

_SIDE = 128


def nearest_styles(photos: Sequence[np.ndarray], nearest: Mapping[str, Sequence[np.ndarray]]) -> Figure:
    """N uint8 photos [H, W, C] of any sizes, each beside the one of nearest style in each class, by class name."""
    columns = [_squares(column) for column in (photos, *nearest.values())]
    return image_grid(np.stack(columns, 1), "The real photo of nearest style in each class", ["input", *nearest])


def class_changes(model: IVVAE, images: Any, photos: Sequence[np.ndarray], classes: Any = None) -> Figure:
    """N `photos` at their own size, each plus the change that another class makes to the drawing of its `images`."""
    sharp, own, choices = _squares(photos), model.reconstruct(images), class_choices(model, classes)
    changes = (model.reconstruct(images, np.tile(choice.ids, (len(sharp), 1))) - own for choice in choices)
    columns = [
        sharp,
        *(np.clip(sharp + tf.image.resize(change, (_SIDE, _SIDE), "bicubic"), 0, 1) for change in changes),
    ]
    names = ["input", *(choice.name for choice in choices)]
    return image_grid(np.stack(columns, 1), "Each photo with the decoder's change of class", names)


def _squares(photos: Sequence[np.ndarray]) -> np.ndarray:
    return np.clip(np.concatenate([preprocess(photo[None], (_SIDE, _SIDE, 3)) for photo in photos]), 0, 1)
