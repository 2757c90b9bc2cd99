"""One table of all that a run knows about each of its images."""

from typing import Any

import numpy as np
import pandas as pd

from ivvae_tf.core.latents import head_key
from ivvae_tf.labelling.image_set import spelled
from ivvae_tf.model.answers import DECIMALS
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
