"""All that a run needs to go on exactly where it stopped. Data order and noise follow from the step."""

import dataclasses
import json
import math
import warnings
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from ivvae_tf.core import files
from ivvae_tf.core.errors import InputError

_CHECKPOINTS_KEPT = 2


@dataclasses.dataclass
class Progress:
    """The state of training.

    Attributes:
        step: the steps taken.
        epoch_seconds: the time spent so far in the current epoch.
        history: the logs of each finished epoch.
        best_loss: the lowest value so far of the log that selects the epoch.
        variables: the values of the model's, the optimizer's and the running means' variables, by name.
        best_variables: the same at the best checkpoint; empty before the first has ended.
        leading_epoch: the epoch with the fewest mistakes on the validation labels, or 0.
        leading_error: its share of mistakes.
        leading_variables: the same values at that epoch.
        best_epoch: under early stopping, that of the best checkpoint.
        stopped_epoch: the epoch at which training last stopped early, or 0.
        stopped_of: the epochs that it was then to take. A run that is given more goes on.
    """

    step: int = 0
    epoch_seconds: float = 0.0
    history: list[dict[str, float]] = dataclasses.field(default_factory=list)
    best_loss: float = math.inf
    variables: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    best_variables: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    leading_epoch: int = 0
    leading_error: float = math.inf
    leading_variables: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    best_epoch: int = 0
    stopped_epoch: int = 0
    stopped_of: int = 0


_VARIABLE_GROUPS = ("variables", "best_variables", "leading_variables")


def save(folder: Path, progress: Progress) -> None:
    state = dict(vars(progress))
    arrays: dict[str, Any] = {}
    for group in _VARIABLE_GROUPS:
        for name, values in state.pop(group).items():
            arrays[f"{group}/{name}"] = values
    newest = folder / f"step-{progress.step:09}.npz"
    with files.replacing(newest) as partial:
        np.savez(partial, state=np.frombuffer(json.dumps(state).encode(), np.uint8), **arrays)
    # Any later one is damaged, or training would have gone on from it.
    earlier = [file for file in _newest_first(folder) if file <= newest]
    for file in set(_newest_first(folder)) - set(earlier[:_CHECKPOINTS_KEPT]):
        file.unlink()


def load(folder: Path) -> Progress:
    """The newest checkpoint that is whole, or a fresh start if there is none at all."""
    candidates = _newest_first(folder)
    for file in candidates:
        try:
            return _read(file)
        except (zipfile.BadZipFile, ValueError, KeyError, EOFError, NotImplementedError) as error:
            warnings.warn(f"The checkpoint {file} is damaged ({error}). Trying the one before.", stacklevel=2)
    if candidates:
        raise InputError(f"Every checkpoint in {folder} is damaged. Delete that folder to train from the start.")
    return Progress()


def _read(file: Path) -> Progress:
    # The archive's checksums catch changed bytes as well as a cut.
    with file.open("rb") as content, np.lib.npyio.NpzFile(content, allow_pickle=False) as archive:
        state = json.loads(archive["state"].tobytes())
        for group in _VARIABLE_GROUPS:
            state[group] = {}
        for key in archive:
            group, _, name = key.partition("/")
            if group in _VARIABLE_GROUPS:
                state[group][name] = archive[key]
        return Progress(**state)


def _newest_first(folder: Path) -> list[Path]:
    return sorted(folder.glob("step-*.npz"), reverse=True)
