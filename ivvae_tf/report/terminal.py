"""Sums a run up for the terminal."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ivvae_tf.evaluation import catalogue
from ivvae_tf.report import findings, sites
from ivvae_tf.report.heads import NO_ERROR, HeadScores, Row, heads_of, rows_of

_MOST_CLASSES, _MOST_PAIRS, _LONGEST_NAME = 12, 3, 40


def views_in_words(shares: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {share / sum(shares.values()):.0%}" for name, share in shares.items())


def summary(metrics: Mapping[str, Any]) -> str:
    """The main scores and the warnings, from the content of a `metrics.json` of any release."""
    scores, heads = metrics["test"], heads_of(metrics)
    backbone = f" on the {metrics['backbone']} backbone" if metrics.get("backbone") else ""
    backbone += f" ({views_in_words(metrics['views'])})" if metrics.get("views") else ""
    labelled = max(head.labelled for head in heads)
    some = f" ({labelled:,} with a label)" if 0 < labelled < scores["images"] else ""
    lines = [
        f"Scores of {scores['images']:,} {'held-out' if metrics['held_out'] else 'test'} images{some}, after "
        f"{metrics['train_seconds']:.0f} s of training with the {metrics['recipe']} recipe{backbone}:"
    ]
    if epoch := metrics.get("kept_epoch"):
        lines.append(f"  The model is that of epoch {epoch}, which did best on validation.")
    for head in heads:
        lines += _classifier(head)
    lines += _sites(metrics)
    headlines = [score for group in catalogue.GROUPS.values() for score in group if score.headline]
    if rows := rows_of(headlines, heads):
        lines += ["Style and drawings:", *_aligned(rows)]
    return "\n".join([*lines, *(f"Warning: {warning}" for warning in findings.warnings_of(metrics))])


def _classifier(head: HeadScores) -> Iterator[str]:
    if not head.labelled:
        yield f"  {NO_ERROR}" if head.is_only else f"  {head.head.name}: {NO_ERROR}"
        return
    yield from _aligned(head.error_rows())
    if pairs := head.confused_pairs():
        yield f"Commonest mistakes{head.of_head}:"
        yield from (f"  {pair}" for pair in [*pairs[:_MOST_PAIRS], head.mistakes_beyond(_MOST_PAIRS)] if pair)
    rows = head.class_rows()
    shown = rows[:_MOST_CLASSES]
    extent = f"the weakest {len(shown)} of {len(rows)}" if len(shown) < len(rows) else "weakest first"
    yield f"Classes{head.of_head}, {extent}:"
    yield "  Precision  Recall  Images  Class"
    # Names come last, where characters of any width leave the columns straight.
    yield from (f"  {row.precision:>9}{row.recall:>8}{row.images:>8,}  {_printable(row.name)}" for row in shown)
    if thresholds := head.confidence_in_words():
        yield f"Answers{head.of_head} that can be trusted:"
        yield from (f"  {threshold}" for threshold in thresholds)


def _sites(metrics: Mapping[str, Any]) -> Iterator[str]:
    if rows := sites.rows(metrics):
        yield "Sites:" if len(rows) <= _MOST_CLASSES else f"Sites, the largest {_MOST_CLASSES} of {len(rows)}:"
        yield "    Error  Test labels  Labels   Images  Site"
        for name, images, labels, tested, error in rows[:_MOST_CLASSES]:
            yield f"  {error:>7}{tested:>13,}{labels:>8,}{images:>9,}  {_printable(name)}"
        yield f"  {sites.reliance_in_words(metrics)}"


def _aligned(rows: Sequence[Row]) -> list[str]:
    width = max(20, *(len(row.title) for row in rows)) + 2
    return [f"  {row.title:<{width}}{row.value}" + (f"  ({row.remark})" if row.remark else "") for row in rows]


def _printable(name: str) -> str:
    name = name if name.isprintable() else repr(name)
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 3]}..."
