"""The command's training loop, around the model's own train and test steps."""

import contextlib
import functools
import math
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import tensorflow as tf
from tqdm import tqdm

from ivvae_tf.batches.streams import Batches
from ivvae_tf.config.schema import Config
from ivvae_tf.core import files, replicas
from ivvae_tf.core.errors import NonFiniteLossError, Stopped
from ivvae_tf.core.latents import head_key
from ivvae_tf.core.progress import log, progress_bar
from ivvae_tf.data.table import ImageTable
from ivvae_tf.training import best_checkpoint, checkpoints, state
from ivvae_tf.training.building import build_model
from ivvae_tf.training.devices import Devices
from ivvae_tf.training.run_batches import training_batches, validation_batches
from ivvae_tf.training.validation_objective import ValidationObjective
from ivvae_tf.vae import IVVAE

# Reading the logs makes a GPU wait, so it happens only this often.
_SECONDS_BETWEEN_UPDATES = 0.5
_SECONDS_BETWEEN_LINES = 5
# Asking the other workers whether to stop costs a round trip.
_STEPS_BETWEEN_VOTES = 10


class Outputs(Protocol):
    """Where training leaves its results."""

    @property
    def checkpoints_folder(self) -> Path: ...

    @property
    def tensorboard_folder(self) -> Path: ...

    @property
    def history_file(self) -> Path: ...

    @property
    def model_file(self) -> Path: ...

    def write_interim_model(self, model: IVVAE) -> None: ...


class Trainer:
    """Trains into a run's folder, from its newest checkpoint on. Only the chief reads or writes the folder.

    `swap` scores a model's drawings, for early stopping.
    """

    def __init__(
        self, config: Config, outputs: Outputs, devices: Devices, swap: Callable[[IVVAE], float] = lambda model: 0.0
    ) -> None:
        self._swap = swap
        self.config = config
        self.settings = config.training
        self.run = outputs
        self.devices = devices

    def fit(self, model: IVVAE, table: ImageTable) -> IVVAE:
        """Trains from the weights of `model`, unless there is a checkpoint, and returns the chosen epoch's model.

        That one computes in float32, so that it answers as the served one does, on any machine.
        """
        self._build = functools.partial(build_model, self.config, table, model.extractor)
        # Validation runs on a copy on one device, so that the other workers need no part in it.
        self._validating_model = model
        self._validation = validation_batches(table, self.config)
        with self.devices.strategy.scope():
            self._model = self._build()
        self._restore()
        self._last_save = time.monotonic()
        self._written_best: state.State | None = None
        jit_compile = self.settings.jit_compile and self.devices.suits_xla(self._model)
        self._train_step = tf.function(self._step_on_all_replicas, jit_compile=jit_compile, autograph=False)
        self._train(training_batches(table, self.config, self._progress.step))
        return self._stored_model

    def _restore(self) -> None:
        """Gives every worker the chief's step and variables."""
        self._progress = checkpoints.Progress()
        if self.devices.is_chief:
            self._progress = checkpoints.load(self.run.checkpoints_folder)
        state.assign(self._model, self._progress.variables or state.read(self._validating_model))
        variables = state.read(self._model)
        step, *values = self.devices.from_chief([np.array(self._progress.step), *variables.values()])
        self._progress.step = int(step)
        state.assign(self._model, dict(zip(variables, values, strict=True)))

    def _step_on_all_replicas(self, batch: Any) -> dict[str, tf.Tensor]:
        strategy = self.devices.strategy
        # Each replica's logs already cover the global batch.
        return strategy.experimental_local_results(strategy.run(self._model.train_step, (batch,)))[0]

    def _train(self, training: Batches) -> None:
        """Leaves the history and the model of the chosen epoch in the run's folder."""
        progress = self._progress
        self._epoch_steps = training.steps
        total = self.settings.epochs * training.steps
        if progress.step:
            log.info(f"Resuming at step {progress.step:,} of {total:,}.")
        try:
            with _signals_noted() as signals:
                self._take_steps(training, total, signals)
                self._save()
        except NonFiniteLossError as error:
            if progress.history:
                self._write_outputs()
                error.add_note(f"The last good checkpoint is kept, and the model so far is {self.run.model_file}.")
            raise
        # No worker may leave before the chief has saved.
        if self.devices.any(bool(signals)):
            message = f"Stopped and saved at step {progress.step:,}. The same command resumes."
            raise Stopped(message, signals[0] if signals else signal.SIGTERM)

    def _take_steps(self, training: Batches, total: int, signals: Sequence[int]) -> None:
        progress = self._progress
        batches = replicas.distributed(training.dataset, self.devices.strategy)
        last_update = last_step = time.monotonic()
        # A log file gets the lines of the epochs, with the time left, and no bar.
        hidden = not self.devices.is_chief
        with progress_bar(initial=progress.step, total=total, unit="step", smoothing=0.05, hidden=hidden) as bar:
            has_stopped = self._has_stopped_early()
            while progress.step < total and not has_stopped and not self._is_told_to_stop(signals):
                logs = self._train_step(next(batches))
                progress.step += 1
                bar.update()
                now = time.monotonic()
                progress.epoch_seconds += now - last_step
                if progress.step % training.steps == 0:
                    self._end_epoch(self._model.tracker.measured(logs))
                    has_stopped = self._has_stopped_early()
                elif now - last_update >= _SECONDS_BETWEEN_UPDATES:
                    last_update = now
                    bar.set_postfix_str(f"loss {self._model.tracker.measured(logs)['loss']:.1f}", refresh=False)
                if now - self._last_save >= self.settings.checkpoint_seconds:
                    self._save()
                last_step = time.monotonic()

    def _has_stopped_early(self) -> bool:
        return bool(self.settings.patience) and self.devices.any(self._progress.stopped_of == self.settings.epochs)

    def _is_told_to_stop(self, signals: Sequence[int]) -> bool:
        if self.devices.is_cluster and self._progress.step % _STEPS_BETWEEN_VOTES:
            return False
        return self.devices.any(bool(signals))

    def _end_epoch(self, logs: Mapping[str, float]) -> None:
        self._model.reset_metrics()
        if not self.devices.is_chief:
            return
        progress = self._progress
        start = time.monotonic()
        values = state.read(self._model)
        state.assign(self._validating_model, values)
        for batch in self._validation.dataset:
            validation_logs = self._test_step(batch)
        validation_logs = self._validating_model.tracker.measured(validation_logs)
        if self.settings.select_epoch and self.settings.selection == "objective":
            validation_logs["objective"] = self._criterion(validation_logs)
        seconds = time.monotonic() - start

        epoch = len(progress.history) + 1
        epochs = self.settings.epochs
        logs = dict(logs) | self._validating_model.weighting.logs(progress.step - 1)
        progress.history.append(
            {"epoch": epoch, "step": progress.step}
            | {"seconds": round(progress.epoch_seconds + seconds, 3), "validation_seconds": round(seconds, 3)}
            | logs
            | {f"val_{name}": value for name, value in validation_logs.items()}
        )
        progress.epoch_seconds = 0.0
        kept = self._choose_epoch(values)
        progress.history[-1]["kept_epoch"] = kept
        if progress.stopped_epoch == epoch:
            log.info(
                f"The decoder has not improved since epoch {kept}, so it stops at epoch {epoch} and keeps that state."
            )
        for name, scalars in {"train": logs, "validation": validation_logs}.items():
            with self._curve_writers[name].as_default(step=epoch):
                for key, value in scalars.items():
                    tf.summary.scalar(key, value)
        # A small dataset has hundreds of short epochs.
        if epoch in (1, epochs) or epoch % math.ceil(_SECONDS_BETWEEN_LINES / progress.history[-1]["seconds"]) == 0:
            log.info(_describe(progress.history[-1], epochs))

    def _choose_epoch(self, values: state.State) -> int:
        """The epoch to keep, now that one has ended with these values."""
        progress = self._progress
        if self.settings.patience:
            patience = math.ceil(self.settings.patience / self._epoch_steps)
            return best_checkpoint.by_patience(progress, values, patience, self.settings.epochs, self._swap_of)
        if self.settings.select_epoch:
            return best_checkpoint.by_lowest(progress, values, f"val_{self.settings.selection}")
        examples = self._validating_model.tracker.examples()
        error_keys = [head_key("error", head) for head in self._model.latents.heads]
        return best_checkpoint.by_error(progress, values, {key: examples[key] for key in error_keys if examples[key]})

    def _swap_of(self, values: state.State) -> float:
        state.assign(self._validating_model, values)
        return self._swap(self._validating_model)

    @functools.cached_property
    def _test_step(self) -> Callable[[Any], dict[str, tf.Tensor]]:
        return tf.function(self._validating_model.test_step, [self._validation.dataset.element_spec], autograph=False)

    @functools.cached_property
    def _criterion(self) -> ValidationObjective:
        return ValidationObjective(self._validating_model, self._validation)

    @functools.cached_property
    def _curve_writers(self) -> dict[str, Any]:
        folder = self.run.tensorboard_folder
        return {name: tf.summary.create_file_writer(str(folder / name)) for name in ("train", "validation")}

    def _save(self) -> None:
        self._model.tracker.check_finite()
        if self.devices.is_chief:
            self._progress.variables = state.read(self._model)
            checkpoints.save(self.run.checkpoints_folder, self._progress)
        if self._progress.history:
            self._write_outputs()
        self._last_save = time.monotonic()

    def _write_outputs(self) -> None:
        try:
            files.write_csv(self.run.history_file, self._progress.history)
        except OSError as error:
            warnings.warn(
                f"{error} Training goes on, but that file falls behind while a program has it open.", stacklevel=2
            )
        best = self._progress.best_variables
        if self._written_best is not best:
            state.assign(self._stored_model, best)
            self.run.write_interim_model(self._stored_model)
            self._written_best = best

    @property
    def history(self) -> dict[str, list[float]]:
        """Each logged value by epoch, NaN where the epoch had no example for it."""
        rows = self._progress.history
        names = dict.fromkeys(["seconds", *(name for row in rows for name in row)])
        return {name: [float(row.get(name, math.nan)) for row in rows] for name in names}

    @functools.cached_property
    def _stored_model(self) -> IVVAE:
        return self._build(precision="float32")


@contextlib.contextmanager
def _signals_noted() -> Iterator[list[int]]:
    """Notes Ctrl-C and SIGTERM instead of obeying them, so that the step in hand ends and is saved."""
    received: list[int] = []
    # Python gives signals to the main thread alone.
    kinds = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {kind: signal.signal(kind, lambda number, _: received.append(number)) for kind in kinds}
    try:
        yield received
    finally:
        for kind, handler in previous.items():
            signal.signal(kind, handler)


def _describe(row: Mapping[str, float], epochs: int) -> str:
    errors = "".join(
        f"  {name.replace('val_', 'validation ', 1)} {value:.1%}"
        for name, value in row.items()
        if name.startswith("val_error")
    )
    # The first epoch also compiles the step, and so says little of the others.
    left = f"  {tqdm.format_interval(row['seconds'] * (epochs - row['epoch']))} left" if row["epoch"] > 1 else ""
    losses = f"loss {row['loss']:.1f}  validation loss {row['val_loss']:.1f}"
    return f"epoch {row['epoch']}/{epochs}  {losses}{errors}{left}"
