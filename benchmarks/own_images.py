"""Writes Fashion-MNIST as a user's folders of JPEGs, trains on each without a backbone, and scores `predict`.

python benchmarks/own_images.py --workdir=runs/own_images [--cases even unbalanced colour small suggest]

even: 12,000 images, 2% labelled. unbalanced: five classes cut to a tenth. colour: tinted, on coloured
grounds, in mixed sizes. small: 1,000 images, 200 labelled. suggest: `even` with 100 more labels, chosen
by `predict --suggest` or at random. "Unlabelled" is the error on the files that had no label.
"""

import argparse
import csv
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

from ivvae_tf import data
from ivvae_tf.core import files

SUGGESTED = 100


def command(name: str, *flags: str) -> None:
    subprocess.run([sys.executable, "-m", f"ivvae_tf.{name}", *flags], check=True, stdout=subprocess.DEVNULL)


def read_rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def coloured(image: np.ndarray, generator: np.random.Generator) -> Image.Image:
    ground, ink = generator.uniform(150, 240, 3), generator.uniform(0, 130, 3)
    pixels = ground + (ink - ground) * np.sqrt(image / 255) + generator.normal(0, 4, (28, 28, 3))
    width = int(generator.integers(36, 60))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).resize((width, width * 4 // 3))


def write_case(case: str, folder: Path, fashion: data.Dataset) -> dict[str, str]:
    """Writes the images, and returns the true class of each, in random order."""
    generator, split, truth = np.random.default_rng(0), fashion.train, {}
    folder.mkdir(parents=True, exist_ok=True)
    for row in range(1000 if case == "small" else 22_000 if case == "unbalanced" else 12_000):
        image, label = split.images[row], split.labels[row]
        if case != "unbalanced" or label % 2 or generator.random() < 0.1:
            picture = coloured(image, generator) if case == "colour" else Image.fromarray(image[..., 0])
            picture.save(folder / f"{row:05}.jpg", quality=92)
            truth[f"{row:05}.jpg"] = fashion.value_names["class"][label]
    return truth


def train(workdir: Path, folder: Path, truth: dict[str, str], labelled: list[str], *flags: str) -> None:
    table = workdir.with_suffix(".csv")
    files.write_csv(table, [{"file": name, "label": truth[name]} for name in labelled])
    start = time.monotonic()
    command("train", f"--dataset={folder}", f"--labels={table}", f"--workdir={workdir}", "--backbone=none", *flags)
    seconds, scores = time.monotonic() - start, json.loads((workdir / "metrics.json").read_text())["test"]
    rows = [row for row in read_rows(workdir / "predictions.csv") if row["path"] not in labelled]
    line = (
        f"{workdir.name}: {len(truth):,} images, {len(labelled)} labels, {seconds:.0f} s; "
        f"unlabelled {np.mean([row['class'] != truth[row['path']] for row in rows]):.1%} "
        f"at a mean confidence of {np.mean([float(row['confidence']) for row in rows]):.1%}"
    )
    if "labels_only_error" in scores:
        line += "; held out {:.1%} ({:.0%} to {:.0%})".format(scores["error"], *scores["error_interval"])
        line += f", labels only {scores['labels_only_error']:.1%}"
    print(line, flush=True)


def main(workdir: Path, cases: list[str]) -> None:
    fashion = data.load("fashion_mnist")
    for case in cases:
        source = "even" if case == "suggest" else case
        folder = workdir / f"{source}_images"
        truth = write_case(source, folder, fashion)
        names, count = list(truth), 200 if case == "small" else len(truth) // 50
        if case != "suggest":
            train(workdir / case, folder, truth, names[:count])
            continue
        table = workdir / "suggestions.csv"
        command(
            "predict", f"--workdir={workdir}/even", f"--images={folder}", f"--output={table}", f"--suggest={SUGGESTED}"
        )
        suggested = [row["path"] for row in read_rows(table)]
        for name, more in {"suggested": suggested, "random": names[count : count + SUGGESTED]}.items():
            train(workdir / name, folder, truth, names[:count] + more, "--set=evaluation.labels_only=false")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", type=Path, required=True)
    parser.add_argument("--cases", nargs="+", default=["even", "unbalanced", "colour", "small", "suggest"])
    main(**vars(parser.parse_args()))
