"""Chooses which stored values are black and white for a whole dataset, and brings images to 8 bits by that choice."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from PIL import Image

# Values that span less than this share of their scale would leave the images nearly flat.
_NARROW = 1 / 8
# Resampling in floats overshoots 0-1 by up to this much.
_OVERSHOOT = 0.1
# Ink this close to the background's level cannot be seen on it.
_FAINT = 32


class PixelRange(NamedTuple):
    """How a dataset's files become 8-bit pixels. It is a tuple of numbers, so `PixelRange(*stored)` restores it.

    Attributes:
        black: the stored value that becomes 0.
        white: the stored value that becomes 255.
        bits: 8 if those two concern 8-bit files, and 16 if they concern files of 16 bits or more, floats included.
            Files of the other kind are read as usual.
        background: the grey level behind what is transparent.
    """

    black: float
    white: float
    bits: int = 16
    background: int = 255

    def __str__(self) -> str:
        files = "8-bit files" if self.bits == 8 else "files of 16 bits or more"
        parts = [] if self[:3] == USUAL[:3] else [f"{self.black:g} is black and {self.white:g} is white in {files}"]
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
        kind: "byte", "integer" or "float".
        low: the least value.
        high: the greatest value.
        ink: "" without transparency; else "light" or "dark" if all that shows is so, or "mixed".
    """

    kind: str
    low: float
    high: float
    ink: str = ""

    @classmethod
    def of(cls, image: Image.Image) -> Self:
        if _is_deep(image):
            values = np.asarray(image)
            finite = values[np.isfinite(values)]
            low, high = (float(finite.min()), float(finite.max())) if finite.size else (0, 0)
            return cls("float" if image.mode == "F" else "integer", low, high)
        if image.has_transparency_data:
            pixels = np.asarray(image.convert("RGBA"))
            if pixels[..., 3].min() < 255:
                shown = pixels[pixels[..., 3] > pixels[..., 3].max() // 2][:, :3]
                is_light, is_dark = shown.min(initial=255) > 255 - _FAINT, shown.max(initial=0) < _FAINT
                return cls("byte", 0, 255, "mixed" if is_light == is_dark else "light" if is_light else "dark")
        extremes = np.array((image if image.mode in ("L", "RGB") else image.convert("RGB")).getextrema())
        return cls("byte", int(extremes.min()), int(extremes.max()))


@dataclasses.dataclass
class Survey:
    """The levels of many files, gathered one file at a time."""

    extremes: dict[str, tuple[float, float]] = dataclasses.field(default_factory=dict)
    inks: dict[str, int] = dataclasses.field(default_factory=lambda: {"light": 0, "dark": 0, "mixed": 0})

    def add(self, levels: Levels) -> None:
        low, high = self.extremes.get(levels.kind, (math.inf, -math.inf))
        self.extremes[levels.kind] = min(low, levels.low), max(high, levels.high)
        if levels.ink:
            self.inks[levels.ink] += 1

    def pixel_range(self) -> PixelRange | None:
        """The range that shows these files, or None if the usual reading does."""
        chosen = USUAL
        deep = {kind: span for kind, span in self.extremes.items() if kind != "byte"}
        if not all(_reads_as_usual(kind, *span) for kind, span in deep.items()):
            chosen = PixelRange(*_scale(min(low for low, _ in deep.values()), max(high for _, high in deep.values())))
        elif 0 < (high := self.extremes.get("byte", (0, 0))[1]) < _NARROW * 255 and not deep:
            chosen = PixelRange(0, int(high), 8)
        if self.inks["light"] > _NARROW * sum(self.inks.values()):
            chosen = chosen._replace(background=128 if self.inks["dark"] else 0)
        return None if chosen == USUAL else chosen


def as_8_bit(image: Image.Image, pixel_range: PixelRange) -> Image.Image:
    """The image in mode RGB. `serving.image_bytes` does the same inside a graph."""
    black, white, bits, background = pixel_range
    if _is_deep(image):
        values = np.nan_to_num(np.asarray(image), nan=black)
        # Pillow's own conversion would clip everything above 255 to white.
        usual = 255 * values if image.mode == "F" else values >> 8
        levels = usual if bits == 8 else _stretched(values, black, white)
        return Image.fromarray(np.clip(levels, 0, 255).astype(np.uint8)).convert("RGB")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, (background,) * 3), image.convert("RGBA"))
    image = image.convert("RGB")
    if bits == 8 and (black, white) != (0, 255):
        return image.point(3 * _stretched(np.arange(256), black, white).astype(int).tolist())
    return image


def _stretched(values: np.ndarray, black: float, white: float) -> np.ndarray:
    return np.clip(np.round((values.astype(np.float64) - black) * (255 / (white - black))), 0, 255)


def _is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _reads_as_usual(kind: str, low: float, high: float) -> bool:
    if low == high:
        return True
    if kind == "float":
        return low >= -_OVERSHOOT and high <= 1 + _OVERSHOOT and high - low >= _NARROW
    return low >= 0 and 2**14 <= high < 2**16 and high - low >= _NARROW * 2**16


def _scale(low: float, high: float) -> tuple[float, float]:
    """A sensor's whole scale where the values fit one, so that a few more files seldom change it."""
    white = 2 ** max(math.ceil(high).bit_length(), 8) - 1
    return (0, white) if low >= 0 and high - low >= _NARROW * white else (low, high)
