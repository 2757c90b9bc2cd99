"""Figures of scores and logs."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from ivvae_tf.figures.canvas import Figure, label_axes, matrix_figure

_CELL_INCHES = 0.5
_MAX_CLASSES = 30
_PANELS_A_ROW = 4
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
    counts = np.asarray(counts)
    right = np.diag(np.diag(counts))
    mistakes = counts - right
    involvement = mistakes.sum(0) + mistakes.sum(1)
    shown = np.sort(np.argsort(-involvement, kind="stable")[:_MAX_CLASSES])
    title = "True class (rows) against predicted class (columns)"
    if len(shown) < len(counts):
        title += f", for the {len(shown)} most confused of {len(counts)} classes"

    # Mistakes have a scale of their own, or a good model's would be too faint to see.
    shades = right / np.maximum(counts.sum(1), 1) + 0.8 * mistakes / max(mistakes.max(), 1)
    texts = np.where(counts > 0, counts.astype(str), "")
    cells = np.ix_(shown, shown)
    names = [str(class_names[index]) for index in shown]
    figure, axes = _heat_map(shades[cells], texts[cells], names, names)
    axes.imshow(np.ma.masked_where(mistakes == 0, shades)[cells], cmap="Oranges", vmin=-0.1, vmax=1)
    figure.suptitle(title, fontsize=10)
    return figure


def logged_curves(history: Any) -> dict[str, dict[str, np.ndarray]]:
    """By term, its values [epochs] in "training" and in "validation", where they were logged."""
    columns: Mapping[str, Sequence[float]] = getattr(history, "history", history)
    curves: dict[str, dict[str, np.ndarray]] = {}
    for column in columns:
        term = column.removeprefix("val_")
        # One class head, or one style dimension, has no total correlation.
        cannot_vary = term.startswith("tc_") and not np.any(columns.get(term, 0))
        if column in _NOT_CURVES or cannot_vary:
            continue
        curves[term] = {}
        for split, key in (("training", term), ("validation", f"val_{term}")):
            if key in columns:
                curves[term][split] = np.asarray(columns[key], float)
    return curves


def learning_curves(history: Any) -> Figure:
    """Each logged term over the epochs, from the `History` that `fit` returns or a dict of lists like its own."""
    curves = logged_curves(history)
    panel_rows = max(math.ceil(len(curves) / _PANELS_A_ROW), 1)
    height = 1.8 * panel_rows + 0.3
    figure = Figure(2.6 * _PANELS_A_ROW, height)
    # Fixed margins, because measuring the labels of twenty panels takes longer than drawing them.
    figure.set_layout_engine("none")
    margins = {"left": 0.07, "right": 0.99, "bottom": 0.55 / height, "top": 1 - 0.35 / height}
    grid = figure.add_gridspec(panel_rows, _PANELS_A_ROW, wspace=0.35, hspace=0.5, **margins)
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
    label_axes(axes, columns, rows)
    return figure, axes
