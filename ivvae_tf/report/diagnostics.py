"""Diagnostics: the verdict on a run and its warnings, in plain words."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ivvae_tf.report import backbones, review, sites
from ivvae_tf.report.finetuning import describe_finetuning
from ivvae_tf.report.heads import MIN_LABELS_FOR_LEAKAGE, HeadScores, scores_by_head, whole_percent

# Below this many nats, the style tells images apart hardly at all.
_COLLAPSED_KL = 0.5
# Shares of the way from chance to certainty at which a guess from the style is worth a word, and too good.
_SOME_LEAKAGE = 0.05
_MUCH_LEAKAGE = 0.45
# Near chance is to keep this share of a guess's mistakes, and to be right less than so many times as often.
_NEAR_CHANCE_MISTAKES = 0.8
_NEAR_CHANCE_ACCURACY_RATIO = 3
_MIN_CLASS_EFFECT = 0.1
# A share of the way from chance to the independent classifier's accuracy on real images.
_MIN_RELATIVE_SWAP = 0.6
# The independent classifier must beat chance by this much on real photos.
_MIN_REAL_ACCURACY_GAIN = 0.15
_LOW_RECALL = 0.5
_MIN_IMAGES_FOR_RECALL = 3
_MAX_NAMES = 10

# By `swap_judge`, what measured the swap.
_SWAP_CLASSIFIERS = {
    None: "An independent classifier",
    "test": "An independent classifier, which has learnt only from the test labels on the same pretrained network,",
    "train": "For want of test labels, a lenient classifier that has learnt from the model's own predictions",
}
# By score, what classifies each class's drawings, and the share that must pass. A model is lenient with itself.
_CLASS_SWAP_CLASSIFIERS = {
    "class_swaps": ("An independent classifier", 0.5),
    "own_class_swaps": ("The model's own classifier", 0.7),
}
# By score, a simpler classifier, and what to do if it wins.
_BASELINES = {
    "regression_error": (
        "a logistic regression on the same features and labels (the linear-probe baseline)",
        "Check that the unlabelled images are of the same kinds as the labelled ones, or label more.",
    ),
    "labels_only_error": (
        "the same encoder trained on the labels alone",
        "Train longer, and check that the unlabelled images are of the same kinds as the labelled ones.",
    ),
}


def warnings_of(metrics: Mapping[str, Any]) -> list[str]:
    """What a user should know before trusting a run, from the content of a `metrics.json` of any release."""
    scores = metrics["test"]
    heads = scores_by_head(metrics)
    warnings = list(metrics.get("notices") or ())
    warnings += (metrics.get("data") or {}).get("warnings", ())
    warnings += _arbitrary_names(scores)
    warnings += backbones.warnings_of(metrics)
    for check in (_high_error, _beaten_by_baseline, _never_predicted, _missed_classes, _untested_classes):
        for head in heads:
            warnings += check(head)
    for head in () if backbones.is_zero_shot(metrics) else heads:
        warnings += review.warnings_of(head, bool(metrics.get("backbone")))
    warnings += sites.warnings_of(metrics)
    warnings += _unused_style(scores)
    for check in (_class_ignored, _poor_drawings, _poor_counterfactuals, _class_in_style):
        for head in heads:
            warnings += check(head)
    return warnings


def verdict(metrics: Mapping[str, Any]) -> list[str]:
    """A few sentences on what the run has shown. It claims nothing that was not measured."""
    heads = scores_by_head(metrics)
    sentences = list(map(_describe_error, heads))
    sentences += backbones.describe_backbones(metrics)
    sentences += describe_finetuning(metrics)
    sentences += describe_cross_validation(metrics)
    for head in heads:
        sentences += review.describe(head)
    sentences += sites.verdict(metrics)
    for head in () if metrics.get("classifier_only") else heads:
        sentences += [_describe_drawings(head), _describe_counterfactuals(head), describe_class_in_style(head)]
    return [sentence for sentence in sentences if sentence]


def describe_cross_validation(metrics: Mapping[str, Any]) -> list[str]:
    sentences = []
    for head in scores_by_head(metrics, "cross_validation") if "cross_validation" in metrics else ():
        if head.labelled:
            low, high = head.get("error_interval")
            sentences.append(
                f"In {head.scores['folds']}-fold cross-validation by group, the classifier{head.of_head} is wrong "
                f"about {head.get('error'):.1%} of {head.labelled:,} labels (95% interval {low:.1%} to {high:.1%}), "
                f"with a balanced error of {head.get('balanced_error'):.1%}."
            )
        else:
            sentences.append(f"No class{head.of_head} has labels from two groups, so nothing could be cross-validated.")
    return sentences


def decoder_faults(heads: Sequence[HeadScores]) -> list[str]:
    """The warnings that the decoder does not draw the class that it is asked for."""
    faults: list[str] = []
    for head in heads:
        faults += list(_poor_drawings(head)) or list(_class_ignored(head))
    return faults


def describe_class_in_style(head: HeadScores) -> str:
    """How much class information the style holds, or nothing if that was not measured."""
    leakage = head.get("leakage")
    if leakage is None:
        return ""
    chance = head.get("leakage_chance")
    the_class = f"the class{head.of_head}"
    figures = f"it alone gives it away for {leakage:.1%} of images, where chance is {chance:.1%}"
    too_few = f"There are too few test images to tell how much of {the_class} the style holds."
    if head.labelled < MIN_LABELS_FOR_LEAKAGE:
        return too_few
    if _style_holds_class(head):
        return f"The style holds much of {the_class}: {figures}."
    is_above_chance = leakage - chance > _SOME_LEAKAGE * (1 - chance)
    if is_above_chance and leakage - chance > _leakage_noise(head):
        return f"The style holds some of {the_class}: {figures}."
    if _leakage_noise(head) > _MUCH_LEAKAGE * (1 - chance) / 2:
        return too_few
    if is_above_chance:
        return f"The style may hold a little of {the_class}: {figures}."
    return f"The style holds little or none of {the_class}: {figures}."


def _describe_error(head: HeadScores) -> str:
    if head.get("error") is None:
        return f"The error{head.of_head} is not measured."
    low, high = head.get("error_interval")
    tested = np.count_nonzero(head.confusion.sum(1))
    extent = f", which show only {tested} of the {head.head.size} classes" if tested < head.head.size else ""
    return (
        f"The classifier{head.of_head} is wrong about {head.get('error'):.1%} of {head.labelled:,} test images "
        f"(95% interval {low:.1%} to {high:.1%}){extent}."
    )


def _describe_drawings(head: HeadScores) -> str:
    if head.get("swap") is None:
        return f"Whether the decoder's drawings show the class{head.of_head} that is asked for is not measured."
    return f"{_SWAP_CLASSIFIERS[head.get('swap_judge')]} {_describe_swap(head)}."


def _describe_counterfactuals(head: HeadScores) -> str:
    if not head.get("redrawn"):
        return ""
    return (
        f"Of {head.get('redrawn')} test photos that were redrawn as another class{head.of_head} (counterfactuals), the "
        f"model takes {head.get('redrawn_reached')} for that class. It also chose them, so judge them by eye."
    )


def _describe_swap(head: HeadScores) -> str:
    words = (
        f"sees the asked class{head.of_head} in {whole_percent(head.get('swap'))} of the decoder's drawings, where "
        f"chance is {whole_percent(_swap_chance(head))}"
    )
    if head.get("swap_real") is not None:
        words += (
            f", and the true class in {whole_percent(head.get('swap_real'))} of real photos that are blurred as much"
        )
    return words


def _swap_chance(head: HeadScores) -> float:
    return head.get("swap_chance") or 1 / head.head.size


def _arbitrary_names(scores: Mapping[str, Any]) -> Iterator[str]:
    if not scores.get("classes_matched"):
        return
    warning = "The model saw no labels, so its class names are arbitrary."
    if "error" in scores:
        warning += " The error is measured after matching its classes to the true ones in the best way."
    yield warning


def _high_error(head: HeadScores) -> Iterator[str]:
    error = head.get("error")
    guess_error = head.get("majority_error")
    if not error or guess_error is None:
        return
    figures = f"its error is {error:.1%}, and always guessing the largest class gives {guess_error:.1%}"
    advice = "Do not rely on its predictions. Label more images, check the labels, or train longer."
    keeps_mistakes = guess_error > 0 and error > _NEAR_CHANCE_MISTAKES * guess_error
    if keeps_mistakes and 1 - error < _NEAR_CHANCE_ACCURACY_RATIO * (1 - guess_error):
        standing = "near chance" if error < guess_error else "no better than chance"
        yield f"The classifier{head.of_head} is {standing}: {figures}. {advice}"
    elif error > 0.5:
        yield f"The classifier{head.of_head} is wrong for most images: {figures}. {advice}"


def _beaten_by_baseline(head: HeadScores) -> Iterator[str]:
    error = head.get("error")
    for key, (baseline, advice) in _BASELINES.items():
        baseline_error = head.get(key)
        if error is None or baseline_error is None:
            continue
        # Half way to the interval's end is about one standard error. A smaller gap would warn of every tie.
        low, _ = head.get("error_interval")
        if baseline_error < (error + low) / 2:
            caveat = f" With {head.labelled:,} test images, that gap may be luck." if baseline_error >= low else ""
            yield (
                f"The classifier{head.of_head} is worse than {baseline}: its error is {error:.1%} against "
                f"{baseline_error:.1%}.{caveat} {advice}"
            )


def _never_predicted(head: HeadScores) -> Iterator[str]:
    counts = head.get("all_predicted_counts") or head.get("predicted_counts")
    if counts is None:
        return
    # It is no fault never to predict a class that the test images lack.
    size = head.head.size
    is_expected = head.confusion.sum(1) > 0 if head.labelled else np.full(size, sum(counts) >= 10 * size)
    missing = [repr(head.head.class_names[index]) for index in np.flatnonzero(is_expected & np.equal(counts, 0))]
    if missing:
        advice = "If they do occur, label more of them, or describe them better in --class_names."
        yield f"Classes{head.of_head} that are never predicted: {_join(missing)}. {advice}"


def _missed_classes(head: HeadScores) -> Iterator[str]:
    if not head.labelled:
        return
    images = head.confusion.sum(1)
    found = np.diag(head.confusion)
    missed = []
    for class_id in np.argsort(found / np.maximum(images, 1), kind="stable"):
        if images[class_id] >= _MIN_IMAGES_FOR_RECALL and found[class_id] < _LOW_RECALL * images[class_id]:
            missed.append(f"{head.head.class_names[class_id]!r} ({found[class_id]} of {images[class_id]})")
    if missed:
        yield (
            f"These classes{head.of_head} have a recall under {_LOW_RECALL:.0%}, so most of their test images are "
            f"missed: {_join(missed)}. Label more of them, raise their --class_weight, and heed needs_review."
        )


def _untested_classes(head: HeadScores) -> Iterator[str]:
    untested = [repr(head.head.class_names[index]) for index in np.flatnonzero(head.confusion.sum(1) == 0)]
    if head.labelled and untested:
        yield (
            f"The error{head.of_head} covers only {head.head.size - len(untested)} of the {head.head.size} classes. No "
            f"test image has the label {_join(untested)}. Label more, or cross-validate with --folds."
        )


def _unused_style(scores: Mapping[str, Any]) -> Iterator[str]:
    nats = scores.get("kl_style")
    if nats is None:
        return
    if nats < _COLLAPSED_KL:
        yield (
            f"The style has collapsed: it holds {nats:.2f} nats an image, so all images of a class "
            "are redrawn alike. Train longer, or lower the objective's weights."
        )
    elif not scores["active_dimensions"] and scores["images"] > 1:
        yield (
            f"The style has not been learnt yet: it lies {nats:.2f} nats from its prior, but is nearly the same "
            "for every image, so all images of a class are redrawn alike. Train longer."
        )


def _class_ignored(head: HeadScores) -> Iterator[str]:
    effect = head.get("class_effect")
    if effect is not None and effect < _MIN_CLASS_EFFECT:
        advice = "Raise model.leakage_weight" if _style_holds_class(head) else "Train longer or label more images"
        yield (
            f"The drawings ignore the class{head.of_head}: another class changes an image only {effect:.1%} as much "
            f"as another style does. {advice} before you use images that are redrawn as another class."
        )


def _poor_drawings(head: HeadScores) -> Iterator[str]:
    swap = head.get("swap")
    real_accuracy = head.get("swap_real")
    chance = _swap_chance(head)
    advice = "Train longer." if real_accuracy is None else "For sharp pictures, use the counterfactuals of Run.redraw."
    if real_accuracy is not None and real_accuracy - chance < _MIN_REAL_ACCURACY_GAIN:
        fault = "At the decoder's size these classes can hardly be told apart"
        yield f"{fault}: an independent classifier {_describe_swap(head)}. {advice}"
    elif swap is not None and swap - chance < _MIN_RELATIVE_SWAP * ((real_accuracy or 1) - chance):
        fault = "The decoder's drawings often do not change the class"
        yield f"{fault}: an independent classifier {_describe_swap(head)}. {advice}"
    elif not any(_class_ignored(head)):
        yield from _undrawn_classes(head, advice if real_accuracy else "Train longer, or with another seed.")


def _undrawn_classes(head: HeadScores, advice: str) -> Iterator[str]:
    for key, (classifier, min_share) in _CLASS_SWAP_CLASSIFIERS.items():
        failed = []
        for name, share in zip(head.head.class_names, head.get(key) or (), strict=False):
            if share is not None and share < min_share:
                failed.append(f"{name!r} ({whole_percent(share)})")
        if failed:
            yield (
                f"The decoder cannot draw every class{head.of_head}. {classifier} sees too few of the drawings of "
                f"these as asked: {_join(failed)}. {advice}"
            )
            return


def _poor_counterfactuals(head: HeadScores) -> Iterator[str]:
    count = head.get("redrawn")
    if not count:
        return
    reached = head.get("redrawn_reached")
    replaced = head.get("redrawn_whole") or 0
    if 3 * reached < 2 * count:
        yield (
            f"Redrawing often fails on these photos: only {reached} of {count} reached the class{head.of_head} that "
            "was asked for."
        )
    if 2 * replaced > count:
        yield (
            f"Redrawing keeps little of these photos: {replaced} of {count} were replaced almost whole by another "
            "photo. That happens where the object fills the frame or the ground is cluttered."
        )


def _class_in_style(head: HeadScores) -> Iterator[str]:
    if _style_holds_class(head):
        yield (
            f"There is class information in the style, which alone gives the class{head.of_head} away for "
            f"{head.get('leakage'):.1%} of images (chance is {head.get('leakage_chance'):.1%}). Redrawn images may "
            "keep their old class. Raise model.leakage_weight or objective.vector_independence, or train longer."
        )


def _style_holds_class(head: HeadScores) -> bool:
    if head.get("leakage") is None or head.labelled < MIN_LABELS_FOR_LEAKAGE:
        return False
    chance = head.get("leakage_chance")
    return head.get("leakage") - chance > max(_MUCH_LEAKAGE * (1 - chance), _leakage_noise(head))


def _leakage_noise(head: HeadScores) -> float:
    """Two standard errors of a `leakage` at chance. It is measured on a fifth of the labelled images."""
    chance = head.get("leakage_chance")
    return 2 * math.sqrt(chance * (1 - chance) / max(head.labelled / 5, 1))


def _join(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MAX_NAMES} more" if len(names) > _MAX_NAMES else ""
    return ", ".join(names[:_MAX_NAMES]) + more
