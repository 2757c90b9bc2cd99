"""Moves a donor photo so that its parts lie where another photo has the like."""

import dataclasses
import functools
import itertools

import numpy as np
from PIL import Image, ImageOps
from scipy import ndimage

SIDE = 32
_KNOTS = 5
# The blur of the maps in each round of Gauss-Newton steps, in cells.
_ROUNDS = (3, 3, 3, 1.5, 1.5, 1.5, 0.7, 0.7)
# What a shift, a zoom, a turn and a bend cost. A donor that is bent far loses the outline that makes its class.
_SHIFT, _ZOOM, _TURN, _BEND = 0.6, 0.5, 0.25, 20.0
_MESH, _MARGIN, _PLAIN = 8, 0.25, 2


@dataclasses.dataclass(frozen=True)
class Warp:
    """Says for each place of a photo which place of the donor goes there. Places run from 0 to 1, down and across.

    Attributes:
        amounts: of a shift down and across, a zoom, a turn, and each knot's own shift.
        aspect: the photos' width over their height.
        cost: what is left of the mismatch, plus the price of the move.
    """

    amounts: np.ndarray
    aspect: float
    cost: float = 0.0

    @classmethod
    def fitted(cls, target: np.ndarray, donor: np.ndarray, aspect: float, stiffness: float = 1.0) -> "Warp":
        """The warp that makes the donor's maps [SIDE, SIDE, K] most like the target's (Lucas and Kanade 1981)."""
        # Photos that differ much would otherwise pull the donor out of shape.
        stiffness *= np.sum((donor - target) ** 2) / SIDE**2 + 1e-3
        centres, prices = _centres(SIDE), stiffness * np.diag(_prices())
        basis, amounts = _basis(centres, aspect), np.zeros(len(prices))
        for blur, rounds in itertools.groupby(_ROUNDS):
            fixed, moving = (ndimage.gaussian_filter(maps, [blur, blur, 0]) for maps in (target, donor))
            stacked = np.concatenate([moving, *np.gradient(moving, 1 / SIDE, axis=(0, 1))], -1)
            for _ in rounds:
                moved, *slopes = np.split(_sampled(stacked, centres + basis @ amounts), 3, -1)
                by_axis, gap = np.stack(slopes, 1), fixed.reshape(SIDE**2, -1) - moved
                curvature = np.tensordot(basis, by_axis @ by_axis.swapaxes(1, 2) @ basis, ((0, 1), (0, 1)))
                pull = np.tensordot(basis, (by_axis * gap[:, None]).sum(-1), ((0, 1), (0, 1)))
                amounts += np.linalg.solve(curvature / SIDE**2 + prices, pull / SIDE**2 - prices @ amounts)
        mismatch = np.sum((cls(amounts, aspect).of_maps(donor, SIDE) - target) ** 2) / SIDE**2
        return cls(amounts, aspect, float(mismatch + amounts @ prices @ amounts))

    def of_maps(self, maps: np.ndarray, side: int) -> np.ndarray:
        """The donor's maps [h, w, K], moved, at [side, side, K]."""
        return _sampled(maps, self._sources(_centres(side))).reshape(side, side, -1)

    def covers(self, side: int) -> np.ndarray:
        """Which cells [side, side] come from within the donor."""
        return (np.abs(self._sources(_centres(side)) - 0.5) < 0.5).all(1).reshape(side, side)

    def of_photo(self, photo: Image.Image, size: tuple[int, int]) -> Image.Image:
        """The donor, moved, at that width and height. Beyond its edge a plain ground goes on, or it is mirrored."""
        across, down = margins = np.ceil(_MARGIN * np.array(size)).astype(int)
        pixels = np.asarray(photo.resize(size, Image.Resampling.LANCZOS))
        border = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
        if np.median(np.abs(border - (ground := np.median(border, 0)))) < _PLAIN:
            padded = ImageOps.expand(Image.fromarray(pixels), (across, down), tuple(ground.astype(int)))
        else:
            padded = Image.fromarray(np.pad(pixels, [(down, down), (across, across), (0, 0)], "symmetric"))
        xs, ys = (np.unique(np.linspace(0, length, _MESH + 1).round().astype(int)) for length in size)
        corners = np.stack(np.meshgrid(ys / size[1], xs / size[0], indexing="ij"), -1)
        sources = self._sources(corners.reshape(-1, 2)).clip(-_MARGIN, 1 + _MARGIN).reshape(corners.shape)
        at = sources[..., ::-1] * size + margins
        mesh = [
            ((xs[j], ys[i], xs[j + 1], ys[i + 1]), (*at[i, j], *at[i + 1, j], *at[i + 1, j + 1], *at[i, j + 1]))
            for i, j in itertools.product(range(len(ys) - 1), range(len(xs) - 1))
        ]
        return padded.transform(size, Image.Transform.MESH, mesh, Image.Resampling.BICUBIC)

    def _sources(self, places: np.ndarray) -> np.ndarray:
        return places + _basis(places, self.aspect) @ self.amounts


def resampled(maps: np.ndarray, side: int) -> np.ndarray:
    """Maps [h, w, K] at [side, side, K], by linear interpolation."""
    return _sampled(maps, _centres(side)).reshape(side, side, -1)


def _sampled(maps: np.ndarray, places: np.ndarray) -> np.ndarray:
    last = np.array(maps.shape[:2]) - 1
    at = np.clip(places * maps.shape[:2] - 0.5, 0, last)
    (top, left), (down, across) = at.astype(int).T, (at % 1).astype(np.float32).T[..., None]
    bottom, right = np.minimum(top + 1, last[0]), np.minimum(left + 1, last[1])
    upper, lower = (maps[row, left] * (1 - across) + maps[row, right] * across for row in (top, bottom))
    return upper * (1 - down) + lower * down


@functools.cache
def _centres(side: int) -> np.ndarray:
    return (np.indices((side, side)).reshape(2, -1).T + 0.5) / side


def _basis(places: np.ndarray, aspect: float) -> np.ndarray:
    """How far each of the amounts moves each of the places [N, 2]: [N, 2, amounts]."""
    centred, knots = places - 0.5, (np.indices((_KNOTS, _KNOTS)).reshape(2, -1).T / (_KNOTS - 1))
    bumps = np.exp(-np.sum((places[:, None] - knots) ** 2, -1) * (_KNOTS - 1) ** 2 / 1.5)
    turn = centred[:, ::-1] * [aspect, -1 / aspect]
    rigid = np.concatenate([np.broadcast_to(np.eye(2), (len(places), 2, 2)), np.stack([centred, turn], -1)], -1)
    return np.concatenate([rigid, np.kron(np.eye(2), bumps[:, None])], -1)


def _prices() -> list[float]:
    return [_SHIFT, _SHIFT, _ZOOM, _TURN] + [_BEND] * (2 * _KNOTS**2)
