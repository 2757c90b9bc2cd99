"""Redraws photos as if they had been taken at another of a run's sites."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageChops
from scipy import special

from ivvae_tf.core.errors import InputError
from ivvae_tf.figures.pictures import ClassChoice
from ivvae_tf.model import IVVAE
from ivvae_tf.model.answers import DECIMALS, Answers
from ivvae_tf.model.reading import Reader
from ivvae_tf.redrawing import appearance
from ivvae_tf.redrawing.search import Edit
from ivvae_tf.runs.results.photo_inputs import Photo
from ivvae_tf.runs.results.redrawings import Redrawer

_PHOTOS_A_SITE = 48
# A site's logits are far steeper than a class's, so a composite need only pass these log-odds.
_USUAL_ODDS = 8.0


def asked(model: IVVAE, sites: Any) -> list[int]:
    ids = Reader(model).site_ids(sites, np.size(sites))
    if not len(ids) or ids.min() < 0:
        raise InputError(f"sites must name the sites to redraw as; received {sites!r}.")
    return ids.tolist()


class SiteRedrawer:
    """First a photo gets the site's colours and sharpness. If that does not convince, a part of one of its photos."""

    def __init__(self, redrawer: Redrawer) -> None:
        self._redrawer = redrawer
        self._model = redrawer.model
        self._appearances = functools.cache(self._measure_appearances)
        self._search = redrawer.search(self._model.site_layer.logits)

    def rows(
        self, photo: Photo, choices: Sequence[ClassChoice], keeps_class: bool, sites: Sequence[int]
    ) -> Iterator[dict[str, Any]]:
        """Those of `Run.redraw`. If it `keeps_class`, only the photo's own among the `choices` is drawn."""
        predicted = self._redrawer.answers(photo.pixels)
        if keeps_class:
            choices = [choice for choice in choices if predicted.classes[0, choice.head] == choice.class_id][:1]
        for choice in choices:
            as_class, class_edit = self._redrawer.change_class(photo.pixels, predicted, choice)
            for site in sites:
                image, site_edit = self._change_site(as_class.copy(), site)
                edit = Edit(ImageChops.lighter(class_edit.mask, site_edit.mask), [*class_edit.rows, *site_edit.rows])
                redrawing = self._redrawer.finish(photo, choice, image, edit)
                site_probs = self._site_probs(redrawing.image)
                row = redrawing.row(self._model.latents, photo.path)
                row["reached"] = redrawing.reached and bool(site_probs.argmax() == site)
                row["site"] = self._model.sites[site]
                row["site_confidence"] = round(float(site_probs[site]), DECIMALS)
                yield row

    def _change_site(self, image: Image.Image, site: int) -> tuple[Image.Image, Edit]:
        """The RGB image may be edited in place."""
        predicted = self._redrawer.answers(self._redrawer.flatten(image))
        if predicted.sites[0] == site:
            return image, Edit.nothing(image)
        appearance.transfer(image, *self._appearances(int(predicted.sites[0]), site))
        recoloured = Edit.everything(image)
        rows = self._alike(predicted, site)
        if self._site_probs(image).argmax() == site or not len(rows):
            return image, recoloured
        composite = image.copy()
        edit = self._search.edit(composite, site, self._redrawer.exemplar_rows(image, predicted, rows), _USUAL_ODDS)
        if self._site_probs(composite).argmax() == site:
            return composite, recoloured._replace(rows=edit.rows)
        return image, recoloured

    def _alike(self, own: Answers, site: int) -> np.ndarray:
        survey = self._redrawer.survey()
        return np.flatnonzero(survey.is_of(own.classes[0]) & survey.images.learnable & (survey.images.sites == site))

    def _measure_appearances(self, *sites: int) -> list[appearance.Appearance]:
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
        return [appearance.Appearance.measure(map(survey.images.photo, rows[:_PHOTOS_A_SITE])) for rows in groups]

    def _site_probs(self, photo: Image.Image) -> np.ndarray:
        features = self._model.backbone.features([self._redrawer.flatten(photo)])
        return special.softmax(self._model.site_layer.logits(features)[0])
