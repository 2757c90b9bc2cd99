"""Gives a table the classes that the user names without labels: by `class_names`, or by their number."""

from collections.abc import Mapping, Sequence

import numpy as np

from ivvae_tf.core.errors import InputError
from ivvae_tf.data import class_names
from ivvae_tf.data.findings import some
from ivvae_tf.data.labels import UNLABELLED
from ivvae_tf.data.options import Options
from ivvae_tf.data.table import ImageTable


def name_clusters(table: ImageTable, options: Options) -> ImageTable:
    """Where no image has a label, the classes to look for are numbered."""
    if not options.classes or options.class_names or table.is_labelled.any():
        return table
    class_names.check_count("data.classes", options.classes)
    numbers = [str(number) for number in range(options.classes)]
    return table.with_info(value_names=dict.fromkeys(table.info.value_names, numbers))


def add_named_classes(table: ImageTable, named: Mapping[str, str]) -> ImageTable:
    """The table with the classes of its labels and the `named` ones. Where they differ in case, the label's stands."""
    if not named:
        return table
    if len(table.class_names) > 1:
        raise InputError(f"--class_names is for one class head, and there are several: {some(table.class_names)}.")
    (factor,) = table.info.head_factors.values()
    labelled = list(table.info.value_names[factor])
    added = _names_without_labels(list(named), labelled)
    table = table.with_info(named_classes=named)
    if not added:
        return table
    classes, ids = class_names.numbered(factor, [*labelled, *added])
    new_ids = np.append(ids[: len(labelled)], np.int32(UNLABELLED))[table.factors[factor]]
    table = table.replace(factors={**table.factors, factor: new_ids})
    return table.with_info(value_names={**table.info.value_names, factor: classes})


def class_descriptions(classes: Sequence[str], named: Mapping[str, str]) -> list[str]:
    """What the user has said of each class, or else its name in plain words."""
    by_key = {class_names.comparison_key(name): description for name, description in named.items()}
    return [by_key.get(class_names.comparison_key(name)) or " ".join(class_names.words(name)) for name in classes]


def _names_without_labels(named: Sequence[str], labelled: Sequence[str]) -> list[str]:
    labelled_keys = set(map(class_names.comparison_key, labelled))
    named_keys = set(map(class_names.comparison_key, named))
    added = [name for name in named if class_names.comparison_key(name) not in labelled_keys]
    unnamed = [name for name in labelled if class_names.comparison_key(name) not in named_keys]
    for name in added:
        twin = class_names.twin(name, unnamed)
        if twin:
            raise InputError(
                f"--class_names has {name!r}, and the labels have {twin!r}. If they are one class, spell them alike. "
                "If not, name both."
            )
    if labelled and labelled_keys.isdisjoint(named_keys):
        raise InputError(
            f"--class_names has {some(named)}, but the images are labelled {some(labelled)}. If those are folders and "
            "no classes, add --class_folders=none. Otherwise name them too."
        )
    return added
