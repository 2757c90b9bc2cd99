"""The files of a run's folder. No other module knows their names."""

from __future__ import annotations

import contextlib
import csv
import dataclasses
import hashlib
import importlib
import json
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import filelock
import pandas as pd

from ivvae_tf.config.schema import Config
from ivvae_tf.config.sources import read_toml
from ivvae_tf.core import files
from ivvae_tf.core.errors import InputError
from ivvae_tf.core.lazy import keras
from ivvae_tf.data.tables.table_files import with_row_names
from ivvae_tf.runs.manifest import Manifest
from ivvae_tf.runs.migrate import old_settings
from ivvae_tf.runs.migrate.old_settings import FORMAT_VERSION
from ivvae_tf.serving import FILE_FORMATS

if TYPE_CHECKING:
    from ivvae_tf.vae import IVVAE

VERSIONS_FOLDER = "versions"

Frames = Mapping[str, Sequence[pd.DataFrame]]


@dataclasses.dataclass(frozen=True)
class RunDir:
    """The folder of one version of an experiment."""

    path: Path

    @property
    def config_file(self) -> Path:
        return self.path / "config.toml"

    @property
    def history_file(self) -> Path:
        return self.path / "history.csv"

    @property
    def model_file(self) -> Path:
        return self.path / "model.keras"

    def export_file(self, format: str) -> Path:
        """Where an export of one file lies by default."""
        return self.path / f"classifier{FILE_FORMATS[format].suffix}"

    @property
    def metrics_file(self) -> Path:
        return self.path / "metrics.json"

    @property
    def report_file(self) -> Path:
        return self.path / "report.html"

    @property
    def predictions_file(self) -> Path:
        return self.path / "predictions.csv"

    @property
    def test_predictions_file(self) -> Path:
        return self.path / "test_predictions.csv"

    @property
    def audit_file(self) -> Path:
        return self.path / "audit.csv"

    @property
    def images_file(self) -> Path:
        return self.path / "images.csv"

    @property
    def figures_folder(self) -> Path:
        return self.path / "figures"

    @property
    def serving_folder(self) -> Path:
        """All the versions of an experiment share it, so that a server that watches it gets each new model."""
        return self.workdir / "serving"

    @property
    def checkpoints_folder(self) -> Path:
        return self.path / "checkpoints"

    @property
    def finetuning_file(self) -> Path:
        return self.path / "finetuning.npz"

    @property
    def tuned_weights_file(self) -> Path:
        return self.checkpoints_folder / "tuned.npz"

    @property
    def tensorboard_folder(self) -> Path:
        return self.path / "tensorboard"

    @property
    def _record_file(self) -> Path:
        return self.path / "run.json"

    @property
    def _lock_file(self) -> Path:
        return self.workdir / ".lock"

    @property
    def workdir(self) -> Path:
        is_version = self.path.parent.name == VERSIONS_FOLDER and RunDir(self.path.parent.parent).holds_run
        return self.path.parent.parent if is_version else self.path

    @property
    def result_files(self) -> list[Path]:
        """What a finished run shows, whether it has written each or not. The record comes last."""
        return [
            self.model_file,
            self.metrics_file,
            self.report_file,
            self.predictions_file,
            self.test_predictions_file,
            self.audit_file,
            self.figures_folder,
            *map(self.export_file, FILE_FORMATS),
            self.history_file,
            self.images_file,
            self.config_file,
            self._record_file,
        ]

    def written_results(self) -> list[Path]:
        """The single files of `result_files` that exist, relative to this folder and in that order."""
        written = []
        for path in self.result_files:
            written += sorted(filter(Path.is_file, [path, *path.rglob("*")]))
        return [file.relative_to(self.path) for file in written]

    @property
    def training_files(self) -> list[Path]:
        """What else it needs to train on."""
        old_file = self.path / old_settings.LABELLED_FILES
        return [self.checkpoints_folder, self.finetuning_file, self.tensorboard_folder, old_file]

    @property
    def frame_files(self) -> list[Path]:
        """The tables that it was given as DataFrames."""
        return [*self.path.glob("labels-*.csv"), *self.path.glob("factors-*.csv")]

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other processes from writing in the workdir. The system frees the lock of a process that dies."""
        lock = filelock.FileLock(self._lock_file, blocking=False)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise InputError(
                f"Another process is working in {self.path}. Wait for it, or stop it. If there is none, this disk has "
                f"kept a killed process's lock: delete {self._lock_file}."
            ) from None
        try:
            for leftover in list(self.workdir.rglob(f"{files.PARTIAL_PREFIX}*")):
                files.remove(leftover)
            yield
        finally:
            lock.release()

    @property
    def holds_run(self) -> bool:
        return self._record_file.is_file() and self.config_file.is_file()

    @property
    def is_free(self) -> bool:
        """Whether it holds nothing but what a run leaves that was killed as it began."""
        ours: tuple[str, ...] = (self._lock_file.name, self._record_file.name, files.PARTIAL_PREFIX)
        if self._record_file.exists():
            ours += (self.images_file.name, "labels-", "factors-")
        return not self.path.is_file() and all(file.name.startswith(ours) for file in self.path.glob("*"))

    def begin(self, config: Config, frames: Frames, manifest: Manifest, **facts: Any) -> None:
        """Starts a run here. The config comes last, as it marks the folder as a run's."""
        if not self.is_free:
            raise InputError(f"Another process has begun a run in {self.path}. Give the command again.")
        record = {"finished_epochs": 0, "notices": [], **facts}
        _write_json(self._record_file, record)
        self.write_manifest(manifest, record)
        self.write_config(config, frames)

    def write_config(self, config: Config, frames: Frames) -> None:
        """`frames` are kept as files, which their setting then names."""
        for name, given in frames.items():
            own = {self.path.resolve() / f"{name}-{number}.csv": frame for number, frame in enumerate(given, 1)}
            config = config.changed(data=config.data.changed(**{name: [*getattr(config.data, name), *map(str, own)]}))
            for file, frame in own.items():
                files.write_table(file, with_row_names(frame))
        if not self.config_file.exists() or self.read_config().to_settings() != config.to_settings():
            files.write_text(self.config_file, config.to_toml())

    def write_manifest(self, manifest: Manifest, record: Mapping[str, Any]) -> None:
        files.write_table(self.images_file, manifest.rows, errors="surrogateescape")
        _write_json(self._record_file, {**record, "data": manifest.facts, "images_digest": self._images_digest})

    def read_manifest(self) -> Manifest | None:
        """None for an old run, which has yet to be migrated."""
        record = self.read_record()
        if "data" not in record:
            return None
        if record["images_digest"] != self._images_digest:
            raise InputError(
                f"{self.images_file} is not as the run wrote it. Put the run's own back. To change labels, edit your "
                "own table or folders, and train again."
            )
        return Manifest(files.read_table(self.images_file), record["data"])

    def read_labelled_files(self) -> tuple[set[Path], set[Path]]:
        """The image files that have every label in this run, and those on its held-out side that do not."""
        manifest = self.read_manifest()
        return manifest.labelled_and_held_out_files() if manifest else old_settings.labelled_files(self.path)

    def read_record(self) -> dict[str, Any]:
        """The content of `run.json`. It raises unless the folder holds a run that this version can read."""
        return old_settings.upgrade_record(self._read_json(self._record_file))

    def is_finished(self, epochs: int) -> bool:
        """Whether a run of that many epochs has written everything."""
        outputs = [self._record_file, self.model_file, self.metrics_file, self.report_file, self.serving_folder]
        return all(map(Path.exists, outputs)) and self._read_json(self._record_file)["finished_epochs"] == epochs

    @property
    def has_finished_once(self) -> bool:
        """Whether it has a finished model, though it may be training on."""
        return self._read_json(self._record_file)["finished_epochs"] > 0

    def mark_finished(self, epochs: int) -> None:
        _write_json(self._record_file, self._read_json(self._record_file) | {"finished_epochs": epochs})

    def read_config(self) -> Config:
        stored = read_toml(self._existing(self.config_file))
        return Config.parse(old_settings.upgrade_run_settings(stored, self.read_record()["format_version"]))

    def write_model(self, model: IVVAE) -> None:
        with files.replacing(self.model_file) as partial:
            model.save(partial)

    def write_interim_model(self, model: IVVAE) -> None:
        """A model in training has no calibration or decision rule yet, so it never replaces a finished one."""
        if not self.has_finished_once:
            self.write_model(model)

    def read_model(self, with_optimizer: bool = False) -> IVVAE:
        self.read_record()
        importlib.import_module("ivvae_tf.vae.ivvae")  # Registers the model with Keras.
        try:
            with zipfile.ZipFile(self._existing(self.model_file)) as archive:
                damaged = archive.testzip()
                if damaged:
                    raise zipfile.BadZipFile(f"{damaged} fails its checksum")
            return keras.models.load_model(self.model_file, compile=with_optimizer, safe_mode=True)
        except InputError:
            raise
        except (zipfile.BadZipFile, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{self.model_file} is damaged or is not a run's model ({str(error).splitlines()[0][:200]}). "
                "Copy it again, or delete it and repeat the training command, which restores it. If it has layers of "
                "your own, register them with Keras and open the run with trust_code."
            ) from error

    def read_history(self) -> dict[str, list[float]]:
        """Each logged value by epoch, NaN where the epoch had no example for it."""
        with self._existing(self.history_file).open(encoding="utf-8-sig", newline="") as file:
            try:
                reader = csv.DictReader(file)
                rows = list(reader)
                names = ["seconds", *(reader.fieldnames or ["epoch"])]
                return {name: [float("nan" if row[name] == "" else row[name]) for row in rows] for name in names}
            except (TypeError, ValueError, LookupError) as error:
                raise InputError(f"{self.history_file} is not as the run wrote it: {error}.") from error

    def write_empty_history(self) -> None:
        """For a run that takes no step."""
        files.write_table(self.history_file, pd.DataFrame(columns=["epoch", "step", "seconds"]))

    def write_metrics(self, metrics: Mapping[str, Any]) -> None:
        _write_json(self.metrics_file, metrics)

    def read_metrics(self) -> dict[str, Any]:
        return self._read_json(self.metrics_file)

    @property
    def _images_digest(self) -> str:
        # Git may change the ends of the lines.
        return hashlib.sha256(self._existing(self.images_file).read_bytes().replace(b"\r", b"")).hexdigest()

    def _read_json(self, file: Path) -> dict[str, Any]:
        try:
            content = json.loads(self._existing(file).read_bytes())
            is_newer = content["format_version"] > FORMAT_VERSION
        except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
            raise InputError(f"{file} is not as the run wrote it: {error}.") from error
        if is_newer:
            raise InputError(
                f"{file} has format version {content['format_version']}, and this ivvae_tf reads up to "
                f"{FORMAT_VERSION}. Upgrade ivvae_tf."
            )
        return content

    def _existing(self, file: Path) -> Path:
        if not file.is_file():
            raise InputError(f"{self.path} has no {file.name}. Give --workdir the folder of a run that has trained.")
        return file


def _write_json(file: Path, content: Mapping[str, Any]) -> None:
    files.write_text(file, json.dumps({**content, "format_version": FORMAT_VERSION}, indent=2) + "\n")
