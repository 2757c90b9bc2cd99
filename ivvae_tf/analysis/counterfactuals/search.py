"""Counterfactual search: finds the smallest composite that makes a classifier see the target class."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from PIL import Image, ImageOps

from ivvae_tf.analysis.counterfactuals import large_photos
from ivvae_tf.analysis.counterfactuals.composites import Composite, Exemplar, propose_composites, propose_spots
from ivvae_tf.analysis.counterfactuals.patches import PatchExtractor
from ivvae_tf.analysis.saliency import PatchVotes, log_odds
from ivvae_tf.batches.image_batch import ImageBatch
from ivvae_tf.features.extractor import FeatureExtractor

# A change that barely tips this classifier would convince no other. It must go this far toward real photos' log-odds.
_SHARE_OF_USUAL_ODDS = 0.55
_LEAST_ODDS = 1.0
_SCORED_AT_ONCE = 2


class Edit(NamedTuple):
    """What was done to a photo: a grey `mask` at its size, and the `rows` of the run's photos that went into it."""

    mask: Image.Image
    rows: Sequence[int] = ()

    @classmethod
    def nothing(cls, photo: Image.Image) -> "Edit":
        return cls(Image.new("L", photo.size, 0))

    @classmethod
    def everything(cls, photo: Image.Image) -> "Edit":
        return cls(Image.new("L", photo.size, 255))


class CounterfactualSearch:
    """For a classifier from what the `extractor` makes of B images to `logits` [B, C].

    `read_photo` reads one of the run's photos by its row, with sides of at least so many pixels where it has them.
    With a patch head's `votes`, it first tries to move only the patches that decide.
    """

    def __init__(
        self,
        extractor: FeatureExtractor,
        logits: Callable[[ImageBatch], tf.Tensor],
        read_photo: Callable[[int, int], np.ndarray],
        votes: PatchVotes | None = None,
    ) -> None:
        self._extractor = extractor
        self._logits = logits
        self._read_photo = read_photo
        self._may_crop = votes is None
        self._patches = PatchExtractor(extractor, logits, votes)

    def edit(self, photo: Image.Image, class_id: int, rows: Sequence[int], usual_odds: float) -> Edit:
        """Turns the RGB photo into that class, in place, with a part of one of the exemplars at `rows`.

        Real photos of the class have the log-odds `usual_odds`. If no composite convinces, the nearest is taken.
        """
        small = large_photos.working_copy(photo)
        side = self._extractor.largest_backbone.detailed_side
        small.thumbnail((side, side))
        exemplars = {row: self._exemplar(row, small.size, class_id) for row in rows}
        patches = self._patches.extract(np.asarray(small), class_id)
        enough_odds = max(_SHARE_OF_USUAL_ODDS * usual_odds, _LEAST_ODDS)
        best = None
        best_odds = -np.inf
        for propose in (propose_spots, propose_composites):
            candidates = propose(small, patches, list(exemplars.values()))
            for candidate, odds in self._scored(candidates, small, exemplars, class_id):
                if odds > best_odds:
                    best = candidate
                    best_odds = odds
                # The smallest come first.
                if odds >= enough_odds:
                    break
            if best_odds >= _LEAST_ODDS:
                break
        if best is None:
            return Edit.nothing(photo)
        mask = best.paste_onto(photo, self._full_exemplar(best.row, photo.size))
        return Edit(mask, [best.row])

    def _scored(
        self, candidates: Sequence[Composite], photo: Image.Image, exemplars: Mapping[int, Exemplar], class_id: int
    ) -> Iterator[tuple[Composite, float]]:
        for start in range(0, len(candidates), _SCORED_AT_ONCE):
            some = candidates[start : start + _SCORED_AT_ONCE]
            yield from zip(some, self._score(some, photo, exemplars, class_id), strict=True)

    def _score(
        self, candidates: Sequence[Composite], photo: Image.Image, exemplars: Mapping[int, Exemplar], class_id: int
    ) -> list[float]:
        """The class's log-odds for the photo with each of the candidates."""
        trials = []
        for candidate in candidates:
            trial = photo.copy()
            candidate.paste_onto(trial, np.asarray(exemplars[candidate.row].photo))
            trials.append(np.asarray(trial))
        logits = self._logits(self._extractor.observe_drawings(trials))
        return log_odds(logits, class_id).numpy().tolist()

    def _exemplar(self, row: int, size: tuple[int, int], class_id: int) -> Exemplar:
        photo = self._fit(Image.fromarray(self._read_photo(row, max(size))), size)
        return Exemplar(row, photo, self._patches.extract(np.asarray(photo), class_id))

    def _full_exemplar(self, row: int, size: tuple[int, int]) -> np.ndarray:
        """Uint8 [h, w, 3], in the proportions of `size`. A smaller one is left for the warp to enlarge."""
        width, height = size
        photo = Image.fromarray(self._read_photo(row, max(size)))
        scale = min(photo.width / width, photo.height / height, 1)
        fitted_size = (max(round(scale * width), 1), max(round(scale * height), 1))
        return np.asarray(self._fit(photo, fitted_size))

    def _fit(self, exemplar: Image.Image, size: tuple[int, int]) -> Image.Image:
        """Stretching changes an object's shape, but cropping could cut off a defect."""
        if self._may_crop:
            return ImageOps.fit(exemplar, size, Image.Resampling.LANCZOS)
        return exemplar.resize(size, Image.Resampling.LANCZOS)
