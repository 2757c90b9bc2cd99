"""What a user has asked for: the settings that they gave, and any data that settings cannot hold."""

import dataclasses
import functools
import hashlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from ivvae_tf.config import sources
from ivvae_tf.config.resolve import resolve, with_absolute_paths
from ivvae_tf.config.schema import IN_MEMORY, MOVABLE_KEYS, Config, Settings, flatten
from ivvae_tf.core.errors import InputError
from ivvae_tf.data import Dataset, loading
from ivvae_tf.data.grouping import find_groups
from ivvae_tf.data.images import image_files, listing
from ivvae_tf.data.named_classes import add_named_classes
from ivvae_tf.data.options import DataOptions, Options
from ivvae_tf.data.reading import read_images
from ivvae_tf.data.records import AUTO_PRESET
from ivvae_tf.data.table import ImageTable
from ivvae_tf.data.tables import table_files
from ivvae_tf.runs.folder import Frames, RunDir
from ivvae_tf.runs.migrate import old_settings


@dataclasses.dataclass(frozen=True)
class Request:
    """Plain `settings`, and what they cannot hold: any images `in_memory`, and by setting any `frames`."""

    settings: Settings
    in_memory: Any = None
    frames: Frames = dataclasses.field(default_factory=dict)

    @classmethod
    def from_arguments(
        cls,
        dataset: Any = None,
        labels: Any = None,
        settings: Mapping[str, Any] | None = None,
        config: str | Path | None = None,
        set: str | Sequence[str] = (),
        **keywords: Any,
    ) -> Self:
        """From the arguments of `ivvae_tf.run`."""
        if isinstance(dataset, np.ndarray) and labels is not None:
            dataset = (dataset, labels)
            labels = None
        dataset = loading.files_as_frame(dataset)
        keywords["labels"] = labels
        if isinstance(dataset, Dataset) and dataset.table.info.named_classes:
            keywords.setdefault("class_names", dataset.table.info.named_classes)
        frames = {}
        for name in ("labels", "factors"):
            given = keywords.get(name)
            if given is not None:
                tables = given if isinstance(given, list | tuple) else [given]
                frames[name] = [table for table in tables if isinstance(table, pd.DataFrame)]
                keywords[name] = [table for table in tables if not isinstance(table, pd.DataFrame)]

        is_named = dataset is None or isinstance(dataset, str | os.PathLike)
        flags = sources.from_keywords({"dataset": dataset if is_named else IN_MEMORY, **keywords})
        assignments = map(sources.parse_assignment, [set] if isinstance(set, str) else set)
        combined = sources.combine([read_settings(config), flags, sources.from_python(settings or {}), *assignments])
        return cls(combined, None if is_named else dataset, frames)

    @functools.cached_property
    def config(self) -> Config:
        """The checked settings, before the data have had their say."""
        return resolve(self.settings)

    @property
    def source(self) -> Any:
        """What `data.load` is given."""
        if self.in_memory is not None:
            return self.in_memory
        if self.config.dataset == IN_MEMORY:
            raise InputError(
                "This run's images were given in memory. Give them again, as in Run.open(workdir, dataset=...)."
            )
        return self.config.dataset

    @functools.cached_property
    def options(self) -> Options:
        has_shape = self.config.preset != AUTO_PRESET or "model.image_shape" in flatten(self.settings)
        return reading_options(self.config, self.frames, has_shape)

    @functools.cached_property
    def table(self) -> ImageTable:
        """The data as today's rules read them, with the splits that their source gives."""
        if not isinstance(self.source, Dataset):
            table = read_images(loading.records_of(self.source, self.options), self.options)
            return find_groups(table, self.options)
        if self.options.labels or self.options.factors:
            raise InputError("A loaded Dataset has its labels and factors already. Give further ones to data.load.")
        table = add_named_classes(self.source.table, self.options.class_names)
        if table.class_sizes != self.source.table.class_sizes:
            raise InputError("A loaded Dataset has its classes already. Give class_names to data.load.")
        return table

    @functools.cached_property
    def inputs_digest(self) -> str:
        """Of what the user has given. It owes nothing to the rules for reading that, or to where it lies."""
        if isinstance(self.source, Dataset):
            return self.source.digest
        digest = hashlib.sha256(repr(self.options.chosen).encode())
        folder = loading.folder_of(self.source, self.options)
        for part in self._table_contents() if folder is None else self._folder_contents(folder):
            digest.update(part)
        return digest.hexdigest()

    def relocate(self, stored: Config) -> Config:
        """A stored run's settings, with the places and the devices that this request gives."""
        given = flatten(self.settings)
        moved = [sources.nested(key, given[key]) for key in MOVABLE_KEYS if key in given]
        return with_absolute_paths(Config.parse(sources.combine([stored.to_settings(), *moved])))

    def _folder_contents(self, folder: Path) -> list[bytes]:
        """The files' names and sizes, and the tables. The manifest checks the files' content."""
        contents = []
        paths, others = listing.list_files(folder, image_files.is_image)
        for path in paths:
            # A file that was skipped for want of permission keeps its size when it gets that.
            is_readable = (folder / path).is_file() and os.access(folder / path, os.R_OK)
            size = (folder / path).stat().st_size if is_readable else None
            contents.append(repr((path, size)).encode())
        own_tables = [folder / path for path in others if path.rpartition("/")[2] in table_files.OWN_NAMES]
        for table in [*self.options.labels, *own_tables, None, *self.options.factors]:
            contents.append(hashlib.sha256(_content(table)).digest())
        return contents

    def _table_contents(self) -> list[bytes]:
        table = self.table
        group_names = [] if table.group_names is None else table.group_names.tolist()
        groups = {row: name for row, name in enumerate(group_names) if name}
        columns = [table.digests, table.split, *table.factors.values(), *table.measured.values()]
        return [repr((table.info.value_names, groups)).encode(), *(column.tobytes() for column in columns)]


def reading_options(config: Config, frames: Frames | None = None, has_shape: bool = True) -> Options:
    """Without `has_shape`, the images choose their own."""
    given = {name: getattr(config.data, name) for name in DataOptions.model_fields}
    for name, tables in (frames or {}).items():
        given[name] = [*given[name], *tables]
    return Options.from_keywords(given | {"image_shape": config.model.image_shape if has_shape else None})


def read_settings(config: str | Path | None) -> Settings:
    """A file of settings, in today's terms."""
    if config is None:
        return {}
    file = Path(config).expanduser()
    stored = RunDir(file.parent)
    if stored.holds_run and file == stored.config_file:
        return stored.read_config().to_settings()
    return old_settings.drop_removed_settings(sources.read_toml(file))


def _content(table: Path | pd.DataFrame | None) -> bytes:
    if isinstance(table, pd.DataFrame):
        return table.to_csv().encode(errors="replace")
    if table is None or not table.is_file():
        return b""
    # A table's name can say which split it is.
    return os.fsencode(table.name) + table.read_bytes()
