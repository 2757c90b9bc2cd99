"""Tests the paper's claims on the scores of docs/study.md and docs/paper.md, and prints a table of verdicts.

    python benchmarks/study_claims.py docs/study

The folder holds the runs.csv of each configs/study_NAME.toml, as NAME.csv.
"""

import csv
import sys
from pathlib import Path

from ivvae_tf.sweeps import tables

SCORES = {"vector_independence": "Dependence"} | tables.HEADLINES
# Whether the paper expects the first case of a comparison to score higher (1) or lower (-1).
CLASSES_APART = {"error": -1, "mi_class_label": 1, "mi_style_label": -1, "swap": 1, "leakage": -1}
INDEPENDENCE = CLASSES_APART | {"vector_independence": -1, "elbo": -1}
WITH_FACTORS = INDEPENDENCE | {"mig_all": 1, "mig_class": 1, "mig_style": 1}
SUPERVISION = {"error": -1, "mi_class_label": 1, "mi_style_label": -1, "mig_class": 1}


def objective(name: str) -> dict[str, str]:
    return {"objective.name": name}


def sprites(labels_per_class: int, independence: int) -> dict[str, str]:
    return {"data.labels_per_class": str(labels_per_class), "objective.vector_independence": str(independence)}


COMPARISONS = [
    ("MNIST, 50 epochs: λ = 8 − λ = 0", "claim", objective("iv_vae"), objective("beta_tcvae"), INDEPENDENCE),
    ("MNIST, collective TC: λ = 0.5 − λ = 0", "mnist",
     objective("iv_vae_collective"), objective("beta_tcvae_collective"), INDEPENDENCE),
    ("MNIST: IV-VAE − VAE", "mnist", objective("iv_vae"), objective("vae"), CLASSES_APART),
    ("MNIST: IV-VAE − β-VAE", "mnist", objective("iv_vae"), objective("beta_vae"), CLASSES_APART),
    ("MNIST: IV-VAE − JointVAE", "mnist", objective("iv_vae"), objective("joint_vae"), CLASSES_APART),
    ("Fashion-MNIST: λ = 4 − λ = 0", "fashion", objective("iv_vae"), objective("beta_tcvae"), INDEPENDENCE),
    ("dSprites, 12,288 labels: λ = 4 − λ = 0", "dsprites", sprites(4096, 4), sprites(4096, 0), WITH_FACTORS),
    ("dSprites, 768 labels: λ = 4 − λ = 0", "dsprites", sprites(256, 4), sprites(256, 0), WITH_FACTORS),
    ("dSprites, no labels: λ = 4 − λ = 0", "dsprites", sprites(0, 4), sprites(0, 0), {"vector_independence": -1}),
    ("dSprites, λ = 0: 12,288 labels − none", "dsprites", sprites(4096, 0), sprites(0, 0), SUPERVISION),
    ("dSprites, λ = 0: 768 labels − none", "dsprites", sprites(256, 0), sprites(0, 0), SUPERVISION),
]  # fmt: skip


def by_seed(runs: list[dict[str, str]], case: dict[str, str], score: str) -> dict[str, float]:
    return {run["seed"]: float(run[score]) for run in runs if case.items() <= run.items() and run.get(score)}


def cell(own: dict[str, float], other: dict[str, float], score: str, expected_sign: int | None) -> str:
    """The paired difference, with ✓ if its 95% interval is all on the expected side of 0 and ✗ if on the other."""
    if not (seeds := sorted(own.keys() & other.keys())):
        return ""
    difference = tables.estimate([own[seed] - other[seed] for seed in seeds])
    text = tables.format_estimate(difference, score, "+")
    if expected_sign is None or difference.margin is None or abs(difference.mean) <= difference.margin:
        return text
    return f"**{text}** {'✓' if difference.mean * expected_sign > 0 else '✗'}"


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    rows = [["Comparison", *SCORES.values()], ["---"] * (1 + len(SCORES))]
    for title, sweep, case, baseline, signs in COMPARISONS:
        runs = list(csv.DictReader(Path(sys.argv[1], f"{sweep}.csv").read_text("utf-8").splitlines()))
        cells = [cell(by_seed(runs, case, s), by_seed(runs, baseline, s), s, signs.get(s)) for s in SCORES]
        rows.append([title, *cells])
    print("\n".join(f"| {' | '.join(row)} |" for row in rows))
