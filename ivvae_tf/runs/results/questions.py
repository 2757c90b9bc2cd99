"""The tables that `Run` answers with. It documents each."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ivvae_tf import labelling
from ivvae_tf.core.errors import InputError, check_choice, check_integer
from ivvae_tf.core.latents import head_key
from ivvae_tf.data.images import image_files
from ivvae_tf.evaluation.predictions import Predictions
from ivvae_tf.figures.pictures import class_choices
from ivvae_tf.model import IVVAE
from ivvae_tf.model.reading import Reader, paths_in
from ivvae_tf.runs.folder import RunDir
from ivvae_tf.runs.results.survey import Survey


def files_in(images: Any) -> list[Path]:
    """The image files that a path or several stand for, with folders opened. None, if `images` are no paths."""
    return [file for path in paths_in(images) for file in image_files.find(path)]


def answers_for(model: IVVAE, images: Any) -> tuple[list[Any], Predictions]:
    """The name of each image, which is its path or its position, and the model's answers."""
    if files := files_in(images):
        return Predictions.of_files(model, files)
    answers = Predictions.of(model, Reader(model).read(images))
    return list(range(len(answers.style))), answers


def suggestions(survey: Survey, count: int) -> pd.DataFrame:
    features, heads = survey.answers.features, _class_names(survey.model)
    return labelling.suggestion_table(
        survey.paths, features, survey.training_labels, heads, count, survey.is_for_training
    )


def suggestions_among(images: Any, model: IVVAE, run: RunDir, count: int) -> pd.DataFrame:
    labelled, reserved = run.read_labelled_files()
    if not (files := files_in(images)):
        raise InputError(f"Give the images to choose from as a folder or as files; received {type(images).__name__}.")
    if not (unlabelled := [file for file in files if file.resolve() not in labelled]):
        raise InputError(f"Every image in {images} already has a label in this run.")
    # A label on the held-out side teaches nothing.
    paths, answers = Predictions.of_files(model, [f for f in unlabelled if f.resolve() not in reserved] or unlabelled)
    none = np.full((len(paths), len(answers.probs)), -1)
    return labelling.suggestion_table(paths, answers.features, none, _class_names(model), count, probs=answers.probs)


def doubts(survey: Survey, count: int) -> pd.DataFrame:
    heads, tables = survey.model.latents.heads, []
    for index, head in enumerate(heads):
        rows, likelier, doubt = survey.doubted(index, count, survey.labels)
        names = np.array(head.class_names, object)
        columns = {"label": names[survey.labels[rows, index]], "class": names[likelier], "doubt": doubt}
        tables.append(
            pd.DataFrame({"path": survey.paths[rows], **columns, **({"head": head.name} if heads[1:] else {})})
        )
    return pd.concat(tables).sort_values("doubt", ascending=False, kind="stable", ignore_index=True).head(count)


def neighbours(survey: Survey, image: Any, by: str, classes: Any, count: int) -> pd.DataFrame:
    check_choice("value of by", by, ("style", "features"))
    model, count = survey.model, check_integer("count", count, 1)
    is_wanted = np.ones(len(survey.names), bool)
    if classes is not None:
        is_wanted = np.any([survey.is_of(choice) for choice in class_choices(model, classes)], 0)
    names, asked = answers_for(model, image if paths_in(image) else np.asarray(image)[None])
    if len(names) != 1:
        raise InputError(f"neighbours takes one image; received {len(names)}.")
    rows = np.flatnonzero(is_wanted)
    distances = np.linalg.norm(getattr(survey.answers, by)[rows] - getattr(asked, by), axis=1)
    order = np.argsort(distances, kind="stable")[:count]
    columns = zip(model.latents.heads, survey.classes[rows[order]].T, strict=True)
    found = {head_key("class", head): np.array(head.class_names, object)[ids] for head, ids in columns}
    return pd.DataFrame({"path": survey.paths[rows[order]], **found, "distance": distances[order].astype(float)})


def _class_names(model: IVVAE) -> dict[str, Any]:
    return {head.name: head.class_names for head in model.latents.heads}
