"""Measures the error on sets of photos with a few labels a class and default settings, for docs/results.md.

python benchmarks/photos.py photos/* --workdir=runs/photos --torch_python=env/bin/python

Each set holds train/CLASS/*.jpg and test/CLASS/*.jpg. Every task is scored by the linear probe that a run starts from.
A task with no label gets the names of its classes. The same command resumes.
"""

import argparse
import itertools
import json
import subprocess
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from precision import prepare
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from ivvae_tf.data.split_names import TEST
from ivvae_tf.data.table import ImageTable
from ivvae_tf.features.extractor import FeatureExtractor
from ivvae_tf.probe.probe import Probe
from ivvae_tf.runs.results.backbone_scores import name_diagnostics


def write_task(source: Path, task: Path, per_class: int, seed: int, kind: str) -> None:
    """Links a set's photos into a folder where only `per_class` training photos of each class have a label.

    In an "uneven" task the classes shrink in turn to a tenth of the largest, in both splits.
    """
    generator, names = np.random.default_rng(seed), sorted(folder.name for folder in source.glob("train/*"))
    shares = dict.fromkeys(names, 1.0)
    if kind == "uneven":
        sizes = {name: len(list(source.glob(f"train/{name}/*"))) for name in names}
        wanted = max(sizes.values()) * np.geomspace(1, 0.1, len(names))
        by_size = sorted(names, key=lambda name: -sizes[name])
        shares = {name: min(count / sizes[name], 1.0) for name, count in zip(by_size, wanted, strict=True)}
    for split, (name, share) in itertools.product(("train", "test"), sorted(shares.items())):
        files = sorted(source.glob(f"{split}/{name}/*.jpg"))
        for place, row in enumerate(generator.permutation(len(files))[: round(share * len(files))]):
            folder = task / split / (name if split == "test" or place < per_class else "unlabelled")
            folder.mkdir(parents=True, exist_ok=True)
            if not (link := folder / f"{name}-{files[row].name}").exists():
                link.symlink_to(files[row].resolve())


def error_on_test(probe: Probe, table: ImageTable) -> float:
    is_tested = table.is_test & table.is_labelled
    predicted = probe.classifiers[0].logits(probe.table_features[is_tested]).argmax(1)
    return float(np.mean(predicted != table.labels[is_tested, 0]))


def siglip_probe_error(table: ImageTable, extractor: FeatureExtractor) -> float:
    """Of a logistic regression on SigLIP's features alone."""
    labelled = table.take(np.flatnonzero(table.training_labels[:, 0] >= 0))
    test = table.take(np.flatnonzero(table.is_test & table.is_labelled))
    features = extractor(labelled.originals)
    columns = features.columns[extractor.class_embeddings.part]
    scaler = StandardScaler().fit(features.to_array()[:, columns])
    regression = LogisticRegression(max_iter=1000)
    regression.fit(scaler.transform(features.to_array()[:, columns]), labelled.labels[:, 0])
    return 1 - regression.score(scaler.transform(extractor(test.originals).to_array()[:, columns]), test.labels[:, 0])


def score_with_labels(task: Path) -> dict[str, object]:
    table, extractor = prepare(task)
    if extractor is None:
        return {"backbones": 0}
    error = error_on_test(Probe.fit(extractor(table.originals), table), table)
    row = {"backbones": len(extractor.backbones), "default": error, "dinov2_small": error}
    if len(extractor.backbones) > 1:
        first = extractor.first_backbone_only()
        row["dinov2_small"] = error_on_test(Probe.fit(first(table.originals), table), table)
        row["siglip_probe"] = siglip_probe_error(table, extractor)
    return row


def score_with_names(task: Path) -> dict[str, object]:
    table, extractor = prepare(task, class_names=[folder.name for folder in task.glob("test/*")])
    probe = Probe.fit(extractor(table.originals), table)
    extractor = extractor.replace(fusion=probe.fusion)
    (names,) = name_diagnostics(extractor, table.replace(features=probe.table_features), probe)
    confidence = probe.classifiers[0].probs(probe.table_features[table.rows_of_split(TEST)]).max(1).mean()
    row = {"default": error_on_test(probe, table), "confidence": confidence, "siglip_names": names["error"]}
    return row | {name: names[name] for name in ("agreement", "lead", "informative")}


def kept(file: Path, measure: Callable[..., dict[str, object]], *arguments: object) -> dict[str, object]:
    if not file.exists():
        file.write_text(json.dumps(measure(*arguments), default=float))
    return json.loads(file.read_text())


def main(sets: list[Path], workdir: Path, torch_python: str | None, draws: int, labels: list[int]) -> None:
    cases = []
    for per_class in labels:
        cases += [("even", per_class, seed) for seed in range(draws if per_class else 1)]
        cases.append(("uneven", per_class, 0))
    rows = []
    for source, (kind, per_class, seed) in itertools.product(sets, cases):
        task = workdir / "tasks" / f"{source.name}-{kind}-{per_class}-{seed}"
        write_task(source, task, per_class, seed, kind)
        scores = kept(workdir / f"{task.name}.json", score_with_labels if per_class else score_with_names, task)
        rows.append({"task": task, "set": source.name, "kind": kind, "labels": per_class} | scores)

    table = pd.DataFrame(rows)
    if torch_python:
        has_labels = table["labels"] > 0
        probe = [torch_python, Path(__file__).with_name("torch_features.py"), "probe", workdir / "probe_features.npz"]
        table.loc[has_labels, "probe"] = json.loads(subprocess.check_output([*probe, *table["task"][has_labels]]))
    means = table.drop(columns="task").groupby(["kind", "labels", "set"]).mean()
    if torch_python:
        means["ratio"] = means["default"] / means["probe"]
        print(means["ratio"].groupby(["kind", "labels"]).mean().round(3).to_string())
    print(means.round(3).to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path, nargs="+")
    parser.add_argument("--workdir", type=Path, required=True)
    parser.add_argument("--torch_python", help="a Python with torch and transformers, for the probe")
    parser.add_argument("--labels", type=int, nargs="+", default=[10, 2, 0], help="a class")
    parser.add_argument("--draws", type=int, default=3)
    main(**vars(parser.parse_args()))
