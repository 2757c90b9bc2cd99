"""Compares int8 features with float32 ones, by the linear probe that a run starts from.

python benchmarks/precision.py tasks/* --test=300 --unlabelled=150

Each task holds train/CLASS, train/unlabelled and test/CLASS, as those of photos.py do. The limits only save time.
"export" is the error of the int8 run's classifier on float32 features, which is what its exports compute.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from ivvae_tf.data.split_names import TEST, TRAIN
from ivvae_tf.data.table import ImageTable
from ivvae_tf.features.extractor import FeatureExtractor
from ivvae_tf.probe.probe import Probe
from ivvae_tf.runs import preparation
from ivvae_tf.runs.planning import plan_run
from ivvae_tf.runs.request import Request


def prepare(task: Path, **flags: object) -> tuple[ImageTable, FeatureExtractor]:
    """The table and the backbone of a default run."""
    request = Request.from_arguments(task, **flags)
    plan = plan_run(request, None)
    config, table = preparation.resolve_run(request, plan)
    return table, preparation.load_extractor(request, plan, config, table)


def subsample(table: ImageTable, test: int | None, unlabelled: int | None) -> ImageTable:
    """Every labelled training image, and so many of the others."""
    order = np.random.default_rng(0).permutation(len(table))
    is_train = table.split[order] == TRAIN
    is_labelled = table.is_labelled[order]
    rows = [order[is_train & is_labelled], order[is_train & ~is_labelled][:unlabelled]]
    rows.append(order[table.split[order] == TEST][:test])
    return table.take(np.sort(np.concatenate(rows)))


def classify(probe: Probe, extractor: FeatureExtractor, images: ImageTable) -> np.ndarray:
    features = extractor.replace(fusion=probe.fusion).embed(images.originals)
    return probe.classifiers[0].logits(features).argmax(1)


def percent_wrong(probe: Probe, extractor: FeatureExtractor, images: ImageTable) -> float:
    return 100 * float(np.mean(classify(probe, extractor, images) != images.labels[:, 0]))


def compare(task: Path, test: int | None, unlabelled: int | None) -> dict[str, object]:
    table, extractor = prepare(task, backbone="dinov2_small")
    int8 = extractor.with_precision("int8")
    float32 = extractor.with_precision("float32")
    sample = subsample(table, test, unlabelled)
    tested = sample.in_split(TEST)

    probe = Probe.fit(int8(sample.originals), sample)
    agrees = classify(probe, int8, tested) == classify(probe, float32, tested)
    row = {
        "task": task.name,
        "int8": percent_wrong(probe, int8, tested),
        "export": percent_wrong(probe, float32, tested),
        "float32": percent_wrong(Probe.fit(float32(sample.originals), sample), float32, tested),
        "agreement": 100 * agrees.mean(),
    }
    print(row, file=sys.stderr, flush=True)
    return row


def main(tasks: list[Path], test: int | None, unlabelled: int | None) -> None:
    table = pd.DataFrame([compare(task, test, unlabelled) for task in tasks]).set_index("task")
    table.loc["mean"] = table.mean()
    print(table.round(2).to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", type=Path, nargs="+")
    parser.add_argument("--test", type=int, help="test images a task; by default all")
    parser.add_argument("--unlabelled", type=int, help="unlabelled images a task; by default all")
    main(**vars(parser.parse_args()))
