"""Trains on dSprites without and with a few images' factors, and scores the style on the validation split.

python benchmarks/supervised_factors.py dsprites_grid.npz
"""

import argparse

import bare_runs
import numpy as np
from scipy import stats

from ivvae_tf import metrics
from ivvae_tf.config import sources
from ivvae_tf.data import Dataset
from ivvae_tf.runs.request import Request

DIMENSIONS = {"x_position": 0, "y_position": 1, "scale": 2}


def main(dataset: str, images: int, epochs: int, seed: int) -> None:
    # `placement` would give these three factors their dimensions without any values.
    base = {"dataset": dataset, "seed": seed, "training": {"epochs": epochs}, "model": {"placement": False}}
    supervision = {"data": {"supervised_factors": DIMENSIONS, "supervised_images": images}}
    for title, changes in {"No values": {}, f"{images} images' values": supervision}.items():
        config, table = bare_runs.prepare(Request(sources.combine([base, changes])))
        model = bare_runs.train(config, table)
        validation = Dataset.from_table(table).validation
        code = model.encode(validation.images)
        predicted = code.class_probs.argmax(1)
        factors = np.column_stack(list(validation.factors.values()))
        gaps = metrics.binned_information(factors, code.style_mean, predicted[:, None]).gaps
        print(f"{title}: error {np.mean(predicted != validation.labels):.2%}, 20-bin MIG {gaps.mean():.2f}")
        for (name, values), gap in zip(validation.factors.items(), gaps, strict=True):
            if name in DIMENSIONS:
                fits = np.abs([stats.spearmanr(values, means).statistic for means in code.style_mean.T])
                own = fits[DIMENSIONS[name]]
                print(f"  {name:<12}gap {gap:.2f}, |rank correlation| {own:.2f} where asked, {fits.max():.2f} at best")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--images", type=int, default=100)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))
