"""Sums a sweep's scores up over seeds."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from ivvae_tf.evaluation.catalogue import SCORES, Score
from ivvae_tf.sweeps.grid import Case, Sweep, format_value, varied_keys

# By case name and then by seed, the numbers among a run's test scores.
Results = Mapping[str, Mapping[int, Mapping[str, float]]]

HEADLINES = {key: score.title for key, score in SCORES.items() if score.headline}


class Estimate(NamedTuple):
    """A mean over seeds with half the width of its 95% t interval, which one seed leaves unknown."""

    seeds: int
    mean: float
    margin: float | None

    @property
    def interval(self) -> tuple[float | None, float | None]:
        return (None, None) if self.margin is None else (self.mean - self.margin, self.mean + self.margin)


def estimate(values: Sequence[float]) -> Estimate:
    margin = None
    if len(values) > 1:
        margin = float(stats.t.ppf(0.975, len(values) - 1) * stats.sem(values))
    return Estimate(len(values), float(np.mean(values)), margin)


def by_seed(results: Results, case: Case, score: str) -> dict[int, float]:
    runs = results.get(case.name, {})
    return {seed: scores[score] for seed, scores in runs.items() if score in scores}


def mean_over_seeds(results: Results, case: Case, score: str) -> Estimate | None:
    values = list(by_seed(results, case, score).values())
    return estimate(values) if values else None


def paired_difference(sweep: Sweep, results: Results, case: Case, score: str) -> Estimate | None:
    """The case minus its baseline, over the seeds that both have finished."""
    baseline = sweep.baseline(case)
    if baseline is case:
        return None
    baseline_values = by_seed(results, baseline, score)
    differences = []
    for seed, value in by_seed(results, case, score).items():
        if seed in baseline_values:
            differences.append(value - baseline_values[seed])
    return estimate(differences) if differences else None


def score_names(results: Results) -> list[str]:
    names: list[str] = []
    for runs in results.values():
        for scores in runs.values():
            names.extend(scores)
    return list(dict.fromkeys(names))


def headlines(results: Results) -> dict[str, Score]:
    names = score_names(results)
    return {key: SCORES[key] for key in HEADLINES if key in names}


def run_rows(sweep: Sweep, results: Results) -> list[dict[str, Any]]:
    """One row for each finished run."""
    rows = []
    for case in sweep.cases:
        for seed, scores in results.get(case.name, {}).items():
            rows.append({**_case_columns(sweep, case), "seed": seed, **scores})
    return rows


def summary_rows(sweep: Sweep, results: Results) -> list[dict[str, Any]]:
    """One row for each case and score."""
    rows = []
    for case in sweep.cases:
        for score in score_names(results):
            mean = mean_over_seeds(results, case, score)
            if mean is None:
                continue
            row: dict[str, Any] = {**_case_columns(sweep, case), "score": score, "seeds": mean.seeds, "mean": mean.mean}
            row["low"], row["high"] = mean.interval
            paired = paired_difference(sweep, results, case, score)
            if paired:
                row |= {"baseline": sweep.baseline(case).name, "pairs": paired.seeds, "difference": paired.mean}
                row["difference_low"], row["difference_high"] = paired.interval
            rows.append(row)
    return rows


def markdown(sweep: Sweep, results: Results) -> str:
    """The headline scores of each case, and their paired differences from its baseline."""
    scores = headlines(results)
    means = {}
    differences = {}
    for case in sweep.cases:
        means[case.name] = [mean_over_seeds(results, case, score) for score in scores]
        differences[case.name] = [paired_difference(sweep, results, case, score) for score in scores]

    text = "Means over seeds, with 95% intervals. An arrow points to better values.\n\n"
    text += _markdown_table(scores, means, "")
    if any(map(any, differences.values())):
        baseline = f"the first `{sweep.compare}`" if sweep.compare else f"`{sweep.cases[0].name}`"
        text += f"\nDifferences from {baseline}, paired by seed:\n\n"
        text += _markdown_table(scores, differences, "+")
    return text


def format_estimate(cell: Estimate | None, score: str, sign: str) -> str:
    """With `sign` "+", a positive mean shows its sign."""
    if cell is None:
        return ""
    form = SCORES[score].unit.form
    mean = f"{cell.mean:{sign}{form}}"
    return mean if cell.margin is None else f"{mean} ± {cell.margin:{form}}"


def _markdown_table(scores: Mapping[str, Score], estimates: Mapping[str, list[Estimate | None]], sign: str) -> str:
    """`estimates` has a cell for each score, by case name."""
    header = ["Case", "Seeds", *(score.heading for score in scores.values())]
    rows = [header, ["---"] * len(header)]
    for name, cells in estimates.items():
        seed_counts = [cell.seeds for cell in cells if cell]
        if seed_counts:
            texts = [format_estimate(cell, score, sign) for cell, score in zip(cells, scores, strict=True)]
            rows.append([f"`{name}`".replace("|", r"\|"), str(max(seed_counts)), *texts])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _case_columns(sweep: Sweep, case: Case) -> dict[str, str]:
    columns = {"case": case.name}
    for key in varied_keys(sweep.cases):
        columns[key] = format_value(case.own.get(key, ""))
    return columns
