"""Summarises a run for the terminal."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ivvae_tf.data.findings import counted
from ivvae_tf.evaluation import catalogue
from ivvae_tf.report import diagnostics, review, sites
from ivvae_tf.report.backbones import describe_backbones
from ivvae_tf.report.finetuning import describe_finetuning, is_finetuned
from ivvae_tf.report.heads import NO_ERROR, HeadScores, ScoreRow, score_rows, scores_by_head

_MAX_TABLE_ROWS = 12
_MAX_CONFUSED_PAIRS = 3
_MAX_NAME_LENGTH = 40
# Above this share of the test images, the workload of the reviews is worth a word.
_MANY_REVIEWS = 0.25


def describe_fusion_weights(weights: Mapping[str, float]) -> str:
    """The fusion weights of the backbone's pooled features, as shares."""
    total = sum(weights.values())
    return ", ".join(f"{name} {weight / total:.0%}" for name, weight in weights.items())


def summary(metrics: Mapping[str, Any]) -> str:
    """The error, the review rate and what to do next, and then the details, from a `metrics.json` of any release."""
    heads = scores_by_head(metrics)
    warnings = diagnostics.warnings_of(metrics)
    lines = [_heading(metrics, heads)]
    if metrics.get("kept_epoch"):
        lines.append(f"  The model is that of epoch {metrics['kept_epoch']}, which did best on validation.")
    for head in heads:
        lines += _error_lines(head)
    lines += describe_backbones(metrics)
    lines += describe_finetuning(metrics)
    lines += diagnostics.describe_cross_validation(metrics)
    for head in heads:
        lines += _review_lines(head)
    lines.append("Next steps:")
    lines += [f"  {step}" for step in _next_steps(heads, len(warnings))]

    for head in heads:
        lines += _class_lines(head)
    lines += _site_lines(metrics)
    lines += _style_lines(heads, with_information=metrics["recipe"] == "paper")
    lines += [f"Warning: {warning}" for warning in warnings]
    return "\n".join(lines)


def _heading(metrics: Mapping[str, Any], heads: Sequence[HeadScores]) -> str:
    images = metrics["test"]["images"]
    labelled = max(head.labelled for head in heads)
    words = f"Scores of {images:,} {'held-out' if metrics['held_out'] else 'test'} images"
    if 0 < labelled < images:
        words += f" ({labelled:,} with a label)"
    if metrics.get("classifier_only"):
        words += ", by a fine-tuned classifier" if is_finetuned(metrics) else ", by a linear probe"
    else:
        words += f", after {metrics['train_seconds']:.0f} s of training with the {metrics['recipe']} recipe"
    if metrics.get("backbone"):
        words += f" on the {metrics['backbone']} backbone"
    if metrics.get("views"):
        words += f" ({describe_fusion_weights(metrics['views'])})"
    return f"{words}:"


def _error_lines(head: HeadScores) -> Iterator[str]:
    if head.labelled:
        yield from _align(head.error_rows())
    elif head.is_only:
        yield f"  {NO_ERROR}"
    else:
        yield f"  {head.head.name}: {NO_ERROR}"


def _review_lines(head: HeadScores) -> Iterator[str]:
    for sentence in review.describe(head):
        yield f"Pass or review{head.of_head}:"
        yield f"  {sentence}"


def _next_steps(heads: Sequence[HeadScores], warning_count: int) -> Iterator[str]:
    if warning_count:
        yield f"Read the {counted(warning_count, 'warning')} below before you rely on this model."
    if any(head.get("error") for head in heads):
        yield "Open report.html to see the misclassified test images."
        yield "To lower the error, train with more labels. For a folder, python -m ivvae_tf.label picks what to label."
    else:
        yield "Open report.html to see the predictions."
    if any(_review_rate(head) > _MANY_REVIEWS for head in heads):
        yield "To send fewer images to review, give predict or export a lower --min_recall. More mistakes then pass."
    yield "Classify new images with python -m ivvae_tf.predict, or deploy the model with python -m ivvae_tf.export."


def _review_rate(head: HeadScores) -> float:
    """0 where it was not measured, or where no lower `min_recall` could bring it down."""
    scores = head.get("review") or {}
    if not scores.get("min_recall"):
        return 0.0
    return scores.get("reviewed", 0.0)


def _class_lines(head: HeadScores) -> Iterator[str]:
    if not head.labelled:
        return
    pairs = head.confused_pairs()
    if pairs:
        yield f"Commonest mistakes{head.of_head}:"
        for line in [*pairs[:_MAX_CONFUSED_PAIRS], head.mistakes_beyond(_MAX_CONFUSED_PAIRS)]:
            if line:
                yield f"  {line}"

    rows = head.class_rows()
    extent = f"the weakest {_MAX_TABLE_ROWS} of {len(rows)}" if len(rows) > _MAX_TABLE_ROWS else "weakest first"
    yield f"Classes{head.of_head}, {extent}:"
    # Names come last, where characters of any width leave the columns straight.
    yield f"  Precision  Recall{'95% interval':>18}  Images  Class"
    for row in rows[:_MAX_TABLE_ROWS]:
        yield f"  {row.precision:>9}{row.recall:>8}{row.recall_interval:>18}{row.images:>8,}  {_printable(row.name)}"

    sentences = head.describe_confidence()
    if sentences:
        yield f"Confidence thresholds{head.of_head}:"
        yield from (f"  {sentence}" for sentence in sentences)


def _site_lines(metrics: Mapping[str, Any]) -> Iterator[str]:
    rows = sites.table_rows(metrics)
    if not rows:
        return
    yield "Sites:" if len(rows) <= _MAX_TABLE_ROWS else f"Sites, the largest {_MAX_TABLE_ROWS} of {len(rows)}:"
    rows = rows[:_MAX_TABLE_ROWS]
    width = max(len("95% interval"), *(len(row.interval) for row in rows))
    yield f"    Error  {'95% interval':>{width}}  Test labels  Labels   Images  Site"
    for row in rows:
        counts = f"{row.test_labels:>13,}{row.labels:>8,}{row.images:>9,}"
        yield f"  {row.error:>7}  {row.interval:>{width}}{counts}  {_printable(row.name)}"
    yield f"  {sites.describe_reliance(metrics)}"


def _style_lines(heads: Sequence[HeadScores], with_information: bool) -> Iterator[str]:
    """The ELBO and the measures of information serve research, so other runs leave them to the report."""
    scores = []
    for group in catalogue.GROUPS.values():
        scores += [score for score in group if score.headline]
    if not with_information:
        scores = [score for score in scores if score.practical]
    rows = score_rows(scores, heads)
    if rows:
        yield "Style and drawings:"
        yield from _align(rows)


def _align(rows: Sequence[ScoreRow]) -> Iterator[str]:
    width = max(20, *(len(row.title) for row in rows)) + 2
    for row in rows:
        remark = f"  ({row.remark})" if row.remark else ""
        yield f"  {row.title:<{width}}{row.value}{remark}"


def _printable(name: str) -> str:
    if not name.isprintable():
        name = repr(name)
    return name if len(name) <= _MAX_NAME_LENGTH else f"{name[: _MAX_NAME_LENGTH - 3]}..."
