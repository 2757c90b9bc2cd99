"""Measures a run's model against its data."""

import warnings
from typing import Any

import numpy as np
from scipy import special

from ivvae_tf import evaluation, metrics
from ivvae_tf.core import plugins
from ivvae_tf.core.latents import head_key
from ivvae_tf.evaluation import judge, photo_judge, regression
from ivvae_tf.evaluation.factors import factor_scores
from ivvae_tf.linear.learner import can_learn
from ivvae_tf.model import IVVAE
from ivvae_tf.model.answers import Answers
from ivvae_tf.runs import known_factors
from ivvae_tf.runs.experiment import Experiment
from ivvae_tf.training import labels_only

# A few labels have long been learnt by heart by then.
_MOST_LABELS_ONLY_STEPS = 3000
_FEWEST_FACTOR_IMAGES, _MOST_FACTOR_IMAGES = 10, 10_000


def scores(experiment: Experiment, model: IVVAE) -> dict[str, Any]:
    """What `metrics.json` holds under `test`."""
    test, heads, settings = experiment.dataset.test, experiment.head_factors, experiment.config.evaluation
    labels, is_supervised = experiment.labels_of(test), bool(experiment.labels_used["train"])
    others = {name: values for name, values in test.factors.items() if name not in heads.values()}
    # Scores of known factors need every factor of every image.
    is_complete = all((values >= 0).all() for values in others.values())
    found = evaluation.evaluate(
        model,
        experiment.images_of("test"),
        labels,
        others if is_complete and not test.measured else None,
        match_classes=not is_supervised,
        seed=experiment.config.seed,
    )
    if test.measured:
        found |= _own_factor_scores(experiment, model)
    if settings.swap and is_supervised:
        found |= _swap_scores(experiment, model)
    if not model.backbone:
        found |= _own_class_swaps(experiment, model)
    if is_supervised and (labels >= 0).any():
        found |= _errors("regression_error", experiment, model, _regression(experiment))
        if model.backbone:
            logits = model.propagated(experiment.images_of("test"))
            found |= _errors("start_error", experiment, model, [np.argmax(head, 1) for head in logits or ()])
        if settings.labels_only and _can_build_networks(experiment):
            found |= _errors("labels_only_error", experiment, model, _labels_only(experiment))
    return found


def start_in_words(experiment: Experiment, model: IVVAE) -> str:
    """With a backbone the classifier is ready before the first step, so its error need not wait for the decoder."""
    truth = experiment.labels_of(experiment.dataset.test)
    if not (experiment.labels_used["train"] and (truth >= 0).any()):
        return ""
    answers, heads = Answers.of(model, experiment.images_of("test"), with_novelty=False), model.latents.heads
    errors = [
        f"{metrics.error(labels, ids):.1%}" + f" for {head.name}" * (len(heads) > 1)
        for head, labels, ids in zip(heads, truth.T, answers.classes.T, strict=True)
        if (labels >= 0).any()
    ]
    return f"The classifier is ready, with a test error of {' and '.join(errors)}. The steps now teach the decoder."


def _own_factor_scores(experiment: Experiment, model: IVVAE) -> dict[str, Any]:
    """Over all images whose factors training has not seen, since a user's test split is often small."""
    dataset, parts = experiment.dataset, []
    for name, split in dataset.splits.items():
        factors = known_factors.of_split(dataset, split, experiment.config.data.heads)
        is_scored = np.isfinite([factors[factor] for factor in split.measured]).any(0)
        if name == "train" and experiment.style_targets is not None:
            is_scored &= (experiment.style_targets < 0).all(1)
        rows = np.sort(np.random.default_rng(0).permutation(np.flatnonzero(is_scored))[:_MOST_FACTOR_IMAGES])
        if len(rows):
            answers = Answers.of(model, experiment.images_of(name, rows), with_novelty=False)
            labels = np.where(name == "train", -1, experiment.labels_of(split)[rows])
            parts.append((labels, np.stack([factors[factor][rows] for factor in split.measured], 1), answers))
    if not parts:
        return {}
    ids, values, answered = zip(*parts, strict=True)
    named, answers = dict(zip(dataset.test.measured, np.vstack(values).T, strict=True)), Answers.joined(answered)
    scored = {name: own for name, own in named.items() if _uncommon_values(own) >= _FEWEST_FACTOR_IMAGES}
    for name in sorted(named.keys() - scored.keys()):
        warnings.warn(
            f"The factor {name!r} is not scored: fewer than {_FEWEST_FACTOR_IMAGES} of the values that training has "
            "not seen differ from the commonest one.",
            stacklevel=2,
        )
    # The information is that of the class code, which calibration does not change.
    code = [special.softmax(logits, 1) for logits in answers.logits], answers.style_mean, answers.style_stddev
    return factor_scores(model.latents, np.vstack(ids), scored, *code, experiment.config.seed) if scored else {}


def _uncommon_values(factor: np.ndarray) -> int:
    _, counts = np.unique(factor[~np.isnan(factor)], return_counts=True)
    return int(counts.sum() - counts.max(initial=0))


def _swap_scores(experiment: Experiment, model: IVVAE) -> dict[str, Any]:
    """Each head's, and under the plain name their mean."""
    measure = _swap_of_photos if model.backbone else _swap_of_pixels
    by_head = {head: measure(experiment, model, index) for index, head in enumerate(model.latents.heads)}
    found = {head_key(name, head): value for head, own in by_head.items() for name, value in own.items()}
    swaps = [own["swap"] for own in by_head.values() if own]
    return found | ({"swap": float(np.mean(swaps))} if swaps else {})


def _own_class_swaps(experiment: Experiment, model: IVVAE) -> dict[str, Any]:
    """For each head. A class that no label has taught is not expected to be drawn."""
    found = {}
    for index, (head, learnt) in enumerate(zip(model.latents.heads, experiment.learnt_classes.values(), strict=True)):
        shares = judge.own_class_swaps(model, experiment.images_of("test"), index)
        found[head_key("own_class_swaps", head)] = [own if i in learnt else None for i, own in enumerate(shares)]
    return found


def _swap_of_pixels(experiment: Experiment, model: IVVAE, head: int) -> dict[str, Any]:
    train, labels = experiment.dataset.train, experiment.labels_of(experiment.dataset.test)[:, head]
    if (labels < 0).all():
        return {}
    size = model.latents.class_sizes[head]
    trained = judge.train_judge(train.images, experiment.labels_of(train)[:, head], size, model.image_shape)
    return judge.swap_scores(model, trained, experiment.images_of("test"), labels, head)


def _swap_of_photos(experiment: Experiment, model: IVVAE, head: int) -> dict[str, Any]:
    """The judge learns from the test labels, which did not teach the decoder, if they show every class enough."""
    test, learnt = experiment.images_of("test"), experiment.training_labels()[:, head]
    if not can_learn(learnt):
        return {}
    labels = experiment.labels_of(experiment.dataset.test)[:, head]
    own = np.where(labels >= 0, labels, Answers.of(model, test, with_novelty=False).classes[:, head])
    classes = np.unique(learnt[learnt >= 0])
    is_apart = np.mean([np.sum(labels == class_id) >= photo_judge.FEWEST_A_CLASS for class_id in classes]) > 0.75
    real, ids = test, np.where(np.isin(labels, classes), labels, -1)
    if not is_apart:
        real = experiment.images_of("train")
        ids = np.where(learnt >= 0, learnt, Answers.of(model, real, with_novelty=False).classes[:, head])
    return photo_judge.swap_scores(model, real, ids, test, own, head) | {"swap_judge": "test" if is_apart else "train"}


def _regression(experiment: Experiment) -> list[np.ndarray | None]:
    train, test = experiment.images_of("train"), experiment.images_of("test")
    return [regression.predicted(train, labels, test) for labels in experiment.training_labels().T]


def _labels_only(experiment: Experiment) -> list[np.ndarray | None]:
    steps = min(experiment.steps, _MOST_LABELS_ONLY_STEPS)
    model = experiment.new_model(steps=steps, objective="vae", loss_terms=())
    labels_only.train(model, experiment.training_batches(with_guesses=False).dataset.take(steps))
    return list(Answers.of(model, experiment.images_of("test"), with_novelty=False).classes.T)


def _can_build_networks(experiment: Experiment) -> bool:
    """With a backbone the regression is the comparison. A stored run's own networks need code that may be absent."""
    names = filter(plugins.is_name, (experiment.config.model.encoder, experiment.config.model.decoder))
    return experiment.backbone is None and all(map(plugins.find, names))


def _errors(name: str, experiment: Experiment, model: IVVAE, answers: list[np.ndarray | None]) -> dict[str, Any]:
    """A baseline's error and interval for each head, and under the plain `name` the mean over heads."""
    errors, intervals, truth = {}, {}, experiment.labels_of(experiment.dataset.test).T
    for head, labels, predicted in zip(model.latents.heads, truth, answers, strict=True):
        if predicted is not None and (labels >= 0).any():
            errors[head_key(name, head)] = metrics.error(labels, predicted)
            intervals[head_key(f"{name}_interval", head)] = metrics.error_interval(labels, predicted)
    return errors | intervals | ({name: float(np.mean(list(errors.values())))} if errors else {})
