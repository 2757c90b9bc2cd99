"""Cuts the "dSprites grid" of docs/results.md out of the official dSprites npz.

    python benchmarks/dsprites_grid.py dsprites_ndarray_co1sh3sc6or40x32y32_64x64.npz dsprites_grid.npz

It keeps every shape and scale, every fourth orientation and every second position: 46,080 images.
"""

import sys

import numpy as np

if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    with np.load(sys.argv[1]) as whole:
        factors = whole["latents_classes"]
        is_kept = (factors[:, 3:] % [4, 2, 2] == 0).all(1)
        np.savez_compressed(sys.argv[2], imgs=whole["imgs"][is_kept], latents_classes=factors[is_kept])
