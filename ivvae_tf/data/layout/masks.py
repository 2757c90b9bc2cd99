"""Finds segmentation masks among image files: pictures of a few flat levels, each of which belongs to a photo.

Files of one folder whose names differ only in what identifies them form a series, such as `maps/#-map.png`. A few
files of a series are read, and speak for the rest.
"""

import dataclasses
import functools
import itertools
import random
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from ivvae_tf.data.images import image_files, pixel_ranges, tiff

_FIRST_LOOK = 48
_PAIRS = 16
# The least flatness of a mask, from 0 to 1. Strong JPEG compression brings one down to about this.
_FLAT = 0.5
# A photo is this much less flat than its mask. Digits and sprites are all about as flat as one another.
_LESS_FLAT = 0.25
# A series whose first files are less flat than this is one of photos.
_SURELY_PHOTO = 0.4
_SIDE = 32
# A word in fewer names than this identifies a picture, as a number does.
_COMMON_WORD = 5
_MOST_NAMESAKES = 5000
# A long run of letters and digits, such as a hash, is one token. In `img12a`, the number stands alone.
_TOKEN = re.compile(r"(?=[a-f]*\d)(?=\d*[a-f])[a-f\d]{8,}(?![a-z])|\d+|[^\W\d_]+")

_Key = tuple[int | str, ...]


class _Look(NamedTuple):
    """What a file shows. `flatness` is from 0 to 1, and `pixels` are floats [32 * 32, channels]."""

    size: tuple[int, int]
    flatness: float
    contrast: float
    pixels: np.ndarray


@dataclasses.dataclass(eq=False)
class _Series:
    """Files of one folder with the same common `words` in their names, by what is left of each name."""

    folder: tuple[str, ...]
    words: frozenset[str]
    rows: dict[_Key, list[int]]

    @functools.cached_property
    def sample(self) -> list[_Key]:
        return _sample(list(self.rows), _PAIRS)

    def row_for(self, key: _Key) -> int | None:
        """The file of that name. A photo's several masks may be numbered after it."""
        rows = self.rows.get(key)
        if not rows and len(key) > 1:
            rows = self.rows.get(key[:-1])
        return rows[0] if rows else None


# The series that have a file of that name, by the name and by any folder above them.
_Namesakes = dict[tuple[tuple[str, ...], _Key], list[_Series]]
# A possible mask and its photo.
_Pair = tuple[_Look, _Look]


def among(folder: Path, paths: Sequence[str]) -> np.ndarray:
    """Which of the N files at `paths` within `folder` are masks of others, as bool [N]."""
    look = functools.lru_cache(4096)(lambda row: _look(folder / paths[row]))
    is_mask = np.zeros(len(paths), bool)
    is_blank = np.zeros(len(paths), bool)
    seen = [look(row).flatness for row in _first_look(paths)]
    if not seen or max(seen) < max(_FLAT + 0.1, min(seen) + _LESS_FLAT):
        return is_mask
    for series, photos in _matches(_group_into_series(paths), look):
        looks = [look(series.rows[key][0]) for key in series.sample]
        no_photo = all(one.flatness >= _LESS_FLAT for one in looks)
        found = is_mask if any(one.contrast for one in looks) else is_blank
        for key, rows in series.rows.items():
            is_sure = no_photo and photos.row_for(key) is not None
            found[rows] = [is_sure or look(row).flatness >= _FLAT for row in rows]
    # Empty pictures are masks only where there are others.
    return is_mask | (is_blank & is_mask.any())


def _matches(all_series: list[_Series], look: Callable[[int], _Look]) -> Iterator[tuple[_Series, _Series]]:
    """Each series of masks, with that of its photos."""
    namesakes: _Namesakes = defaultdict(list)
    for series in all_series:
        for depth, key in itertools.product(range(len(series.folder) + 1), series.rows):
            namesakes[series.folder[:depth], key].append(series)
    words_of_all = frozenset.intersection(*(series.words for series in all_series))
    undecided: dict[tuple, list[tuple[_Series, _Series]]] = defaultdict(list)
    for series in all_series:
        if _is_surely_photos(series, look):
            continue
        nearest = None
        for photos in _partners(series, namesakes):
            pairs = _pairs(series, photos, look)
            if not pairs:
                continue
            if _follow_the_photos(pairs) or _belong_together(series, photos, pairs, words_of_all):
                yield series, photos
                break
            nearest = nearest or photos
        else:
            if nearest:
                undecided[series.folder[-1:], nearest.folder[-1:]].append((series, nearest))
    # The few masks in each of many classes prove together what they cannot alone.
    for matches in undecided.values():
        pairs = []
        for series, photos in _sample(matches, _PAIRS):
            pairs += _pairs(series, photos, look)
        if _follow_the_photos(pairs):
            yield from matches


def _is_surely_photos(series: _Series, look: Callable[[int], _Look]) -> bool:
    """Most series are photos, which their first file shows. More files are read only if it does not."""
    for count in (1, 3, 7):
        flatness = [look(series.rows[key][0]).flatness for key in series.sample[:count]]
        if np.median(flatness) < _SURELY_PHOTO:
            return True
    return False


def _sample(items: Sequence, count: int) -> list:
    return random.Random(0).sample(items, min(count, len(items)))


def _first_look(paths: Sequence[str]) -> list[int]:
    """Some rows at random, and some that stand for a folder and a type, in case the masks are few."""
    sorts = {}
    for row, path in enumerate(paths):
        stem, _, suffix = path.rpartition(".")
        sorts[path.rpartition("/")[0], suffix, stem[-1:].isdigit()] = row
    return _sample(range(len(paths)), _FIRST_LOOK) + _sample(list(sorts.values()), 3 * _FIRST_LOOK)


def _group_into_series(paths: Sequence[str]) -> list[_Series]:
    names = []
    for path in paths:
        parent, _, name = path.rpartition("/")
        stem, dot, suffix = name.lower().rpartition(".")
        names.append((parent, suffix if dot else "", _TOKEN.findall(stem if dot else suffix)))
    counts = Counter(token for *_, tokens in names for token in tokens if token.isalpha())
    common = {word for word, count in counts.items() if count >= _COMMON_WORD}
    rows: dict[tuple[str, str, frozenset[str], int], dict[_Key, list[int]]] = defaultdict(dict)
    for row, (parent, suffix, tokens) in enumerate(names):
        key = tuple(int(token) if token.isdecimal() else token for token in tokens if token not in common)
        rows[parent, suffix, frozenset(common.intersection(tokens)), len(key)].setdefault(key, []).append(row)
    return [_Series(Path(parent).parts, words, _trimmed(own)) for (parent, _, words, _), own in rows.items()]


def _trimmed(rows: dict[_Key, list[int]]) -> dict[_Key, list[int]]:
    """Without a number that ends every name, as the 8 of `_8bit` does."""
    while len(rows) >= _COMMON_WORD and len({key[-1] for key in rows}) == 1:
        rows = {key[:-1]: own for key, own in rows.items()}
    return rows


def _partners(series: _Series, namesakes: _Namesakes) -> Iterator[_Series]:
    """Other series that have the same names, the nearest and the most alike first."""
    words = {*series.folder, *series.words}
    names = []
    for key in series.sample[:3]:
        names += [key, key[:-1] or key]
    tried = {series}
    for depth in range(len(series.folder), -1, -1):
        found = []
        for name in dict.fromkeys(names):
            with_that_name = namesakes.get((series.folder[:depth], name), [])
            if len(with_that_name) <= _MOST_NAMESAKES:
                found += with_that_name
        untried = [other for other in dict.fromkeys(found) if other not in tried]
        tried.update(untried)
        untried.sort(key=lambda other: -len(words & {*other.folder, *other.words}))
        yield from untried[:6]


def _pairs(series: _Series, photos: _Series, look: Callable[[int], _Look]) -> list[_Pair]:
    """Some files of `series` with their namesakes, or none unless most have one, and a far less flat one."""
    rows = []
    for key in series.sample:
        photo_row = photos.row_for(key)
        if photo_row is not None:
            rows.append((series.rows[key][0], photo_row))
    if 2 * len(rows) < len(series.sample):
        return []
    if np.median([look(mask_row).flatness for mask_row, _ in rows]) < _FLAT:
        return []
    pairs = [(look(mask_row), look(photo_row)) for mask_row, photo_row in rows]
    return pairs if np.median([mask.flatness - photo.flatness for mask, photo in pairs]) >= _LESS_FLAT else []


def _belong_together(series: _Series, photos: _Series, pairs: list[_Pair], words_of_all: frozenset[str]) -> bool:
    """Two classes may be numbered alike, so this asks for one shape and one more thing that chance does not explain."""
    flatness = np.median([mask.flatness for mask, _ in pairs])
    shaped_alike = np.median([_same_shape(mask.size, photo.size) for mask, photo in pairs])
    # Digits and sketches are less flat than this.
    if flatness < 0.7 or shaped_alike < 1:
        return False
    contrasts = [mask.contrast for mask, _ in pairs]
    return (
        _lies_with(series, photos)
        or not _is_counted_through(series)
        or bool(photos.words - words_of_all and photos.words <= series.words and photos.words - set(photos.folder))
        or len({mask.size for mask, photo in pairs if mask.size == photo.size}) > 2
        # Class numbers as levels, which nobody could see, or empty pictures among the others.
        or 0 < max(contrasts) < 32
        or min(contrasts) == 0 < max(contrasts)
    )


def _lies_with(series: _Series, photos: _Series) -> bool:
    """Beside the photos, in a subfolder of theirs, or in the same place of a twin tree."""
    if not photos.folder:
        return not series.folder and photos.words <= series.words
    return series.folder[: len(photos.folder)] == photos.folder or series.folder[-1:] == photos.folder[-1:]


def _is_counted_through(series: _Series) -> bool:
    """Whether the names are little more than 1, 2, 3 and so on, which any two folders may have in common."""
    parts = [set(part) for part in zip(*series.rows, strict=True)]
    numbers = [[token for token in part if isinstance(token, int)] for part in parts if len(part) > 1]
    return all(some and max(some) - min(some) < 1.5 * len(some) for some in numbers)


def _same_shape(one: tuple[int, int], other: tuple[int, int]) -> bool:
    """At any scale and either way up. A photo that cannot be opened, such as one of many bands, has no size."""
    if not all(other):
        return True
    elongation = max(one) / max(1, min(one))
    other_elongation = max(other) / min(other)
    return abs(elongation / other_elongation - 1) < 0.03


def _follow_the_photos(pairs: list[_Pair]) -> bool:
    """Whether each mask's regions explain the colours of its own photo clearly better than those of the others."""
    pairs = _sample([(mask, photo) for mask, photo in pairs if mask.pixels.any() and photo.pixels.any()], 2 * _PAIRS)
    if len(pairs) < 5:
        return False
    masks = np.stack([mask.pixels for mask, _ in pairs])
    photos = np.stack([photo.pixels for _, photo in pairs])
    # How well each mask fits each photo, [masks, photos], beyond how well either fits any.
    fits = np.square(np.einsum("mpa,npb->mnab", masks, photos, optimize=True)).sum((2, 3)) ** 0.5
    fits -= fits.mean(0) + fits.mean(1, keepdims=True)
    beaten = (fits < np.diag(fits)[:, None]).sum() / (len(pairs) * (len(pairs) - 1))
    # By chance the share is a half, with a deviation of about 0.3 for each pair.
    return bool(beaten > 0.5 + 1.1 / len(pairs) ** 0.5)


def _open(path: Path) -> Image.Image:
    with path.open("rb") as file:
        is_tiff = file.read(4) in tiff.SIGNATURES
    if not is_tiff:
        return Image.open(path, formats=image_files.FORMATS)
    if path.stat().st_size > image_files.MOST_BYTES:
        raise Image.DecompressionBombError
    opened = tiff.Tiff(path.read_bytes())
    if opened.pixel_count > image_files.MOST_PIXELS or opened.byte_count > image_files.MOST_BYTES:
        raise Image.DecompressionBombError
    stored = opened.read_first_page()
    if isinstance(stored, Image.Image):
        return stored
    return pixel_ranges.as_image(stored if stored.dtype == np.uint8 else stored[..., :1].astype(np.float32))


def _look(path: Path) -> _Look:
    unseen = np.zeros((_SIDE * _SIDE, 4), np.float32)
    if not path.is_file():
        return _Look((0, 0), 0, 0, unseen)
    try:
        with _open(path) as image:
            size = image.size
            if size[0] * size[1] > image_files.MOST_PIXELS:
                return _Look(size, 0, 0, unseen)
            image.draft(None, (128, 128))
            small = image.resize((min(image.width, 128), min(image.height, 128)), Image.Resampling.NEAREST)
            is_lossy = image.format == "JPEG" and image.mode != "L"
            is_deep = small.mode.startswith(("I", "F"))
            bands = [small] if is_deep else small.convert("RGBA").split()
            pixels = np.nan_to_num(np.array([np.asarray(band) for band in bands], float))
    # The reader names a damaged file later. Pillow's decoders raise errors of every type.
    except Exception:
        return _Look((0, 0), 0, 0, unseen)
    pixels -= pixels.min((1, 2), keepdims=True)
    contrast = float(pixels.max())
    if not contrast:
        return _Look(size, 1, 0, unseen)
    levels = np.zeros((*pixels.shape[1:], 4), np.uint8)
    levels[..., : len(pixels)] = np.moveaxis(pixels / contrast * 255 + 0.5, 0, -1)
    coarse = np.asarray(Image.frombytes("CMYK", small.size, levels.tobytes()).resize((_SIDE, _SIDE)), np.float32)
    coarse = (coarse - coarse.mean((0, 1))).reshape(-1, 4)
    flatness = _flatness(levels)
    if is_lossy:
        # JPEG smears colour far more than brightness.
        levels[..., 0] = ImageOps.autocontrast(small.convert("L"))
        levels[..., 1:] = 0
        flatness = max(flatness, _flatness(levels))
    return _Look(size, flatness, contrast, coarse / max(1.0, float(np.linalg.norm(coarse))))


def _flatness(levels: np.ndarray) -> float:
    """For uint8 [H, W, 4], about the share of pixels that lie on a few levels, be they of the background or not."""
    codes = levels.view(np.uint32)[..., 0]
    colours, counts = np.unique(codes, return_counts=True)
    is_even = (codes[1:, 1:] == codes[1:, :-1]) & (codes[1:, 1:] == codes[:-1, 1:])
    in_front = is_even[codes[1:, 1:] != colours[counts.argmax()]]
    if in_front.size and (in_front.mean() > 0.8 or (len(colours) <= 8 and is_even.mean() > 0.5)):
        return 1
    # JPEG and resizing scatter the pixels around each level. A photo's colours fill the room between levels too.
    values = colours.view(np.uint8).reshape(-1, 4).T.astype(np.int16, order="C")
    near: list[int] = []
    on: list[int] = []
    while counts.size and len(near) < 24:
        distance = np.abs(values - values[:, [counts.argmax()]]).max(0)
        near.append(counts[distance <= 64].sum())
        on.append(counts[distance <= 8].sum())
        if sum(near) - sum(on) > codes.size / 2:
            return 0
        values = values.compress(distance > 64, axis=1)
        counts = counts[distance > 64]
    return float(min((sum(on) / codes.size) ** 2, sum(on[1:]) / max(1, codes.size - near[0])))
