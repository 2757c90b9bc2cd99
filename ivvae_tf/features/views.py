"""The views of a photo that one pass of a backbone offers. No one of them suits every kind of photo."""

import math
from typing import NamedTuple

from ivvae_tf.backbones.tokens import LAST_LAYER, Network
from ivvae_tf.features import proportions
from ivvae_tf.probe.pooled import Part, View


class _Ingredient(NamedTuple):
    """A `pooling` so many `sixths` of the network's depth below its top, and its `share` of the view's variance."""

    pooling: str
    sixths: int | None
    share: float


VIEWS = {
    "last_layer": [_Ingredient("class_token", 0, 0.8), _Ingredient("mean_patch", 0, 0.2)],
    "middle_layers": [_Ingredient("class_token", 1, 0.5), _Ingredient("class_token", 2, 0.5)],
    "texture": [
        _Ingredient("patch_spread", 0, 0.4),
        _Ingredient("patch_spread", 2, 0.3),
        _Ingredient("mean_patch", 2, 0.3),
    ],
    "layout": [_Ingredient("coarse_grid", 2, 1.0)],
    "edges": [_Ingredient("every_patch", None, 1.0)],
}
# What the views' shares lean toward, where the labels are too few to tell.
_PRIOR_SHARES = {"last_layer": 0.6, "middle_layers": 0.2, "texture": 0.2}
# A further backbone is there for its last layer, which counts as much as all the views of the first.
_FURTHER_PRIOR_SHARE = 1.0


def offered_views(network: Network, backbone: int = 0) -> dict[str, View]:
    """By name, the views that a network can give as the backbone at that position."""
    if backbone:
        part = Part(backbone, "class_token" if network.has_class_token else "mean_patch", LAST_LAYER)
        return {f"backbone_{backbone + 1}": View({part: 1.0}, _FURTHER_PRIOR_SHARE)}
    impossible = _impossible_poolings(network)
    views = {}
    taken = set()
    for name, ingredients in VIEWS.items():
        shares = {}
        for pooling, sixths, share in ingredients:
            part = Part(backbone, pooling, _layer(sixths, network.depth))
            if pooling not in impossible and part not in taken:
                taken.add(part)
                shares[part] = share
        if shares:
            lengths = {part: math.sqrt(share / sum(shares.values())) for part, share in shares.items()}
            views[name] = View(lengths, _PRIOR_SHARES.get(name, 0))
    views["proportions"] = View({proportions.PART: 1.0}, 0)
    return views


def default_weights(network: Network, backbone: int = 0) -> dict[Part, float]:
    """The fusion weights of a backbone whose views have not been weighted on any data."""
    if backbone:
        (view,) = offered_views(network, backbone).values()
        return dict(view.lengths)
    mean_patch = Part(backbone, "mean_patch", LAST_LAYER)
    if not network.has_class_token:
        return {mean_patch: 1.0}
    # A class token tells objects apart best. The mean patch adds texture.
    return {Part(backbone, "class_token", LAST_LAYER): 1.0, mean_patch: 0.6}


def _layer(sixths: int | None, depth: int) -> int | None:
    if sixths is None:
        return None
    return LAST_LAYER - min(math.ceil(sixths * depth / 6), depth - 1)


def _impossible_poolings(network: Network) -> set[str]:
    patches = network.blank_tokens().patches.shape[1]
    impossible = set()
    if not network.has_class_token:
        impossible.add("class_token")
    if patches < 2:
        impossible.add("patch_spread")
    if patches < 2 or math.isqrt(patches) ** 2 != patches:
        impossible.add("coarse_grid")
    return impossible
