"""The tables that `Run` answers with. It documents each.

A file in the run's data folder goes by its path within that folder, as in a table of labels. Any other goes by the path
that it was given by.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ivvae_tf import labelling
from ivvae_tf.core.errors import InputError, check_choice, check_integer
from ivvae_tf.core.latents import head_key
from ivvae_tf.data.images import image_files
from ivvae_tf.evaluation import predictions
from ivvae_tf.figures.pictures import class_choices
from ivvae_tf.labelling.image_set import spelled
from ivvae_tf.labelling.suggestions import to_fill_in
from ivvae_tf.model import IVVAE
from ivvae_tf.model.answers import Answers
from ivvae_tf.model.reading import Reader, paths_in
from ivvae_tf.runs.folder import RunDir
from ivvae_tf.runs.results.survey import Survey


def data_folder(run: RunDir) -> Path | None:
    """The folder of the run's images, if it has one that is still there."""
    folder = Path(run.read_record().get("data", {}).get("folder") or run.read_config().dataset)
    return folder if folder.is_absolute() and folder.is_dir() else None


def files_in(images: Any, folder: Path | None = None) -> list[Path]:
    """The image files that a path or several stand for, with folders opened. None, if `images` are no paths.

    A file that is not found is looked for in the data's `folder`, so that a table's paths can be given back.
    """
    paths = (
        folder / path if folder and not path.exists() and (folder / path).is_file() else path
        for path in paths_in(images)
    )
    return [file for path in paths for file in image_files.find(path)]


def answers_in_parts(
    model: IVVAE, images: Any, folder: Path | None, sites: Any = None
) -> Iterator[tuple[list[Any], Answers]]:
    """The name of each image, which is its path or its position, and the model's answers."""
    if not (files := files_in(images, folder)):
        answers = Answers.of(model, Reader(model).at_sites(images, sites))
        yield list(range(len(answers))), answers
        return
    for readable, answers in predictions.of_files(model, files, sites):
        places = {place: within(folder, place) for place in {file.parent for file in readable}}
        yield spelled((places[file.parent] / file.name).as_posix() for file in readable), answers


def answers_for(model: IVVAE, images: Any, folder: Path | None) -> tuple[list[Any], Answers]:
    names, answers = zip(*answers_in_parts(model, images, folder), strict=True)
    return [name for part in names for name in part], Answers.joined(answers)


def suggestions(survey: Survey, count: int) -> pd.DataFrame:
    rows, learnt = survey.worthwhile(count), survey.images.learnt_labels
    # The class names of a head that saw no labels are arbitrary.
    probs = [own[rows] if (ids >= 0).any() else None for own, ids in zip(survey.answers.probs, learnt.T, strict=True)]
    return to_fill_in(survey.images.paths[rows], _class_names(survey.model), probs)


def suggestions_among(images: Any, model: IVVAE, run: RunDir, count: int) -> pd.DataFrame:
    (labelled, reserved), folder = run.read_labelled_files(), data_folder(run)
    if not (files := files_in(images, folder)):
        raise InputError(f"Give the images to choose from as a folder or as files; received {type(images).__name__}.")
    if not (unlabelled := [file for file in files if file.resolve() not in labelled]):
        raise InputError(f"Every image in {images} already has a label in this run.")
    # A label on the held-out side teaches nothing.
    paths, answers = answers_for(model, [f for f in unlabelled if f.resolve() not in reserved] or unlabelled, folder)
    none = np.full((len(paths), len(answers.probs)), -1)
    return labelling.suggestion_table(
        paths, answers.features, none, _class_names(model), count, probs=answers.probs, sites=answers.sites
    )


def doubts(survey: Survey, count: int) -> pd.DataFrame:
    images, heads, tables = survey.images, survey.model.latents.heads, []
    for index, head in enumerate(heads):
        rows, likelier, doubt = survey.doubted(index, check_integer("count", count, 0))
        names = np.array(head.class_names, object)
        columns = {"label": names[images.labels[rows, index]], "class": names[likelier], "doubt": doubt}
        named = {"head": head.name} if heads[1:] else {}
        tables.append(pd.DataFrame({"path": spelled(images.paths[rows]), **columns, **named}))
    return pd.concat(tables).sort_values("doubt", ascending=False, kind="stable", ignore_index=True).head(count)


def neighbours(survey: Survey, image: Any, by: str, classes: Any, count: int) -> pd.DataFrame:
    check_choice("value of by", by, ("style", "features"))
    model, count = survey.model, check_integer("count", count, 1)
    is_wanted = np.ones(len(survey.answers), bool)
    if classes is not None:
        is_wanted = np.any([survey.is_of(choice.ids) for choice in class_choices(model, classes)], 0)
    given = image if paths_in(image) else np.asarray(image)[None]
    names, asked = answers_for(model, given, survey.experiment.dataset.folder)
    if len(names) != 1:
        raise InputError(f"neighbours takes one image; received {len(names)}.")
    rows = np.flatnonzero(is_wanted)
    own, other = (part.style_mean if by == "style" else part.features for part in (survey.answers, asked))
    distances = np.linalg.norm(own[rows] - other, axis=1)
    order = np.argsort(distances, kind="stable")[:count]
    columns = zip(model.latents.heads, survey.classes[rows[order]].T, strict=True)
    found = {head_key("class", head): np.array(head.class_names, object)[ids] for head, ids in columns}
    paths = spelled(survey.images.paths[rows[order]])
    return pd.DataFrame({"path": paths, **found, "distance": distances[order].astype(float)})


def within(folder: Path | None, place: Path) -> Path:
    """The path of a folder within the data's `folder`, or as it is if it lies elsewhere."""
    # Links are followed only as far as the data's folder, since what that holds may be links to elsewhere.
    whole, real = Path(os.path.normpath(place.absolute())), folder and folder.resolve()
    return next((whole.relative_to(top) for top in (whole, *whole.parents) if top.resolve() == real), place)


def _class_names(model: IVVAE) -> dict[str, Any]:
    return {head.name: head.class_names for head in model.latents.heads}
