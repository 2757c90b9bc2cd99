"""Times `predict` on new photos, decoding included, in turns with the bare network in PyTorch and OpenVINO.

python benchmarks/feature_speed.py --workdir=runs/photos --images=photos/trash/test --torch_python=torch-env/bin/python

The peers see DINOv2-small's usual 224 pixels, each at its best batch size. `predict` keeps no cache.
"""

import argparse
import json
import platform
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from ivvae_tf.shell import startup

startup.tune_environment()

import numpy as np  # noqa: E402
import tensorflow as tf  # noqa: E402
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


def matmul_rate(side: int = 2048) -> float:
    """The best of a few large products, in floating-point operations a second."""
    matrix, seconds = tf.random.normal((side, side)), []
    for _ in range(8):
        start = time.perf_counter()
        tf.matmul(matrix, matrix).numpy()
        seconds.append(time.perf_counter() - start)
    return 2 * side**3 / min(seconds)


def processor() -> str:
    info = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    fields = dict(re.findall(r"(?m)^(model name|cpu family|model)\s*: (.*)", info))
    return ", ".join(f"{name} {value}" for name, value in fields.items()) or platform.processor()


def main(workdir: Path, images: Path, torch_python: str, count: int, rounds: int) -> None:
    run, small = ivvae_tf.Run.open(workdir), image_files.find(images)[:count]

    def ours(files: Sequence[Path]) -> float:
        start = time.perf_counter()
        run.predict(files)
        return 1000 * (time.perf_counter() - start) / len(files)

    command = [torch_python, str(Path(__file__).with_name("torch_features.py")), "time"]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process,
        tempfile.TemporaryDirectory() as scratch,
    ):

        def peers() -> dict[str, float]:
            print(file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        large = as_from_a_camera(small[:8], Path(scratch)) * (len(small) // 8)
        megabytes = statistics.mean(file.stat().st_size for file in large) / 1e6
        peers(), ours(small[:8])
        turns = [{"predict": ours(small), "12 megapixels": ours(large), **peers()} for _ in range(rounds)]
    times = {name: statistics.median(turn[name] for turn in turns) for name in turns[0]}
    ratios = [min(turn["PyTorch"], turn["OpenVINO"]) / turn["predict"] for turn in turns]
    network, rate = run.model.backbone.network, matmul_rate()
    a_token = 4 * network.width**2 + 2 * network.width * network.hidden + 2 * network.length * network.width
    share = 2 * network.depth * network.length * a_token / (times["predict"] / 1000) / rate
    print(f"{processor()}; views {run.metrics['views']}; large files of {megabytes:.1f} MB")
    print("Milliseconds a photo:", {name: round(value, 1) for name, value in times.items()})
    print(f"{statistics.median(ratios):.2f} times the faster peer's speed ({min(ratios):.2f} to {max(ratios):.2f}).")
    print(f"The network's products take {share:.0%} of the time at the processor's {rate / 1e9:.0f} GFLOP/s.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", type=Path, required=True, help="a run on a DINOv2")
    parser.add_argument("--images", type=Path, required=True)
    parser.add_argument("--torch_python", required=True, help="a Python with torch, transformers and openvino")
    parser.add_argument("--count", type=int, default=64, help="photos a turn")
    parser.add_argument("--rounds", type=int, default=3)
    main(**vars(parser.parse_args()))
