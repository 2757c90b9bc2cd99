"""Times everything that a user waits for, through the command and through Python, on a small and a large input.

python benchmarks/waits.py photos/flowers --workdir=runs/waits

The set holds train/CLASS/*.jpg and test/CLASS/*.jpg. The large input has ten times as many photos. A command's time
includes its start. Python's is that of the call alone, in a process that has used the package before. Photos to predict
are always new to the cache. `train` computes its features through the command, and then finds them cached from Python.
"""

import argparse
import functools
import json
import logging
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from feature_speed import processor, unseen_copies  # isort: skip  # It sets the commands' threads.

import numpy as np
import pandas as pd
import tensorflow as tf
from PIL import Image

import ivvae_tf

LABELS_A_CLASS = 10
# A default run takes ten times as many steps, whatever the number of photos.
IMAGES_IN_300_STEPS = 12_000
# A progress message that starts so ends that stage.
STAGES = {
    "Device": "start and read",
    "Views": "features and probe",
    "Scoring": "about 300 steps",
    "Exporting": "scores and report",
}

Timings = Iterator[tuple[str, str, float]]


def write_folder(source: Path, folder: Path, count: int) -> None:
    files = np.random.default_rng(0).permutation(sorted(source.glob("train/*/*.jpg")))[:count]
    for file in files:
        class_folder = folder / file.parent.name
        place = class_folder if len(list(class_folder.glob("*"))) < LABELS_A_CLASS else folder / "unlabelled"
        place.mkdir(parents=True, exist_ok=True)
        unseen_copies([file], place)


def seconds(call: Callable[..., object], *arguments: object, **keywords: object) -> float:
    start = time.perf_counter()
    call(*arguments, **keywords)
    return time.perf_counter() - start


def start_command(name: str, *flags: str) -> subprocess.Popen[str]:
    words = [sys.executable, "-m", f"ivvae_tf.{name}", *flags]
    return subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def command_seconds(name: str, *flags: str) -> float:
    start = time.perf_counter()
    process = start_command(name, *flags)
    output, _ = process.communicate()
    if process.returncode:
        sys.exit(output)
    return time.perf_counter() - start


def stage_seconds(start: float, messages: Iterable[tuple[float, str]]) -> dict[str, float]:
    ends = {}
    for moment, message in messages:
        ends |= {stage: moment for first_word, stage in STAGES.items() if message.startswith(first_word)}
    ends["export"] = time.perf_counter()
    return dict(zip(ends, np.diff([start, *ends.values()]), strict=True))


class Benchmark:
    """Each `time_` method yields the feature, the interface and the seconds."""

    def __init__(self, source: Path, home: Path, count: int) -> None:
        self.home = home
        self.count = count
        self.epochs = max(round(IMAGES_IN_300_STEPS / count), 1)
        self.photos = home / "photos"
        self.new_files = sorted(source.glob("test/*/*.jpg"))
        self.on_run = f"--workdir={home / 'run'}"
        if not self.photos.exists():
            write_folder(source, self.photos, count)

    @functools.cached_property
    def run(self) -> ivvae_tf.Run:
        run = ivvae_tf.Run.open(self.home / "run")
        run.predict(self.new_photos(1))
        return run

    def new_photos(self, count: int) -> Path:
        folder = self.fresh("new")
        folder.mkdir()
        unseen_copies(np.resize(np.array(self.new_files), count), folder)
        return folder

    def fresh(self, name: str) -> Path:
        return self.home / f"{time.time_ns()}-{name}"

    def time_train(self) -> Timings:
        start = time.perf_counter()
        process = start_command("train", f"--dataset={self.photos}", self.on_run, f"--epochs={self.epochs}")
        messages = [(time.perf_counter(), line) for line in process.stdout]
        if process.wait():
            sys.exit("".join(line for _, line in messages))
        for stage, duration in stage_seconds(start, messages).items():
            yield f"train: {stage}", "command", duration

        messages = []
        listener = logging.Handler()
        listener.emit = lambda record: messages.append((time.perf_counter(), record.getMessage()))
        logging.getLogger("ivvae_tf").addHandler(listener)
        start = time.perf_counter()
        ivvae_tf.run(self.photos, workdir=self.fresh("run"), epochs=self.epochs)
        logging.getLogger("ivvae_tf").removeHandler(listener)
        for stage, duration in stage_seconds(start, messages).items():
            yield f"train: {stage}", "Python", duration

    def time_classifier_only(self) -> Timings:
        feature = "train --classifier_only"
        flags = (f"--dataset={self.photos}", f"--workdir={self.fresh('run')}", "--classifier_only")
        yield feature, "command", command_seconds("train", *flags)
        yield feature, "Python", seconds(ivvae_tf.run, self.photos, workdir=self.fresh("run"), classifier_only=True)

    def time_predict(self) -> Timings:
        for feature, count in (("predict one photo", 1), ("predict as many photos", self.count)):
            flags = (f"--images={self.new_photos(count)}", f"--output={self.fresh('table.csv')}")
            yield feature, "command", command_seconds("predict", self.on_run, *flags)
            yield feature, "Python", seconds(self.run.predict, self.new_photos(count))
        yield "embed as many photos", "Python", seconds(self.run.embed, self.new_photos(self.count))

    def time_audit(self) -> Timings:
        yield "audit", "Python", seconds(self.run.audit)
        flags = (f"--images={self.photos}", f"--output={self.fresh('next.csv')}", "--suggest=50")
        yield "suggest 50", "command", command_seconds("predict", self.on_run, *flags)
        yield "suggest 50", "Python", seconds(self.run.suggest, 50)

    def time_page(self) -> Timings:
        start = time.perf_counter()
        process = start_command("label", f"--dataset={self.photos}", f"--labels={self.fresh('labels.csv')}")
        address = next(line for line in process.stdout if line.startswith("Open ")).split()[1]

        def ask(path: str, answer: object = None) -> dict:
            body = None if answer is None else json.dumps(answer).encode()
            request = urllib.request.Request(
                address.replace("/?", f"/{path}?"), body, {"Content-Type": "application/json"}
            )
            return json.load(urllib.request.urlopen(request))

        try:
            image = ask("views/label")["images"][0]
            yield "labelling page: start", "command", time.perf_counter() - start
            refits = []
            for _ in range(10):
                start = time.perf_counter()
                ask("label", {"images": [image["id"]], "name": image["guess"]})
                image = ask("views/label")["images"][0]
                refits.append(time.perf_counter() - start)
            yield "labelling page: refit", "command", np.median(refits)
        finally:
            process.terminate()

    def time_drawing(self) -> Timings:
        count = max(self.count // 200, 1)
        # The new photos are of the first class.
        target = self.run.model.class_names[-1]
        feature = "redraw one photo in 200"
        flags = (f"--images={self.new_photos(count)}", f"--output={self.fresh('redrawn')}", f"--classes={target}")
        yield feature, "command", command_seconds("generate", self.on_run, "--redraw", *flags)
        yield feature, "Python", seconds(self.run.redraw, self.new_photos(count), target)
        feature = "evidence for one photo in 200"
        flags = (f"--images={self.new_photos(count)}", f"--output={self.fresh('evidence.png')}", "--figure=evidence")
        yield feature, "command", command_seconds("generate", self.on_run, *flags)
        yield feature, "Python", seconds(self.run.evidence, self.new_photos(count))

    def time_export(self) -> Timings:
        for file_format, name in (("tf_saved_model", "served"), ("onnx", "model.onnx"), ("litert", "model.tflite")):
            flags = (f"--format={file_format}", f"--output={self.fresh(name)}")
            yield f"export {file_format}", "command", command_seconds("export", self.on_run, *flags)
            yield f"export {file_format}", "Python", seconds(self.run.export, self.fresh(name), file_format)

    def time_signatures(self) -> Timings:
        count = max(self.count // 200, 1)
        files = self.new_files[:count]
        inputs = {
            "images": np.stack([Image.open(file).convert("RGB").resize((320, 240)) for file in files]),
            "image_bytes": [file.read_bytes() for file in files],
            "class_id": np.zeros(count, np.int32),
            "seed": np.zeros(count, np.int32),
            "style": np.zeros((count, self.run.model.latents.style_size), np.float32),
        }
        saved = tf.saved_model.load(self.home / "run/serving/1")
        for name, signature in saved.signatures.items():
            request = {key: tf.constant(inputs[key]) for key in signature.structured_input_signature[1]}
            median = np.median([seconds(signature, **request) for _ in range(11)])
            yield f"served {name}, one photo in 200", "Python", median


def main(source: Path, workdir: Path, small: int, only: list[str] | None) -> None:
    parts = only or [name.removeprefix("time_") for name in vars(Benchmark) if name.startswith("time_")]
    rows = []
    for count in (small, 10 * small):
        benchmark = Benchmark(source, workdir / str(count), count)
        for part in parts:
            for feature, interface, duration in getattr(benchmark, f"time_{part}")():
                rows.append({"feature": feature, "interface": interface, "photos": count, "seconds": duration})
                print(rows[-1], file=sys.stderr, flush=True)
    table = pd.DataFrame(rows).pivot_table("seconds", "feature", ["interface", "photos"], sort=False)
    print(f"Seconds on {processor()}:")
    print(table.to_string(float_format="{:.3g}".format, na_rep=""))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("--workdir", type=Path, required=True, help="a new folder, or with --only an earlier one")
    parser.add_argument("--small", type=int, default=200, help="photos in the small input")
    parser.add_argument("--only", nargs="+", help="some parts, such as predict and export")
    main(**vars(parser.parse_args()))
