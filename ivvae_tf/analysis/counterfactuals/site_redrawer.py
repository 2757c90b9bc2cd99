"""Redraws photos as if they had been taken at another of a run's sites."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageChops
from scipy import special

from ivvae_tf.analysis import retrieval
from ivvae_tf.analysis.counterfactuals import appearance
from ivvae_tf.analysis.counterfactuals.redrawer import Redrawer
from ivvae_tf.analysis.counterfactuals.search import Edit
from ivvae_tf.analysis.photo_inputs import Photo
from ivvae_tf.core.errors import InputError
from ivvae_tf.core.predictions import DECIMALS, Predictions
from ivvae_tf.data.split_names import TRAIN
from ivvae_tf.figures.pictures import ClassChoice
from ivvae_tf.vae import IVVAE
from ivvae_tf.vae.reading import Reader

_PHOTOS_A_SITE = 48
# A site's logits are far steeper than a class's, so a composite need only pass these log-odds.
_USUAL_ODDS = 8.0


def asked_sites(model: IVVAE, sites: Any) -> list[int]:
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
        self._search = redrawer.search(lambda images: self._model.site_layer.logits(images.features))

    def rows(
        self, photo: Photo, choices: Sequence[ClassChoice], keeps_class: bool, sites: Sequence[int]
    ) -> Iterator[dict[str, Any]]:
        """Those of `Run.redraw`. If it `keeps_class`, only the photo's own among the `choices` is drawn."""
        predicted = self._redrawer.predict(photo.pixels)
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
        predicted = self._redrawer.predict(self._redrawer.flatten(image))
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

    def _alike(self, predicted: Predictions, site: int) -> np.ndarray:
        """The training images of that site and of the predicted class."""
        table = self._redrawer.load_table()
        is_same_class = retrieval.has_classes(table, predicted.classes[0])
        return np.flatnonzero(is_same_class & table.learnable & (table.predicted.sites == site))

    def _measure_appearances(self, *sites: int) -> list[appearance.Appearance]:
        """Of two sites, from equally many photos of each class, so that their shares of the classes do not count."""
        table = self._redrawer.load_table()
        classes = retrieval.best_known_classes(table)[:, 0]
        generator = np.random.default_rng(0)
        site_rows = []
        for site in sites:
            is_there = (table.predicted.sites == site) & (table.split == TRAIN)
            site_rows.append(generator.permutation(np.flatnonzero(is_there)))
        pairs = []
        for class_id in np.unique(classes):
            first, second = (rows[classes[rows] == class_id] for rows in site_rows)
            pairs += [(turn, *pair) for turn, pair in enumerate(zip(first, second, strict=False))]
        if pairs:
            _, *site_rows = np.array(sorted(pairs)).T
        return [appearance.Appearance.measure(map(table.photo, rows[:_PHOTOS_A_SITE])) for rows in site_rows]

    def _site_probs(self, photo: Image.Image) -> np.ndarray:
        assert self._model.extractor is not None
        features = self._model.extractor.embed_drawings([self._redrawer.flatten(photo)])
        return special.softmax(self._model.site_layer.logits(features)[0])
