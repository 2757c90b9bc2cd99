"""Says what a second backbone has gained and costs, and how far the class names were trusted."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ivvae_tf.report.heads import scores_by_head

USELESS_NAMES = (
    "The class names seem to mean nothing for these images, so the classes are probably wrong. Describe what each "
    "looks like, as in --class_names='glass=a glass bottle,paper=a sheet of paper', or label a few images with "
    "python -m ivvae_tf.label."
)
_NO_LABELS = (
    "The classes were learnt from their names, with no label. The confidence is not calibrated, and needs_review "
    "promises no recall. Look at the predictions, or label some images with python -m ivvae_tf.label."
)


def describe_backbones(metrics: Mapping[str, Any]) -> list[str]:
    """From the content of a `metrics.json`."""
    sentences = _describe_second_backbone(metrics) if metrics.get("backbones") else []
    for head, names in zip(scores_by_head(metrics), metrics.get("zero_shot") or (), strict=False):
        sentences += _describe_names(names, head.of_head)
    return sentences


def is_zero_shot(metrics: Mapping[str, Any]) -> bool:
    """Whether class names alone have taught the classifier."""
    heads = metrics.get("zero_shot")
    return bool(heads) and not any(names["labels"] for names in heads or ())


def warnings_of(metrics: Mapping[str, Any]) -> Iterator[str]:
    if not is_zero_shot(metrics):
        return
    if not all(names["informative"] for names in metrics["zero_shot"]):
        yield USELESS_NAMES
    yield _NO_LABELS


def _describe_second_backbone(metrics: Mapping[str, Any]) -> list[str]:
    first, *further = metrics["backbones"]
    names = " and ".join(backbone["name"] for backbone in further)
    sentences = []
    if first["error_alone"] is not None:
        sentences.append(
            f"With {names}, the linear probe has a test error of {metrics['test']['start_error']:.1%}, against "
            f"{first['error_alone']:.1%} with {first['name']} alone."
        )
    sentences.append(f"{names} {_describe_cost(first, further)}.")
    if not is_zero_shot(metrics):
        sentences.append(f"To go without it, train with --backbone={first['name']}.")
    return [" ".join(sentences)]


def _describe_cost(first: Mapping[str, Any], further: Sequence[Mapping[str, Any]]) -> str:
    words = f"adds {sum(backbone['megabytes'] for backbone in further):,} MB to the model"
    if not all(backbone["gigaflops"] for backbone in (first, *further)):
        return words
    gigaflops = sum(backbone["gigaflops"] for backbone in further)
    return f"{words}, and {gigaflops:.0f} GFLOP a photo to the {first['gigaflops']:.0f} of {first['name']}"


def _describe_names(names: Mapping[str, Any], of_head: str) -> list[str]:
    sentences = []
    if names["labels"] and not names["weight"]:
        return [f"The class names{of_head} do not help to predict the labels, so they are left out."]
    if names["labels"]:
        sentences.append(
            f"The labels give the class names{of_head} a share of {names['weight']:.0%} in the pseudo-labels."
        )
    if names["error"] is not None:
        sentences.append(f"Taking the nearest class name{of_head} alone has a test error of {names['error']:.1%}.")
    return [" ".join(sentences)] if sentences else []
