"""The ways to graft a part of a donor onto a photo, from the smallest to the largest."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from PIL import Image
from scipy import ndimage

from ivvae_tf.redrawing import alignment, seams
from ivvae_tf.redrawing.alignment import Warp
from ivvae_tf.redrawing.patches import Patches, part_maps

# The shares of the photo, where the donor would gain most, around which a graft is cut.
_SURFACES, _OBJECTS = (0.06, 0.15, 0.35), (0.04, 0.2)
# Only patches that are more alike than this can lend each other a surface.
_ALIKE, _SUPPLE = 0.5, 0.08
# What lies beyond a donor's edge is its mirror image, of which this share counts as twice the change.
_MIRRORED = 0.07
_SURFACE_HOLD, _OBJECT_HOLD = 0.1, 0.02
_ALIGNED_DONORS = 4
# Of the colours against the patches' parts, in aligning; and of the parts against the colours, in placing a seam.
_COLOUR_WEIGHT, _PART_WEIGHT = 6.0, 0.03
_FEATHER, _BRIGHT = 0.8, 0.5


@dataclasses.dataclass(frozen=True)
class Donor:
    """A run's photo in the proportions of the one to redraw, with its `row` among the run's images."""

    row: int
    photo: Image.Image
    patches: Patches


@dataclasses.dataclass(frozen=True)
class Graft:
    """A donor's part. `opacity` [S, S] and the `gains` [S, S, 3] that relight it are stretched over the photo.

    `change` is the mean squared difference that it makes, raised where it shows the donor mirrored.
    """

    row: int
    warp: Warp
    opacity: np.ndarray
    gains: np.ndarray
    change: float

    def onto(self, photo: Image.Image, donor: Image.Image) -> tuple[Image.Image, Image.Image]:
        """The redrawn photo and the mask, at the photo's size. Where the mask is 0, no pixel changes."""
        mask = Image.fromarray(np.uint8(255 * self.opacity)).resize(photo.size, Image.Resampling.BILINEAR)
        bands = []
        for band, gains in zip(
            self.warp.of_photo(donor, photo.size).split(), self.gains.transpose(2, 0, 1), strict=True
        ):
            stretched = np.asarray(Image.fromarray(np.float32(gains)).resize(photo.size, Image.Resampling.BILINEAR))
            lit = (np.asarray(band, np.float32) + 255 * seams.DARK) * stretched - 255 * seams.DARK
            bands.append(Image.fromarray(np.uint8(lit.round().clip(0, 255))))
        return Image.composite(Image.merge("RGB", bands), photo, mask), mask


def grafts(photo: Image.Image, patches: Patches, donors: Sequence[Donor]) -> list[Graft]:
    """Those of the donors that can be aligned best, in the order of how much they change."""
    own_parts, *parts = part_maps(patches.tokens[0], [donor.patches.tokens[0] for donor in donors])
    target, aspect = _layout(photo, own_parts), photo.width / photo.height
    layouts = [_layout(donor.photo, own) for donor, own in zip(donors, parts, strict=True)]
    warps, found = [Warp.fitted(target, layout, aspect) for layout in layouts], list[Graft]()
    for index in np.argsort([warp.cost for warp in warps])[:_ALIGNED_DONORS]:
        supple = functools.partial(Warp.fitted, target, layouts[index], aspect, _SUPPLE)
        found += _of_donor(photo, patches, donors[index], warps[index], supple)
    return sorted(found, key=lambda graft: graft.change)


def _of_donor(
    photo: Image.Image, patches: Patches, donor: Donor, warp: Warp, supple: Callable[[], Warp]
) -> Iterator[Graft]:
    pair = _Pair(photo, patches, donor, warp)
    if pair.is_alike:
        # The outline is not what makes the class, so the donor may be bent to it.
        pair = _Pair(photo, patches, donor, supple())
        yield from pair.grafts(map(pair.surface, _SURFACES), _SURFACE_HOLD)
    yield from pair.grafts(map(pair.whole_object, _OBJECTS), _OBJECT_HOLD)


class _Pair:
    """A photo and a donor that has been moved onto it, as maps of `seams.SIDE` cells a side."""

    def __init__(self, photo: Image.Image, patches: Patches, donor: Donor, warp: Warp) -> None:
        self._row, self._warp, self._is_covered = donor.row, warp, warp.covers(seams.SIDE)
        self._own = _pixels(photo, seams.SIDE)
        self._moved = _pixels(warp.of_photo(donor.photo, (2 * seams.SIDE,) * 2), seams.SIDE)
        gain, self._unlike = _differences(patches, donor.patches, warp)
        lit = _lit(self._moved, seams.light(self._own, self._moved, None, _OBJECT_HOLD))
        self._shared = seams.shared(self._own, lit)
        self._gaps = np.sqrt(ndimage.gaussian_filter(np.mean((self._own - lit) ** 2, -1), 0.7))
        # In a dark photo, faint differences are all that there is to see.
        self._gaps *= max(_BRIGHT / (np.quantile(self._own.max(2), 0.95) + 0.01), 1)
        self._promise = (
            (np.maximum(gain - np.median(gain), 0) + 0.1 * gain.std() + 1e-6) * self._gaps * self._is_covered
        )

    @property
    def is_alike(self) -> bool:
        """Whether the two show one kind of thing, as two leaves do."""
        return bool(np.average(self._unlike, weights=self._promise + 1e-12) < _ALIKE)

    def surface(self, share: float) -> np.ndarray:
        """A region within the photo's own outline."""
        return self._shared & ndimage.binary_closing(_top(self._promise * self._shared, share), iterations=3)

    def whole_object(self, share: float) -> np.ndarray:
        """A region that takes in both the old object and the new."""
        return seams.region(_top(self._promise, share), self._gaps + _PART_WEIGHT * self._unlike)

    def grafts(self, regions: Iterable[np.ndarray], hold: float) -> Iterator[Graft]:
        earlier = 0.0
        for inside in regions:
            # One that is hardly larger than the last would fare as that did.
            if inside.mean() > 1.1 * earlier:
                earlier, gains = inside.mean(), seams.light(self._own, self._moved, inside, hold)
                opacity = ndimage.gaussian_filter(np.float32(ndimage.binary_dilation(inside)), _FEATHER, truncate=2)
                change = np.mean((opacity[..., None] * (_lit(self._moved, gains) - self._own)) ** 2)
                mirrored = np.mean(~self._is_covered[inside])
                yield Graft(self._row, self._warp, opacity, gains, float(change * (1 + (mirrored / _MIRRORED) ** 2)))


def _top(values: np.ndarray, share: float) -> np.ndarray:
    return values > np.quantile(values, 1 - share)


def _differences(own: Patches, donor: Patches, warp: Warp) -> tuple[np.ndarray, np.ndarray]:
    """By place, what the donor's patch would add to the log-odds, and how unlike the photo's it is, from 0 to 1."""
    gains, unlike = [], []
    for mine, theirs, my_slopes, their_slopes in zip(own.tokens, donor.tokens, own.slopes, donor.slopes, strict=True):
        moved, moved_slopes = (warp.of_maps(maps, len(mine)) for maps in (theirs, their_slopes))
        gains.append(np.sum((moved - mine) * (my_slopes + moved_slopes), -1, keepdims=True))
        lengths = np.sum(mine**2 + moved**2, -1, keepdims=True) + 1e-12
        unlike.append(np.sum((moved - mine) ** 2, -1, keepdims=True) / lengths)
    gain = np.sum([alignment.resampled(layer, seams.SIDE) for layer in gains], 0)[..., 0]
    return ndimage.gaussian_filter(gain, 1), alignment.resampled(unlike[0], seams.SIDE)[..., 0].clip(0, 1)


def _layout(photo: Image.Image, parts: np.ndarray) -> np.ndarray:
    colours = _pixels(photo, alignment.SIDE)
    return np.dstack([alignment.resampled(parts, alignment.SIDE), _COLOUR_WEIGHT * (colours - colours.mean((0, 1)))])


def _pixels(photo: Image.Image, side: int) -> np.ndarray:
    return np.asarray(photo.resize((side, side), Image.Resampling.BILINEAR), np.float32) / 255


def _lit(pixels: np.ndarray, gains: np.ndarray) -> np.ndarray:
    return np.clip((pixels + seams.DARK) * gains - seams.DARK, 0, 1)
