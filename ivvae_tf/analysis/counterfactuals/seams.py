"""Hides a composite's seam, by a graph cut and by relighting. All maps here are [SIDE, SIDE]."""

import functools

import numpy as np
import scipy.sparse
from scipy import ndimage
from scipy.sparse import csgraph, linalg

SIDE = 48

# The cut pays for each cell of area, and for each edge of its border: a constant, plus the squared gap there.
_AREA_COST = 0.008
_EDGE_COST = 0.01
_GAP_COST = 5.0
# Without a cost on the photo's own border, taking all of the exemplar would often be cheapest.
_BORDER_COST = 0.05
_SEED_COST = 10.0
_LARGE_GAP = 0.13
# The solver takes whole numbers.
_COST_SCALE = 2000

# Light is matched as a ratio of brightness plus this, so that noise in the black does not count.
BLACK_OFFSET = 0.15
# Cells whose log-ratio is further than this from the usual one show different things, not the same in other light.
_SAME_THING_LOG_RATIO = 0.25
_OTHER_THING_LOG_RATIO = 0.5
# How firmly the light is held to the photo's outside the mask, against its own smoothness.
_OUTSIDE_HOLD = 1.0
# No light is more coloured than this. More would repaint the object, whose colour may be its class.
_MAX_TINT = 0.3
_ENOUGH_BACKGROUND = 0.15


def min_cut_region(seeds: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """The region around the `seeds` whose border runs where the `gaps` between the photos are least.

    It is a minimum cut (Kwatra et al. 2003). So where outlines differ it takes in both objects, and leaves no remnant.
    """
    # A thin leg or stem would be cheap to cut through, so whatever differs and hangs on a seed is a seed too.
    seeds = ndimage.binary_propagation(seeds, np.ones((3, 3)), seeds | (gaps > _LARGE_GAP))
    first, second = _neighbour_pairs()
    edge_costs = _EDGE_COST + _GAP_COST * ((gaps.flat[first] + gaps.flat[second]) / 2) ** 2
    area_costs = _AREA_COST + np.pad(np.zeros((SIDE - 2, SIDE - 2)), 1, constant_values=_BORDER_COST)

    cells = np.arange(SIDE**2)
    source = len(cells)
    sink = source + 1
    starts = np.concatenate([first, second, np.full_like(cells, source), cells])
    ends = np.concatenate([second, first, cells, np.full_like(cells, sink)])
    costs = np.concatenate([edge_costs, edge_costs, _SEED_COST * seeds.ravel(), area_costs.ravel()])
    graph = scipy.sparse.csr_array(
        (np.int32(_COST_SCALE * costs), (np.int32(starts), np.int32(ends))), shape=(sink + 1, sink + 1)
    )

    residual = (graph - csgraph.maximum_flow(graph, source, sink).flow) > 0
    source_side = csgraph.breadth_first_order(residual, source, return_predecessors=False)
    return ndimage.binary_fill_holes(np.isin(cells, source_side).reshape(SIDE, SIDE))


def shared_region(photo: np.ndarray, exemplar: np.ndarray) -> np.ndarray:
    """Where both photos [SIDE, SIDE, 3] show a similar thing, well clear of any place where their outlines differ."""
    differs = np.sqrt(np.mean(_log_ratios(photo, exemplar) ** 2, -1)) > _OTHER_THING_LOG_RATIO
    return ~ndimage.binary_dilation(differs, iterations=2)


def lighting_gains(photo: np.ndarray, exemplar: np.ndarray, mask: np.ndarray | None, hold: float) -> np.ndarray:
    """Smooth gains [SIDE, SIDE, 3] that bring the exemplar into the photo's light. Both are [SIDE, SIDE, 3] in 0-1.

    `hold` says how firmly the photo's colours hold inside the `mask` too, where the two show a similar thing. Without
    a mask, they hold so everywhere.
    """
    if mask is None:
        mask = np.ones((SIDE, SIDE), bool)
        background_share = 1.0
    else:
        background_share = np.mean(~mask)
    ratios = _log_ratios(photo, exemplar)
    usual_ratio = np.median(ratios.reshape(-1, 3) if mask.all() else ratios[~mask], 0)
    similarity = np.exp(-np.mean((ratios - usual_ratio) ** 2, -1) / (2 * _SAME_THING_LOG_RATIO**2))
    weights = (similarity * np.where(mask, hold, _OUTSIDE_HOLD)).ravel()
    # Without the constant, photos that are nowhere alike would leave the gains undetermined.
    system = (_grid_laplacian() + scipy.sparse.diags_array(weights + 1e-5)).tocsc()
    log_gains = linalg.spsolve(system, weights[:, None] * ratios.reshape(-1, 3)).reshape(SIDE, SIDE, 3)

    brightness = log_gains.mean(2, keepdims=True)
    # With no background left to go by, the old object's colour would pass for that of the light.
    max_tint = _MAX_TINT * np.clip(background_share / _ENOUGH_BACKGROUND, 0.3, 1)
    return np.exp(brightness + np.clip(log_gains - brightness, -max_tint, max_tint))


def _log_ratios(photo: np.ndarray, exemplar: np.ndarray) -> np.ndarray:
    return np.log((photo + BLACK_OFFSET) / (exemplar + BLACK_OFFSET))


@functools.cache
def _neighbour_pairs() -> tuple[np.ndarray, np.ndarray]:
    cells = np.arange(SIDE**2).reshape(SIDE, SIDE)
    return np.append(cells[:-1], cells[:, :-1]), np.append(cells[1:], cells[:, 1:])


@functools.cache
def _grid_laplacian() -> scipy.sparse.csr_array:
    first, second = _neighbour_pairs()
    links = scipy.sparse.csr_array((np.ones(len(first)), (first, second)), shape=(SIDE**2, SIDE**2))
    return scipy.sparse.csr_array(csgraph.laplacian(links + links.T))
