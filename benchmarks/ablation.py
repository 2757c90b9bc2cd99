"""Takes one addition at a time out of the tuned recipe, and scores short runs on the validation split.

python benchmarks/ablation.py mnist --epochs=2 --set data.labels_per_class=10
python benchmarks/ablation.py dsprites_grid.npz --epochs=2 --changes model.placement=false
"""

import argparse
import time

from ivvae_tf.runs.experiment import Experiment

from ivvae_tf import evaluation
from ivvae_tf.core.lazy import tf
from ivvae_tf.evaluation import judge
from ivvae_tf.runs import layers, planning
from ivvae_tf.runs.request import Request

CHANGES = [
    "model.pseudo_label_weight=0",
    "model.pseudo_label_balance=0",
    "model.pseudo_label_lead=0",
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
    base = [
        {"dataset": dataset, "seed": seed, "training": {"epochs": epochs}},
        *map(sources.parse_assignment, settings),
    ]
    loaded = planning.experiment(Request(sources.combine(base)))
    train, validation = loaded.dataset.train, loaded.dataset.validation
    classes, shape = train.labels.max() + 1, loaded.config.model.image_shape
    referee = judge.train_judge(train.images, train.labels, classes, shape) if loaded.config.evaluation.swap else None
    for change in ["", *changes]:
        changed = sources.combine([*base, sources.parse_assignment(change) if change else {}])
        experiment = Experiment(layers.resolve(changed, loaded.config.preset), loaded.dataset)
        model, start = experiment.new_model(), time.process_time()
        step = tf.function(model.train_step, autograph=False)
        for batch in experiment.training_batches().dataset.take(experiment.steps):
            step(batch)
        seconds, others = time.process_time() - start, dict(list(validation.factors.items())[1:])
        scores = evaluation.evaluate(model, validation.images, validation.labels, others)
        if referee:
            scores["swap"] = judge.swap_scores(model, referee, validation.images, validation.labels)["swap"]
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
