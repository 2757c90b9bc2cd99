"""The paper's Figures 3-6, for any sweep."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import PercentFormatter

from ivvae_tf.evaluation.catalogue import SCORES, Score
from ivvae_tf.figures import Figure
from ivvae_tf.sweeps import tables
from ivvae_tf.sweeps.grid import Case, Sweep, format_settings, format_value, short_key

_PANELS_PER_ROW = 4


def scores(sweep: Sweep, results: tables.Results) -> Figure:
    """Each score of each case: the seeds, their mean and their standard deviation (Figures 3, 5 and 6)."""
    cases = [case for case in sweep.cases if case.name in results]
    colours = {}
    for index, group in enumerate(_groups(sweep, results).values()):
        for case in group:
            colours[case.name] = f"C{index}"
    panels = tables.headlines(results)
    longest_name = max(len(case.name) for case in cases)
    figure = Figure(2.1 * len(panels) + 0.07 * longest_name, 0.28 * len(cases) + 1.2)
    all_axes = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, score in zip(all_axes, panels.values(), strict=True):
        for row, case in enumerate(cases):
            values = list(tables.by_seed(results, case, score.key).values())
            if values:
                spread = np.std(values, ddof=1) if len(values) > 1 else 0
                axes.plot(values, [row] * len(values), ".", color=colours[case.name], alpha=0.35)
                axes.errorbar(np.mean(values), row, xerr=spread, fmt="o", color=colours[case.name], capsize=3)
        _style_panel(axes, axes.xaxis, score)
        axes.locator_params("x", nbins=4)
    names, lettering = figure.readable([case.name for case in cases])
    all_axes[0].set_yticks(range(len(cases)), names, **lettering)
    all_axes[0].set_ylim(len(cases) - 0.5, -0.5)
    figure.suptitle("Mean and standard deviation over seeds; faint dots are single seeds", fontsize=9)
    return figure


def independence(sweep: Sweep, results: tables.Results) -> Figure:
    """Each score against the measured vector independence, as medians over seeds (Figure 4)."""
    panels = tables.headlines(results)
    groups = _groups(sweep, results)
    rows = math.ceil(len(panels) / _PANELS_PER_ROW)
    figure = Figure(3.0 * _PANELS_PER_ROW, 2.5 * rows + 0.2 * math.ceil(len(groups) / 2) + 0.6)
    for index, score in enumerate(panels.values()):
        axes = figure.add_subplot(rows, _PANELS_PER_ROW, index + 1)
        for colour, (name, group) in enumerate(groups.items()):
            points = _median_points(results, group, score.key)
            axes.plot(*points.T, color=f"C{colour}", alpha=0.4)
            axes.scatter(
                points[:, 0], points[:, 1], np.linspace(25, 140, len(points)), f"C{colour}", alpha=0.7, label=name
            )
        axes.set_xlabel(SCORES["vector_independence"].heading, fontsize=8)
        _style_panel(axes, axes.yaxis, score)
    legend_title = ""
    key = sweep.compare
    if key:
        values = dict.fromkeys(format_value(case.own[key]) for case in sweep.cases if key in case.own)
        legend_title = f"Circles grow with {short_key(key)} = {', '.join(values)}"
    handles = figure.axes[0].collections
    (title, *names), lettering = figure.readable([legend_title, *groups])
    legend = figure.legend(handles, names, loc="outside upper center", ncols=2, fontsize=8, title=title)
    for text in (*legend.get_texts(), legend.get_title()):
        text.set(**lettering)
    return figure


def _groups(sweep: Sweep, results: tables.Results) -> dict[str, list[Case]]:
    """The cases with results, grouped by all their settings but the compared one."""
    groups: dict[str, list[Case]] = {}
    for case in sweep.cases:
        if case.name in results:
            groups.setdefault(format_settings(sweep.other_settings(case)) or "all cases", []).append(case)
    return groups


def _median_points(results: tables.Results, cases: list[Case], score: str) -> np.ndarray:
    """The median vector independence and the median score of each case that has that score, [K, 2]."""
    points = []
    for case in cases:
        values = list(tables.by_seed(results, case, score).values())
        if values:
            independences = list(tables.by_seed(results, case, "vector_independence").values())
            points.append([np.median(independences), np.median(values)])
    return np.array(points).reshape(-1, 2)


def _style_panel(axes: Axes, value_axis: Axis, score: Score) -> None:
    axes.set_title(score.heading, fontsize=10)
    if score.unit.is_share:
        value_axis.set_major_formatter(PercentFormatter(1))
    axes.tick_params(labelsize=8)
    axes.grid(alpha=0.25)
