"""What the figures are drawn on. Nothing here touches pyplot or Matplotlib's global settings."""

import base64
import dataclasses
import functools
import io
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any, ClassVar, cast

import matplotlib.figure
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image

DPI = 120
_TILE_INCHES = 0.55
_LONGEST_NAME = 28


class Figure(matplotlib.figure.Figure):
    """A Matplotlib figure that shows itself in a notebook without pyplot."""

    def __init__(self, width: float, height: float) -> None:
        super().__init__((width, height), DPI, layout="constrained")
        FigureCanvasAgg(self)
        self._numbers: dict[str, str] = {}

    @property
    def key(self) -> str:
        """The names that no installed font could draw, each with the number that stands for it."""
        entries = [f"{number} is {name}" for name, number in self._numbers.items()]
        return f"{', '.join(entries)}." if entries else ""

    def readable(self, names: Sequence[str]) -> tuple[list[str], dict[str, Any]]:
        """Users' names as they can be drawn, and the text properties to draw them with.

        A name that no installed font can draw gets a number, and a line in a key under the figure.
        A `$` in a name starts no formula.
        """
        families, texts = dict.fromkeys(matplotlib.rcParams["font.family"]), []
        for name in names:
            needed = [_family_with(character) for character in name if not character.isascii()]
            if None in needed:
                texts.append(self._numbers.setdefault(name, f"[{len(self._numbers) + 1}]"))
            else:
                families |= dict.fromkeys(needed)
                texts.append(name)
        if self._numbers:
            self._draw_key()
        return texts, {"fontfamily": list(families), "parse_math": False}

    def _draw_key(self) -> None:
        entries = "   ".join(f"{number} {ascii(name)[1:-1]}" for name, number in self._numbers.items())
        lines = textwrap.wrap(f"No installed font has these names: {entries}", int(15 * self.get_figwidth()))
        drawn = self.get_supxlabel().splitlines()
        self.set_figheight(self.get_figheight() + 0.13 * (len(lines) - len(drawn)))
        self.supxlabel("\n".join(lines), fontsize=7, parse_math=False)

    def _repr_png_(self) -> bytes:
        file = io.BytesIO()
        self.savefig(file, format="png")
        return file.getvalue()


@dataclasses.dataclass(frozen=True)
class Animation:
    """Frames that play forwards and backwards, in a notebook or as a GIF."""

    frames: Sequence[Image.Image]
    # It shows no class names, so none needs spelling out.
    key: ClassVar[str] = ""

    def savefig(self, path: str | Path | IO[bytes]) -> None:
        # Choosing a palette for each frame would take many seconds, and would make the colours flicker.
        ends = np.concatenate(
            [np.asarray(frame.convert("RGB"))[::3, ::3] for frame in (self.frames[0], self.frames[-1])]
        )
        palette = Image.fromarray(ends).quantize(256)
        frames = [frame.convert("RGB").quantize(palette=palette, dither=Image.Dither.NONE) for frame in self.frames]
        first, *others = [*frames, *frames[-2:0:-1]]
        first.save(path, "GIF", save_all=True, append_images=others, duration=90, loop=0, optimize=False)

    def _repr_html_(self) -> str:
        file = io.BytesIO()
        self.savefig(file)
        return f'<img alt="Latent traversals" src="data:image/gif;base64,{base64.b64encode(file.getvalue()).decode()}">'


def name_ticks(axes: Axes, columns: Sequence[str], rows: Sequence[str], step: Sequence[float] = (1, 1)) -> None:
    """Names the cells of a matrix, each of which is `step` high and wide."""
    names, lettering = cast(Figure, axes.figure).readable([_shortened(name) for name in (*columns, *rows)])
    columns, rows = names[: len(columns)], names[len(columns) :]
    axes.set_yticks((np.arange(len(rows)) + 0.5) * step[0] - 0.5, rows, **lettering)
    slanted: dict[str, Any] = {"rotation": 40, "ha": "left", "rotation_mode": "anchor"} if _are_long(columns) else {}
    axes.xaxis.tick_top()
    axes.set_xticks((np.arange(len(columns)) + 0.5) * step[1] - 0.5, columns, **lettering, **slanted)
    axes.tick_params(length=0, labelsize=9)
    axes.set_frame_on(False)


def matrix_figure(columns: Sequence[str], rows: Sequence[str], width: float, height: float) -> tuple[Figure, Axes]:
    """A figure for a matrix of that size in inches, with room for its names and a title."""
    longest_row, longest_column = (max(map(len, map(_shortened, names)), default=0) for names in (rows, columns))
    slant = 0.055 * longest_column if _are_long(columns) else 0
    figure = Figure(max(width + 0.075 * longest_row + slant + 0.3, 4.5), height + slant + 0.7)
    return figure, figure.add_subplot()


def tiled(images: np.ndarray, gap: int = 0) -> np.ndarray:
    """Images [rows, columns, H, W, C] in 0-1 as one uint8 RGB picture, with `gap` white pixels around each."""
    pixels = images[..., :3] if images.shape[-1] >= 3 else np.repeat(images[..., :1], 3, -1)
    pixels = np.pad(pixels, [(0, 0), (0, 0), (gap, gap), (gap, gap), (0, 0)], constant_values=1)
    rows, columns, height, width, _ = pixels.shape
    return np.round(255 * pixels.swapaxes(1, 2).reshape(rows * height, columns * width, 3)).astype(np.uint8)


def image_grid(
    images: np.ndarray, title: str, columns: Sequence[str] = (), rows: Sequence[str] = (), inches: float | None = None
) -> Figure:
    """A figure of images [rows, columns, H, W, C] in 0-1, each so many `inches` long, with names along its sides."""
    row_count, column_count, height, width, _ = images.shape
    inches = (inches or _TILE_INCHES * max(1, min(max(height, width) / 48, 1.8))) / max(height, width)
    figure, axes = matrix_figure(columns, rows, column_count * width * inches, row_count * height * inches)
    axes.imshow(tiled(images, gap=1))
    name_ticks(axes, columns, rows, (height + 2, width + 2))
    (title,), lettering = figure.readable([title])
    figure.suptitle(title, fontsize=10, **lettering)
    return figure


@functools.cache
def _family_with(character: str) -> str | None:
    """An installed font family that can draw the character: Matplotlib's own if that can."""
    fonts = sorted(font_manager.fontManager.ttflist, key=lambda font: (font.name != "DejaVu Sans", font.name))
    for font in fonts:
        # The font of last resort has a box for every character.
        is_plain = font.style == "normal" and font.weight == 400 and not font.name.startswith("Last Resort")
        if is_plain and Path(font.fname).exists() and font_manager.get_font(font.fname).get_char_index(ord(character)):
            return font.name
    return None


def _shortened(name: str) -> str:
    name = textwrap.fill(name, 10**6)
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"


def _are_long(names: Sequence[str]) -> bool:
    return any(len(name) > 6 for name in names)
