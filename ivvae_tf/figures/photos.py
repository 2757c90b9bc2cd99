"""Figures made of real photos, which are sharper than anything that the decoder draws."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ivvae_tf.batches.resizing import preprocess
from ivvae_tf.figures.canvas import Figure, image_grid
from ivvae_tf.figures.pictures import class_choices
from ivvae_tf.labelling.image_set import ImageSet
from ivvae_tf.model import IVVAE

_SIDE, _LONGEST_NAME = 128, 20


def nearest_styles(photos: Sequence[np.ndarray], nearest: Mapping[str, np.ndarray], among: ImageSet) -> Figure:
    """N uint8 photos [H, W, C] of any sizes, each beside the one of nearest style in each class.

    `nearest` holds, by class name, the rows [N] of those `among` the run's images. Each shows its file's name.
    """
    columns = [_squares(photos), *(_squares([among.photo(row) for row in rows]) for rows in nearest.values())]
    figure = image_grid(np.stack(columns, 1), "The real photo of nearest style in each class", ["input", *nearest])
    ground = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 0.5}
    for column, rows in enumerate(nearest.values(), 1):
        names, lettering = figure.readable([among.paths[row].rpartition("/")[2][-_LONGEST_NAME:] for row in rows])
        for row, name in enumerate(names, 1):
            place = column * (_SIDE + 2) + 2, row * (_SIDE + 2) - 4
            figure.axes[0].text(*place, name, fontsize=6, va="bottom", bbox=ground, in_layout=False, **lettering)
    return figure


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
