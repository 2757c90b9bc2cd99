"""Redraws photos as if they had been taken at another of a run's sites."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageChops
from scipy import special

from ivvae_tf.core.errors import InputError
from ivvae_tf.figures.pictures import ClassChoice
from ivvae_tf.labelling.image_set import spelled
from ivvae_tf.model import IVVAE
from ivvae_tf.model.answers import DECIMALS, Answers
from ivvae_tf.model.reading import Reader
from ivvae_tf.redrawing import looks
from ivvae_tf.redrawing.search import Redrawn
from ivvae_tf.runs.results.redrawings import Redrawer

_PHOTOS_A_LOOK = 48
# A site's logits are far steeper than a class's, so a graft need only pass these log-odds.
_USUAL_ODDS = 8.0


def asked(model: IVVAE, sites: Any) -> list[int]:
    ids = Reader(model).site_ids(sites, np.size(sites))
    if not len(ids) or ids.min() < 0:
        raise InputError(f"sites must name the sites to redraw as; received {sites!r}.")
    return ids.tolist()


class SiteRedrawer:
    """First a photo gets the site's colours and sharpness. If that does not convince, a part of one of its photos."""

    def __init__(self, redrawer: Redrawer) -> None:
        self._redrawer, self._model = redrawer, redrawer.model
        self._look, self._search = functools.cache(self._look_of), redrawer.search(self._model.site_layer.logits)

    def rows(
        self, path: Any, photo: np.ndarray, choices: Sequence[ClassChoice], keeps_class: bool, sites: Sequence[int]
    ) -> Iterator[dict[str, Any]]:
        """Those of `Run.redraw`. If it `keeps_class`, only the photo's own among the `choices` is drawn."""
        if keeps_class:
            own = self._redrawer.answers(photo).classes[0]
            choices = [choice for choice in choices if own[choice.head] == choice.class_id][:1]
        for first in self._redrawer.redrawn(photo, choices):
            for site in sites:
                image, mask, rows = self._redrawn(first.image.convert("RGB"), site)
                probs, choice = self._redrawer.answers(np.asarray(image)).probs[first.choice.head][0], first.choice
                site_probs = self._site_probs(image)
                redrawing = first._replace(
                    image=image,
                    mask=ImageChops.lighter(mask, first.mask),
                    confidence=round(float(probs[choice.class_id]), DECIMALS),
                    reached=bool(probs.argmax() == choice.class_id and site_probs.argmax() == site),
                    sources=first.sources + spelled(self._redrawer.survey().images.paths[list(rows)]),
                )
                of_site = {"site": self._model.sites[site], "site_confidence": round(float(site_probs[site]), DECIMALS)}
                yield redrawing.row(self._model.latents, path) | of_site

    def _redrawn(self, photo: Image.Image, site: int) -> Redrawn:
        own = self._redrawer.answers(np.asarray(photo))
        if own.sites[0] == site:
            return Redrawn(photo, Image.new("L", photo.size), [])
        tinted = Redrawn(
            looks.changed(photo, *self._look(int(own.sites[0]), site)), Image.new("L", photo.size, 255), []
        )
        if self._site_probs(tinted.image).argmax() == site or not len(rows := self._alike(own, site)):
            return tinted
        grafted = self._search(tinted.image, site, self._redrawer.donors(tinted.image, own, rows), _USUAL_ODDS)
        return grafted._replace(mask=tinted.mask) if self._site_probs(grafted.image).argmax() == site else tinted

    def _alike(self, own: Answers, site: int) -> np.ndarray:
        survey = self._redrawer.survey()
        return np.flatnonzero(survey.is_of(own.classes[0]) & survey.images.learnable & (survey.images.sites == site))

    def _look_of(self, *sites: int) -> list[looks.Look]:
        """Of two sites, from equally many photos of each class, so that their shares of the classes do not count."""
        survey, generator = self._redrawer.survey(), np.random.default_rng(0)
        groups = [
            generator.permutation(np.flatnonzero((survey.images.sites == site) & (survey.split_of == "train")))
            for site in sites
        ]
        pairs = [
            (turn, *rows)
            for class_id in np.unique(survey.classes[:, 0])
            for turn, rows in enumerate(zip(*(own[survey.classes[own, 0] == class_id] for own in groups), strict=False))
        ]
        groups = list(np.array(sorted(pairs)).T[1:]) if pairs else groups
        return [looks.Look.of([survey.images.photo(row) for row in rows[:_PHOTOS_A_LOOK]]) for rows in groups]

    def _site_probs(self, photo: Image.Image) -> np.ndarray:
        return special.softmax(self._model.site_layer.logits(self._model.backbone.features([np.asarray(photo)]))[0])
