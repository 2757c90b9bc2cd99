"""The files of a run's folder. No other module knows their names."""

import contextlib
import csv
import dataclasses
import io
import itertools
import json
import os
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import keras

from ivvae_tf import config
from ivvae_tf.errors import InputError
from ivvae_tf.model import IVVAE

FORMAT_VERSION = 1


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{os.getpid()}-{path.name}")
    try:
        yield partial
        partial.replace(path)
    finally:
        if partial.is_file():
            partial.unlink()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for row in rows for key in row)))
    writer.writeheader()
    writer.writerows(rows)
    write_text(path, text.getvalue())


@dataclasses.dataclass(frozen=True)
class RunDir:
    path: Path

    @classmethod
    def unused(cls, dataset: str) -> Self:
        """`runs/DATASET`, or `runs/DATASET-2` and so on if that is taken."""
        stem = Path(dataset).stem or "run"
        names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        return cls(next(path for name in names if not (path := Path("runs", name)).exists()))

    @property
    def config_file(self) -> Path:
        return self.path / "config.toml"

    @property
    def history_file(self) -> Path:
        return self.path / "history.csv"

    @property
    def model_file(self) -> Path:
        return self.path / "model.keras"

    @property
    def metrics_file(self) -> Path:
        return self.path / "metrics.json"

    @property
    def report_file(self) -> Path:
        return self.path / "report.html"

    @property
    def figures_folder(self) -> Path:
        return self.path / "figures"

    @property
    def serving_folder(self) -> Path:
        return self.path / "serving"

    @property
    def tensorboard_folder(self) -> Path:
        return self.path / "tensorboard"

    def check_unused(self) -> None:
        if self.path.exists() and (not self.path.is_dir() or any(self.path.iterdir())):
            raise InputError(f"{self.path} is in use, and a run never overwrites it. Choose another --workdir.")

    def claim(self, settings: config.Config) -> None:
        """Starts a run here. Of two processes that try at once, one fails."""
        self.check_unused()
        self.path.mkdir(parents=True, exist_ok=True)
        with self.config_file.open("x", encoding="utf-8") as file:
            file.write(settings.to_toml())

    def read_config(self) -> config.Config:
        return config.resolve(config.read_toml(self._existing(self.config_file)))

    def write_model(self, model: IVVAE) -> None:
        with replacing(self.model_file) as partial:
            model.save(partial)

    def read_model(self) -> IVVAE:
        if not zipfile.is_zipfile(self._existing(self.model_file)):
            raise InputError(f"{self.model_file} is damaged or cut short. Copy it again, or train again.")
        return keras.models.load_model(self.model_file, compile=False)

    def read_history(self) -> list[dict[str, float]]:
        with self._existing(self.history_file).open(encoding="utf-8-sig", newline="") as file:
            try:
                return [{key: float(value) for key, value in row.items()} for row in csv.DictReader(file)]
            except (TypeError, ValueError) as error:
                raise InputError(f"{self.history_file} is not as the run wrote it: {error}.") from error

    def write_metrics(self, metrics: Mapping[str, Any]) -> None:
        write_text(self.metrics_file, json.dumps({"format_version": FORMAT_VERSION, **metrics}, indent=2) + "\n")

    def read_metrics(self) -> dict[str, Any]:
        return json.loads(self._existing(self.metrics_file).read_bytes())

    def _existing(self, file: Path) -> Path:
        if not file.is_file():
            raise InputError(f"{self.path} has no {file.name}. Give --workdir the folder of a run that has trained.")
        return file


def publish(model: IVVAE, base: Path) -> Path:
    """Exports the next numbered version under `base`. A server that watches it sees the version only whole."""
    versions = [int(folder.name) for folder in base.glob("*") if folder.name.isdecimal()]
    version = base / str(max(versions, default=0) + 1)
    with replacing(version) as partial:
        model.export(partial)
    return version
