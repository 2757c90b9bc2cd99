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

import bare_runs
import numpy as np
import pandas as pd
from photos import kept
from PIL import Image, ImageFilter

from ivvae_tf import metrics
from ivvae_tf.config.schema import Config
from ivvae_tf.data.split_names import TEST
from ivvae_tf.data.table import ImageTable
from ivvae_tf.features.extractor import FeatureExtractor
from ivvae_tf.probe.probe import Probe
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


def fit_probe(config: Config, table: ImageTable) -> Probe:
    extractor = FeatureExtractor.load(config.model.backbone, config.model.backbone_size)
    return Probe.fit(extractor(table.originals), table)


def probe_error(probe: Probe, table: ImageTable, withhold_sites: bool = False) -> float:
    """On the test split."""
    rows = table.rows_of_split(TEST)
    features = probe.table_features[rows]
    if probe.domain_correction is not None:
        sites = np.full(len(features), -1) if withhold_sites else table.site_ids[rows]
        features = probe.domain_correction.apply(features, sites)
    return metrics.error(table.labels[rows, 0], probe.classifiers[0].logits(features).argmax(1))


def score_task(task: Path, sites: Path) -> dict[str, object]:
    config, table = bare_runs.prepare(Request.from_arguments(task, sites, site_column="site"))
    probe = fit_probe(config, table)
    same_size = {"model.backbone_size": config.model.backbone_size}
    plain_config, plain_table = bare_runs.prepare(Request.from_arguments(task, settings=same_size))
    plain_probe = fit_probe(plain_config, plain_table)
    return {
        "with_sites": probe_error(probe, table),
        "withheld": probe_error(probe, table, withhold_sites=True),
        "without": probe_error(plain_probe, plain_table),
        "warned_without": plain_probe.far_from_labels.any(),
    }


def main(sets: list[Path], shifted: list[Path], workdir: Path, torch_python: str | None, draws: int) -> None:
    sources, rows = sets + [write_shifted(source, workdir / f"shifted-{source.name}") for source in shifted], []
    for source, case, seed in itertools.product(sources, CASES, range(draws)):
        sites = write_task(source, task := workdir / "tasks" / f"{source.name}-{case}-{seed}", case, seed)
        rows.append(
            {"task": task, "set": source.name, "case": case}
            | kept(workdir / f"{task.name}.json", score_task, task, sites)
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
