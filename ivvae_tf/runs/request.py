"""What a user has asked for, before the data have had their say."""

import dataclasses
import functools
import hashlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from ivvae_tf.core.errors import InputError
from ivvae_tf.data import Dataset, loading
from ivvae_tf.data.assembly import Undivided
from ivvae_tf.data.dataset import digests_of
from ivvae_tf.data.images import image_files, listing
from ivvae_tf.data.options import DataOptions, Options
from ivvae_tf.data.records import AUTO_PRESET
from ivvae_tf.data.tables import table_files
from ivvae_tf.runs import layers
from ivvae_tf.runs.config import IN_MEMORY, Config, Settings, flatten
from ivvae_tf.runs.folder import RunDir
from ivvae_tf.runs.migrate import old_settings


@dataclasses.dataclass(frozen=True)
class Request:
    """Plain `settings`, and what they cannot hold: any images `in_memory`, and by setting any `frames`."""

    settings: Settings
    in_memory: Any = None
    frames: Mapping[str, Sequence[pd.DataFrame]] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(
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
            dataset, labels = (dataset, labels), None
        is_named = dataset is None or isinstance(dataset, str | os.PathLike)
        keywords, frames = keywords | {"labels": labels}, {}
        for name in ("labels", "factors"):
            if (given := keywords.get(name)) is not None:
                tables = given if isinstance(given, list | tuple) else [given]
                frames[name] = [table for table in tables if isinstance(table, pd.DataFrame)]
                keywords[name] = [table for table in tables if not isinstance(table, pd.DataFrame)]
        flags = layers.of_keywords({"dataset": dataset if is_named else IN_MEMORY, **keywords})
        assignments = map(layers.parse_assignment, [set] if isinstance(set, str) else set)
        combined = layers.combine([read_settings(config), flags, layers.of_python(settings or {}), *assignments])
        return cls(combined, None if is_named else dataset, frames)

    @functools.cached_property
    def config(self) -> Config:
        """The checked settings, with those that the data decide still at their defaults."""
        return layers.resolve(self.settings, AUTO_PRESET)

    @property
    def source(self) -> Any:
        """What `data.load` is given."""
        if self.config.dataset == IN_MEMORY and self.in_memory is None:
            raise InputError(
                "This run's images were given in memory. Give them again, as in Run.open(workdir, dataset=...)."
            )
        return self.config.dataset if self.in_memory is None else self.in_memory

    @functools.cached_property
    def options(self) -> Options:
        has_shape = self.config.preset != AUTO_PRESET or "model.image_shape" in flatten(self.settings)
        return options_of(self.config, has_shape, self.frames)

    @functools.cached_property
    def images(self) -> Undivided | Dataset:
        """The data as today's rules read them."""
        if not isinstance(self.source, Dataset):
            return Undivided.of(loading.records_of(self.source, self.options), self.options)
        if self.options.labels or self.options.factors:
            raise InputError("A loaded Dataset has its labels and factors already. Give further ones to data.load.")
        return self.source

    def dataset(self, earlier: Mapping[bytes, bool] | None = None) -> Dataset:
        """`earlier` says by digest whether an earlier run held an image out."""
        return self.images if isinstance(self.images, Dataset) else self.images.dataset(earlier)

    @functools.cached_property
    def inputs(self) -> str:
        """A digest of what the user has given, which owes nothing to the rules for reading it, or to where it lies."""
        digest, options = hashlib.sha256(repr(self.options.chosen).encode()), self.options
        if folder := loading.folder_of(self.source, options):
            paths, others = listing.of(folder, image_files.is_image)
            for path in paths:
                size = (folder / path).stat().st_size if (folder / path).is_file() else None
                digest.update(repr((path, size)).encode())
            own = [folder / path for path in others if path.rpartition("/")[2] in table_files.OWN_NAMES]
            for table in [*options.labels, *own, None, *options.factors]:
                digest.update(hashlib.sha256(_content(table)).digest())
            return digest.hexdigest()
        if isinstance(self.images, Dataset):
            return self.images.digest
        records = self.images.records
        digest.update(repr((records.value_names, records.groups)).encode())
        for array in (
            digests_of(self.images.whole),
            records.parts,
            *records.factors.values(),
            *records.measured.values(),
        ):
            digest.update(array.tobytes())
        return digest.hexdigest()


def options_of(config: Config, has_shape: bool, frames: Mapping[str, Sequence[pd.DataFrame]]) -> Options:
    given = {name: getattr(config.data, name) for name in DataOptions.model_fields}
    given |= {name: [*given[name], *own] for name, own in frames.items()}
    return Options.of(given | {"image_shape": config.model.image_shape if has_shape else None})


def read_settings(config: str | Path | None) -> Settings:
    """A file of settings, in today's terms."""
    if config is None:
        return {}
    file = Path(config).expanduser()
    stored = RunDir(file.parent)
    if stored.holds_run and file == stored.config_file:
        return stored.read_config().to_settings()
    return old_settings.of_file(layers.read_toml(file))


def _content(table: Path | pd.DataFrame | None) -> bytes:
    if isinstance(table, pd.DataFrame):
        return table.to_csv().encode(errors="replace")
    # A table's name can say which split it is.
    return os.fsencode(table.name) + table.read_bytes() if table and table.is_file() else b""
