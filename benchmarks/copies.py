"""Plants copies in sets of images, and prints the figures of docs/copies.md: how many are grouped, and how many others.

python benchmarks/copies.py photos/trash/train photos/trash/test mnist/t10k-images-idx3-ubyte.gz [--sheets=FOLDER]
python benchmarks/copies.py photos/flowers/train --scale 25000 100000

A set is a folder of image files, or an IDX file, whose digits stay arrays. `--sheets` draws the groups of the sets' own
images, to be looked at. `--scale` gives the processor time and the memory for that many images made from the set.
"""

import argparse
import gzip
import io
import random
import time
import tracemalloc
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from ivvae_tf.data.images import copies, image_files
from ivvae_tf.data.images.decoding import THUMBNAIL_SHAPE

CHANGES = ("brightened", "turned", "mirrored", "resized")
KINDS = ("re-saved", *CHANGES, "mixed", "siblings")
EACH = 100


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


def read(source: Path) -> tuple[list[Image.Image], tuple[int, ...]]:
    """The images, and the shape at which they are compared."""
    if source.is_dir():
        return [Image.fromarray(image_files.read(path)) for path in image_files.find(source)], THUMBNAIL_SHAPE
    digits = np.frombuffer(gzip.decompress(source.read_bytes()), np.uint8, offset=16).reshape(-1, 28, 28)
    return [Image.fromarray(digit) for digit in digits], (28, 28, 1)


def row(source: Path, sheets: Path | None) -> str:
    images, shape = read(source)
    own = np.stack([image_files.resized(image, shape) for image in images])
    sizes = np.bincount(own_groups := copies.groups(own))
    if sheets and sizes.max() > 1:
        draw_groups(own, own_groups, sheets / f"{source.parent.name}-{source.name}.png")
    draw = random.Random(1)
    chosen = draw.sample(range(len(images)), min(EACH, len(images) // len(KINDS)) * len(KINDS))
    families = [planted(images[index], KINDS[place % len(KINDS)], draw) for place, index in enumerate(chosen)]
    members = np.stack([image_files.resized(image, shape) for family in families for image in family])
    groups = copies.groups(np.concatenate([members, np.delete(own, chosen, axis=0)]))
    ends = np.cumsum([len(family) for family in families])
    whole = np.array([len(set(part)) == 1 for part in np.split(groups, ends)[:-1]]).reshape(-1, len(KINDS))
    cells = [f"{len(images):,}", f"**{whole.mean():.1%}**", *(f"{share:.0%}" for share in whole.mean(0))]
    cells += [f"**{np.mean(sizes[own_groups] > 1):.2%}**", str(sizes.max())]
    return f"| {source.parent.name}/{source.name} | {' | '.join(cells)} |"


def draw_groups(images: np.ndarray, groups: np.ndarray, path: Path) -> None:
    """The first two images of each group, eight groups to a line."""
    pairs = [np.hstack(images[groups == group][:2]) for group in np.flatnonzero(np.bincount(groups) > 1)[:64]]
    sheet = Image.new("RGB", (8 * 200, -(-len(pairs) // 8) * 104), "white")
    for place, pair in enumerate(pairs):
        sheet.paste(Image.fromarray(pair.squeeze()).resize((192, 96)), (place % 8 * 200, place // 8 * 104))
    path.parent.mkdir(parents=True, exist_ok=True)
    sheet.save(path)


def cost(source: Path, count: int) -> str:
    """For blends of two images each. A twentieth of them are one image, and a tenth are mirrored copies."""
    images, shape = read(source)
    halves = np.stack([image_files.resized(image, shape) for image in images]) // 2
    one, other = np.random.default_rng(0).integers(len(halves), size=(2, count))
    blends, tenth = halves[one] + halves[other, ::-1], count // 10
    blends[:tenth], blends[-tenth // 2 :] = blends[tenth : 2 * tenth, :, ::-1], blends[-1]
    started = time.process_time()
    groups = copies.groups(blends)
    seconds = time.process_time() - started
    tracemalloc.start()
    copies.groups(blends)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    found = np.mean(groups[:tenth] == groups[tenth : 2 * tenth])
    return f"{count:,} images: {seconds:.0f} s, {peak / 1e6:.0f} MB, {found:.1%} of the mirrored copies grouped"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", type=Path, nargs="+")
    parser.add_argument("--sheets", type=Path)
    parser.add_argument("--scale", type=int, nargs="+")
    arguments = parser.parse_args()
    if not arguments.scale:
        print(f"| Set | Images | Copies grouped | {' | '.join(KINDS)} | Own images grouped | Largest group |")
    for source in arguments.sets:
        for count in arguments.scale or [0]:
            print(cost(source, count) if count else row(source, arguments.sheets), flush=True)
