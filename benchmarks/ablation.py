"""Takes one addition at a time out of the tuned recipe, and scores short runs on the validation split.

python benchmarks/ablation.py mnist --epochs=2 --set data.labels_per_class=10
python benchmarks/ablation.py dsprites_grid.npz --epochs=2 --changes model.placement=false
"""

import argparse
import time

import bare_runs

from ivvae_tf import evaluation
from ivvae_tf.data import Dataset
from ivvae_tf.evaluation import swap_score
from ivvae_tf.runs.request import Request

CHANGES = [
    "model.pseudo_label_weight=0",
    "model.pseudo_label_balance=0",
    "model.pseudo_label_lead=0",
    "model.pseudo_label_clusters=false",
    "model.decoded_class=sample",
    "model.leakage_weight=0",
    "model.class_gain=1",
    "model.network=paper",
    "model.labelled_elbo_weight=1",
    "training.schedule=constant",
    "training.weight_decay=0",
    "training.precision=float32",
]
SCORES = ("error", "elbo", "swap", "leakage", "binned_mig_all", "binned_mig_class")


def main(dataset: str, epochs: int, seed: int, settings: list[str], changes: list[str]) -> None:
    base = [f"seed={seed}", f"training.epochs={epochs}", *settings]
    config, table = bare_runs.prepare(Request.from_arguments(dataset, set=base))
    splits = Dataset.from_table(table)
    validation = splits.validation
    other_factors = dict(list(validation.factors.items())[1:])
    classifier = None
    if config.evaluation.swap:
        train = splits.train
        classifier = swap_score.train_independent_classifier(
            train.images, train.labels, table.class_sizes[0], config.model.image_shape
        )
    for change in ["", *changes]:
        config, table = bare_runs.prepare(Request.from_arguments(dataset, set=[*base, change] if change else base))
        start = time.process_time()
        model = bare_runs.train(config, table)
        seconds = time.process_time() - start
        scores = evaluation.evaluate(model, validation.images, validation.labels, other_factors)
        if classifier:
            scores["swap"] = swap_score.swap_scores(model, classifier, validation.images, validation.labels)["swap"]
        figures = "  ".join(f"{name} {scores[name]:.4g}" for name in SCORES if name in scores)
        print(f"{change or 'the recipe':<32}{figures}  CPU seconds {seconds:.0f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--epochs", type=int, required=True)
    parser.add_argument("--seed", type=int, default=10)
    parser.add_argument("--set", dest="settings", nargs="*", default=[])
    parser.add_argument("--changes", nargs="*", default=CHANGES)
    main(**vars(parser.parse_args()))
