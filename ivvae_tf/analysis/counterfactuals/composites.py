"""Proposes composites of a photo and a part of an exemplar, from the smallest change to the largest."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from PIL import Image
from scipy import ndimage

from ivvae_tf.analysis.counterfactuals import alignment, large_photos, seams
from ivvae_tf.analysis.counterfactuals.alignment import Warp
from ivvae_tf.analysis.counterfactuals.patches import Patches, part_maps

_BEST_ALIGNED_EXEMPLARS = 4
# A mask grows from seeds: these shares of the photo, where the exemplar would gain most.
_SURFACE_SEED_SHARES = (0.06, 0.15, 0.35)
_OBJECT_SEED_SHARES = (0.04, 0.2)
# A spot holds the cells whose votes gain at least these shares of the largest gain.
_SPOT_LEVELS = (0.3, 0.1)
# Only patches whose distance is below this can lend each other a surface.
_SAME_KIND_DISTANCE = 0.5
_SURFACE_STIFFNESS = 0.08
# How firmly the photo's own colours hold inside the mask.
_SURFACE_COLOUR_HOLD = 0.1
_OBJECT_COLOUR_HOLD = 0.02
_SPOT_COLOUR_HOLD = 0.0
# What lies beyond an exemplar's edge is its mirror image. This share of it in a mask doubles the change.
_MIRRORED_SHARE = 0.07
_ALIGNMENT_COLOUR_WEIGHT = 6.0
_SEAM_TOKEN_WEIGHT = 0.03
_FEATHER_CELLS = 0.8
_USUAL_BRIGHTNESS = 0.5


@dataclasses.dataclass(frozen=True)
class Exemplar:
    """A run's photo in the proportions of the one to redraw, with its `row` among the run's images."""

    row: int
    photo: Image.Image
    patches: Patches


@dataclasses.dataclass(frozen=True)
class Composite:
    """A recipe for pasting a part of the exemplar at `row` onto a photo.

    Attributes:
        row: the exemplar's among the run's images.
        warp: aligns the exemplar with the photo.
        opacity: [S, S], stretched over the photo.
        gains: [S, S, 3], which relight the exemplar; stretched likewise.
        change: the mean squared difference that it makes, raised where it shows the exemplar mirrored.
    """

    row: int
    warp: Warp
    opacity: np.ndarray
    gains: np.ndarray
    change: float

    def paste_onto(self, photo: Image.Image, exemplar: np.ndarray) -> Image.Image:
        """Edits the RGB photo in place, and returns the mask. Where that is 0, no pixel has changed.

        The `exemplar` is uint8 [h, w, 3], in the photo's proportions and no larger.
        """
        mask = Image.fromarray(np.uint8(255 * self.opacity)).resize(photo.size, Image.Resampling.BILINEAR)
        for strip, warped in self.warp.warped_strips(exemplar, photo.size):
            channels = []
            for channel, gains in zip(warped.split(), np.moveaxis(self.gains, 2, 0), strict=True):
                stretched_gains = large_photos.stretched_strip(gains, photo.size, strip)
                relit = _relight(np.asarray(channel, np.float32) / 255, stretched_gains)
                channels.append(Image.fromarray(np.uint8(np.round(255 * relit))))
            photo.paste(Image.merge("RGB", channels), strip, mask.crop(strip))
        return mask


def propose_composites(photo: Image.Image, patches: Patches, exemplars: Sequence[Exemplar]) -> list[Composite]:
    """Composites with the exemplars that align best, in the order of how much they change."""
    photo_parts, *exemplar_parts = part_maps(patches.tokens[0], [exemplar.patches.tokens[0] for exemplar in exemplars])
    target = _layout(photo, photo_parts)
    aspect = photo.width / photo.height
    layouts = [_layout(exemplar.photo, parts) for exemplar, parts in zip(exemplars, exemplar_parts, strict=True)]
    warps = [Warp.fit(target, layout, aspect) for layout in layouts]

    composites: list[Composite] = []
    for index in np.argsort([warp.cost for warp in warps])[:_BEST_ALIGNED_EXEMPLARS]:
        pair = _AlignedPair(photo, patches, exemplars[index], warps[index])
        if pair.shows_same_kind:
            # The outline is not what makes the class, so the exemplar may be bent to it.
            supple_warp = Warp.fit(target, layouts[index], aspect, _SURFACE_STIFFNESS)
            pair = _AlignedPair(photo, patches, exemplars[index], supple_warp)
            composites += pair.composites(map(pair.surface_mask, _SURFACE_SEED_SHARES), _SURFACE_COLOUR_HOLD)
        composites += pair.composites(map(pair.object_mask, _OBJECT_SEED_SHARES), _OBJECT_COLOUR_HOLD)
    return sorted(composites, key=lambda composite: composite.change)


def propose_spots(photo: Image.Image, patches: Patches, exemplars: Sequence[Exemplar]) -> list[Composite]:
    """Composites that move only the patches where a patch head finds an exemplar's defect, or the photo's own.

    They are not aligned, since that would bend the defect away. The smallest come first.
    """
    composites: list[Composite] = []
    for exemplar in exemplars:
        if patches.votes is not None and exemplar.patches.votes is not None:
            vote_gains = alignment.resample((exemplar.patches.votes - patches.votes)[..., None], seams.SIDE)[..., 0]
            pair = _AlignedPair(photo, patches, exemplar, Warp.identity(photo.width / photo.height))
            composites += pair.composites(_spot_masks(vote_gains), _SPOT_COLOUR_HOLD)
    return sorted(composites, key=lambda composite: composite.opacity.mean())


def _spot_masks(vote_gains: np.ndarray) -> list[np.ndarray]:
    """At each level, the one region that gains most; and all regions at the highest."""
    if vote_gains.max() <= 0:
        return []
    masks = [vote_gains >= _SPOT_LEVELS[0] * vote_gains.max()]
    for level in _SPOT_LEVELS:
        regions, _ = ndimage.label(vote_gains >= level * vote_gains.max(), np.ones((3, 3)))
        masks.append(ndimage.binary_fill_holes(regions == regions.flat[vote_gains.argmax()]))
    return sorted(masks, key=np.sum)


class _AlignedPair:
    """A photo and an exemplar that has been warped onto it, as maps of `seams.SIDE` cells a side."""

    def __init__(self, photo: Image.Image, patches: Patches, exemplar: Exemplar, warp: Warp) -> None:
        self._row = exemplar.row
        self._warp = warp
        self._is_covered = warp.coverage(seams.SIDE)
        self._photo = _colour_map(photo, seams.SIDE)
        self._warped = _colour_map(warp.apply_to_photo(exemplar.photo, (2 * seams.SIDE, 2 * seams.SIDE)), seams.SIDE)

        relit = _relight(self._warped, seams.lighting_gains(self._photo, self._warped, None, _OBJECT_COLOUR_HOLD))
        self._is_shared = seams.shared_region(self._photo, relit)
        self._colour_gaps = np.sqrt(ndimage.gaussian_filter(np.mean((self._photo - relit) ** 2, -1), 0.7))
        # In a dark photo, faint differences are all that there is to see.
        brightness = np.quantile(self._photo.max(2), 0.95) + 0.01
        self._colour_gaps *= max(_USUAL_BRIGHTNESS / brightness, 1)

        gain, self._token_distances = _compare_patches(patches, exemplar.patches, warp)
        excess_gain = np.maximum(gain - np.median(gain), 0) + 0.1 * gain.std() + 1e-6
        self._priority = excess_gain * self._colour_gaps * self._is_covered

    @property
    def shows_same_kind(self) -> bool:
        """Whether the two show one kind of thing, as two leaves do."""
        return bool(np.average(self._token_distances, weights=self._priority + 1e-12) < _SAME_KIND_DISTANCE)

    def surface_mask(self, seed_share: float) -> np.ndarray:
        """A region within the photo's own outline."""
        seeds = _top_share(self._priority * self._is_shared, seed_share)
        return self._is_shared & ndimage.binary_closing(seeds, iterations=3)

    def object_mask(self, seed_share: float) -> np.ndarray:
        """A region that takes in both the old object and the new."""
        gaps = self._colour_gaps + _SEAM_TOKEN_WEIGHT * self._token_distances
        return seams.min_cut_region(_top_share(self._priority, seed_share), gaps)

    def composites(self, masks: Iterable[np.ndarray], colour_hold: float) -> Iterator[Composite]:
        last_area = 0.0
        for mask in masks:
            # A mask that is hardly larger than the last would fare as that did.
            if mask.mean() <= 1.1 * last_area:
                continue
            last_area = mask.mean()
            gains = seams.lighting_gains(self._photo, self._warped, mask, colour_hold)
            opacity = ndimage.gaussian_filter(np.float32(ndimage.binary_dilation(mask)), _FEATHER_CELLS, truncate=2)
            change = np.mean((opacity[..., None] * (_relight(self._warped, gains) - self._photo)) ** 2)
            mirrored_share = np.mean(~self._is_covered[mask])
            mirror_penalty = 1 + (mirrored_share / _MIRRORED_SHARE) ** 2
            yield Composite(self._row, self._warp, opacity, gains, float(change * mirror_penalty))


def _top_share(values: np.ndarray, share: float) -> np.ndarray:
    return values > np.quantile(values, 1 - share)


def _compare_patches(photo: Patches, exemplar: Patches, warp: Warp) -> tuple[np.ndarray, np.ndarray]:
    """For each cell, what the exemplar's patch would add to the log-odds, and its distance from the photo's, in 0-1."""
    gains = []
    distances = []
    for layer, tokens in enumerate(photo.tokens):
        warped_tokens = warp.apply_to_maps(exemplar.tokens[layer], len(tokens))
        warped_gradients = warp.apply_to_maps(exemplar.gradients[layer], len(tokens))
        step = warped_tokens - tokens
        gain = np.sum(step * (photo.gradients[layer] + warped_gradients), -1, keepdims=True)
        gains.append(alignment.resample(gain, seams.SIDE))
        squared_lengths = np.sum(tokens**2 + warped_tokens**2, -1, keepdims=True) + 1e-12
        distances.append(np.sum(step**2, -1, keepdims=True) / squared_lengths)
    total_gain = ndimage.gaussian_filter(np.sum(gains, 0)[..., 0], 1)
    top_layer_distance = alignment.resample(distances[0], seams.SIDE)[..., 0].clip(0, 1)
    return total_gain, top_layer_distance


def _layout(photo: Image.Image, parts: np.ndarray) -> np.ndarray:
    """The maps that are aligned: the photo's parts and its centred colours."""
    colours = _colour_map(photo, alignment.SIDE)
    centred_colours = colours - colours.mean((0, 1))
    return np.dstack([alignment.resample(parts, alignment.SIDE), _ALIGNMENT_COLOUR_WEIGHT * centred_colours])


def _colour_map(photo: Image.Image, side: int) -> np.ndarray:
    return np.asarray(photo.resize((side, side), Image.Resampling.BILINEAR), np.float32) / 255


def _relight(colours: np.ndarray, gains: np.ndarray) -> np.ndarray:
    return np.clip((colours + seams.BLACK_OFFSET) * gains - seams.BLACK_OFFSET, 0, 1)
