"""Measures `needs_review`: the share of each class that passes with a wrong class, and the share sent to review.

python benchmarks/decisions.py photos/{tiles,trash,plankton} --workdir=runs/decisions

Each set holds train/CLASS/*.jpg and test/CLASS/*.jpg. Every task gets a run with `classifier_only`. Its rule is
compared with one confidence threshold that keeps the same promise, both on the run's own cross-validated
probabilities and on those of scikit-learn's logistic regression on the same features. The same command resumes.
"""

import argparse
import itertools
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from photos import kept, write_task
from scipy import special
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedGroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ivvae_tf
from ivvae_tf.core.decision import DEFAULT_MIN_RECALL, ClassMargins, groups_needed
from ivvae_tf.probe.probe import Probe


def confidence_threshold(probs: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> float:
    """The lowest confidence above which every class keeps the promise, by the same conformal allowance."""
    mistakes = np.where(probs.argmax(1) != labels, -probs.max(1), 0)
    thresholds = [0.0]
    for class_id in np.unique(labels):
        own = ClassMargins.measure(mistakes[labels == class_id], groups[labels == class_id])
        if own.groups >= groups_needed(DEFAULT_MIN_RECALL):
            thresholds.append(-own.threshold(DEFAULT_MIN_RECALL))
        else:
            thresholds.append(-min(own.margins, default=0))
    return max(thresholds)


def outcome(labels: np.ndarray, probs: np.ndarray, needs_review: np.ndarray) -> dict[str, object]:
    is_wrong = probs.argmax(1) != labels
    by_class = pd.Series(is_wrong & ~needs_review).groupby(labels).mean()
    return {"error": is_wrong.mean(), "reviewed": needs_review.mean(), "passed_wrongly": by_class.tolist()}


def measure(task: Path, workdir: Path) -> dict[str, object]:
    # The report and the export would take most of the time.
    with mock.patch("ivvae_tf.runs.train.write_results"), mock.patch("ivvae_tf.runs.saved_models.export_once"):
        run = ivvae_tf.run(task, workdir=workdir, classifier_only=True)
    names = list(run.model.class_names)
    images = run.images
    train = images[images["split"] == "train"]
    test = images[(images["split"] == "test") & images["label"].notna()]
    train_labels = pd.Categorical(train["label"], names).codes.astype(int)
    test_labels = pd.Categorical(test["label"], names).codes.astype(int)
    train_features = run.embed([task / path for path in train["path"]])
    test_files = [task / path for path in test["path"]]
    groups = train["group"].to_numpy()

    predicted = run.predict(test_files)
    probs = predicted[[f"p_{name}" for name in names]].to_numpy()
    outcomes = {"needs_review": outcome(test_labels, probs, predicted["needs_review"].to_numpy())}

    rows, logits = Probe.from_features(train_features, train_labels[:, None], [len(names)], groups).cross_validated[0]
    unseen_probs = special.softmax(logits / run.model.calibration[0], 1)
    threshold = confidence_threshold(unseen_probs, train_labels[rows], groups[rows])
    outcomes["one threshold"] = outcome(test_labels, probs, probs.max(1) <= threshold)

    rows = np.flatnonzero(train_labels >= 0)
    regression = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    features = train_features[rows]
    labels = train_labels[rows]
    folds = StratifiedGroupKFold(10)
    unseen_probs = cross_val_predict(
        regression, features, labels, groups=groups[rows], cv=folds, method="predict_proba"
    )
    threshold = confidence_threshold(unseen_probs, labels, groups[rows])
    probs = regression.fit(features, labels).predict_proba(run.embed(test_files))
    outcomes["scikit-learn"] = outcome(test_labels, probs, probs.max(1) <= threshold)
    return outcomes


def summarise(draws: pd.DataFrame) -> pd.Series:
    by_class = np.mean(draws["passed_wrongly"].tolist(), 0)
    shares = draws[["error", "reviewed"]].mean()
    return pd.Series({**shares, "passed_wrongly": by_class.mean(), "of the worst class": by_class.max()})


def main(sets: list[Path], workdir: Path, draws: int) -> None:
    rows = []
    for seed, source, per_class in itertools.product(range(draws), sets, (10, 40)):
        task = workdir / "tasks" / f"{source.name}-{per_class}-{seed}"
        write_task(source, task, per_class, seed, "even")
        for rule, scores in kept(workdir / f"{task.name}.json", measure, task, workdir / task.name).items():
            rows.append({"rule": rule, "set": source.name, "labels": per_class, **scores})
    table = pd.DataFrame(rows).groupby(["set", "labels", "rule"]).apply(summarise, include_groups=False)
    print(table.round(3).to_string())
    print(table.groupby("rule").mean().round(3).to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path, nargs="+")
    parser.add_argument("--workdir", type=Path, required=True)
    parser.add_argument("--draws", type=int, default=5)
    main(**vars(parser.parse_args()))
