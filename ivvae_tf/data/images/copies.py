"""Groups images that are copies of one another."""

import numpy as np
import pandas as pd

from ivvae_tf.data.images import storage


def groups(thumbnails: storage.Images) -> np.ndarray:
    """For N images uint8 [H, W, 1 or 3], a number [N] that copies share and other images do not."""
    return pd.factorize(np.array([hash(image.tobytes()) for chunk in storage.chunks(thumbnails) for image in chunk]))[0]
