"""Joins a part of one photo to the rest of another so that no seam shows. All maps here are [SIDE, SIDE]."""

import functools

import numpy as np
import scipy.sparse
from scipy import ndimage
from scipy.sparse import csgraph, linalg

SIDE = 48
# The price of a cell of area, and of a cell's edge where the photos agree. Where they differ, the squared gap
# adds to that. The photo's own border has a price too, or taking all of the donor would often be cheapest.
_AREA, _EDGE, _GAP, _BORDER = 0.008, 0.01, 5.0, 0.05
_DIFFERENT = 0.13
# The solver takes whole numbers.
_UNITS = 2000
# Light is matched as a ratio of brightness plus this, so that noise in the black does not count.
DARK = 0.15
# Places whose log-ratio is further than this from the usual one show different things, not the same in other light.
_SAME_THING, _OTHER_THING = 0.25, 0.5
# How firmly the light is held to the photo's outside the graft, against its own smoothness.
_OUTSIDE = 1.0
# No light is more coloured than this. More would repaint the object, whose colour may be its class.
_MOST_TINT, _LEAST_GROUND = 0.3, 0.15


def region(seeds: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """The region around the `seeds` whose border runs where the `gaps` between the photos are least.

    It is a minimum cut (Kwatra et al. 2003). So where outlines differ it takes in both objects, and leaves no remnant.
    """
    # A thin leg or stem would be cheap to cut through, so whatever differs and hangs on a seed is a seed too.
    seeds = ndimage.binary_propagation(seeds, np.ones((3, 3)), seeds | (gaps > _DIFFERENT))
    first, second = _neighbours()
    cells, source, sink = np.arange(SIDE**2), SIDE**2, SIDE**2 + 1
    across = _EDGE + _GAP * ((gaps.flat[first] + gaps.flat[second]) / 2) ** 2
    starts = [first, second, np.full(SIDE**2, source), cells]
    ends = [second, first, cells, np.full(SIDE**2, sink)]
    prices = np.concatenate(
        [
            across,
            across,
            10.0 * seeds.ravel(),
            _AREA + np.pad(np.zeros((SIDE - 2,) * 2), 1, constant_values=_BORDER).ravel(),
        ]
    )
    graph = scipy.sparse.csr_array(
        (np.int32(_UNITS * prices), (np.int32(np.concatenate(starts)), np.int32(np.concatenate(ends)))),
        (SIDE**2 + 2,) * 2,
    )
    unspent = (graph - csgraph.maximum_flow(graph, source, sink).flow) > 0
    reached = csgraph.breadth_first_order(unspent, source, return_predecessors=False)
    return ndimage.binary_fill_holes(np.isin(cells, reached).reshape(SIDE, SIDE))


def shared(photo: np.ndarray, donor: np.ndarray) -> np.ndarray:
    """Where both photos [SIDE, SIDE, 3] show a like thing, well clear of any place where their outlines differ."""
    ratios = np.log((photo + DARK) / (donor + DARK))
    return ~ndimage.binary_dilation(np.sqrt(np.mean(ratios**2, -1)) > _OTHER_THING, iterations=2)


def light(photo: np.ndarray, donor: np.ndarray, inside: np.ndarray | None, hold: float) -> np.ndarray:
    """Smooth gains [SIDE, SIDE, 3] that bring the donor into the photo's light. Both are [SIDE, SIDE, 3] in 0-1.

    `hold` says how firmly the photo's colours hold `inside` the graft too, where the two show a like thing. Before
    there is a graft, `inside` is None, and they hold so everywhere.
    """
    ground, inside = (1.0, np.ones((SIDE, SIDE), bool)) if inside is None else (np.mean(~inside), inside)
    ratios = np.log((photo + DARK) / (donor + DARK))
    usual = np.median(ratios[~inside] if not inside.all() else ratios.reshape(-1, 3), 0)
    likeness = np.exp(-np.mean((ratios - usual) ** 2, -1) / (2 * _SAME_THING**2))
    # Without the constant, photos that are nowhere alike would leave the gains open.
    weights = (likeness * np.where(inside, hold, _OUTSIDE)).ravel()
    system = (_roughness() + scipy.sparse.diags_array(weights + 1e-5)).tocsc()
    gains = linalg.spsolve(system, weights[:, None] * ratios.reshape(-1, 3)).reshape(SIDE, SIDE, 3)
    brightness = gains.mean(2, keepdims=True)
    # With no ground left to go by, the old object's colour would pass for that of the light.
    tint = _MOST_TINT * np.clip(ground / _LEAST_GROUND, 0.3, 1)
    return np.exp(brightness + np.clip(gains - brightness, -tint, tint))


@functools.cache
def _neighbours() -> tuple[np.ndarray, np.ndarray]:
    cells = np.arange(SIDE**2).reshape(SIDE, SIDE)
    return np.append(cells[:-1], cells[:, :-1]), np.append(cells[1:], cells[:, 1:])


@functools.cache
def _roughness() -> scipy.sparse.csr_array:
    first, second = _neighbours()
    links = scipy.sparse.csr_array((np.ones(len(first)), (first, second)), (SIDE**2,) * 2)
    return scipy.sparse.csr_array(csgraph.laplacian(links + links.T))
