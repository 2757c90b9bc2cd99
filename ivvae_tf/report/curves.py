"""The learning curves as lines for the page to draw, so that they stay sharp and readable at any width."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ivvae_tf.figures.charts import logged_curves


class Line(NamedTuple):
    """`points` are those of an SVG polyline in a box of 100 by 100, and `last` is the final value."""

    split: str
    points: str
    last: str


class Chart(NamedTuple):
    name: str
    low: str
    high: str
    epochs: int
    lines: Sequence[Line]


def charts(history: Mapping[str, Sequence[float]]) -> Iterator[Chart]:
    """One chart for each logged term that has a value."""
    for name, curves in logged_curves(history).items():
        curves = {split: values for split, values in curves.items() if np.isfinite(values).any()}
        if not curves:
            continue
        all_values = np.ma.masked_invalid(np.concatenate(list(curves.values())))
        low = all_values.min()
        high = all_values.max()
        epochs = max(map(len, curves.values()))
        lines = [_line(split, values, low, high, epochs) for split, values in curves.items()]
        yield Chart(name, _number(low), _number(high), epochs, lines)


def _line(split: str, values: np.ndarray, low: float, high: float, epochs: int) -> Line:
    logged = np.flatnonzero(np.isfinite(values))
    xs = 100 * logged / max(epochs - 1, 1)
    ys = 100 * (high - values[logged]) / (high - low) if high > low else np.full(len(logged), 50)
    points = [f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True)]
    # With its last point twice, a line of one epoch still shows, as a dot.
    points.append(points[-1])
    return Line(split, " ".join(points), _number(values[logged[-1]]))


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
