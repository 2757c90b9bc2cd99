"""Measures the decoder's drawings, `Run.redraw` and `Run.evidence` on sets of photos, for docs/results.md.

python benchmarks/drawing.py photos/objects photos/trash --workdir=runs/drawing --torch_python=env/bin/python

Each set holds train/CLASS/*.jpg and test/CLASS/*.jpg, and gets a default run with 10 labels a class. Random test photos
are then each asked to be a random other class. The sheets in the workdir show the first of them: look at those too.
"""

import argparse
import dataclasses
import json
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from photos import kept, write_task
from PIL import Image
from scipy import ndimage

import ivvae_tf

DRAWN, REDRAWN, EXPLAINED, SHOWN = 200, 36, 24, 12


@dataclasses.dataclass(frozen=True)
class Trial:
    """A `run` on a `source` set, with the test `files` and the class that each is `asked` to be."""

    run: ivvae_tf.Run
    source: Path
    files: list[Path]
    asked: list[str]
    torch_python: str

    def seen(self, kind: str, *groups: tuple[Sequence[Path], Sequence[str]]) -> list[float]:
        """For each group of files and classes, the share of them in which the judge sees that class."""
        script, cache = Path(__file__).with_name("torch_judge.py"), self.file(f"{kind}-judge.npy")
        paths = json.dumps([str(file) for files, _ in groups for file in files])
        said = subprocess.check_output([self.torch_python, script, self.source, kind, cache], input=paths, text=True)
        answers = iter(json.loads(said))
        return [float(np.mean([next(answers) == name for name in names])) for _, names in groups]

    def saved(self, kind: str, pictures: Sequence[Image.Image]) -> list[Path]:
        paths = [self.file(kind) / f"{number}.png" for number in range(len(pictures))]
        self.file(kind).mkdir(exist_ok=True)
        for picture, path in zip(pictures, paths, strict=True):
            picture.save(path)
        return paths

    def sheet(self, name: str, *rows: Sequence[Path]) -> None:
        tiles = [np.hstack([pixels(file, 128) for file in row[:SHOWN]]) for row in rows]
        Image.fromarray(np.uint8(255 * np.vstack(tiles))).save(self.file(f"{name}.png"))

    def file(self, name: str) -> Path:
        return self.run.workdir.with_name(f"{self.source.name}-{name}")


def pixels(file: Path, side: int) -> np.ndarray:
    return np.float32(Image.open(file).convert("RGB").resize((side, side), Image.Resampling.BICUBIC)) / 255


def psnr(firsts: Sequence[Path], seconds: Sequence[Path]) -> float:
    errors = [np.mean((pixels(a, 64) - pixels(b, 64)) ** 2) for a, b in zip(firsts, seconds, strict=True)]
    return float(np.mean(-10 * np.log10(np.array(errors) + 1e-4)))


def detail(file: Path) -> float:
    return float(np.abs(ndimage.laplace(pixels(file, 128).mean(2))).mean())


def correlation(firsts: np.ndarray, seconds: np.ndarray) -> float:
    return float(np.mean([np.corrcoef(a.ravel(), b.ravel())[0, 1] for a, b in zip(firsts, seconds, strict=True)]))


def of_decoder(trial: Trial) -> dict[str, float]:
    files, generator = trial.files, np.random.default_rng(0)
    drawn = trial.run.model.reconstruct(files, trial.asked)
    paths = trial.saved("drawn", [Image.fromarray(np.uint8(np.round(255 * image)).squeeze()) for image in drawn])
    trial.sheet("decoder", files, paths)
    # Classes are asked for evenly, and a judge is weak on rare ones, so even real photos do not reach its accuracy.
    stand_ins = [generator.choice(sorted(trial.source.glob(f"test/{name}/*.jpg")) or files) for name in trial.asked]
    own = [file.parent.name for file in files]
    seen, real, best = trial.seen("soft", (paths, trial.asked), (files, own), (stand_ins, trial.asked))
    small = [np.array([pixels(file, 8) for file in some]) for some in (files, paths)]
    return {
        "decoder_seen": seen,
        "soft_real": real,
        "soft_real_as_asked": best,
        "ratio": seen / real,
        "follows": correlation(*small),
        "follows_in_grey": correlation(*(own.mean(3) for own in small)),
    }


def of_redraw(trial: Trial) -> dict[str, float]:
    files, asked, rows, seconds = trial.files[:REDRAWN], trial.asked[:REDRAWN], [], []
    for file, name in zip(files, asked, strict=True):
        start = time.monotonic()
        rows.append(trial.run.redraw(file, name))
        seconds.append(time.monotonic() - start)
    table = pd.concat(rows, ignore_index=True)
    paths = trial.saved("redrawn", table["image"])
    donors = [
        trial.run.data_folder / own[0] if own else file for own, file in zip(table["sources"], files, strict=True)
    ]
    trial.sheet("redraw", files, donors, trial.saved("masks", table["mask"]), paths)
    seen, real = trial.seen("sharp", (paths, asked), (files, [file.parent.name for file in files]))
    return {
        "redraw_seen": seen,
        "sharp_real": real,
        "psnr": psnr(paths, files),
        "above_donor": psnr(paths, files) - psnr(donors, files),
        "sharpness": np.median([detail(path) / detail(file) for path, file in zip(paths, files, strict=True)]),
        "changed": table["changed"].mean(),
        "redraw_seconds": np.median(seconds[1:]),
    }


def of_evidence(trial: Trial) -> dict[str, float]:
    falls = []
    for file in trial.files[:EXPLAINED]:
        photo, (evidence,) = np.asarray(Image.open(file).convert("RGB")), trial.run.evidence(file)
        blurred = ndimage.gaussian_filter(photo, [max(photo.shape) / 25] * 2 + [0])
        quarters = evidence >= np.quantile(evidence, 0.75), evidence <= np.quantile(evidence, 0.25)
        table = trial.run.predict(np.stack([photo, *(np.where(own[..., None], blurred, photo) for own in quarters)]))
        before, *after = table[f"p_{table['class'][0]}"]
        falls.append(before - np.array(after))
    return dict(zip(("fall_most", "fall_least"), np.mean(falls, 0), strict=True))


def of_run(task: Path, workdir: Path) -> dict[str, float]:
    start = time.monotonic()
    scores = ivvae_tf.run(task, workdir=workdir).metrics["test"]
    return {"run_seconds": time.monotonic() - start} | {
        name: scores[name] for name in ("error", "start_error", "swap", "swap_real", "leakage", "leakage_chance")
    }


def main(sets: list[Path], workdir: Path, torch_python: str, seed: int) -> None:
    rows = {}
    for source in sets:
        write_task(source, task := workdir / "tasks" / source.name, 10, seed, "even")
        rows[source.name] = kept(workdir / f"{source.name}-run.json", of_run, task, workdir / source.name)
        run, generator = ivvae_tf.Run.open(workdir / source.name), np.random.default_rng(seed)
        files = list(generator.permutation(np.array(sorted(source.glob("test/*/*.jpg"))))[:DRAWN])
        asked = [str(generator.choice([n for n in run.model.class_names if n != file.parent.name])) for file in files]
        trial = Trial(run, source, files, asked, torch_python)
        for measure in (of_decoder, of_redraw, of_evidence):
            rows[source.name] |= kept(trial.file(f"{measure.__name__}.json"), measure, trial)
    print(pd.DataFrame(rows).round(3).to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path, nargs="+")
    parser.add_argument("--workdir", type=Path, required=True)
    parser.add_argument("--torch_python", required=True, help="a Python with torch and transformers, for the judge")
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))
