"""Three steps of each recipe on fixed images, for comparison with `fixtures/steps.npz`, which release 1 recorded."""

import keras
import numpy as np
from helpers import toy_images

from ivvae_tf import IVVAE, optimizers

# Presets may change, so the values that were recorded with stand here.
AS_RECORDED = {
    "decoded_class": "sample",
    "leakage_weight": 200.0,
    "augmentation": {
        "shift": 0.1,
        "rotation": 20.0,
        "zoom": 0.2,
        "shear": 0.25,
        "warp": 0.08,
        "cutout": 0.35,
        "tone": 0.7,
    },
}
CASES = {
    "paper": ("mnist", "paper", {"classes": 3}),
    "tuned": ("mnist", "tuned", {"classes": 3, "pseudo_label_threshold": 0.34, **AS_RECORDED}),
    "two_heads": (
        "dsprites",
        "tuned",
        {
            "classes": {"row": 3, "odd": 2},
            "conditional_style": True,
            "likelihood": "gaussian",
            "leakage_standardised": True,
        },
    ),
}


def sketch(arrays):
    """Four fixed random projections of each array, which keeps the record small."""
    generator = np.random.default_rng(0)
    return np.array([generator.standard_normal((4, a.size)) @ a.ravel() / np.sqrt(a.size) for a in arrays])


def record(case):
    preset, recipe, changes = CASES[case]
    images, rows = toy_images(48)
    rows = np.where(np.arange(48) < 12, rows, -1)
    labels = {"row": rows, "odd": np.where(np.arange(48) < 8, np.arange(48) % 2, -1)} if case == "two_heads" else rows

    def fitted(optimizer, steps):
        model = IVVAE.from_preset(preset, recipe, image_shape=(8, 8), seed=0, **changes)
        model.compile(optimizer)
        # Release 1 skipped the first batch with an SGD that was not yet built.
        optimizer.build(model.trainable_weights)
        before = model.get_weights()
        logs = model.fit(images, labels, batch_size=24, steps_per_epoch=steps, verbose=0).history
        return logs, sketch([first - last for first, last in zip(before, model.get_weights(), strict=True)])

    # One step of plain descent at a rate of 1 moves each weight by its gradient.
    logs, gradients = fitted(keras.optimizers.SGD(1.0), 1)
    moves = fitted(optimizers.adam(10), 3)[1]
    return {f"log_{name}": values[0] for name, values in logs.items()} | {"gradients": gradients, "moves": moves}
