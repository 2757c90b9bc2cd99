"""What a user has asked for, before the data have had their say."""

import dataclasses
import itertools
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from ivvae_tf import data
from ivvae_tf.backbones import pretrained_files
from ivvae_tf.core.errors import InputError
from ivvae_tf.data import loading
from ivvae_tf.data.dataset import AUTO_PRESET
from ivvae_tf.data.findings import DataWarning
from ivvae_tf.runs import layers
from ivvae_tf.runs.config import IN_MEMORY, Config, Settings, flatten
from ivvae_tf.runs.folder import RunDir

# The data settings that choose among the labels and factors. The others say how to load them.
_LABEL_BUDGET = ("label_fraction", "labels_per_class", "heads", "supervised_factors", "supervised_images")


@dataclasses.dataclass(frozen=True)
class Request:
    """Plain `settings`, and what they cannot hold: the `source` of images in memory, and by setting any `frames`."""

    settings: Settings
    source: Any = None
    frames: Mapping[str, Sequence[pd.DataFrame]] = dataclasses.field(default_factory=dict)
    _datasets: dict[int, data.Dataset] = dataclasses.field(default_factory=dict, repr=False)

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
        combined = layers.combine([_read(config), flags, layers.of_python(settings or {}), *assignments])
        return cls(combined, None if is_named else dataset, frames)

    def dataset(self, run: RunDir | None = None) -> data.Dataset:
        """The data, read as any run that is stored in that folder read them."""
        # Mistakes in the settings should show before a download, though the data may change the preset.
        config = layers.resolve(self.continuing(run), AUTO_PRESET)
        if config.data.reader not in self._datasets:
            has_shape = config.preset != AUTO_PRESET or "model.image_shape" in flatten(self.settings)
            self._datasets[config.data.reader] = self.load(config, has_shape)
        return self._datasets[config.data.reader]

    def check(self, workdir: str | Path | None) -> None:
        """Raises for the mistakes that show without TensorFlow. Data that it reads for this are not read again."""
        run = RunDir(Path(workdir).expanduser()) if workdir else None
        config = layers.resolve(self.continuing(run), AUTO_PRESET)
        stored = list(itertools.takewhile(lambda folder: folder.holds_run, [run] if run else self.default_folders()))
        # A stored run holds its own backbone, and until one is chosen it may still ask for the first format's reader.
        if not stored and config.model.backbone not in ("auto", "none"):
            pretrained_files.check_name(config.model.backbone)
        if (run or not stored) and not loading.needs_tensorflow(config.dataset, config.data.data_dir):
            self.dataset(run)

    def default_folders(self) -> Iterator[RunDir]:
        """`runs/DATASET`, `runs/DATASET-2` and so on."""
        dataset = layers.resolve(self.settings, AUTO_PRESET).dataset
        stem = (Path(dataset).stem if dataset != IN_MEMORY else "") or "run"
        return (RunDir(Path("runs", stem if number == 1 else f"{stem}-{number}")) for number in itertools.count(1))

    def continuing(self, run: RunDir | None) -> Settings:
        """The settings, with what a stored run had no choice about kept as it was."""
        if not (run and run.holds_run):
            return self.settings
        reader = run.read_config().data.reader
        settings = layers.combine([layers.setting("data.reader", reader), self.settings])
        had_to_do_without = reader == 1 or run.notices
        if had_to_do_without and flatten(settings).get("model.backbone", "auto") == "auto":
            return layers.combine([settings, layers.setting("model.backbone", run.read_config().model.backbone)])
        return settings

    def load(self, config: Config, has_shape: bool) -> data.Dataset:
        options = {name: value for name, value in config.data if name not in _LABEL_BUDGET}
        options |= {name: [*options[name], *frames] for name, frames in self.frames.items()}
        if isinstance(self.source, data.Dataset):
            if options["labels"] or options["factors"]:
                raise InputError("A loaded Dataset has its labels and factors already. Give further ones to data.load.")
            return self.source
        if config.dataset == IN_MEMORY and self.source is None:
            raise InputError(
                "This run's images were given in memory. Give them again, as in Run.open(workdir, dataset=...)."
            )
        # The run shows the whole description, with these warnings in it.
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            source = config.dataset if self.source is None else self.source
            return data.load(source, image_shape=config.model.image_shape if has_shape else None, **options)


def _read(config: str | Path | None) -> Settings:
    if config is None:
        return {}
    file = Path(config).expanduser()
    stored = RunDir(file.parent)
    # A stored run's settings mean what they meant in its own format.
    is_of_run = stored.holds_run and file == stored.config_file
    return stored.read_config().to_settings() if is_of_run else layers.read_toml(file)
