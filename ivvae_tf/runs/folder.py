"""The files of a run's folder. No other module knows their names."""

from __future__ import annotations

import contextlib
import csv
import dataclasses
import importlib
import json
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import filelock
import pandas as pd

from ivvae_tf.core import files
from ivvae_tf.core.errors import InputError
from ivvae_tf.core.lazy import keras
from ivvae_tf.runs import config as configs
from ivvae_tf.runs import formats, layers
from ivvae_tf.runs.formats import FORMAT_VERSION

if TYPE_CHECKING:
    from ivvae_tf.model import IVVAE


@dataclasses.dataclass(frozen=True)
class RunDir:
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

    @property
    def litert_file(self) -> Path:
        return self.path / "classifier.tflite"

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
    def _labelled_files_file(self) -> Path:
        return self.path / "labelled_files.json"

    @property
    def figures_folder(self) -> Path:
        return self.path / "figures"

    @property
    def serving_folder(self) -> Path:
        return self.path / "serving"

    @property
    def checkpoints_folder(self) -> Path:
        return self.path / "checkpoints"

    @property
    def tensorboard_folder(self) -> Path:
        return self.path / "tensorboard"

    @property
    def _record_file(self) -> Path:
        return self.path / "run.json"

    @property
    def _lock_file(self) -> Path:
        return self.path / ".lock"

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other processes from writing here. The system frees the lock of a process that dies."""
        lock = filelock.FileLock(self._lock_file, blocking=False)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise InputError(
                f"Another process is working in {self.path}. Wait for it, or stop it. If there is none, this disk has "
                f"kept a killed process's lock: delete {self._lock_file}."
            ) from None
        try:
            for leftover in list(self.path.rglob(f"{files.PARTIAL_PREFIX}*")):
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
        ours = (self._lock_file.name, self._record_file.name, files.PARTIAL_PREFIX)
        return not self.path.is_file() and all(file.name.startswith(ours) for file in self.path.glob("*"))

    def check_open_to(self, config: configs.Config, data_digest: str) -> None:
        """Raises unless the folder is free, or holds a run that these settings and data continue."""
        if not self.holds_run:
            if not self.is_free:
                raise InputError(f"{self.path} is in use, and a run never overwrites it. Choose another --workdir.")
            return
        stored = self.read_config()
        if self.data_digest != data_digest:
            raise InputError(
                f"The images or labels have changed since the run in {self.path} began, and a run never overwrites "
                "another. Choose another --workdir."
            )
        if changes := configs.conflicts(stored, config):
            raise InputError(
                f"{self.path} holds a run with other settings ({'; '.join(changes)}), and a run never overwrites "
                f"another. Choose another --workdir, or resume that run with --config={self.config_file}."
            )

    @contextlib.contextmanager
    def claim(
        self,
        config: configs.Config,
        data_digest: str,
        notices: Sequence[str],
        frames: Mapping[str, Sequence[pd.DataFrame]],
    ) -> Iterator[None]:
        """Starts or continues a run here, alone. `frames` are kept as files, which their setting then names."""
        # Before the lock too, so that a folder of someone else's does not even get a lock file.
        self.check_open_to(config, data_digest)
        with self.locked():
            self.check_open_to(config, data_digest)
            if not self.config_file.exists():
                record = {"data_digest": data_digest, "finished_epochs": 0, "versions": {}, "notices": list(notices)}
                _write_json(self._record_file, record)
            tables: dict[Path, pd.DataFrame] = {}
            for name, given in frames.items():
                own = {self.path.resolve() / f"{name}-{number}.csv": frame for number, frame in enumerate(given, 1)}
                config = config.changed(
                    data=config.data.changed(**{name: [*getattr(config.data, name), *map(str, own)]})
                )
                tables |= own
            if not self.config_file.exists() or self.read_config().to_settings() != config.to_settings():
                files.write_text(self.config_file, config.to_toml())
            for file, frame in tables.items():
                is_indexed = any(frame.index.names) or not pd.api.types.is_numeric_dtype(frame.index)
                files.write_table(file, frame.reset_index() if is_indexed else frame)
            yield

    @property
    def data_digest(self) -> str:
        return self._read_json(self._record_file)["data_digest"]

    @property
    def notices(self) -> tuple[str, ...]:
        return tuple(self._read_json(self._record_file).get("notices", ()))

    def check_format(self) -> None:
        """Raises unless the folder holds a run that this version can read."""
        self._read_json(self._record_file)

    def upgrade(self) -> None:
        """Brings the folder to today's format before training writes to it. Old checkpoints stay readable."""
        record = self._read_json(self._record_file)
        if record["format_version"] < FORMAT_VERSION:
            # The config first: it must state everything before the old format's meanings stop applying.
            files.write_text(self.config_file, self.read_config().to_toml())
            _write_json(self._record_file, record | {"format_version": FORMAT_VERSION})

    def is_finished(self, epochs: int) -> bool:
        """Whether a run of that many epochs has written everything."""
        outputs = [self._record_file, self.model_file, self.metrics_file, self.report_file, self.serving_folder]
        return all(map(Path.exists, outputs)) and self._read_json(self._record_file)["finished_epochs"] == epochs

    def mark_finished(self, epochs: int) -> None:
        _write_json(self._record_file, self._read_json(self._record_file) | {"finished_epochs": epochs})

    def reserve_version(self, epochs: int) -> Path:
        """The folder for the export of that many epochs. It stays the same however often the run is restarted."""
        record = self._read_json(self._record_file)
        version = record["versions"].setdefault(str(epochs), next_version(self.serving_folder).name)
        _write_json(self._record_file, record)
        return self.serving_folder / version

    def read_config(self) -> configs.Config:
        version = self._read_json(self._record_file)["format_version"]
        return formats.config_of(layers.read_toml(self._existing(self.config_file)), version)

    def write_model(self, model: IVVAE) -> None:
        with files.replacing(self.model_file) as partial:
            model.save(partial)

    def read_model(self, with_optimizer: bool = False) -> IVVAE:
        self.check_format()
        importlib.import_module("ivvae_tf.model.ivvae")  # Registers the model with Keras.
        try:
            with zipfile.ZipFile(self._existing(self.model_file)) as archive:
                if damaged := archive.testzip():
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
                rows = list(csv.DictReader(file))
                return {
                    key: [float("nan" if row[key] == "" else row[key]) for row in rows] for key in ["seconds", *rows[0]]
                }
            except (TypeError, ValueError, LookupError) as error:
                raise InputError(f"{self.history_file} is not as the run wrote it: {error}.") from error

    def write_metrics(self, metrics: Mapping[str, Any]) -> None:
        _write_json(self.metrics_file, metrics)

    def read_metrics(self) -> dict[str, Any]:
        return self._read_json(self.metrics_file)

    def write_labelled_files(self, labelled: Iterable[str], reserved: Iterable[str]) -> None:
        _write_json(self._labelled_files_file, {"files": list(labelled), "reserved": list(reserved)})

    def read_labelled_files(self) -> tuple[set[Path], set[Path]]:
        """The image files that had a label in this run, and those on its held-out side that had none."""
        stored = self._read_json(self._labelled_files_file) if self._labelled_files_file.exists() else {}
        labelled, reserved = ({Path(path).resolve() for path in stored.get(key, ())} for key in ("files", "reserved"))
        return labelled, reserved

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
    files.write_text(file, json.dumps({"format_version": FORMAT_VERSION, **content}, indent=2) + "\n")


def next_version(base: Path) -> Path:
    versions = [int(folder.name) for folder in base.glob("*") if folder.name.isdecimal()]
    return base / str(max(versions, default=0) + 1)


def export_whole(model: IVVAE, version: Path) -> None:
    """Exports so that a server which watches the folder above sees the version only when it is complete."""
    with files.replacing(version) as partial:
        model.export(partial)
