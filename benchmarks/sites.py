"""Measures what a column of sites is worth, with 10 labels a class, for docs/results.md.

python benchmarks/sites.py photos/pacs --shifted photos/leaves --workdir=runs/sites --torch_python=env/bin/python

A set holds train/CLASS/*.jpg and test/CLASS/*.jpg, and each file's name starts with its site and an underscore. A
`--shifted` set has no sites, and gets four: as it is, with a colour cast, blurred, and strongly compressed. Every task
is scored as a run starts, since the steps leave the classifier as it is.
"""

import argparse
import itertools
import json
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
from ivvae_tf.linear import coverage
from ivvae_tf.linear.learner import Learner
from ivvae_tf.linear.sites import SiteEffects
from photos import error_at_start, kept
from PIL import Image, ImageFilter

from ivvae_tf import metrics
from ivvae_tf.runs import planning
from ivvae_tf.runs.request import Request

CASES = ("one_site", "confounded", "any", "uneven", "random")
# Each site's filter and JPEG quality. Its labelled site is the one that is called photo.
SHIFTS = {
    "photo": (lambda image: image, 95),
    "cast": (lambda image: image.convert("RGB", (0.9, 0.3, 0, 20, 0, 0.6, 0, 10, 0.2, 0.2, 0.8, 30)), 95),
    "blurred": (lambda image: image.filter(ImageFilter.GaussianBlur(max(image.size) / 120)), 95),
    "compressed": (lambda image: image, 12),
}
SHIFTED_PHOTOS = {"train": 800, "test": 240}


def write_shifted(source: Path, target: Path) -> Path:
    for split, count in SHIFTED_PHOTOS.items():
        files = np.random.default_rng(0).permutation(np.array(sorted(source.glob(f"{split}/*/*.jpg"))))[:count]
        for file, (site, (change, quality)) in zip(files, itertools.cycle(SHIFTS.items()), strict=False):
            (folder := target / split / file.parent.name).mkdir(parents=True, exist_ok=True)
            change(Image.open(file).convert("RGB")).save(folder / f"{site}_{file.name}", quality=quality)
    return target


def write_task(source: Path, task: Path, case: str, seed: int) -> Path:
    """Links the photos into a folder with a few labels, and returns the table of their sites.

    In the "uneven" case each site keeps its own random shares of the classes, from all to none, in both splits.
    """
    generator, files = np.random.default_rng(seed), sorted(source.glob("*/*/*.jpg"))
    table = pd.DataFrame(
        [(file, *file.parts[-3:-1], file.name.partition("_")[0]) for file in files],
        columns=["source", "split", "label", "site"],
    ).sample(frac=1, random_state=seed)
    (classes, names), (sites, places) = (pd.factorize(table[column], sort=True) for column in ("label", "site"))
    may_label = {"one_site": table["site"] == "photo", "confounded": sites == classes % len(places)}.get(case, True)
    table["may_label"] = may_label & (table["split"] == "train")
    if case == "uneven":
        shares = [generator.permutation([*np.geomspace(1, 0.1, len(names) - 1), 0]) for _ in places]
        table = table[generator.random(len(table)) < np.array(shares)[sites, classes]]
    if case == "random":
        table["site"] = generator.integers(len(places), size=len(table))
    is_labelled = (table["split"] == "test") | (
        table["may_label"] & (table.groupby("label")["may_label"].cumsum() <= 10)
    )
    stems = table["label"] + "-" + table["source"].map(lambda file: file.name)
    table["file"] = table["split"] + "/" + table["label"].where(is_labelled, "unlabelled") + "/" + stems
    for file, original in zip(table["file"], table["source"], strict=True):
        (task / file).parent.mkdir(parents=True, exist_ok=True)
        if not (task / file).exists():
            (task / file).symlink_to(original.resolve())
    table[["file", "site"]].to_csv(task.with_suffix(".csv"), index=False)
    return task.with_suffix(".csv")


def of_task(task: Path, sites: Path) -> dict[str, object]:
    experiment = planning.with_views(planning.experiment(Request.from_arguments(task, sites, site_column="site")))
    train, test = map(experiment.images_of, ("train", "test"))
    labels, truth = experiment.training_labels(), experiment.dataset.test.labels
    effects = SiteEffects.of(train.features, train.sites, len(experiment.dataset.site_names), labels)
    learnt = Learner(effects.removed(train.features, train.sites)).fit(labels[:, 0], labels.max() + 1)
    row = {
        name: metrics.error(truth, learnt.logits(effects.removed(test.features, given)).argmax(1))
        for name, given in {"with_sites": test.sites, "withheld": np.full(len(test), -1)}.items()
    }
    same_size = {"model.backbone_size": experiment.backbone.size[0]}
    plain = planning.with_views(planning.experiment(Request.from_arguments(task, settings=same_size)))
    far = coverage.far(Learner(plain.images_of("train").features), plain.training_labels()[:, 0])
    return row | {"without": error_at_start(plain), "warned_without": far.any()}


def main(sets: list[Path], shifted: list[Path], workdir: Path, torch_python: str | None, draws: int) -> None:
    sources, rows = sets + [write_shifted(source, workdir / f"shifted-{source.name}") for source in shifted], []
    for source, case, seed in itertools.product(sources, CASES, range(draws)):
        sites = write_task(source, task := workdir / "tasks" / f"{source.name}-{case}-{seed}", case, seed)
        rows.append(
            {"task": task, "set": source.name, "case": case} | kept(workdir / f"{task.name}.json", of_task, task, sites)
        )
    table = pd.DataFrame(rows)
    if torch_python:
        probe = [torch_python, Path(__file__).with_name("torch_features.py"), "probe", workdir / "probe_features.npz"]
        table["probe"] = json.loads(subprocess.check_output([*probe, *table["task"]]))
    print((100 * table.drop(columns="task").groupby(["set", "case"], sort=False).mean()).round(1).to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path, nargs="*")
    parser.add_argument("--shifted", type=Path, nargs="*", default=[])
    parser.add_argument("--workdir", type=Path, required=True)
    parser.add_argument("--torch_python", help="a Python with torch and transformers, for the probe")
    parser.add_argument("--draws", type=int, default=3)
    main(**vars(parser.parse_args()))
