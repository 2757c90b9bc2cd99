"""Follows each digit through the paper's recipe, with and without its term, for docs/study.md.

    python benchmarks/study_epochs.py docs/study --workdir=runs/study_epochs --seeds 1 3 4

It keeps every epoch's weights in the workdir, and the same command resumes. It writes epochs.csv and epochs.png.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import bare_runs
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ivvae_tf import IVVAE, evaluation
from ivvae_tf.config.schema import Config
from ivvae_tf.core.lazy import keras, tf
from ivvae_tf.data import Dataset, Split
from ivvae_tf.data.table import ImageTable
from ivvae_tf.evaluation import swap_score
from ivvae_tf.runs.request import Request
from ivvae_tf.training import state
from ivvae_tf.training.building import build_model
from ivvae_tf.training.run_batches import total_steps, training_batches, validation_batches
from ivvae_tf.training.validation_objective import ValidationObjective

TITLES = {"iv_vae": "IV-VAE, λ = 8", "beta_tcvae": "β-TCVAE, λ = 0"}
EPOCHS_BETWEEN_SCORES, DIGITS = 5, range(10)
TEST_SCORES = ("error", "elbo", "vector_independence", "mi_class_label", "mi_style_label", "leakage")


def train(config: Config, table: ImageTable, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    model = build_model(config, table)
    done = len(list(folder.glob("*.npz")))
    epochs = config.training.epochs
    if done:
        state.assign(model, np.load(folder / f"{done:03}.npz"))
    batches = training_batches(table, config, done * total_steps(table, config) // epochs)
    step, stream = tf.function(model.train_step, autograph=False), iter(batches.dataset)
    for epoch in range(done + 1, epochs + 1):
        for _ in range(batches.steps):
            step(next(stream))
        np.savez(folder / f"{epoch:03}.npz", **state.read(model))


def scores(config: Config, table: ImageTable, folder: Path, classifier: keras.Model) -> Iterator[dict[str, Any]]:
    """Of the validation split every few epochs, and of the test split for the last epoch and those that rules keep."""
    model = build_model(config, table)
    splits = Dataset.from_table(table)
    validation = splits.validation
    test = splits.test
    batches = validation_batches(table, config)
    criterion = ValidationObjective(model, batches)
    test_step = tf.function(model.test_step, [batches.dataset.element_spec], autograph=False)

    def restore(epoch: int) -> None:
        state.assign(model, np.load(folder / f"{epoch:03}.npz"))
        model.reset_metrics()

    rows = []
    for epoch in range(EPOCHS_BETWEEN_SCORES, config.training.epochs + 1, EPOCHS_BETWEEN_SCORES):
        restore(epoch)
        logs = model.tracker.measured([test_step(batch) for batch in batches.dataset][-1])
        row = {"split": "validation", "epoch": epoch, "error": logs["error"], "loss": logs["loss"]}
        rows.append(row | {"criterion": criterion(logs)} | swaps(model, classifier, validation))
    yield from rows
    kept = {rule: min(rows, key=lambda row: row[rule])["epoch"] for rule in ("loss", "criterion")}
    for rule, epoch in (kept | {"last": rows[-1]["epoch"]}).items():
        restore(epoch)
        found = evaluation.evaluate(model, test.images, test.labels)
        row = {"split": "test", "epoch": epoch, "kept_by": rule} | {name: found[name] for name in TEST_SCORES}
        yield row | swaps(model, classifier, test)


def swaps(model: IVVAE, classifier: keras.Model, split: Split) -> dict[str, float]:
    found = swap_score.swap_scores(model, classifier, split.images, split.labels)
    return {"swap": found["swap"]} | {f"swap_{digit}": found["class_swaps"][digit] for digit in DIGITS}


def plot(table: pd.DataFrame) -> Figure:
    seeds, curves = sorted(set(table["seed"])), table[table["split"] == "validation"]
    objectives = [name for name in TITLES if name in set(table["objective"])]
    figure = Figure((3.2 * len(seeds) + 0.8, 2.2 * len(objectives) + 1), dpi=110, layout="constrained")
    grid = figure.subplots(len(objectives), len(seeds), sharex=True, sharey=True, squeeze=False)
    for (objective, seed), run in curves.groupby(["objective", "seed"]):
        axes = grid[objectives.index(objective), seeds.index(seed)]
        lines = [axes.plot(run["epoch"], run[f"swap_{digit}"], label=digit)[0] for digit in DIGITS]
        axes.set(title=f"{TITLES[objective]}, seed {seed}", ylim=(-0.03, 1.03))
        axes.grid(alpha=0.3)
    figure.legend(handles=lines, title="Asked for", loc="outside right center")
    figure.supxlabel("Epoch")
    figure.supylabel("Swap")
    return figure


def main(output: Path, workdir: Path, seeds: list[int], objectives: list[str], epochs: int) -> None:
    file, classifier = output / "epochs.csv", None
    for objective in objectives:
        for seed in seeds:
            request = Request.from_arguments("mnist", recipe="paper", objective=objective, seed=seed, epochs=epochs)
            config, table = bare_runs.prepare(request)
            folder = workdir / f"{objective}-{seed}"
            train(config, table, folder)
            known = Dataset.from_table(table).train
            classifier = classifier or swap_score.train_independent_classifier(
                known.images, known.labels, 10, config.model.image_shape
            )
            own = pd.DataFrame(
                {"objective": objective, "seed": seed} | row for row in scores(config, table, folder, classifier)
            )
            earlier = [pd.read_csv(file).query("objective != @objective or seed != @seed")] if file.exists() else []
            pd.concat([*earlier, own]).round(4).to_csv(file, index=False)
    plot(pd.read_csv(file)).savefig(output / "epochs.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--workdir", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 3, 4])
    parser.add_argument("--objectives", nargs="+", choices=list(TITLES), default=list(TITLES))
    parser.add_argument("--epochs", type=int, default=100)
    main(**vars(parser.parse_args()))
