"""Measures what fine-tuning gains over the linear probe, for docs/results.md.

python benchmarks/finetuning.py tasks/* --workdir=runs/finetuning --torch_python=env/bin/python

A task holds train/CLASS/, train/unlabelled/ and test/CLASS/. If it also has masks/NAME.png for its test photos, give
that folder as --masks to score the saliency maps. The same command resumes.
"""

import argparse
import json
import subprocess
import time
from pathlib import Path

import numpy as np
import pandas as pd
from photos import kept
from PIL import Image
from sklearn.metrics import roc_auc_score

import ivvae_tf

VARIANTS = {
    "auto": {"training.finetune": "auto"},
    "convnet": {"training.finetune": "convnet"},
    "head": {"training.finetune": "head"},
    "tail": {"training.finetune": "tail"},
    "all": {"training.finetune": "all"},
    "head_without_pseudo_labels": {"training.finetune": "head", "training.finetune_unlabelled_weight": 0},
    "head_without_kl_terms": {"training.finetune": "head", "objective": "finetuning:no_penalty"},
}


def no_penalty(terms: ivvae_tf.objectives.KLTerms, step: object) -> object:
    """The KL terms are the only ones of the VAE whose gradients reach the class."""
    return 0 * terms[0]


def score(task: Path, workdir: Path, variant: str) -> dict[str, object]:
    start, core_start = time.monotonic(), time.process_time()
    run = ivvae_tf.run(task, workdir=workdir, backbone="dinov2_small", classifier_only=True, settings=VARIANTS[variant])
    row = {"seconds": time.monotonic() - start, "core_seconds": time.process_time() - core_start}
    row |= {name: run.metrics["test"][name] for name in ("start_error", "error", "balanced_error")}
    row["confidence"] = pd.read_csv(workdir / "test_predictions.csv")["confidence"].mean()
    trials = run.metrics["finetuning"]["trials"]
    return row | {"kept": "+".join(trial["depth"] for trial in trials if trial["kept"])}


def saliency_auroc(workdir: Path, task: Path, masks: Path) -> dict[str, object]:
    """By class, the mean over the test photos of how well the map for their class ranks the masked pixels."""
    run = ivvae_tf.Run.open(workdir)
    rows = []
    for file in sorted(task.glob("test/*/*")):
        for mask_file in masks.rglob(f"{file.stem}.png"):
            (saliency,) = run.evidence(file, file.parent.name)
            mask = np.asarray(Image.open(mask_file).convert("L").resize(saliency.shape[::-1])) > 127
            if 0 < mask.mean() < 1:
                rows.append({"class": file.parent.name, "auroc": roc_auc_score(mask.ravel(), saliency.ravel())})
    table = pd.DataFrame(rows)
    return table.groupby("class")["auroc"].mean().to_dict() | {"all": table["auroc"].mean()}


def torch_score(torch_python: str, task: Path, core_seconds: float) -> dict[str, object]:
    script = Path(__file__).with_name("torch_finetune.py")
    return json.loads(subprocess.check_output([torch_python, script, task, str(core_seconds)]))


def main(tasks: list[Path], workdir: Path, variants: list[str], torch_python: str | None, masks: Path | None) -> None:
    workdir.mkdir(parents=True, exist_ok=True)
    rows = []
    for task in tasks:
        for variant in variants:
            own = workdir / f"{task.name}-{variant}"
            row = {"task": task.name, "variant": variant} | kept(own.with_suffix(".json"), score, task, own, variant)
            if torch_python:
                row |= kept(own.with_suffix(".torch.json"), torch_score, torch_python, task, row["core_seconds"])
            if masks:
                print(task.name, kept(own.with_suffix(".saliency.json"), saliency_auroc, own, task, masks))
            rows.append(row)
    print(pd.DataFrame(rows).round(3).to_string(index=False))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", type=Path, nargs="+")
    parser.add_argument("--workdir", type=Path, required=True)
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=["auto"])
    parser.add_argument("--torch_python", help="a Python with torch and transformers, for the baseline")
    parser.add_argument("--masks", type=Path)
    main(**vars(parser.parse_args()))
