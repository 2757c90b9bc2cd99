"""Figures of scores and logs."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from ivvae_tf.figures.canvas import Figure, matrix_figure, name_ticks

_CELL_INCHES = 0.5
_MOST_CLASSES = 30
_NOT_CURVES = ("kept_epoch", "epoch", "step", "seconds", "validation_seconds")


def information_matrix(normalised: Any, factors: Sequence[str], latents: Sequence[str]) -> Figure:
    """Normalised mutual information [factors, latents], with each factor's top two marked (Figure 2).

    The arguments are the entries of `information` in the scores: `information_matrix(**scores["information"])`.
    """
    normalised = np.asarray(normalised)
    figure, axes = _heat_map(normalised, np.char.mod("%.2f", normalised), latents, factors)
    for row, shares in enumerate(normalised):
        for column, line in zip(np.argsort(-shares)[:2], ("solid", "dashed"), strict=False):
            mark = Rectangle((column - 0.45, row - 0.45), 0.9, 0.9, fill=False, ec="#d55e00", lw=1.8, ls=line)
            axes.add_patch(mark)
    figure.suptitle("Share of each factor in each latent (solid: first, dashed: second)", fontsize=10)
    return figure


def confusion_matrix(counts: Any, class_names: Sequence[str]) -> Figure:
    """Counts [C, C], with a row for each true class. Right answers are blue, and mistakes orange.

    Of more than 30 classes, it shows the 30 that take part in most mistakes.
    """
    counts, title = np.asarray(counts), "True class (rows) against predicted class (columns)"
    mistakes = counts - np.diag(np.diag(counts))
    shown = np.sort(np.argsort(-(mistakes.sum(0) + mistakes.sum(1)), kind="stable")[:_MOST_CLASSES])
    if len(shown) < len(counts):
        title += f", for the {len(shown)} most confused of {len(counts)} classes"
    # Mistakes have a scale of their own, or a good model's would be too faint to see.
    shades = np.diag(np.diag(counts) / np.maximum(counts.sum(1), 1)) + 0.8 * mistakes / max(mistakes.max(), 1)
    cells, names = np.ix_(shown, shown), [str(class_names[index]) for index in shown]
    figure, axes = _heat_map(shades[cells], np.where(counts > 0, counts.astype(str), "")[cells], names, names)
    axes.imshow(np.ma.masked_where(mistakes == 0, shades)[cells], cmap="Oranges", vmin=-0.1, vmax=1)
    figure.suptitle(title, fontsize=10)
    return figure


def curves_of(history: Any) -> dict[str, dict[str, np.ndarray]]:
    """By term, its values [epochs] in "training" and in "validation", where they were logged."""
    columns: Mapping[str, Sequence[float]] = getattr(history, "history", history)
    names = list(dict.fromkeys(name.removeprefix("val_") for name in columns if name not in _NOT_CURVES))
    # One class head, or one style dimension, has no total correlation.
    names = [name for name in names if not name.startswith("tc_") or np.any(columns.get(name, 0))]
    return {
        name: {
            split: np.asarray(columns[key], float)
            for split, key in {"training": name, "validation": f"val_{name}"}.items()
            if key in columns
        }
        for name in names
    }


def learning_curves(history: Any) -> Figure:
    """Each logged term over the epochs, from the `History` that `fit` returns or a dict of lists like its own."""
    curves, across = curves_of(history), 4
    down = max(math.ceil(len(curves) / across), 1)
    height = 1.8 * down + 0.3
    figure = Figure(2.6 * across, height)
    # Fixed margins, because measuring the labels of twenty panels takes longer than drawing them.
    figure.set_layout_engine("none")
    margins = {"left": 0.07, "right": 0.99, "bottom": 0.55 / height, "top": 1 - 0.35 / height}
    grid = figure.add_gridspec(down, across, wspace=0.35, hspace=0.5, **margins)
    for index, (name, splits) in enumerate(curves.items()):
        axes = figure.add_subplot(grid[index])
        for split, values in splits.items():
            axes.plot(np.arange(len(values)) + 1, values, marker="." if len(values) < 15 else "", label=split)
        axes.set_title(name, fontsize=9, y=1)
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
        axes.yaxis.set_major_locator(MaxNLocator(4))
        axes.tick_params(labelsize=8)
        axes.yaxis.get_offset_text().set_fontsize(7)
        axes.grid(alpha=0.25)
        if index == 0:
            axes.legend(fontsize=8)
    figure.supxlabel("epoch", fontsize=9)
    return figure


def _heat_map(
    shares: np.ndarray, texts: np.ndarray, columns: Sequence[str], rows: Sequence[str]
) -> tuple[Figure, Axes]:
    cell = _CELL_INCHES if len(rows) <= 15 else 0.7 * _CELL_INCHES
    figure, axes = matrix_figure(columns, rows, max(cell * len(columns), 4), cell * len(rows))
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for row, column in np.argwhere(texts != ""):
        colour = "white" if shares[row, column] > 0.55 else "black"
        axes.text(column, row, texts[row, column], ha="center", va="center", fontsize=8, color=colour, in_layout=False)
    name_ticks(axes, columns, rows)
    return figure, axes
