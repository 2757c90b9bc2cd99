"""Chooses which stored values are black and white for a whole dataset, and brings images to 8 bits by that choice."""

import collections
import dataclasses
import enum
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from PIL import Image

from ivvae_tf.core.errors import InputError
from ivvae_tf.data.images import bands

# An 8-bit image, or deeper samples [H, W, B]: grey or RGB, and perhaps transparency.
Stored = Image.Image | np.ndarray

# Values that span less than this share of their scale would leave the images nearly flat.
_NARROW = 1 / 8
# Resampling in floats overshoots 0-1 by up to this much.
_OVERSHOOT = 0.1
# Ink this close to the background's level cannot be seen on it.
_FAINT = 32
# With fewer distinct values, none can be called an outlier.
_FEWEST_LEVELS = 8
_SURVEYED_SIDE = 512


class Depth(enum.IntFlag):
    """What a file's values are."""

    BYTE = 1
    INTEGER = 2
    FLOAT = 4
    ANY = 7

    @classmethod
    def from_samples(cls, stored: Stored) -> "Depth":
        if isinstance(stored, Image.Image):
            return cls.BYTE
        return cls.FLOAT if stored.dtype.kind == "f" else cls.INTEGER

    def __str__(self) -> str:
        names = {Depth.BYTE: "8-bit", Depth.INTEGER: "16-bit or deeper", Depth.FLOAT: "floating-point"}
        return " and ".join(name for depth, name in names.items() if depth in self)


class PixelRange(NamedTuple):
    """How a dataset's files become 8-bit pixels. It is a tuple of numbers, so that a model can store it.

    Attributes:
        black: the stored value that becomes 0.
        white: the stored value that becomes 255.
        bits: 8 if those two concern 8-bit files, and 16 if they concern files of 16 bits or more, floats included.
            Files of the other kind are read as usual.
        background: the grey level behind what is transparent.
        depths: each `Depth` that the dataset has. With 0 they are unknown, and files are read with no question asked:
            colour by its upper 8 bits, a fourth band as transparency, and only the first page.
        red: the band that is shown so, numbered from 1, or the only one; 0 if the user chose none.
        green: likewise.
        blue: likewise.
    """

    black: float
    white: float
    bits: int = 16
    background: int = 255
    depths: int = 0
    red: int = 0
    green: int = 0
    blue: int = 0

    @classmethod
    def for_survey(cls, chosen: Sequence[int]) -> Self:
        """The usual reading of any file, or of those bands."""
        if len(chosen) not in (0, 1, 3) or min(chosen, default=1) < 1:
            raise InputError(f"--bands is {','.join(map(str, chosen))}. {bands.HOW_TO_CHOOSE}")
        return cls(0, 255, 8, 255, Depth.ANY.value, *map(int, chosen))

    @property
    def bands(self) -> tuple[int, ...]:
        return tuple(band for band in (self.red, self.green, self.blue) if band)

    @property
    def for_any_depth(self) -> Self:
        """The same pixels, with no file refused for its depth."""
        return self._replace(depths=Depth.ANY.value if self.depths else 0)

    def check_depth(self, path: Path, depth: int) -> None:
        """Deep values mean nothing without their scale, and a dataset gives it only for the depths that it has."""
        if self.depths and not depth & (self.depths | Depth.BYTE):
            raise InputError(
                f"{path} is a {Depth(depth)!s} file, but the model was trained on {Depth(self.depths)!s} files and has "
                "no scale for it. Convert it as the training images were converted, or train anew on such files."
            )

    def __str__(self) -> str:
        parts = [f"{Depth(self.depths)!s} files"] if self.depths else []
        if self.bands:
            parts.append(f"--bands={','.join(map(str, self.bands))}")
        if self[:3] != USUAL[:3]:
            files = "8-bit files" if self.bits == 8 else "files of 16 bits or more"
            parts.append(f"{self.black:g} is black and {self.white:g} is white in {files}")
        if self.background != USUAL.background:
            parts.append(f"transparent parts are {'grey' if self.background else 'black'}, as the ink is light")
        return "; ".join(parts)


USUAL = PixelRange(0, 255, 8)


def restored(stored: Sequence[float] | None) -> PixelRange:
    """The range from a `Dataset.pixel_range`, which may have been through JSON."""
    return USUAL if stored is None else PixelRange(stored[0], stored[1], *map(int, stored[2:]))


class Levels(NamedTuple):
    """What one file stores.

    Attributes:
        depth: a `Depth`.
        low: the least value, but for outliers.
        high: the greatest value, but for outliers.
        kind: of deep values: "few" if too few differ to tell outliers, "outliers" if it has some, or else "".
        ink: "" without transparency; "band" if that looks like a picture of its own; else "light" or "dark" if all
            that shows is so, or "mixed".
    """

    depth: int
    low: float
    high: float
    kind: str = ""
    ink: str = ""

    @classmethod
    def measure(cls, stored: Stored) -> Self:
        if isinstance(stored, np.ndarray):
            colours, alpha = _split_alpha(stored)
            low, high, kind = _span(colours)
            ink = ""
            if alpha is not None:
                ink = "band" if bands.last_band_is_a_picture(stored) else _ink(_to_uint8(stored))
            return cls(Depth.from_samples(stored).value, low, high, kind, ink)
        if stored.has_transparency_data:
            pixels = np.asarray(stored.convert("RGBA"))
            ink = _ink(pixels)
            if ink:
                return cls(Depth.BYTE.value, 0, 255, ink="band" if bands.last_band_is_a_picture(pixels) else ink)
        extremes = np.array((stored if stored.mode in ("L", "RGB") else stored.convert("RGB")).getextrema())
        return cls(Depth.BYTE.value, int(extremes.min()), int(extremes.max()))

    @property
    def is_lost(self) -> bool:
        """Whether the usual reading of these deep values is nearly blank."""
        if self.depth == Depth.FLOAT:
            return self.high > 2
        return self.depth == Depth.INTEGER and 0 < self.high < _NARROW * 2**16


@dataclasses.dataclass
class LevelTally:
    """The levels of many files, gathered one file at a time."""

    depths: int = 0
    brightest_byte: float = 0
    deep: list[Levels] = dataclasses.field(default_factory=list)
    inks: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)

    def add(self, levels: Levels) -> None:
        self.depths |= levels.depth
        if levels.depth == Depth.BYTE:
            self.brightest_byte = max(self.brightest_byte, levels.high)
        else:
            self.deep.append(levels)
        if levels.ink:
            self.inks[levels.ink] += 1

    def pixel_range(self, surveyed: PixelRange) -> PixelRange:
        """The range that shows these files, in the bands that were `surveyed`."""
        chosen = surveyed._replace(depths=self.depths)
        spans = {depth: self._span(depth) for depth in {levels.depth for levels in self.deep}}
        has_outliers = any(levels.kind == "outliers" for levels in self.deep)
        if has_outliers or not all(_reads_as_usual(depth, *span) for depth, span in spans.items()):
            black, white = _scale(min(low for low, _ in spans.values()), max(high for _, high in spans.values()))
            chosen = chosen._replace(black=black, white=white, bits=16)
        elif 0 < self.brightest_byte < _NARROW * 255 and not spans:
            chosen = chosen._replace(white=int(self.brightest_byte))
        if self.inks["light"] > _NARROW * self.inks.total():
            chosen = chosen._replace(background=128 if self.inks["dark"] else 0)
        return chosen

    def _span(self, depth: int) -> tuple[float, float]:
        files = [levels for levels in self.deep if levels.depth == depth]
        # A tile may hold nothing but the no-data value, and a whole file may be in other units.
        varied = [levels for levels in files if levels.kind != "few"]
        ends = np.array([(levels.low, levels.high) for levels in varied or files], float)
        low, high = np.quantile(ends, [0.05, 0.95], method="nearest")
        return _extend_to_gaps(np.unique(ends), low, high, gap=4)


def as_8_bit(stored: Stored, pixel_range: PixelRange) -> Image.Image:
    """The image in mode RGB. `serving.image_bytes` does the same inside a graph."""
    black, white, bits, background = pixel_range[:4]
    if isinstance(stored, np.ndarray):
        values = np.nan_to_num(stored, nan=black)
        levels = _to_uint8(values)
        if bits == 16:
            _split_alpha(levels)[0][:] = stretched(_split_alpha(values)[0], black, white)
    image = as_image(levels) if isinstance(stored, np.ndarray) else stored
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, (background,) * 3), image.convert("RGBA"))
    image = image.convert("RGB")
    if bits == 8 and (black, white) != (0, 255) and isinstance(stored, Image.Image):
        return image.point(3 * stretched(np.arange(256), black, white).astype(int).tolist())
    return image


def as_image(levels: np.ndarray) -> Image.Image:
    """From uint8 [H, W, 1 to 4]."""
    return Image.fromarray(levels[..., 0] if levels.shape[2] == 1 else levels)


def _split_alpha(values: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """The colours, and any transparency."""
    return (values, None) if values.shape[2] % 2 else (values[..., :-1], values[..., -1])


def _to_uint8(values: np.ndarray) -> np.ndarray:
    # Pillow's own conversion would clip everything above 255 to white.
    levels = 255 * np.clip(np.nan_to_num(values), 0, 1) if values.dtype.kind == "f" else np.clip(values >> 8, 0, 255)
    return levels.astype(np.uint8)


def stretched(values: np.ndarray, black: float, white: float) -> np.ndarray:
    return np.round((np.clip(values.astype(np.float64), black, white) - black) * (255 / (white - black)))


def _ink(pixels: np.ndarray) -> str:
    if pixels[..., -1].min() == 255:
        return ""
    shown = pixels[pixels[..., -1] > pixels[..., -1].max() // 2][:, :-1]
    is_light = shown.min(initial=255) > 255 - _FAINT
    is_dark = shown.max(initial=0) < _FAINT
    if is_light == is_dark:
        return "mixed"
    return "light" if is_light else "dark"


def _span(values: np.ndarray) -> tuple[float, float, str]:
    """The least and greatest of the values [H, W, B] that are no outliers, and the `Levels.kind`."""
    height, width = values.shape[:2]
    values = values[:: math.ceil(height / _SURVEYED_SIDE), :: math.ceil(width / _SURVEYED_SIDE)]
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    distinct = distinct.astype(float)
    if len(distinct) < _FEWEST_LEVELS:
        return (float(distinct[0]), float(distinct[-1]), "few") if len(distinct) else (0, 0, "few")
    # A no-data value may fill most of an image, but it is one value and lies at an end. Hot pixels are few.
    inner_values = np.repeat(distinct[1:-1], counts[1:-1])
    low, high = np.quantile(inner_values, [0.01, 0.99], method="nearest")
    low, high = _extend_to_gaps(distinct, low, high)
    return low, high, "" if (low, high) == (distinct[0], distinct[-1]) else "outliers"


def _extend_to_gaps(distinct: np.ndarray, low: float, high: float, gap: float = 1) -> tuple[float, float]:
    """How far sorted values go on beyond `low` and `high`, before a step of over `gap` times all that they span."""

    def farthest(outward: np.ndarray, other_end: float) -> float:
        jumps = np.flatnonzero(np.abs(np.diff(outward)) > gap * np.abs(outward[:-1] - other_end))
        return float(outward[jumps[0] if len(jumps) else -1])

    if low == high:
        return float(distinct[0]), float(distinct[-1])
    high = farthest(distinct[distinct >= high], low)
    return farthest(distinct[distinct <= low][::-1], high), high


def _reads_as_usual(depth: int, low: float, high: float) -> bool:
    if low == high:
        return True
    if depth == Depth.FLOAT:
        return low >= -_OVERSHOOT and high <= 1 + _OVERSHOOT and high - low >= _NARROW
    return low >= 0 and 2**14 <= high < 2**16 and high - low >= _NARROW * 2**16


def _scale(low: float, high: float) -> tuple[float, float]:
    """A sensor's whole scale where the values fill most of one, so that a few more files seldom change it."""
    white = 2 ** max(math.ceil(high).bit_length(), 8) - 1
    return (0, white) if low >= 0 and high - low >= 0.75 * white else (low, high)
