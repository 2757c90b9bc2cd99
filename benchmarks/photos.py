"""Measures the error on sets of photos with a few labels a class and default settings, for docs/results.md.

python benchmarks/photos.py photos/* --workdir=runs/photos --torch_python=env/bin/python

Each set holds train/CLASS/*.jpg and test/CLASS/*.jpg. Every task is scored as a run starts, with no training step. The
first `--trained` draws with 10 labels a class also get a whole run. The same command resumes.
"""

import argparse
import itertools
import json
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from precision import percent_wrong, prepare
from sklearn.decomposition import PCA
from sklearn.metrics import roc_auc_score

import ivvae_tf
from ivvae_tf.data.split_names import TEST
from ivvae_tf.probe.probe import Probe

STRANGERS = 50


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


def pca_psnr(dataset: ivvae_tf.data.Dataset, components: int) -> float:
    train, test = (
        np.float32(split.images).reshape(len(split.images), -1) / 255 for split in (dataset.train, dataset.test)
    )
    pca = PCA(components, random_state=0).fit(train)
    return -10 * np.log10(np.mean(np.square(pca.inverse_transform(pca.transform(test)).clip(0, 1) - test)))


def novelty_auroc(run: ivvae_tf.Run, strangers: object) -> float:
    own, other = pd.read_csv(run.workdir / "test_predictions.csv")["novelty"], run.predict(strangers)["novelty"]
    return roc_auc_score([0] * len(own) + [1] * len(other), [*own, *other])


def some_of(files: Iterator[Path]) -> list[Path]:
    return list(np.random.default_rng(0).permutation(np.array(sorted(files)))[:STRANGERS])


def score_start(task: Path, each_view: bool) -> dict[str, object]:
    table, extractor = prepare(task)
    features = extractor(table.originals)
    test = table.in_split(TEST)
    probe = Probe.fit(features, table)
    row = {"no_steps": percent_wrong(probe, extractor, test) / 100, "views": dict(probe.fusion.view_shares)}
    for name in extractor.views if each_view else ():
        row[name] = percent_wrong(Probe.fit(features, table, {name: 1.0}), extractor, test) / 100
    return row


def score_run(task: Path, others: list[Path], workdir: Path) -> dict[str, object]:
    start = time.monotonic()
    run = ivvae_tf.run(task, workdir=workdir / task.name)
    row = {"seconds": time.monotonic() - start}
    row |= {name: run.metrics["test"][name] for name in ("error", "start_error", "leakage", "leakage_chance", "psnr")}
    row["pca_psnr"] = pca_psnr(ivvae_tf.data.load(task), run.model.latents.style_size)
    strangers = some_of(file for other in others for file in other.glob("test/*/*.jpg"))
    return row | ({"novelty_auroc": novelty_auroc(run, strangers)} if strangers else {})


def kept(file: Path, measure: Callable[..., dict[str, object]], *arguments: object) -> dict[str, object]:
    if not file.exists():
        file.write_text(json.dumps(measure(*arguments), default=float))
    return json.loads(file.read_text())


def main(sets: list[Path], workdir: Path, torch_python: str | None, draws: int, trained: int) -> None:
    cases = [("even", per_class, seed) for seed in range(draws) for per_class in (10, 2)]
    rows, runs = [], []
    for (kind, per_class, seed), source in itertools.product([*cases, ("uneven", 10, 0), ("uneven", 2, 0)], sets):
        write_task(
            source, task := workdir / "tasks" / f"{source.name}-{kind}-{per_class}-{seed}", per_class, seed, kind
        )
        is_main, file = (kind, per_class) == ("even", 10), workdir / f"{task.name}.json"
        rows.append({"task": task, "set": source.name, "kind": kind, "labels": per_class, "seed": seed})
        rows[-1] |= kept(file, score_start, task, is_main and not seed)
        if is_main and seed < trained:
            others = [other for other in sets if other != source]
            runs.append({"set": source.name} | kept(file.with_suffix(".run.json"), score_run, task, others, workdir))
    table = pd.DataFrame(rows).drop(columns="views")
    print(table.dropna().set_index("set").drop(columns=["task", "kind", "labels", "seed"]).round(3).to_string())
    table = table[["task", "set", "kind", "labels", "no_steps"]]
    if torch_python:
        probe = [torch_python, Path(__file__).with_name("torch_features.py"), "probe", workdir / "probe_features.npz"]
        table = table.assign(probe=json.loads(subprocess.check_output([*probe, *table["task"]])))
    means = table.drop(columns="task").groupby(["kind", "labels", "set"]).mean()
    if torch_python:
        means["ratio"] = means["no_steps"] / means["probe"]
        print(means["ratio"].groupby(["kind", "labels"]).mean().round(3).to_string())
    print(means.round(3).to_string())
    if runs:
        print(pd.DataFrame(runs).groupby("set").mean().round(3).to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path, nargs="+")
    parser.add_argument("--workdir", type=Path, required=True)
    parser.add_argument("--torch_python", help="a Python with torch and transformers, for the probe")
    parser.add_argument("--trained", type=int, default=1)
    parser.add_argument("--draws", type=int, default=3)
    main(**vars(parser.parse_args()))
