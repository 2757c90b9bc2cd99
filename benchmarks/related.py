"""Prints the figures of docs/results.md: the planted duplicates that are found, and how a set's own images are grouped.

python benchmarks/related.py photos/trash photos/tiles mnist_sample
python benchmarks/related.py photos/flowers --scale 2000 10000 100000

A set is a folder of image files whose folders are their classes, or the bundled `mnist_sample`. Names of the magnetic
tiles tell which photos show one tile, so that set also gets a line on them. `--scale` gives the processor time and the
memory for that many images made from the set.
"""

import argparse
import io
import random
import re
import time
import tracemalloc
from importlib import resources
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageEnhance, ImageOps
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier

from ivvae_tf.data.images import image_files
from ivvae_tf.data.images.decoding import THUMBNAIL_SHAPE
from ivvae_tf.data.related.duplicates import find_duplicates
from ivvae_tf.data.related.groups import find_related

CHANGES = ("brightened", "turned", "mirrored", "resized")
KINDS = ("re-saved", *CHANGES, "mixed", "siblings")
EACH = 100
TILE_NAME = re.compile(r"exp(\d)_num_(\d+)")
COLUMNS = ["Set", "Images", "Duplicates found", "Worst kind", "Found or related", "Own duplicates", "Grouped"]
COLUMNS += ["Groups", "Largest"]


class ImageSet(NamedTuple):
    images: list[Image.Image]
    thumbnails: np.ndarray
    names: list[str]
    labels: np.ndarray


def saved(image: Image.Image, quality: int) -> Image.Image:
    image.save(content := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(content)


def changed(image: Image.Image, change: str, draw: random.Random) -> Image.Image:
    if change == "brightened":
        return ImageEnhance.Brightness(image).enhance(draw.choice([draw.uniform(0.75, 0.9), draw.uniform(1.1, 1.3)]))
    if change == "turned":
        method = draw.choice([Image.Resampling.NEAREST, Image.Resampling.BILINEAR])
        corners = draw.choice(["black", "white"]) if image.mode == "RGB" else "black"
        return image.rotate(draw.choice([-1, 1]) * draw.uniform(2, 10), method, fillcolor=corners)
    if change == "resized":
        is_small = min(image.size) < 48
        factor = draw.choice([draw.uniform(0.7, 0.9), draw.uniform(1.2, 2)]) if is_small else draw.uniform(0.5, 0.9)
        method = draw.choice([Image.Resampling.BILINEAR, Image.Resampling.BICUBIC, Image.Resampling.LANCZOS])
        return image.resize((round(factor * image.width), round(factor * image.height)), method)
    return ImageOps.mirror(image)


def planted(image: Image.Image, kind: str, draw: random.Random) -> list[Image.Image]:
    """An image and its copy, or for "siblings" three copies without it."""
    if kind == "re-saved":
        return [image, saved(image, draw.randint(50, 90))]
    if kind == "siblings":
        return [saved(changed(image, change, draw), draw.randint(75, 95)) for change in CHANGES[:3]]
    copy = image
    for change in sorted(draw.sample(CHANGES, draw.randint(2, 3)), key=CHANGES.index) if kind == "mixed" else [kind]:
        copy = changed(copy, change, draw)
    return [image, saved(copy, draw.randint(75, 95))]


def read(source: Path) -> ImageSet:
    if source.name == "mnist_sample":
        with resources.files("ivvae_tf.data.sources").joinpath("mnist_sample.npz").open("rb") as file:
            arrays = dict(np.load(file))
        digits = arrays["train_images"]
        names = [f"train[{row}]" for row in range(len(digits))]
        labels = arrays["train_labels"].astype(int)
        return ImageSet([Image.fromarray(digit) for digit in digits], digits[..., None], names, labels[:, None])
    names = [name for name in image_files.listed(source) if not name.startswith("masks/")]
    images = [Image.fromarray(image_files.read(source / name)) for name in names]
    thumbnails = np.stack([image_files.resized(image, THUMBNAIL_SHAPE) for image in images])
    _, labels = np.unique([Path(name).parent.name for name in names], return_inverse=True)
    return ImageSet(images, thumbnails, names, labels[:, None])


def group_by_pictures(thumbnails: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The duplicates and the related groups of images that have no names and no labels."""
    duplicates = find_duplicates(thumbnails)
    count = len(thumbnails)
    return duplicates, find_related(thumbnails, duplicates, [""] * count, np.full((count, 1), -1)).groups


def measure_planted(own: ImageSet) -> list[str]:
    draw = random.Random(1)
    chosen = draw.sample(range(len(own.images)), min(EACH, len(own.images) // len(KINDS)) * len(KINDS))
    families = [planted(own.images[row], KINDS[place % len(KINDS)], draw) for place, row in enumerate(chosen)]
    members = [image_files.resized(image, own.thumbnails.shape[1:]) for family in families for image in family]
    duplicates, groups = group_by_pictures(np.concatenate([members, np.delete(own.thumbnails, chosen, axis=0)]))
    ends = np.cumsum([len(family) for family in families])

    def share_whole(numbers: np.ndarray) -> np.ndarray:
        is_whole = [len(set(family)) == 1 for family in np.split(numbers, ends)[:-1]]
        return np.reshape(is_whole, (-1, len(KINDS))).mean(0)

    found = share_whole(duplicates)
    return [f"{found.mean():.1%}", f"{KINDS[found.argmin()]}, {found.min():.0%}", f"{share_whole(groups).mean():.1%}"]


def share_grouped(groups: np.ndarray) -> float:
    return np.mean(np.bincount(groups)[groups] > 1)


def report(source: Path) -> None:
    own = read(source)
    duplicates = find_duplicates(own.thumbnails)
    groups = find_related(own.thumbnails, duplicates, own.names, own.labels).groups
    cells = [f"`{source.name}`", f"{len(groups):,}", *measure_planted(own), f"{share_grouped(duplicates):.1%}"]
    cells += [f"{share_grouped(groups):.1%}", f"{groups.max() + 1:,}", str(np.bincount(groups).max())]
    print(f"| {' | '.join(cells)} |", flush=True)
    if all(TILE_NAME.search(name) for name in own.names):
        report_tiles(own, groups)


def find_tiles(own: ImageSet) -> tuple[np.ndarray, np.ndarray]:
    """Each photo's tile, and its run of numbers no more than 300 apart, which is sure to hold whole tiles.

    A tile's exposures have one class and rising numbers. Tiles that were shot in turn can still be confused.
    """
    exposures, numbers = np.array([TILE_NAME.search(name).groups() for name in own.names], int).T
    order = np.lexsort([numbers, own.labels[:, 0]])
    starts_tile = (np.abs(np.diff(numbers[order])) > 300) | (np.diff(exposures[order]) <= 0)
    tiles = np.zeros(len(order), int)
    tiles[order[1:]] = np.cumsum(starts_tile)
    ascending = np.sort(numbers)
    run_starts = ascending[1:][np.diff(ascending) > 300]
    return tiles, np.searchsorted(run_starts, numbers, side="right")


def report_tiles(own: ImageSet, groups: np.ndarray) -> None:
    """The errors are of the nearest neighbour in pixels, which gains much from a leak."""
    tiles, runs = find_tiles(own)
    is_split = (np.equal.outer(tiles, tiles) & np.not_equal.outer(groups, groups)).any(1)
    print(f"{is_split.mean():.1%} of the photos have another exposure of their tile outside their group.")
    grey = own.thumbnails.mean(-1).reshape(len(tiles), -1)
    grey -= grey.mean(1, keepdims=True)
    grey /= np.linalg.norm(grey, axis=1, keepdims=True)
    classes = own.labels[:, 0]
    for name, column in {"photo": np.arange(len(tiles)), "group": groups, "run of numbers": runs}.items():
        errors = []
        for seed in range(5):
            folds = GroupKFold(5, shuffle=True, random_state=seed)
            predicted = cross_val_predict(KNeighborsClassifier(1), grey, classes, groups=column, cv=folds)
            errors.append(np.mean(predicted != classes))
        print(f"Cross-validated error by {name}: {np.mean(errors):.1%}")


def report_cost(thumbnails: np.ndarray, count: int) -> None:
    """For mosaics of nine images each. A tenth are mirrored copies, and a tenth are shifted by one pixel."""
    generator = np.random.default_rng(0)
    mosaics = np.empty((count, *THUMBNAIL_SHAPE), np.uint8)
    for top, left in 16 * np.indices((3, 3)).reshape(2, -1).T:
        rows = generator.integers(len(thumbnails), size=count)
        mosaics[:, top : top + 16, left : left + 16] = thumbnails[rows, 16:32, 16:32]
    originals, mirrored, shifted = np.arange(3 * (count // 10)).reshape(3, -1)
    mosaics[mirrored] = mosaics[originals, :, ::-1]
    mosaics[shifted] = np.roll(mosaics[originals], 1, axis=2)
    started = time.process_time()
    duplicates, groups = group_by_pictures(mosaics)
    seconds = time.process_time() - started
    tracemalloc.start()
    group_by_pictures(mosaics)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    found = np.mean(duplicates[originals] == duplicates[mirrored])
    related = np.mean(groups[originals] == groups[shifted])
    print(
        f"{count:,} images: {seconds:.1f} s, {peak / 1e6:.0f} MB; {found:.1%} of the mirrored are duplicates, "
        f"{related:.1%} of the shifted are related, and the largest group has {np.bincount(groups).max()}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", type=Path, nargs="+")
    parser.add_argument("--scale", type=int, nargs="+")
    arguments = parser.parse_args()
    if arguments.scale:
        thumbnails = read(arguments.sets[0]).thumbnails
        for count in arguments.scale:
            report_cost(thumbnails, count)
        return
    print(f"| {' | '.join(COLUMNS)} |")
    for source in arguments.sets:
        report(source)


if __name__ == "__main__":
    main()
