"""Times `predict` on new photos, decoding included, in turns with the bare network in PyTorch and OpenVINO.

python benchmarks/feature_speed.py --workdir=runs/photos --images=photos/trash/test --torch_python=torch-env/bin/python

The peers see DINOv2-small's usual 224 pixels, each at its best batch size. Every turn gets copies of the photos that
the cache has not seen.
"""

import argparse
import json
import platform
import re
import statistics
import subprocess
import tempfile
import time
import uuid
from collections.abc import Sequence
from pathlib import Path

from ivvae_tf.shell import startup

startup.tune_environment()

import numpy as np  # noqa: E402
from PIL import Image  # noqa: E402

import ivvae_tf  # noqa: E402
from ivvae_tf.data.images import image_files  # noqa: E402


def as_from_a_camera(files: Sequence[Path], folder: Path) -> list[Path]:
    """The photos at 12 megapixels, with a sensor's noise, which is what makes such files large and slow."""
    noise = np.random.default_rng(0).integers(-5, 6, (3000, 4000, 1), np.int16)
    for number, file in enumerate(files):
        large = np.asarray(Image.open(file).convert("RGB").resize((4000, 3000))) + noise
        Image.fromarray(large.clip(0, 255).astype(np.uint8)).save(folder / f"{number}.jpg", quality=90)
    return sorted(folder.iterdir())


def unseen_copies(files: Sequence[Path], folder: Path) -> list[Path]:
    """The same pixels under new digests. A decoder ignores what follows the image."""
    copies = []
    for file in files:
        name = uuid.uuid4()
        copy = folder / f"{name}{file.suffix}"
        copy.write_bytes(file.read_bytes() + name.bytes)
        copies.append(copy)
    return copies


def processor() -> str:
    info = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    fields = dict(re.findall(r"(?m)^(model name|cpu family|model)\s*: (.*)", info))
    return ", ".join(f"{name} {value}" for name, value in fields.items()) or platform.processor()


def milliseconds(run: ivvae_tf.Run, files: Sequence[Path]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        copies = unseen_copies(files, Path(folder))
        start = time.perf_counter()
        run.predict(copies)
        return 1000 * (time.perf_counter() - start) / len(files)


def main(workdirs: list[Path], images: Path, torch_python: str, count: int, rounds: int) -> None:
    small = image_files.find(images)[:count]
    command = [torch_python, str(Path(__file__).with_name("torch_features.py")), "time"]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process,
        tempfile.TemporaryDirectory() as scratch,
    ):

        def peers() -> dict[str, float]:
            print(file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        large = as_from_a_camera(small[:8], Path(scratch)) * 8
        megabytes = statistics.mean(file.stat().st_size for file in large) / 1e6
        runs = {}
        for workdir in workdirs:
            run = ivvae_tf.Run.open(workdir)
            run.model.extractor = run.model.extractor.replace(cache_dir=Path(scratch, "cache"))
            runs[f"{workdir.name} in {run.model.extractor.precision}"] = run
            milliseconds(run, small[:8])
        peers()

        turns = []
        for _ in range(rounds):
            turn = peers()
            for name, run in runs.items():
                turn[name] = milliseconds(run, small)
                turn[f"{name}, 12 megapixels"] = milliseconds(run, large)
            turns.append(turn)

    print(f"{processor()}; large files of {megabytes:.1f} MB. Milliseconds a photo:")
    for name in turns[0]:
        print(f"  {name}: {statistics.median(turn[name] for turn in turns):.1f}")
    for name in runs:
        ratios = [f"{min(turn['PyTorch'], turn['OpenVINO']) / turn[name]:.2f}" for turn in turns]
        print(f"Turn by turn, {name} had {', '.join(ratios)} times the faster peer's speed.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--workdir",
        dest="workdirs",
        type=Path,
        action="append",
        required=True,
        help="runs on a DINOv2",
    )
    parser.add_argument("--images", type=Path, required=True)
    parser.add_argument("--torch_python", required=True, help="a Python with torch, transformers and openvino")
    parser.add_argument("--count", type=int, default=384, help="photos a turn")
    parser.add_argument("--rounds", type=int, default=3)
    main(**vars(parser.parse_args()))
