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
_MOST_NAMED_CLASSES = 30
_NOT_CURVES = ("epoch", "step", "seconds", "validation_seconds")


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
    """Counts [C, C], with a row for each true class, shaded by their share of the row."""
    counts = np.asarray(counts)
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    if len(counts) <= _MOST_NAMED_CLASSES:
        figure, _ = _heat_map(shares, np.where(counts > 0, counts.astype(str), ""), class_names, class_names)
    else:
        figure = Figure(7, 7)
        figure.add_subplot().imshow(shares, cmap="Blues", vmin=0, vmax=1)
    figure.suptitle("True class (rows) against predicted class (columns)", fontsize=10)
    return figure


def learning_curves(history: Any) -> Figure:
    """Each logged term over the epochs, from the `History` that `fit` returns or a dict of lists like its own."""
    columns: Mapping[str, Sequence[float]] = getattr(history, "history", history)
    names = [name for name in columns if name not in _NOT_CURVES and not name.startswith("val_")]
    # One class head, or one style dimension, has no total correlation.
    names = [name for name in names if not name.startswith("tc_") or np.any(columns[name])]
    across = 4
    down = max(math.ceil(len(names) / across), 1)
    figure = Figure(2.6 * across, 1.8 * down + 0.3)
    for index, name in enumerate(names):
        axes = figure.add_subplot(down, across, index + 1)
        for key, label in {name: "training", f"val_{name}": "validation"}.items():
            if key in columns:
                values = columns[key]
                axes.plot(np.arange(len(values)) + 1, values, marker="." if len(values) < 15 else "", label=label)
        axes.set_title(name, fontsize=9)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        axes.tick_params(labelsize=8)
        axes.grid(alpha=0.25)
        if index == 0:
            axes.legend(fontsize=8)
    figure.supxlabel("epoch", fontsize=9)
    return figure


def _heat_map(
    shares: np.ndarray, texts: np.ndarray, columns: Sequence[str], rows: Sequence[str]
) -> tuple[Figure, Axes]:
    figure, axes = matrix_figure(columns, rows, max(_CELL_INCHES * len(columns), 4), _CELL_INCHES * len(rows))
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), text in np.ndenumerate(texts):
        colour = "white" if shares[row, column] > 0.55 else "black"
        axes.text(column, row, str(text), ha="center", va="center", fontsize=8, color=colour)
    name_ticks(axes, columns, rows)
    return figure, axes
