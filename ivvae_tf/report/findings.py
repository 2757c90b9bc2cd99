"""Says in plain words what looks wrong with a run."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ivvae_tf.report import sites
from ivvae_tf.report.heads import FEWEST_FOR_LEAKAGE, HeadScores, heads_of, whole_percent

# Below this many nats, the style tells images apart hardly at all.
_COLLAPSED_KL = 0.5
# Shares of the way from chance to certainty at which a guess from the style is worth a word, and too good.
_SOME_LEAKAGE, _LEAKING = 0.05, 0.45
# Near chance is to keep this share of a guess's mistakes, and to be right less than so many times as often.
_MISTAKES_KEPT, _TIMES_CHANCE = 0.8, 3
_LEAST_CLASS_EFFECT = 0.1
# A share of the way from chance to the judge's score on real images.
_DRAWN_AS_ASKED = 0.6
# Who judges each class's drawings, and the share that must pass. A model is lenient with itself.
_CLASS_JUDGES = {"class_swaps": ("A judge", 0.5), "own_class_swaps": ("The model's own classifier", 0.7)}
# A judge must beat chance by this much on real photos.
_LEAST_JUDGED = 0.15
_MOST_NAMES = 10
_RIVALS = {
    "regression_error": (
        "a logistic regression on the same features and labels",
        "Check that the unlabelled images are of the same kinds as the labelled ones, or label more.",
    ),
    "labels_only_error": (
        "the same encoder trained on the labels alone",
        "Train longer, and check that the unlabelled images are of the same kinds as the labelled ones.",
    ),
}


def warnings_of(metrics: Mapping[str, Any]) -> list[str]:
    """What a user should know before trusting a run, from the content of a `metrics.json` of any release."""
    scores, heads = metrics["test"], heads_of(metrics)
    return [
        *(metrics.get("notices") or ()),
        *(metrics.get("data") or {}).get("warnings", ()),
        *_arbitrary_names(scores),
        *(warning for check in (_weak, _beaten, _never_predicted) for head in heads for warning in check(head)),
        *sites.warnings_of(metrics),
        *_unused_style(scores),
        *(
            warning
            for check in (_class_ignored, _poorly_drawn, _poorly_redrawn, _leaking)
            for head in heads
            for warning in check(head)
        ),
    ]


def verdict(head: HeadScores) -> list[str]:
    """A few sentences on what the run has shown of one head. It claims nothing that was not measured."""
    of_head, error = head.of_head, head.get("error")
    sentences = [f"The error{of_head} is not measured." if error is None else _error_in_words(head)]
    if head.get("swap") is None:
        sentences.append(f"Whether the decoder's drawings show the class{of_head} that is asked for is not measured.")
    else:
        judges = {
            None: "A separate network",
            "test": "A judge that has learnt only from the test labels, on the same pretrained network,",
            "train": "For want of test labels, a lenient judge that has learnt from the model's own answers",
        }
        sentences.append(f"{judges[head.get('swap_judge')]} {_swap_in_words(head)}.")
    if count := head.get("redrawn"):
        sentences.append(
            f"Of {count} test photos that were redrawn as another class{of_head}, the model takes "
            f"{head.get('redrawn_reached')} for that class. It also chose them, so judge them by eye."
        )
    return [sentence for sentence in (*sentences, leakage_in_words(head)) if sentence]


def _error_in_words(head: HeadScores) -> str:
    low, high = head.get("error_interval")
    return (
        f"The classifier{head.of_head} is wrong about {head.get('error'):.1%} of {head.labelled:,} test images "
        f"(95% interval {low:.1%} to {high:.1%})."
    )


def _swap_in_words(head: HeadScores) -> str:
    seen = f"sees the asked class{head.of_head} in {whole_percent(head.get('swap'))} of the decoder's drawings"
    if (real := head.get("swap_real")) is None:
        return seen
    return f"{seen}, and the true class in {whole_percent(real)} of real photos that are blurred as much"


def leakage_in_words(head: HeadScores) -> str:
    """How much of the class the style holds, or nothing if that was not measured."""
    leakage, chance = head.get("leakage"), head.get("leakage_chance")
    if leakage is None:
        return ""
    figures = f"it alone gives it away for {leakage:.1%} of images, where chance is {chance:.1%}"
    excess, the_class = (leakage - chance) / (1 - chance), f"the class{head.of_head}"
    too_few = f"There are too few test images to tell how much of {the_class} the style holds."
    if head.labelled < FEWEST_FOR_LEAKAGE:
        return too_few
    if _is_leaking(head):
        return f"The style holds much of {the_class}: {figures}."
    if excess > _SOME_LEAKAGE and leakage - chance > _leakage_noise(head):
        return f"The style holds some of {the_class}: {figures}."
    if _leakage_noise(head) > _LEAKING * (1 - chance) / 2:
        return too_few
    if excess > _SOME_LEAKAGE:
        return f"The style may hold a little of {the_class}: {figures}."
    return f"The style holds little or none of {the_class}: {figures}."


def _arbitrary_names(scores: Mapping[str, Any]) -> Iterator[str]:
    if scores.get("classes_matched"):
        matching = " The error is measured after matching its classes to the true ones in the best way."
        yield "The model saw no labels, so its class names are arbitrary." + (matching if "error" in scores else "")


def _weak(head: HeadScores) -> Iterator[str]:
    error, guess = head.get("error"), head.get("majority_error")
    if not error or guess is None:
        return
    figures = f"its error is {error:.1%}, and always guessing the largest class gives {guess:.1%}"
    advice = "Do not rely on its answers. Label more images, check the labels, or train longer."
    if guess and error > _MISTAKES_KEPT * guess and 1 - error < _TIMES_CHANCE * (1 - guess):
        verdict = "near chance" if error < guess else "no better than chance"
        yield f"The classifier{head.of_head} is {verdict}: {figures}. {advice}"
    elif error > 0.5:
        yield f"The classifier{head.of_head} is wrong for most images: {figures}. {advice}"


def _beaten(head: HeadScores) -> Iterator[str]:
    for key, (rival, advice) in _RIVALS.items():
        error, other = head.get("error"), head.get(key)
        if error is None or other is None:
            continue
        # Half way to the interval's end is about one standard error. A smaller gap would warn of every tie.
        low = head.get("error_interval")[0]
        if other < (error + low) / 2:
            doubt = f" With {head.labelled:,} test images, that gap may be luck." if other >= low else ""
            yield (
                f"The classifier{head.of_head} is worse than {rival}: its error is {error:.1%} against "
                f"{other:.1%}.{doubt} {advice}"
            )


def _never_predicted(head: HeadScores) -> Iterator[str]:
    if (predicted := head.get("all_predicted_counts") or head.get("predicted_counts")) is None:
        return
    # It is no fault never to predict a class that the test images lack.
    size = head.head.size
    is_present = head.counts.sum(1) > 0 if head.labelled else np.full(size, sum(predicted) >= 10 * size)
    classes = zip(head.head.class_names, predicted, is_present, strict=True)
    if missing := [repr(name) for name, count, present in classes if present and not count]:
        yield f"Classes{head.of_head} that are never predicted: {_some(missing)}. Train longer, or label more of them."


def _unused_style(scores: Mapping[str, Any]) -> Iterator[str]:
    if (nats := scores.get("kl_style")) is None:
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
    if effect is not None and effect < _LEAST_CLASS_EFFECT:
        advice = "Raise model.leakage_weight" if _is_leaking(head) else "Train longer or label more images"
        yield (
            f"The drawings ignore the class{head.of_head}: another class changes an image only {effect:.1%} as much "
            f"as another style does. {advice} before you use images that are redrawn as another class."
        )


def _poorly_drawn(head: HeadScores) -> Iterator[str]:
    swap, real = head.get("swap"), head.get("swap_real")
    chance = head.get("swap_chance") or 1 / head.head.size
    advice = "Train longer." if real is None else "For sharp pictures, use generate --redraw."
    if real is not None and real - chance < _LEAST_JUDGED:
        yield f"At the decoder's size these classes can hardly be told apart: a judge {_swap_in_words(head)}. {advice}"
    elif swap is not None and swap - chance < _DRAWN_AS_ASKED * ((real or 1) - chance):
        yield f"The decoder's drawings often do not change the class: a judge {_swap_in_words(head)}. {advice}"
    elif not any(_class_ignored(head)):
        yield from itertools.islice(
            _undrawn_classes(head, advice if real else "Train longer, or with another seed."), 1
        )


def _undrawn_classes(head: HeadScores, advice: str) -> Iterator[str]:
    for key, (judge, least) in _CLASS_JUDGES.items():
        shares = zip(head.head.class_names, head.get(key) or (), strict=False)
        if failed := [f"{name!r} ({whole_percent(own)})" for name, own in shares if own is not None and own < least]:
            yield (
                f"The decoder cannot draw every class{head.of_head}. {judge} sees too few of the drawings of these as "
                f"asked: {_some(failed)}. {advice}"
            )


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(names[:_MOST_NAMES]) + more


def _poorly_redrawn(head: HeadScores) -> Iterator[str]:
    if (count := head.get("redrawn")) and 3 * head.get("redrawn_reached") < 2 * count:
        yield (
            f"Redrawing often fails on these photos: only {head.get('redrawn_reached')} of {count} reached the "
            f"class{head.of_head} that was asked for."
        )
    if count and 2 * (head.get("redrawn_whole") or 0) > count:
        yield (
            f"Redrawing keeps little of these photos: {head.get('redrawn_whole')} of {count} were replaced almost "
            "whole by another photo. That happens where the object fills the frame or the ground is cluttered."
        )


def _leaking(head: HeadScores) -> Iterator[str]:
    if _is_leaking(head):
        yield (
            f"The class{head.of_head} leaks into the style, which alone gives it away for {head.get('leakage'):.1%} "
            f"of images (chance is {head.get('leakage_chance'):.1%}). Redrawn images may keep their old class. "
            "Raise model.leakage_weight or objective.vector_independence, or train longer."
        )


def _is_leaking(head: HeadScores) -> bool:
    leakage, chance = head.get("leakage"), head.get("leakage_chance")
    if leakage is None or head.labelled < FEWEST_FOR_LEAKAGE:
        return False
    return leakage - chance > max(_LEAKING * (1 - chance), _leakage_noise(head))


def _leakage_noise(head: HeadScores) -> float:
    """Two standard errors of a leakage at chance. It is measured on a fifth of the labelled images."""
    chance = head.get("leakage_chance")
    return 2 * math.sqrt(chance * (1 - chance) / max(head.labelled / 5, 1))
