"""What a user can say about how images are read. Each field is a keyword, a setting and a flag."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pydantic

from ivvae_tf.core.errors import InputError, check_choice
from ivvae_tf.core.settings import Table, setting
from ivvae_tf.data import class_names
from ivvae_tf.data.images.image_arrays import checked_shape

LARGEST_SIDE = 256
# Their values may hold commas, so their flags are given once for each.
REPEATED = ("labels", "factors", "exclude")


class Reading(Table):
    """The options that decide which images there are, and each one's labels and given split."""

    file_column: str | None = setting(None, "The table's column of file names, if that is not clear.")
    label_columns: tuple[str, ...] = setting((), "The table's column of labels, or several for several class heads.")
    sheet: str | None = setting(None, "The sheet of a workbook that has several.")
    split_column: str | None = setting(None, "The table's column that gives each row's split, if that is not clear.")
    group_column: str | None = setting(None, "A column, such as the patient, whose images are held out together.")
    group_pattern: str | None = setting(None, "A regular expression that finds such a group in each file's name.")
    site_column: str | None = setting(None, "A column that says where each image was taken, such as the camera or lab.")
    site_level: int | None = setting(None, "The level of the folders that says so instead; 1 is the outermost.", ge=1)
    split_names: tuple[str, ...] = setting((), "The role of a folder, a table or a split cell, each as `extra=train`.")
    class_folders: str | None = setting(
        None, "Which folders are the classes: `outer`, `inner`, a level's number, `deepest` or `none`."
    )
    one_hot: bool = setting(False, "Columns of 0 and 1 are one head, though some rows have no 1.")
    literal_labels: bool = setting(False, "Every cell is a class, even -1, None, a list of tags or a measurement.")
    no_label: tuple[str, ...] = setting((), "Further cells that stand for no label, such as `None` or `?`.")
    exclude: tuple[str, ...] = setting((), "Patterns of files or folders to leave out, such as `*_thumb.jpg`.")
    keep_masks: bool = setting(False, "Use the files that look like the masks of other images too.")
    bands: tuple[int, ...] = setting((), "Which one or three bands of each file to read, numbered from 1.")

    @property
    def has_sites(self) -> bool:
        return bool(self.site_column or self.site_level)

    @pydantic.field_validator("class_folders", mode="before")
    @classmethod
    def _level_as_text(cls, value: Any) -> Any:
        return str(value) if type(value) is int else value

    @pydantic.field_validator("bands", mode="before")
    @classmethod
    def _bands_as_numbers(cls, value: Any) -> Any:
        bands = value if isinstance(value, list | tuple) else str(value).split(",")
        return tuple(int(band) if str(band).strip().isdecimal() else band for band in bands)


class DataOptions(Reading):
    """All the options, as a file of settings can hold them."""

    labels: tuple[str, ...] = setting((), "Tables of file names and labels, for a folder of images.")
    factors: tuple[str, ...] = setting((), "Tables of file names and known factors, for a folder of images.")
    holdout: float = setting(0.2, "The share of your labels to test on, where there is no test split.", ge=0, lt=1)
    classes: int | None = setting(None, "How many classes to look for, where no image has a label.", ge=2)
    class_names: dict[str, str] = setting(
        {}, "The classes, which are then recognised without labels. Each is a name, or `name=a description`."
    )
    data_dir: str | None = setting(None, "Where TensorFlow Datasets keeps its data.")
    cache_dir: str | None = setting(None, "Where decoded images and features are kept, if not in the user's cache.")

    @pydantic.field_validator("class_names", mode="before")
    @classmethod
    def _names_as_table(cls, value: Any) -> Any:
        if isinstance(value, str):
            value = value.split(",")
        if isinstance(value, Mapping):
            pairs = list(value.items())
        elif isinstance(value, list | tuple | np.ndarray) and all(isinstance(entry, str) for entry in value):
            pairs = [entry.partition("=")[::2] for entry in value]
        else:
            return value
        return {str(name).strip(): text.strip() if isinstance(text, str) else text for name, text in pairs}


class Options(DataOptions):
    """The options of one reading. Each of its tables is a `Path` or a DataFrame."""

    labels: tuple[Any, ...] = ()
    factors: tuple[Any, ...] = ()
    image_shape: tuple[int, ...] | None = setting(None, "(H, W, C) to bring the images to, if not chosen from them.")
    allow_unlabelled: bool = setting(False, "Load data with too few labels to train on, as a labelling tool must.")

    @classmethod
    def from_keywords(cls, given: Mapping[str, Any]) -> Self:
        """From keywords as people give them. None leaves an option alone."""
        values = {
            name: os.fspath(value) if isinstance(value, os.PathLike) else value
            for name, value in given.items()
            if value is not None
        }
        values |= {name: _tables(name, values.get(name, ())) for name in ("labels", "factors")}
        if isinstance(values.get("split_names"), str):
            values["split_names"] = values["split_names"].split(",")
        if "image_shape" in values:
            values["image_shape"] = shape = checked_shape(values["image_shape"])
            if max(shape) > LARGEST_SIDE or shape[2] not in (1, 3):
                raise InputError(
                    f"image_shape takes up to {LARGEST_SIDE} pixels a side, and 1 or 3 channels; received {shape}."
                )
        options = cls.parse(values, "data.")
        if options.class_folders and not (options.class_folders.isdecimal() and int(options.class_folders)):
            choices = ("outer", "inner", "deepest", "none", "1", "2", "3")
            check_choice("value of --class_folders:", options.class_folders, choices)
        class_names.check_given(list(options.class_names))
        if options.site_column and options.site_level:
            raise InputError("--site_column and --site_level both say where the sites are. Give one of them.")
        return options

    @property
    def chosen(self) -> dict[str, Any]:
        """The `Reading` options that are not at their default."""
        return {name: getattr(self, name) for name in Reading.model_fields if getattr(self, name)}


def _tables(argument: str, given: Any) -> list[Path | pd.DataFrame]:
    is_several = isinstance(given, Iterable) and not isinstance(given, str | pd.DataFrame)
    tables = list(given) if is_several else [given]
    if not all(isinstance(table, str | os.PathLike | pd.DataFrame) for table in tables):
        raise InputError(
            f"{argument} takes the file of a table, a DataFrame, or a list of them; received {type(given).__name__}."
        )
    return [table if isinstance(table, pd.DataFrame) else Path(table).expanduser() for table in tables]
