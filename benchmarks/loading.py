"""The time and the memory of loading folders of 20,000 to 200,000 JPEGs, and of one pass over their pixels.

python benchmarks/loading.py [COUNT ...]

Each folder is loaded from its class folders, then again from the cache, and then with a table that names every file
by a path from another machine. Times are of the processor, for each file. Memory is the peak beyond the imports'.
"""

import argparse
import concurrent.futures
import io
import multiprocessing
import resource
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from PIL import Image


def write(scratch: Path, count: int) -> None:
    contents = []
    for coarse in np.random.default_rng(0).integers(256, size=(100, 6, 6, 3), dtype=np.uint8):
        Image.fromarray(coarse).resize((96, 96)).save(content := io.BytesIO(), "JPEG")
        contents.append(content.getvalue())
    with (scratch / "labels.csv").open("w") as table:
        table.write("file,label\n")
        for index in range(count):
            # The same hundred names recur in many folders, which is the hard case for a table.
            path = f"{'ab'[index % 2] if index < 300 else 'unlabelled'}/{index // 100}-{index % 2}/{index % 100}.jpg"
            (file := scratch / "images" / path).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(contents[index % 100] + str(index).encode())
            table.write(f"/old/disk/{path},{'ab'[index % 2]}\n")


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(scratch: Path, count: int) -> str:
    from ivvae_tf import data
    from ivvae_tf.data.images import storage

    warnings.simplefilter("ignore", data.DataWarning)
    imported, cells = peak_megabytes(), [f"{count:,}"]
    for labels in ([], [], [scratch / "labels.csv"]):
        start = time.process_time()
        splits = data.load(scratch / "images", labels=labels, cache_dir=scratch / "cache").splits.values()
        seconds = time.process_time() - start
        pixels = sum(chunk.nbytes for split in splits for chunk in storage.chunks(split.images))
        del splits
        cells.append(f"{1000 * seconds / count:.2f} ms, {peak_megabytes() - imported:.0f} MB")
    return f"| {' | '.join(cells)} | {pixels / 2**20:,.0f} MB |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", nargs="*", type=int, default=[20_000, 200_000])
    counts = parser.parse_args().counts
    print("| Files | First load | From the cache | With a table | Pixels on disk |\n|---|---|---|---|---|", flush=True)
    for count in counts:
        # A process of its own gives each size its own peak.
        with (
            tempfile.TemporaryDirectory() as scratch,
            concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
        ):
            write(Path(scratch), count)
            print(process.submit(measure, Path(scratch), count).result(), flush=True)


if __name__ == "__main__":
    main()
