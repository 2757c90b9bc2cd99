"""Refuses a user's decoder that does not return pixel logits."""

import keras
import numpy as np

from ivvae_tf.core.errors import InputError

# One set of random weights may give outputs of one sign by chance.
_TRIALS = 24


def check_reaches_black_and_white(decoder: keras.Layer, codes: np.ndarray) -> None:
    """Raises if no weights take the outputs for codes [B, J + C] both below -1 and above 1.

    A new decoder's outputs are often small, so its own weights cannot show that an activation confines them.
    """
    generator = np.random.default_rng(0)
    weights = [weight for weight in decoder.weights if "float" in weight.dtype and "variance" not in weight.name]
    own_values = [weight.numpy() for weight in weights]
    lowest = np.inf
    highest = -np.inf
    try:
        for _ in range(_TRIALS):
            logits = np.asarray(decoder(codes), np.float32)
            # An overflow counts as unconfined.
            lowest = min(lowest, np.nan_to_num(logits, nan=-np.inf).min())
            highest = max(highest, np.nan_to_num(logits, nan=np.inf).max())
            if lowest < -1.01 and highest > 1.01:
                return
            for weight in weights:
                weight.assign(generator.standard_normal(weight.shape, np.float32))
    finally:
        for weight, value in zip(weights, own_values, strict=True):
            weight.assign(value)
    limit = f"below {lowest:.2g}" if lowest >= -1.01 else f"above {highest:.2g}"
    raise InputError(
        f"The decoder must return logits, but its outputs never go {limit}, so every drawing would be grey. "
        "Remove the sigmoid, tanh, ReLU or other activation from its last layer."
    )
