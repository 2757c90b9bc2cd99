"""Refuses data that nothing could be learnt from, and warns of doubtful classes, whatever their layout was."""

from collections.abc import Mapping, Sequence

import numpy as np

from ivvae_tf.data import class_names
from ivvae_tf.data.findings import Findings, counted, some
from ivvae_tf.data.images import storage
from ivvae_tf.data.options import Options
from ivvae_tf.data.split_names import TEST, TRAIN

_FEWEST_IMAGES = 4


def check_images(images: storage.Images, parts: np.ndarray, is_labelled: np.ndarray, findings: Findings) -> None:
    count = ((parts == TRAIN) | ((parts == TEST) & ~is_labelled & is_labelled.any())).sum()
    if count < _FEWEST_IMAGES:
        raise findings.refusal(
            f"There are only {count} images to train on. Training needs {_FEWEST_IMAGES} at the very least."
        )
    first = images[0][0, 0].astype(np.int16)
    if all(np.abs(chunk - first).max() <= 1 for chunk in storage.chunks(images)):
        raise findings.refusal(
            f"All {len(images):,} images are blank: every pixel is {first.mean():.0f} of 255. If a viewer shows more, "
            "save them from it as 8-bit files, or as 16-bit grey ones."
        )


def check_labels(
    factors: Mapping[str, np.ndarray],
    parts: np.ndarray,
    value_names: Mapping[str, Sequence[str]],
    options: Options,
    findings: Findings,
) -> None:
    """`factors` holds each head's ids [N], and `parts` [N] the split that each image was given."""
    is_labelled = np.max(list(factors.values()), 0) >= 0
    if not is_labelled.any():
        if options.classes or options.class_names:
            return
        advice = (
            "Fill in the label column."
            if options.labels
            else "Put some in a subfolder for each class, or give --labels=FILE.csv."
        )
        raise findings.refusal(
            f"No image has a label. {advice} "
            "To train without any, name the classes, as in --class_names=cat,dog, or say how many to look for with "
            "--set=data.classes=N."
        )
    if not (is_labelled[parts == TRAIN].any() or options.class_names):
        raise findings.refusal("Only validation or test images have labels. Label some of the training images too.")
    for head, names in value_names.items():
        if len(names) < 2:
            raise findings.refusal(
                f"The labels of {head!r} have only the classes {list(names)}. Two or more are needed."
            )
        if options.classes not in (None, len(names)):
            raise findings.refusal(
                f"data.classes is {options.classes}, but the labels have {len(names)} classes. Remove it."
            )
        ids = factors[head]
        prefix = class_names.head_prefix(head, value_names)
        trained = _class_sizes(ids[parts == TRAIN], names)
        tested = _class_sizes(ids[parts == TEST], names)
        total = _class_sizes(ids, names)
        if not options.class_names:
            _check_trained(trained, tested, total, prefix, findings)
        for name, twin in class_names.rare_twins(total):
            findings.warnings.append(
                f"{prefix}The class {name!r} has {counted(total[name], 'image')} and {twin!r} has {total[twin]:,}. "
                "If they are one class, spell them alike."
            )


def _class_sizes(ids: np.ndarray, names: Sequence[str]) -> dict[str, int]:
    sizes = np.bincount(ids[ids >= 0], minlength=len(names))
    return dict(zip(names, sizes.tolist(), strict=True))


def _check_trained(
    trained: dict[str, int], tested: dict[str, int], total: dict[str, int], prefix: str, findings: Findings
) -> None:
    learnt = [name for name in trained if trained[name]]
    unlearnt = [name for name in trained if not trained[name]]
    # Twins that are both in the test split are meant to differ.
    untested = [name for name in learnt if not tested[name]]
    for name in unlearnt:
        twin = class_names.twin(name, untested)
        if total[name] and twin:
            raise findings.refusal(
                f"{prefix}Training has the class {twin!r}, but only validation or test images have {name!r}. "
                "If they are one class, spell them alike. If not, label some training images with it."
            )
    in_test = [name for name in tested if tested[name]]
    if in_test and set(in_test).isdisjoint(learnt):
        raise findings.refusal(
            f"{prefix}The test split shares no class with training. It has {some(in_test)}, "
            f"and training has {some(learnt)}. Name the classes alike in both."
        )
    if unlearnt:
        findings.warnings.append(
            f"{prefix}No training image has the label {some(unlearnt)}, so {counted(len(unlearnt), 'class')} "
            f"cannot be learnt from labels. Training has {some(learnt)}."
        )
