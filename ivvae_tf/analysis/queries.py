"""The tables that `Run.suggest`, `Run.doubts` and `Run.neighbours` answer with. `Run` documents each."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ivvae_tf.analysis import audit, retrieval
from ivvae_tf.analysis.file_predictions import files_in, predict_all
from ivvae_tf.core.errors import InputError, check_choice, check_integer
from ivvae_tf.core.latents import head_key
from ivvae_tf.data.table import ImageTable, table_paths
from ivvae_tf.figures.pictures import class_choices
from ivvae_tf.labelling.suggestions import suggestion_table, to_fill_in
from ivvae_tf.probe.probe import Probe
from ivvae_tf.vae import IVVAE
from ivvae_tf.vae.reading import paths_in


def suggest_from_table(table: ImageTable, probe: Probe, count: int) -> pd.DataFrame:
    rows = audit.rows_to_label(table, probe, count)
    guesses = []
    for probs, is_taught in zip(table.predicted.probs, table.is_taught, strict=True):
        guesses.append(probs[rows] if is_taught else None)
    return to_fill_in(table.names[rows], table.class_names, guesses)


def suggest_from_files(
    model: IVVAE, images: Any, folder: Path | None, labelled: Collection[Path], held_out: Collection[Path], count: int
) -> pd.DataFrame:
    """`labelled` and `held_out` are the run's files that have every label, and that would only be tested on."""
    files = files_in(images, folder)
    if not files:
        raise InputError(f"Give the images to choose from as a folder or as files; received {type(images).__name__}.")
    unlabelled = [file for file in files if file.resolve() not in labelled]
    if not unlabelled:
        raise InputError(f"Every image in {images} already has a label in this run.")
    learnable = [file for file in unlabelled if file.resolve() not in held_out]
    paths, predictions = predict_all(model, learnable or unlabelled, folder)
    class_names = {head.name: head.class_names for head in model.latents.heads}
    no_labels = np.full((len(paths), len(class_names)), -1)
    return suggestion_table(
        paths, predictions.embeddings, no_labels, class_names, count, probs=predictions.probs, sites=predictions.sites
    )


def likely_label_errors(table: ImageTable, probe: Probe, count: int) -> pd.DataFrame:
    count = check_integer("count", count, 0)
    frames = []
    for index, (head, class_names) in enumerate(table.class_names.items()):
        errors = audit.label_errors(table, probe, index, count)
        names = np.array(class_names, object)
        columns = {
            "path": table_paths(table.names[errors.rows]),
            "label": names[table.user_labels[errors.rows, index]],
            "class": names[errors.classes],
            "doubt": errors.doubt,
        }
        frames.append(pd.DataFrame(columns | ({"head": head} if len(table.class_names) > 1 else {})))
    return pd.concat(frames).sort_values("doubt", ascending=False, kind="stable", ignore_index=True).head(count)


def nearest_neighbours(model: IVVAE, table: ImageTable, image: Any, by: str, classes: Any, count: int) -> pd.DataFrame:
    check_choice("value of by", by, ("style", "features"))
    count = check_integer("count", count, 1)
    rows = np.arange(len(table))
    if classes is not None:
        is_wanted = [retrieval.has_classes(table, choice.ids) for choice in class_choices(model, classes)]
        rows = rows[np.any(is_wanted, 0)]
    names, query = predict_all(model, image if paths_in(image) else np.asarray(image)[None], table.info.folder)
    if len(names) != 1:
        raise InputError(f"neighbours takes one image; received {len(names)}.")

    column = "style_mean" if by == "style" else "embeddings"
    distances = np.linalg.norm(getattr(table.predicted, column)[rows] - getattr(query, column), axis=1)
    order = np.argsort(distances, kind="stable")[:count]
    frame = pd.DataFrame({"path": table_paths(table.names[rows[order]])})
    for head, class_ids in zip(model.latents.heads, retrieval.best_known_classes(table)[rows[order]].T, strict=True):
        frame[head_key("class", head)] = np.array(head.class_names, object)[class_ids]
    frame["distance"] = distances[order].astype(float)
    return frame
