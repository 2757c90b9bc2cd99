"""The command's training loop, around the model's own train and test steps."""

import contextlib
import dataclasses
import functools
import math
import signal
import sys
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
from ivvae_tf.core import files, replicas
from ivvae_tf.core.errors import NonFiniteLossError, Stopped
from ivvae_tf.core.latents import head_key
from ivvae_tf.model import IVVAE
from ivvae_tf.training import checkpoints, kept_epoch, state
from ivvae_tf.training.criterion import Criterion
from ivvae_tf.training.devices import Devices
from ivvae_tf.training.settings import TrainingSettings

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

    def write_model(self, model: IVVAE) -> None: ...


@dataclasses.dataclass
class Loop:
    """Trains into a run's folder, from its newest checkpoint on. Only the chief reads or writes the folder.

    Attributes:
        new_model: makes the model, with its optimizer built.
        prepare: is given a new model before the very first step.
        training: makes the training batches from a given step on.
    """

    new_model: Callable[..., IVVAE]
    prepare: Callable[[IVVAE], None]
    training: Callable[[int], Batches]
    validation: Batches
    settings: TrainingSettings
    run: Outputs
    devices: Devices

    def __post_init__(self) -> None:
        strategy, is_chief = self.devices.strategy, self.devices.is_chief
        with strategy.scope():
            self._model = self.new_model()
        self._progress = self._resumed() if is_chief else checkpoints.Progress()
        own = state.of(self._model)
        step, *values = self.devices.from_chief([np.array(self._progress.step), *own.values()])
        self._progress.step = int(step)
        state.assign(self._model, dict(zip(own, values, strict=True)))
        self._last_save = time.monotonic()
        self._written_best: state.State | None = None
        # XLA is the faster on one GPU. On a CPU its convolutions are far slower, and it cannot span devices.
        on_one_gpu = bool(tf.config.get_visible_devices("GPU")) and strategy.num_replicas_in_sync == 1
        self._train_step = tf.function(self._step_on_all_replicas, jit_compile=on_one_gpu, autograph=False)

    def _resumed(self) -> checkpoints.Progress:
        progress = checkpoints.load(self.run.checkpoints_folder)
        if progress.variables:
            state.assign(self._model, progress.variables)
        else:
            # On the copy, since the other workers take no part in it.
            self.prepare(self._validating_model)
            state.assign(self._model, state.of(self._validating_model))
        return progress

    def _step_on_all_replicas(self, batch: Any) -> dict[str, tf.Tensor]:
        strategy = self.devices.strategy
        # Each replica's logs already cover the global batch.
        return strategy.experimental_local_results(strategy.run(self._model.train_step, (batch,)))[0]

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
        # No worker may leave before the chief has saved.
        if self.devices.any(bool(signals)):
            message = f"Stopped and saved at step {progress.step:,}. The same command resumes."
            raise Stopped(message, signals[0] if signals else signal.SIGTERM)

    def _take_steps(self, training: Batches, total: int, signals: Sequence[int]) -> None:
        progress, batches = self._progress, replicas.distributed(training.dataset, self.devices.strategy)
        last_update = last_step = time.monotonic()
        # A log file gets the lines of the epochs, with the time left, and no bar.
        hidden = None if self.devices.is_chief else True
        with tqdm(initial=progress.step, total=total, unit="step", smoothing=0.05, disable=hidden, leave=False) as bar:
            while progress.step < total and not self._is_told_to_stop(signals):
                logs = self._train_step(next(batches))
                progress.step += 1
                bar.update()
                now = time.monotonic()
                progress.epoch_seconds += now - last_step
                if progress.step % training.steps == 0:
                    self._end_epoch(self._model.tracker.measured(logs))
                elif now - last_update >= _SECONDS_BETWEEN_UPDATES:
                    last_update = now
                    bar.set_postfix_str(f"loss {self._model.tracker.measured(logs)['loss']:.1f}", refresh=False)
                if now - self._last_save >= self.settings.checkpoint_seconds:
                    self._save()
                last_step = time.monotonic()

    def _is_told_to_stop(self, signals: Sequence[int]) -> bool:
        if self.devices.is_cluster and self._progress.step % _STEPS_BETWEEN_VOTES:
            return False
        return self.devices.any(bool(signals))

    def _end_epoch(self, logs: Mapping[str, float]) -> None:
        self._model.reset_metrics()
        if not self.devices.is_chief:
            return
        progress, start, values = self._progress, time.monotonic(), state.of(self._model)
        state.assign(self._validating_model, values)
        for batch in self.validation.dataset:
            validation_logs = self._test_step(batch)
        validation_logs = self._validating_model.tracker.measured(validation_logs)
        if self.settings.select_epoch and self.settings.selection == "objective":
            validation_logs["objective"] = self._criterion(validation_logs)
        seconds = time.monotonic() - start

        epoch, epochs = len(progress.history) + 1, self.settings.epochs
        logs = dict(logs) | self._validating_model.weighting.logs(progress.step - 1)
        progress.history.append(
            {"epoch": epoch, "step": progress.step}
            | {"seconds": round(progress.epoch_seconds + seconds, 3), "validation_seconds": round(seconds, 3)}
            | logs
            | {f"val_{name}": value for name, value in validation_logs.items()}
        )
        progress.epoch_seconds = 0.0
        if self.settings.select_epoch:
            kept = kept_epoch.by_lowest(progress, values, f"val_{self.settings.selection}")
        else:
            examples, heads = self._validating_model.tracker.examples(), self._model.latents.heads
            labels = {key: examples[key] for key in (head_key("error", head) for head in heads) if examples[key]}
            kept = kept_epoch.by_error(progress, values, labels)
        progress.history[-1]["kept_epoch"] = kept
        for name, scalars in {"train": logs, "validation": validation_logs}.items():
            with self._curve_writers[name].as_default(step=epoch):
                for key, value in scalars.items():
                    tf.summary.scalar(key, value)
        # A small dataset has hundreds of short epochs.
        if epoch in (1, epochs) or epoch % math.ceil(_SECONDS_BETWEEN_LINES / progress.history[-1]["seconds"]) == 0:
            tqdm.write(_describe(progress.history[-1], epochs), file=sys.stderr)

    @functools.cached_property
    def _test_step(self) -> Callable[[Any], dict[str, tf.Tensor]]:
        return tf.function(self._validating_model.test_step, [self.validation.dataset.element_spec], autograph=False)

    @functools.cached_property
    def _criterion(self) -> Criterion:
        return Criterion(self._validating_model, self.validation)

    @functools.cached_property
    def _validating_model(self) -> IVVAE:
        # A copy on one device, so that the other workers need no part in validation.
        return self.new_model()

    @functools.cached_property
    def _curve_writers(self) -> dict[str, Any]:
        folder = self.run.tensorboard_folder
        return {name: tf.summary.create_file_writer(str(folder / name)) for name in ("train", "validation")}

    def _save(self) -> None:
        self._model.tracker.check_finite()
        if self.devices.is_chief:
            self._progress.variables = state.of(self._model)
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
        if self._written_best is not (best := self._progress.best_variables):
            state.assign(self.stored_model, best)
            self.run.write_model(self.stored_model)
            self._written_best = best

    @property
    def model(self) -> IVVAE:
        """A copy on one device, as training stands."""
        state.assign(self._validating_model, state.of(self._model))
        return self._validating_model

    @property
    def history(self) -> dict[str, list[float]]:
        """Each logged value by epoch, NaN where the epoch had no example for it."""
        rows = self._progress.history
        names = dict.fromkeys(["seconds", *(name for row in rows for name in row)])
        return {name: [float(row.get(name, math.nan)) for row in rows] for name in names}

    @functools.cached_property
    def stored_model(self) -> IVVAE:
        """The model of the chosen epoch: in float32, so that it answers as the served one does, on any machine."""
        return self.new_model(precision="float32")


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
