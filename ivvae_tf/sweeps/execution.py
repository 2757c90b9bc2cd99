"""Does a sweep's runs, and writes its tables and plots from all runs that have finished."""

import dataclasses
import gc
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import filelock
import keras
import pandas as pd

from ivvae_tf.config.schema import flatten
from ivvae_tf.core import files
from ivvae_tf.core.errors import InputError, NonFiniteLossError
from ivvae_tf.core.progress import log
from ivvae_tf.runs.planning import check_same_settings, plan_run
from ivvae_tf.runs.request import Request
from ivvae_tf.runs.results.report_files import save_figure
from ivvae_tf.runs.train import train
from ivvae_tf.sweeps import grid, plots, tables
from ivvae_tf.sweeps.grid import Sweep, Trial
from ivvae_tf.training.devices import Devices


def run_sweep(
    config: str | Path | Mapping[str, Any], workdir: str | Path, *, shard: str = "0/1", **changes: Any
) -> pd.DataFrame:
    """Does what `python -m ivvae_tf.sweep` does, and returns a row for each finished run, with its scores.

    Args:
        config: a TOML file of settings with a `sweep` table, or the same as a dict.
        workdir: the folder for the runs, the tables and the plots.
        shard: "i/n" does every nth run, starting at the ith.
        **changes: `set` and the other flags of the command.
    """
    sweep = grid.read(config, **changes)
    folder = _SweepFolder(Path(workdir).expanduser())
    diverged = []
    trials = sweep.shard(shard)
    for number, trial in enumerate(trials, 1):
        log.info(f"Run {number} of {len(trials)}: {trial.case.name}, seed {trial.seed}")
        # One that diverges does not hold up the others, and is reported at the end.
        try:
            folder.complete(trial)
        except NonFiniteLossError as error:
            diverged.append(f"{trial.run(folder.path).path}: {error}")
    rows = folder.summarise(sweep)
    if diverged:
        raise NonFiniteLossError("\n".join(["Some runs diverged, and are not in the tables.", *diverged]))
    return pd.DataFrame(rows)


@dataclasses.dataclass(frozen=True)
class _SweepFolder:
    path: Path
    _input_digests: dict[str, str] = dataclasses.field(default_factory=dict)

    def complete(self, trial: Trial) -> None:
        if not self._is_finished(trial):
            request = Request(trial.settings)
            path = trial.run(self.path).path
            plan = plan_run(request, path)
            if plan.version > 1:
                raise InputError(
                    f"The images or labels have changed since the run in {path} began, and a sweep compares runs on "
                    "the same data. Choose another --workdir."
                )
            train(request, plan, Devices())
            keras.backend.clear_session()
            gc.collect()

    def summarise(self, sweep: Sweep) -> list[dict[str, Any]]:
        """Writes and prints the tables, and returns the rows of `runs.csv`."""
        # Shards that end together take turns, so the last to write has seen every result.
        with filelock.FileLock(self.path / ".lock"):
            results = self._read_results(sweep)
            finished = sum(map(len, results.values()))
            text = f"{finished} of {len(sweep.trials)} runs have finished."
            if not results:
                print(text)
                return []
            text += f"\n\n{tables.markdown(sweep, results)}"
            rows = tables.run_rows(sweep, results)
            files.write_text(self.path / "summary.md", text)
            files.write_csv(self.path / "summary.csv", tables.summary_rows(sweep, results))
            files.write_csv(self.path / "runs.csv", rows)
            save_figure(plots.scores(sweep, results), self.path / "scores.png")
            save_figure(plots.independence(sweep, results), self.path / "independence.png")
        print(f"{text}\nThe tables and plots are in {self.path}.")
        return rows

    def _read_results(self, sweep: Sweep) -> tables.Results:
        results: dict[str, dict[int, dict[str, float]]] = {}
        for trial in filter(self._is_finished, sweep.trials):
            metrics = trial.run(self.path).read_metrics()
            numbers = {name: value for name, value in metrics["test"].items() if type(value) in (int, float)}
            numbers["train_seconds"] = metrics["train_seconds"]
            results.setdefault(trial.case.name, {})[trial.seed] = numbers
        return results

    def _is_finished(self, trial: Trial) -> bool:
        """Whether the trial's folder holds a finished run of its very settings and data."""
        run = trial.run(self.path)
        if not run.report_file.exists():
            return False
        request = Request(trial.settings)
        stored = run.read_config()
        try:
            check_same_settings(request, run)
        except InputError:
            return False
        epochs = flatten(trial.settings).get("training.epochs", stored.training.epochs)
        if request.config.dataset != stored.dataset or not run.is_finished(epochs):
            return False
        # The user's own files may have changed. A data set with a name has not, and may not be on this machine.
        if not Path(stored.dataset).exists():
            return True
        source = repr((stored.dataset, request.config.data))
        if source not in self._input_digests:
            self._input_digests[source] = request.inputs_digest
        is_same = run.read_record().get("data", {}).get("inputs") == self._input_digests[source]
        return is_same or plan_run(request, run.path).version == 1
