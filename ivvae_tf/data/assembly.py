"""Makes a dataset of a user's images: chooses their shape, divides them, and checks the result."""

from collections.abc import Mapping, Sequence

import numpy as np

from ivvae_tf.data import checks, class_names, holdout
from ivvae_tf.data.dataset import Dataset, Split
from ivvae_tf.data.findings import Findings, counted, some
from ivvae_tf.data.options import Options
from ivvae_tf.data.split_names import TEST, TRAIN, VALIDATION


def assemble(
    whole: Split,
    parts: np.ndarray,
    draws: np.ndarray,
    value_names: Mapping[str, Sequence[str]],
    options: Options,
    findings: Findings,
) -> Dataset:
    """`parts` [N] says of each image whether it is TRAIN, VALIDATION or TEST, and `draws` [N] are `holdout`'s."""
    labels = np.stack(list(whole.factors.values()), 1)
    is_labelled = labels.max(1) >= 0
    checks.check_images(whole.images, parts, is_labelled, findings)
    if not options.allow_unlabelled:
        checks.check_labels(whole.factors, parts, value_names, options, findings)
    sides = holdout.divide(parts, labels, draws, options.holdout)
    held_out = not ((parts == TEST) & (is_labelled | ~is_labelled.any())).any()
    if is_labelled.any() and (count := ((parts == TEST) & ~is_labelled).sum()):
        findings.notices.append(f"The test split has {counted(count, 'image')} with no label, which training uses.")
    if sides.lent.any():
        head, ids = next(iter(whole.factors.items()))
        lent = [value_names[head][class_id] for class_id in np.unique(ids[sides.lent & (ids >= 0)])]
        findings.warnings.append(
            f"Training borrows {counted(sides.lent.sum(), 'label')} from the held-out side, where all the labels of a "
            f"class lie ({some(lent)}). They go back once the class has a label on the training side."
        )
    if is_labelled.any() and options.holdout and not is_labelled[sides.parts == TEST].any():
        findings.warnings.append("No label lies on the held-out side, so no error is measured. Label more images.")
    whole = Split(whole.images, whole.factors, whole.paths, whole.originals, sides.reserved)
    return divided(whole, sides.parts, value_names, options, held_out, findings)


def divided(
    whole: Split,
    parts: np.ndarray,
    value_names: Mapping[str, Sequence[str]],
    options: Options,
    held_out: bool,
    findings: Findings,
) -> Dataset:
    """The dataset, once every image has its last part."""
    if options.classes and all((ids < 0).all() for ids in whole.factors.values()):
        class_names.check_count("data.classes", options.classes)
        value_names = {head: [str(index) for index in range(options.classes)] for head in value_names}
    train, validation, test = (whole.take(np.flatnonzero(parts == part)) for part in (TRAIN, VALIDATION, TEST))
    return Dataset(train, validation, test, value_names, all_heads=True, held_out=held_out, findings=findings)
