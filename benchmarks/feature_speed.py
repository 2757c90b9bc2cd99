"""Times the default backbone, resizing included, in turns with PyTorch's DINOv2-small at its usual 224 pixels.

python benchmarks/feature_speed.py --torch_python=torch-env/bin/python
"""

import argparse
import statistics
import subprocess
import time
from pathlib import Path

import numpy as np

from ivvae_tf import backbones
from ivvae_tf.shell import startup


def main(torch_python: str, images: int, rounds: int) -> None:
    startup.tune_environment()
    backbone = backbones.load(backbones.DEFAULT)
    photos = list(np.random.default_rng(0).integers(0, 256, (images, 192, 256, 3), np.uint8))

    def ours(count: int) -> float:
        start = time.perf_counter()
        backbone.features(photos[:count])
        return 1000 * (time.perf_counter() - start) / count

    command = [torch_python, str(Path(__file__).with_name("torch_features.py")), "time"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def torch(count: int) -> float:
            print(count, file=process.stdin, flush=True)
            return float(process.stdout.readline())

        torch(1), ours(1)
        turns = [(ours(images), torch(images)) for _ in range(rounds)]
    own, theirs = map(statistics.median, zip(*turns, strict=True))
    ratios = [other / mine for mine, other in turns]
    print(f"Milliseconds an image: {own:.0f} here at {backbone.size[0]} pixels, and {theirs:.0f} in PyTorch at 224.")
    print(f"{statistics.median(ratios):.2f} times as fast (from {min(ratios):.2f} to {max(ratios):.2f}).")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torch_python", required=True, help="a Python with torch and transformers")
    parser.add_argument("--images", type=int, default=32, help="images a turn, and PyTorch's batch size")
    parser.add_argument("--rounds", type=int, default=5)
    main(**vars(parser.parse_args()))
