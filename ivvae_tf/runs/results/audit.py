"""One table of all that a run knows about each of its images, and the report's map of them."""

from typing import Any

import numpy as np
import pandas as pd

from ivvae_tf.core.latents import head_key
from ivvae_tf.labelling.image_set import spelled
from ivvae_tf.model.answers import DECIMALS
from ivvae_tf.report import image_map
from ivvae_tf.runs.results.survey import Survey


def table(survey: Survey) -> pd.DataFrame:
    """`Run.audit` documents it."""
    images, answers = survey.images, survey.answers
    columns: dict[str, Any] = {"path": spelled(images.paths), "split": survey.split_of}
    for index, head in enumerate(survey.model.latents.heads):
        names, doubt = np.array([*head.class_names, None], object), np.full(len(answers), np.nan)
        doubted = survey.doubted(index, len(answers))
        doubt[doubted.rows] = doubted.doubt
        columns[head_key("label", head)] = names[images.labels[:, index]]
        columns[head_key("class", head)] = names[answers.classes[:, index]]
        columns[head_key("confidence", head)] = answers.confidence[:, index].astype(float)
        columns[head_key("doubt", head)] = doubt
    columns["novelty"] = answers.novelty.astype(float)
    columns["copy_group"] = survey.column(lambda split: split.copies, np.nan)
    columns["far_from_labels"] = survey.far
    if survey.model.sites:
        given = survey.column(lambda split: split.sites, "")
        columns["site"] = np.where(given != "", given, np.array(survey.model.sites, object)[answers.sites])
        columns["site_inferred"] = given == ""
    return pd.DataFrame(columns).round(DECIMALS)


def mapped(survey: Survey, audit: pd.DataFrame) -> dict[str, Any] | None:
    """The data of the report's map. Doubted labels are always among the images that it shows."""
    doubt = audit.filter(regex="^doubt").max(axis=1)
    ranks = np.random.default_rng(0).random(len(audit)) - (doubt > 0.5).to_numpy()
    rows = np.sort(np.argsort(ranks)[: image_map.MOST_IMAGES])
    heads, shown = survey.model.latents.heads, audit.iloc[rows]
    colourings = {
        "Class" + f" of {head.name}" * (len(heads) > 1): shown[head_key("label", head)].fillna(
            shown[head_key("class", head)]
        )
        for head in heads
    }
    if survey.model.sites:
        colourings["Site"] = shown["site"]
    kinds = np.select([doubt > 0.5, doubt >= 0], ["doubted label", "label that fits"], "no training label")
    colourings["Doubt"] = pd.Series(kinds[rows])
    if survey.far.any():
        colourings["Distance from the labels"] = shown["far_from_labels"].map({True: "far", False: "near"})
    return image_map.data(
        survey.images.learner.points[rows], survey.pixels(rows), list(shown["path"]), colourings, len(audit)
    )
