"""The views of a photo that one pass of a backbone offers. No one of them suits every kind of photo."""

import math
from typing import NamedTuple


class Part(NamedTuple):
    """A part of the features: a row of `POOLINGS` at a `layer`, and the length that it is given.

    A layer is indexed as a list is. None stands for the histograms of edges.
    """

    pooling: str
    layer: int | None = -1
    weight: float = 1.0


# Each view's parts, as a pooling, the sixths of the network's depth below its top, and a share of the view.
VIEWS: dict[str, list[tuple[str, int | None, float]]] = {
    "last_layer": [("class_token", 0, 0.8), ("mean_patch", 0, 0.2)],
    "middle_layers": [("class_token", 1, 0.5), ("class_token", 2, 0.5)],
    "texture": [("patch_spread", 0, 0.4), ("patch_spread", 2, 0.3), ("mean_patch", 2, 0.3)],
    "layout": [("coarse_grid", 2, 1.0)],
    "edges": [("every_patch", None, 1.0)],
}
# What the views' shares lean toward, where the labels are too few to tell.
PRIOR = {"last_layer": 0.6, "middle_layers": 0.2, "texture": 0.2}


def offered(depth: int, has_class_token: bool, patches: int) -> dict[str, list[Part]]:
    """The views of a network with so many layers and patches. A part's weight is the root of its share of the view."""
    is_grid = patches > 1 and math.isqrt(patches) ** 2 == patches
    lacks = {"class_token": not has_class_token, "patch_spread": patches < 2, "coarse_grid": not is_grid}
    views, seen = {}, set()
    for name, rows in VIEWS.items():
        shares = {}
        for pooling, sixths, share in rows:
            layer = None if sixths is None else -1 - min(math.ceil(sixths * depth / 6), depth - 1)
            if not lacks.get(pooling) and (pooling, layer) not in seen:
                seen.add((pooling, layer))
                shares[pooling, layer] = share
        if shares:
            views[name] = [Part(*key, math.sqrt(share / sum(shares.values()))) for key, share in shares.items()]
    return views


def fixed(has_class_token: bool) -> list[Part]:
    """The parts of a backbone whose views have not been weighed on any data."""
    # A class token tells objects apart best. The mean patch adds texture.
    return [Part("class_token"), Part("mean_patch", weight=0.6)] if has_class_token else [Part("mean_patch")]
