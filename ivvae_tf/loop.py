"""The command's training loop, around the model's own train and test steps."""

import contextlib
import dataclasses
import functools
import signal
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tqdm import tqdm

from ivvae_tf import checkpoints, files, replicas, rundir
from ivvae_tf.config import TrainingConfig
from ivvae_tf.data.batches import Batches
from ivvae_tf.errors import NonFiniteLossError, Stopped
from ivvae_tf.model import IVVAE

# Reading the logs makes a GPU wait, so it happens only this often.
_SECONDS_BETWEEN_UPDATES = 0.5


@dataclasses.dataclass
class Loop:
    """Trains into a run's folder, from its newest checkpoint on.

    Attributes:
        new_model: makes the model, with its optimizer built.
        training: makes the training batches from a given step on.
    """

    new_model: Callable[..., IVVAE]
    training: Callable[[int], Batches]
    validation: Batches
    settings: TrainingConfig
    run: rundir.RunDir

    def __post_init__(self) -> None:
        self._model = self.new_model()
        self._progress = checkpoints.load(self.run.checkpoints_folder)
        if self._progress.step:
            _assign(self._model, self._progress.variables)
        self._last_save = time.monotonic()
        self._written_best: list[np.ndarray] | None = None
        # XLA is the faster on a GPU; on a CPU its convolutions are far slower than oneDNN's.
        options = {"jit_compile": bool(tf.config.get_visible_devices("GPU")), "autograph": False}
        self._train_step = tf.function(self._model.train_step, **options)
        self._test_step = tf.function(self._model.test_step, [self.validation.dataset.element_spec], **options)

    def train(self) -> None:
        """Leaves the history and the model of the chosen epoch in the run's folder."""
        progress, training = self._progress, self.training(self._progress.step)
        total = self.settings.epochs * training.steps
        if progress.step:
            print(f"Resuming at step {progress.step:,} of {total:,}.", file=sys.stderr)
        try:
            with _signals_noted() as signals:
                self._take_steps(training, total, signals)
                self._save()
        except NonFiniteLossError as error:
            if progress.history:
                self._write_outputs()
                error.add_note(f"The last good checkpoint is kept, and the model so far is {self.run.model_file}.")
            raise
        if signals:
            raise Stopped(f"Stopped and saved at step {progress.step:,}. The same command resumes.", signals[0])

    def _take_steps(self, training: Batches, total: int, signals: Sequence[int]) -> None:
        progress, batches = self._progress, iter(training.dataset)
        last_update = last_step = time.monotonic()
        # A log file gets the line of each epoch, with its time left, and no bar.
        with tqdm(initial=progress.step, total=total, unit="step", smoothing=0.05, disable=None, leave=False) as bar:
            while progress.step < total and not signals:
                logs = self._train_step(next(batches))
                progress.step += 1
                bar.update()
                now = time.monotonic()
                progress.epoch_seconds += now - last_step
                if progress.step % training.steps == 0:
                    self._end_epoch(self._finite(logs))
                    bar.write(_describe(progress.history[-1], self.settings.epochs), file=sys.stderr)
                elif now - last_update >= _SECONDS_BETWEEN_UPDATES:
                    last_update = now
                    bar.set_postfix_str(f"loss {self._finite(logs)['loss']:.1f}", refresh=False)
                if now - self._last_save >= self.settings.checkpoint_seconds:
                    self._save()
                last_step = time.monotonic()

    def _end_epoch(self, logs: Mapping[str, float]) -> None:
        progress, start = self._progress, time.monotonic()
        self._model.reset_metrics()
        for batch in self.validation.dataset:
            validation_logs = self._test_step(batch)
        validation_logs = self._finite(validation_logs)
        self._model.reset_metrics()
        seconds = time.monotonic() - start

        epoch = len(progress.history) + 1
        progress.history.append(
            {"epoch": epoch, "step": progress.step}
            | {"seconds": round(progress.epoch_seconds + seconds, 3), "validation_seconds": round(seconds, 3)}
            | dict(logs)
            | {f"val_{name}": value for name, value in validation_logs.items()}
        )
        progress.epoch_seconds = 0.0
        if not self.settings.select_epoch or validation_logs["loss"] < progress.best_loss:
            progress.best_loss, progress.best_variables = validation_logs["loss"], _values(self._model)
        for name, values in {"train": logs, "validation": validation_logs}.items():
            with self._curve_writers[name].as_default(step=epoch):
                for key, value in values.items():
                    tf.summary.scalar(key, value)

    @functools.cached_property
    def _curve_writers(self) -> dict[str, Any]:
        folder = self.run.tensorboard_folder
        return {name: tf.summary.create_file_writer(str(folder / name)) for name in ("train", "validation")}

    def _finite(self, logs: Mapping[str, tf.Tensor]) -> dict[str, float]:
        self._model.tracker.check_finite()
        return {name: float(value) for name, value in logs.items()}

    def _save(self) -> None:
        self._model.tracker.check_finite()
        self._progress.variables = _values(self._model)
        checkpoints.save(self.run.checkpoints_folder, self._progress)
        if self._progress.history:
            self._write_outputs()
        self._last_save = time.monotonic()

    def _write_outputs(self) -> None:
        files.write_csv(self.run.history_file, self._progress.history)
        if self._written_best is not (best := self._progress.best_variables):
            _assign(self._spare_model, best)
            self._spare_model.optimizer.finalize_variable_values(self._spare_model.trainable_weights)
            self.run.write_model(self._spare_model)
            self._written_best = best

    @functools.cached_property
    def _spare_model(self) -> IVVAE:
        # What is stored is float32, so that it answers as the served model does, on any machine.
        return self.new_model(precision="float32")


def _variables(model: IVVAE) -> list[keras.Variable]:
    return [*model.weights, *model.optimizer.variables, *model.tracker.variables]


def _values(model: IVVAE) -> list[np.ndarray]:
    return [replicas.read(variable) for variable in _variables(model)]


def _assign(model: IVVAE, values: Sequence[np.ndarray]) -> None:
    for variable, value in zip(_variables(model), values, strict=True):
        variable.assign(value)


@contextlib.contextmanager
def _signals_noted() -> Iterator[list[int]]:
    """Notes Ctrl-C and SIGTERM instead of obeying them, so that the step in hand ends and is saved."""
    received: list[int] = []
    previous = {
        kind: signal.signal(kind, lambda number, _: received.append(number)) for kind in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield received
    finally:
        for kind, handler in previous.items():
            signal.signal(kind, handler)


def _describe(row: Mapping[str, float], epochs: int) -> str:
    errors = "".join(
        f"  {name.replace('val_', 'validation ', 1)} {value:.1%}"
        for name, value in row.items()
        if name.startswith("val_error") and row["val_labelled_loss"]
    )
    left = tqdm.format_interval(row["seconds"] * (epochs - row["epoch"]))
    losses = f"loss {row['loss']:.1f}  validation loss {row['val_loss']:.1f}"
    return f"epoch {row['epoch']}/{epochs}  {losses}{errors}  {left} left"
