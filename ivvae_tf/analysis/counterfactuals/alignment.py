"""Aligns an exemplar with a photo, so that its parts lie where the photo has similar ones."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator

import numpy as np
from PIL import Image
from scipy import ndimage

from ivvae_tf.analysis.counterfactuals import large_photos
from ivvae_tf.analysis.counterfactuals.large_photos import Box

# Alignment works on maps of this many cells a side.
SIDE = 32
_KNOTS_A_SIDE = 5
# Coarse to fine: the blur of the maps, in cells, and the number of Gauss-Newton steps at that blur.
_BLUR_SCHEDULE = ((3, 3), (1.5, 3), (0.7, 2))
# An exemplar that is bent far loses the outline that makes its class, so bending is penalised most.
_SHIFT_PENALTY = 0.6
_ZOOM_PENALTY = 0.5
_ROTATION_PENALTY = 0.25
_BEND_PENALTY = 20.0
# How far beyond the exemplar's edge a warp may read, as a share of its side.
_MARGIN = 0.25
# A border whose median deviation is below so many grey levels is a plain background.
_PLAIN_DEVIATION = 2
# The pixels around a point that bicubic interpolation reads.
_FILTER_REACH = 3


@dataclasses.dataclass(frozen=True)
class Warp:
    """Maps each point of a photo to the point of the exemplar that goes there. Points are (y, x), from 0 to 1.

    Attributes:
        parameters: a shift down and across, a zoom, a rotation, and each knot's own shift.
        aspect: the photos' width over their height.
        cost: the remaining mismatch, plus the penalty on the parameters.
    """

    parameters: np.ndarray
    aspect: float
    cost: float = 0.0

    @classmethod
    def identity(cls, aspect: float) -> "Warp":
        return cls(np.zeros(len(_penalties())), aspect)

    @classmethod
    def fit(cls, target: np.ndarray, exemplar: np.ndarray, aspect: float, stiffness: float = 1.0) -> "Warp":
        """The warp that makes the exemplar's maps [SIDE, SIDE, K] most like the target's (Lucas and Kanade 1981)."""
        cells = SIDE**2
        # Photos that differ much would otherwise pull the exemplar out of shape.
        stiffness *= np.sum((exemplar - target) ** 2) / cells + 1e-3
        penalty = stiffness * np.diag(_penalties())
        centres = _cell_centres(SIDE)
        basis = _motion_basis(centres, aspect)
        parameters = np.zeros(len(penalty))
        over_cells_and_axes = ((0, 1), (0, 1))

        for blur, steps in _BLUR_SCHEDULE:
            fixed = ndimage.gaussian_filter(target, [blur, blur, 0]).reshape(cells, -1)
            moving = ndimage.gaussian_filter(exemplar, [blur, blur, 0])
            with_gradients = np.concatenate([moving, *np.gradient(moving, 1 / SIDE, axis=(0, 1))], -1)
            for _ in range(steps):
                sampled = _sample(with_gradients, centres + basis @ parameters)
                moved, gradient_y, gradient_x = np.split(sampled, 3, -1)
                gradients = np.stack([gradient_y, gradient_x], 1)
                residual = fixed - moved
                hessian = np.tensordot(basis, gradients @ gradients.swapaxes(1, 2) @ basis, over_cells_and_axes)
                descent = np.tensordot(basis, (gradients * residual[:, None]).sum(-1), over_cells_and_axes)
                parameters += np.linalg.solve(hessian / cells + penalty, descent / cells - penalty @ parameters)

        aligned = cls(parameters, aspect).apply_to_maps(exemplar, SIDE)
        mismatch = np.sum((aligned - target) ** 2) / cells
        return cls(parameters, aspect, float(mismatch + parameters @ penalty @ parameters))

    def apply_to_maps(self, maps: np.ndarray, side: int) -> np.ndarray:
        """The exemplar's maps [h, w, K], warped to [side, side, K]."""
        return _sample(maps, self._source_points(_cell_centres(side))).reshape(side, side, -1)

    def coverage(self, side: int) -> np.ndarray:
        """Bool [side, side]: the cells that come from within the exemplar."""
        is_inside = np.abs(self._source_points(_cell_centres(side)) - 0.5) < 0.5
        return is_inside.all(1).reshape(side, side)

    def apply_to_photo(self, exemplar: Image.Image, size: tuple[int, int]) -> Image.Image:
        """The RGB exemplar, warped to that width and height."""
        warped = Image.new("RGB", size)
        for strip, part in self.warped_strips(np.asarray(exemplar.resize(size, Image.Resampling.LANCZOS)), size):
            warped.paste(part, strip)
        return warped

    def warped_strips(self, exemplar: np.ndarray, size: tuple[int, int]) -> Iterator[tuple[Box, Image.Image]]:
        """The exemplar, uint8 [h, w, 3] and no larger than `size`, warped to that width and height a strip at a time.

        Beyond the exemplar's edge a plain background goes on, and any other is mirrored.
        """
        width, height = size
        background = _plain_background(exemplar)
        column_cuts = large_photos.cuts(width)
        for strip in large_photos.strips(size):
            _, top, _, bottom = strip
            corners = np.stack(np.meshgrid([top, bottom], column_cuts, indexing="ij"), -1) / [height, width]
            sources = self._source_points(corners.reshape(-1, 2)).clip(-_MARGIN, 1 + _MARGIN) * exemplar.shape[:2]
            start = np.floor(sources.min(0)).astype(int) - _FILTER_REACH
            stop = np.ceil(sources.max(0)).astype(int) + _FILTER_REACH
            crop = Image.fromarray(_padded_crop(exemplar, start, stop, background))

            # Pillow takes points as (x, y), and a quadrilateral anticlockwise from its top left.
            upper, lower = (sources - start).reshape(corners.shape)[..., ::-1]
            mesh = []
            for index, (left, right) in enumerate(itertools.pairwise(column_cuts)):
                quadrilateral = (*upper[index], *lower[index], *lower[index + 1], *upper[index + 1])
                mesh.append(((left, 0, right, bottom - top), quadrilateral))
            yield strip, crop.transform((width, bottom - top), Image.Transform.MESH, mesh, Image.Resampling.BICUBIC)

    def _source_points(self, points: np.ndarray) -> np.ndarray:
        return points + _motion_basis(points, self.aspect) @ self.parameters


def resample(maps: np.ndarray, side: int) -> np.ndarray:
    """Maps [h, w, K] at [side, side, K], by linear interpolation."""
    return _sample(maps, _cell_centres(side)).reshape(side, side, -1)


def _plain_background(pixels: np.ndarray) -> np.ndarray | None:
    """The colour [3] of the photo's border, if that is plain."""
    border = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    colour = np.median(border, 0)
    return colour if np.median(np.abs(border - colour)) < _PLAIN_DEVIATION else None


def _padded_crop(pixels: np.ndarray, start: np.ndarray, stop: np.ndarray, background: np.ndarray | None) -> np.ndarray:
    """The pixels between two (y, x) corners. Outside the photo they are the `background`, or else mirrored."""
    rows = np.arange(start[0], stop[0])
    columns = np.arange(start[1], stop[1])
    mirrored_rows = _mirror(rows, pixels.shape[0])
    mirrored_columns = _mirror(columns, pixels.shape[1])
    crop = pixels.take(mirrored_rows, 0).take(mirrored_columns, 1)
    if background is not None:
        crop[rows != mirrored_rows] = background
        crop[:, columns != mirrored_columns] = background
    return crop


def _mirror(indices: np.ndarray, length: int) -> np.ndarray:
    wrapped = indices % (2 * length)
    return np.minimum(wrapped, 2 * length - 1 - wrapped)


def _sample(maps: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Bilinear samples [N, K] of maps [h, w, K] at points [N, 2]."""
    last = np.array(maps.shape[:2]) - 1
    position = np.clip(points * maps.shape[:2] - 0.5, 0, last)
    top, left = position.astype(int).T
    bottom = np.minimum(top + 1, last[0])
    right = np.minimum(left + 1, last[1])
    down, across = (position % 1).astype(np.float32).T[..., None]
    upper = maps[top, left] * (1 - across) + maps[top, right] * across
    lower = maps[bottom, left] * (1 - across) + maps[bottom, right] * across
    return upper * (1 - down) + lower * down


@functools.cache
def _cell_centres(side: int) -> np.ndarray:
    return (np.indices((side, side)).reshape(2, -1).T + 0.5) / side


def _motion_basis(points: np.ndarray, aspect: float) -> np.ndarray:
    """How far each parameter moves each of the points [N, 2]: [N, 2, parameters]."""
    shift = np.broadcast_to(np.eye(2), (len(points), 2, 2))
    zoom = points - 0.5
    rotation = zoom[:, ::-1] * [aspect, -1 / aspect]
    spacings = _KNOTS_A_SIDE - 1
    knots = np.indices((_KNOTS_A_SIDE, _KNOTS_A_SIDE)).reshape(2, -1).T / spacings
    knot_weights = np.exp(-np.sum((points[:, None] - knots) ** 2, -1) * spacings**2 / 1.5)
    bend = np.kron(np.eye(2), knot_weights[:, None])
    return np.concatenate([shift, zoom[..., None], rotation[..., None], bend], -1)


def _penalties() -> list[float]:
    rigid = [_SHIFT_PENALTY, _SHIFT_PENALTY, _ZOOM_PENALTY, _ROTATION_PENALTY]
    return rigid + [_BEND_PENALTY] * (2 * _KNOTS_A_SIDE**2)
