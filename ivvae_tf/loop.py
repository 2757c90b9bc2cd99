"""The command's training loop, around the model's own train and test steps."""

import math
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import tensorflow as tf
from tqdm import tqdm

from ivvae_tf import rundir
from ivvae_tf.data.batches import Batches
from ivvae_tf.model import IVVAE

# Reading the logs makes a GPU wait, so it happens only this often.
_SECONDS_BETWEEN_UPDATES = 0.5


def train(model: IVVAE, training: Batches, validation: Batches, epochs: int, run: rundir.RunDir) -> None:
    """Trains a compiled model. The run's folder gets the history, and the model of the best validation loss."""
    model.optimizer.build(model.trainable_weights)
    # XLA is the faster on a GPU; on a CPU its convolutions are far slower than oneDNN's.
    use_xla = bool(tf.config.get_visible_devices("GPU"))
    train_step = tf.function(model.train_step, jit_compile=use_xla, autograph=False)
    test_step = tf.function(model.test_step, [validation.dataset.element_spec], jit_compile=use_xla, autograph=False)
    batches = iter(training.dataset)
    history: list[dict[str, float]] = []
    best_loss = math.inf
    writers = {
        name: tf.summary.create_file_writer(str(run.tensorboard_folder / name)) for name in ("train", "validation")
    }
    # A log file gets the line of each epoch, with its time left, and no bar.
    with tqdm(total=epochs * training.steps, unit="step", smoothing=0.05, disable=None, leave=False) as progress:
        for epoch in range(1, epochs + 1):
            progress.set_description(f"epoch {epoch}/{epochs}")
            start = time.perf_counter()
            logs = _train_epoch(model, train_step, (next(batches) for _ in range(training.steps)), progress)
            validation_start = time.perf_counter()
            validation_logs = _validate(model, test_step, validation)
            end = time.perf_counter()

            history.append(
                {"epoch": epoch, "step": int(model.optimizer.iterations)}
                | {"seconds": round(end - start, 3), "validation_seconds": round(end - validation_start, 3)}
                | logs
                | {f"val_{name}": value for name, value in validation_logs.items()}
            )
            if validation_logs["loss"] < best_loss:
                best_loss = validation_logs["loss"]
                run.write_model(model)
            rundir.write_csv(run.history_file, history)
            _write_curves(writers["train"], logs, epoch)
            _write_curves(writers["validation"], validation_logs, epoch)
            progress.write(_describe(history[-1], epochs), file=sys.stderr)


def _train_epoch(model: IVVAE, step: Callable[[Any], Any], batches: Iterable[Any], progress: tqdm) -> dict[str, float]:
    model.reset_metrics()
    next_update = 0.0
    for batch in batches:
        logs = step(batch)
        progress.update()
        if time.monotonic() >= next_update:
            next_update = time.monotonic() + _SECONDS_BETWEEN_UPDATES
            progress.set_postfix_str(f"loss {_finite(model, logs)['loss']:.1f}", refresh=False)
    return _finite(model, logs)


def _validate(model: IVVAE, step: Callable[[Any], Any], validation: Batches) -> dict[str, float]:
    model.reset_metrics()
    for batch in validation.dataset:
        logs = step(batch)
    return _finite(model, logs)


def _finite(model: IVVAE, logs: Mapping[str, tf.Tensor]) -> dict[str, float]:
    numbers = {name: float(value) for name, value in logs.items()}
    model.tracker.check_finite()
    return numbers


def _write_curves(writer: Any, logs: Mapping[str, float], epoch: int) -> None:
    with writer.as_default(step=epoch):
        for name, value in logs.items():
            tf.summary.scalar(name, value)
    writer.flush()


def _describe(row: Mapping[str, float], epochs: int) -> str:
    errors = "".join(
        f"  {name.replace('val_', 'validation ', 1)} {value:.1%}"
        for name, value in row.items()
        if name.startswith("val_error")
    )
    left = tqdm.format_interval(row["seconds"] * (epochs - row["epoch"]))
    losses = f"loss {row['loss']:.1f}  validation loss {row['val_loss']:.1f}"
    return f"epoch {row['epoch']}/{epochs}  {losses}{errors}  {left} left"
