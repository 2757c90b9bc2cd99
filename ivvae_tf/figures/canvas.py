"""What the figures are drawn on. Nothing here touches pyplot or Matplotlib's global settings."""

import base64
import dataclasses
import functools
import io
import os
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

from ivvae_tf.data.images import provenance

DPI = 120
# The white pixels around each image of a grid.
TILE_GAP = 1
_TILE_INCHES = 0.55
_MAX_NAME_LENGTH = 28
_MAX_UPRIGHT_NAME_LENGTH = 6


class Figure(matplotlib.figure.Figure):
    """A Matplotlib figure that shows itself in a notebook without pyplot."""

    def __init__(self, width: float, height: float) -> None:
        super().__init__((width, height), DPI, layout="constrained")
        FigureCanvasAgg(self)
        self._placeholders: dict[str, str] = {}

    @property
    def key(self) -> str:
        """The names that no installed font could draw, each with the number that stands for it."""
        entries = [f"{placeholder} is {name}" for name, placeholder in self._placeholders.items()]
        return f"{', '.join(entries)}." if entries else ""

    def savefig(self, fname: str | os.PathLike[str] | IO[Any], **options: Any) -> None:
        """Matplotlib's `savefig`, which also names ivvae_tf as the software in the file's metadata."""
        suffix = Path(fname).suffix[1:] if isinstance(fname, str | os.PathLike) else ""
        file_format = options.get("format") or suffix or matplotlib.rcParams["savefig.format"]
        for name, mark in provenance.savefig_options(file_format.lower()).items():
            options[name] = mark | (options.get(name) or {})
        super().savefig(fname, **options)

    def readable(self, names: Sequence[str]) -> tuple[list[str], dict[str, Any]]:
        """Users' names as they can be drawn, and the text properties to draw them with.

        A name that no installed font can draw gets a number, and a line in a key under the figure.
        A `$` in a name starts no formula.
        """
        families = list(matplotlib.rcParams["font.family"])
        texts = []
        for name in names:
            needed_families = [_font_family_with(character) for character in name if not character.isascii()]
            if None in needed_families:
                texts.append(self._placeholders.setdefault(name, f"[{len(self._placeholders) + 1}]"))
            else:
                families += needed_families
                texts.append(name)
        if self._placeholders:
            self._draw_key()
        return texts, {"fontfamily": list(dict.fromkeys(families)), "parse_math": False}

    def _draw_key(self) -> None:
        entries = [f"{placeholder} {ascii(name)[1:-1]}" for name, placeholder in self._placeholders.items()]
        lines = textwrap.wrap(
            f"No installed font has these names: {'   '.join(entries)}", int(15 * self.get_figwidth())
        )
        added_lines = len(lines) - len(self.get_supxlabel().splitlines())
        self.set_figheight(self.get_figheight() + 0.13 * added_lines)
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
        frames = [frame.convert("RGB") for frame in self.frames]
        # Choosing a palette for each frame would take many seconds, and would make the colours flicker.
        sampled_pixels = np.concatenate([np.asarray(frames[0])[::3, ::3], np.asarray(frames[-1])[::3, ::3]])
        palette = Image.fromarray(sampled_pixels).quantize(256)
        forwards = [frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames]
        backwards = forwards[-2:0:-1]
        forwards[0].save(
            path,
            "GIF",
            save_all=True,
            append_images=forwards[1:] + backwards,
            duration=90,
            loop=0,
            optimize=False,
            comment=provenance.SOFTWARE,
        )

    def _repr_html_(self) -> str:
        file = io.BytesIO()
        self.savefig(file)
        return f'<img alt="Latent traversals" src="data:image/gif;base64,{base64.b64encode(file.getvalue()).decode()}">'


def label_axes(axes: Axes, columns: Sequence[str], rows: Sequence[str], cell_shape: Sequence[float] = (1, 1)) -> None:
    """Names the columns and rows of a matrix whose cells have that height and width."""
    names, font = cast(Figure, axes.figure).readable([_shorten(name) for name in (*columns, *rows)])
    column_names = names[: len(columns)]
    row_names = names[len(columns) :]
    cell_height, cell_width = cell_shape
    axes.set_yticks((np.arange(len(rows)) + 0.5) * cell_height - 0.5, row_names, **font)
    if _needs_slant(column_names):
        font |= {"rotation": 40, "ha": "left", "rotation_mode": "anchor"}
    axes.xaxis.tick_top()
    axes.set_xticks((np.arange(len(columns)) + 0.5) * cell_width - 0.5, column_names, **font)
    axes.tick_params(length=0, labelsize=9)
    axes.set_frame_on(False)


def matrix_figure(columns: Sequence[str], rows: Sequence[str], width: float, height: float) -> tuple[Figure, Axes]:
    """A figure for a matrix of that size in inches, with room for its names and a title."""
    row_name_inches = 0.075 * _longest(rows)
    slant_inches = 0.055 * _longest(columns) if _needs_slant(columns) else 0
    figure = Figure(max(width + row_name_inches + slant_inches + 0.3, 4.5), height + slant_inches + 0.7)
    return figure, figure.add_subplot()


def mosaic(images: np.ndarray, gap: int = 0) -> np.ndarray:
    """Images [rows, columns, H, W, C] in 0-1 as one uint8 RGB picture, with `gap` white pixels around each."""
    pixels = images[..., :3] if images.shape[-1] >= 3 else np.repeat(images[..., :1], 3, -1)
    pixels = np.pad(pixels, [(0, 0), (0, 0), (gap, gap), (gap, gap), (0, 0)], constant_values=1)
    rows, columns, height, width, _ = pixels.shape
    return np.round(255 * pixels.swapaxes(1, 2).reshape(rows * height, columns * width, 3)).astype(np.uint8)


def image_grid(
    images: np.ndarray,
    title: str,
    columns: Sequence[str] = (),
    rows: Sequence[str] = (),
    tile_inches: float | None = None,
) -> Figure:
    """A figure of images [rows, columns, H, W, C] in 0-1, each `tile_inches` long, with names along its sides."""
    row_count, column_count, height, width, _ = images.shape
    longer_side = max(height, width)
    if tile_inches is None:
        tile_inches = _TILE_INCHES * float(np.clip(longer_side / 48, 1, 1.8))
    pixel_inches = tile_inches / longer_side
    figure, axes = matrix_figure(columns, rows, column_count * width * pixel_inches, row_count * height * pixel_inches)
    axes.imshow(mosaic(images, TILE_GAP))
    label_axes(axes, columns, rows, (height + 2 * TILE_GAP, width + 2 * TILE_GAP))
    (title,), font = figure.readable([title])
    figure.suptitle(title, fontsize=10, **font)
    return figure


@functools.cache
def _font_family_with(character: str) -> str | None:
    """An installed font family that can draw the character: Matplotlib's own if that can."""
    fonts = sorted(font_manager.fontManager.ttflist, key=lambda font: (font.name != "DejaVu Sans", font.name))
    for font in fonts:
        # The font of last resort has a box for every character.
        is_plain = font.style == "normal" and font.weight == 400 and not font.name.startswith("Last Resort")
        if is_plain and Path(font.fname).exists() and font_manager.get_font(font.fname).get_char_index(ord(character)):
            return font.name
    return None


def _shorten(name: str) -> str:
    one_line = textwrap.fill(name, 10**6)
    return one_line if len(one_line) <= _MAX_NAME_LENGTH else f"{one_line[: _MAX_NAME_LENGTH - 1]}…"


def _longest(names: Sequence[str]) -> int:
    return max((len(_shorten(name)) for name in names), default=0)


def _needs_slant(names: Sequence[str]) -> bool:
    return any(len(name) > _MAX_UPRIGHT_NAME_LENGTH for name in names)
