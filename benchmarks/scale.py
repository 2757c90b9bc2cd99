"""Measures the time and the peak memory of a whole run, and of `predict`, on many files.

python benchmarks/scale.py --workdir=runs/scale 10000 100000

The backbone has three random blocks on 16 patches, for speed, and the width of DINOv2-small. All views are used.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import safetensors.numpy
from PIL import Image

WIDTH, HIDDEN, PATCH, GRID, DEPTH, CLASSES = 384, 96, 8, 4, 3, 10
VIEWS = "{last_layer=1, middle_layers=1, texture=1, layout=1, edges=1}"


def write_backbone(folder: Path) -> None:
    generator = np.random.default_rng(0)
    shapes = {"embeddings.patch_embeddings.projection": (WIDTH, 3, PATCH, PATCH), "layernorm": (WIDTH,)}
    tensors = {"embeddings.cls_token": np.zeros((1, 1, WIDTH))}
    tensors["embeddings.position_embeddings"] = generator.normal(size=(1, 1 + GRID**2, WIDTH))
    for block in (f"encoder.layer.{number}" for number in range(DEPTH)):
        names = ("attention.query", "attention.key", "attention.value", "output.dense")
        shapes |= {f"{block}.attention.{name}": (WIDTH, WIDTH) for name in names}
        shapes |= {f"{block}.mlp.fc1": (HIDDEN, WIDTH), f"{block}.mlp.fc2": (WIDTH, HIDDEN)}
        shapes |= {f"{block}.norm{half}": (WIDTH,) for half in (1, 2)}
        tensors |= {f"{block}.layer_scale{half}.lambda1": np.ones(WIDTH) for half in (1, 2)}
    for name, shape in shapes.items():
        weight = generator.normal(0, np.prod(shape[1:]) ** -0.5, shape) if shape[1:] else np.ones(shape)
        tensors |= {f"{name}.weight": weight, f"{name}.bias": np.zeros(shape[0])}
    folder.mkdir(parents=True, exist_ok=True)
    safetensors.numpy.save_file({name: np.float32(own) for name, own in tensors.items()}, folder / "model.safetensors")
    config = {"model_type": "dinov2", "hidden_size": WIDTH, "mlp_ratio": HIDDEN / WIDTH, "num_attention_heads": 6}
    config |= {"num_hidden_layers": DEPTH, "patch_size": PATCH, "image_size": PATCH * GRID}
    (folder / "config.json").write_text(json.dumps(config))


def write_files(folder: Path, count: int) -> None:
    """JPEGs of 96×96 pixels: a class's pattern under one of the image's own. The first 300 have a label."""
    generator = np.random.default_rng(0)
    patterns = generator.integers(100, size=(CLASSES, 8, 8, 3))
    for row in range(count):
        (place := folder / (f"class_{row % CLASSES}" if row < 300 else "unlabelled")).mkdir(parents=True, exist_ok=True)
        pixels = patterns[row % CLASSES] + generator.integers(155, size=(8, 8, 3))
        Image.fromarray(np.uint8(pixels)).resize((96, 96)).save(place / f"{row}.jpg")


def measured(command: str, *flags: str) -> str:
    start = time.monotonic()
    process = subprocess.Popen([sys.executable, "-m", f"ivvae_tf.{command}", *flags], stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed.")
    processor = usage.ru_utime + usage.ru_stime
    return (
        f"{command} {time.monotonic() - start:.0f} s ({processor:.0f} processor s), {usage.ru_maxrss / 2**20:.2f} GiB"
    )


def main(counts: list[int], workdir: Path) -> None:
    write_backbone(backbone := workdir / "backbone")
    for count in counts:
        home = workdir / str(count)
        write_files(files := home / "files", count)
        run, settings = f"--workdir={home}/run", (f"--backbone={backbone}", f"--set=model.views={VIEWS}")
        settings += ("--set=model.decoder=components",)
        print(f"{count:,} files:", measured("train", f"--dataset={files}", run, f"--cache_dir={home}/cache", *settings))
        print(f"{count:,} files:", measured("predict", run, f"--images={files}", f"--output={home}/p.csv"), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", type=int, nargs="+")
    parser.add_argument("--workdir", type=Path, required=True)
    main(**vars(parser.parse_args()))
