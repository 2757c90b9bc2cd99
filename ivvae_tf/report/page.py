"""Fills the page's template."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np
from PIL import Image

from ivvae_tf.model import IVVAE
from ivvae_tf.report import explorer, findings


class Picture(NamedTuple):
    """A PNG or GIF file to embed."""

    file: Path
    title: str
    caption: str

    @property
    def url(self) -> str:
        # A tenth of the size, which keeps the page small enough to send.
        with Image.open(self.file) as picture:
            return explorer.data_url(picture, save_all=True, quality=80 if self.file.suffix == ".gif" else 92)


class Card(NamedTuple):
    """A uint8 image [H, W, C], where it is from, and what to say of it."""

    image: np.ndarray
    name: str
    note: str

    @property
    def url(self) -> str:
        return explorer.picture_url(np.broadcast_to(self.image, (*self.image.shape[:2], 3)))


class Gallery(NamedTuple):
    title: str
    caption: str
    cards: Sequence[Card]


def render(
    title: str,
    model: IVVAE,
    metrics: Mapping[str, Any],
    settings: str,
    images: Any,
    pictures: Sequence[Picture],
    galleries: Sequence[Gallery] = (),
) -> str:
    """The page of a run.

    Args:
        title: the page's heading.
        model: the trained model.
        metrics: the content of `metrics.json`.
        settings: the content of `config.toml`.
        images: a few images for the explorer.
        pictures: the figures, in order.
        galleries: of single images that need a person's eye.
    """
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""), autoescape=True, undefined=jinja2.StrictUndefined
    )
    return environment.get_template("page.html").render(
        title=title,
        metrics=metrics,
        groups=findings.score_rows(model.latents, metrics["test"]),
        warnings=findings.warnings_of(model.latents, metrics["test"]),
        explorer=explorer.explorer_data(model, images),
        pictures=pictures,
        galleries=galleries,
        settings=settings,
    )
