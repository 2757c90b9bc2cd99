"""Trains a run, or finishes one that was stopped."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ivvae_tf.runs import planning, runner
from ivvae_tf.runs.folder import RunDir
from ivvae_tf.runs.request import Request
from ivvae_tf.runs.run import Run
from ivvae_tf.training.devices import Devices


def run(
    dataset: Any = None,
    *,
    labels: Any = None,
    workdir: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    config: str | Path | None = None,
    set: str | Sequence[str] = (),
    strategy: str = "auto",
    dry_run: bool = False,
    **flags: Any,
) -> Any:
    """Does what `python -m ivvae_tf.train` does, and returns the finished `Run`. The same call again resumes.

    Example:
        run = ivvae_tf.run("photos", labels="labels.csv", settings={"training.epochs": 5})
        run.predict("new_photos")

    Args:
        dataset: whatever `--dataset` or `data.load` takes, such as a folder or (images [N, H, W, C], labels [N]),
            or a loaded `data.Dataset`.
        labels: for a folder, a table's path, a DataFrame, or a list of them. For an array of images, labels [N].
        workdir: the folder of the run. By default `runs/DATASET`.
        settings: any settings, by dotted key or as nested dicts. An objective, a loss term, or a function that makes
            a network may be given as itself.
        config: a TOML file of settings, such as another run's `config.toml`. All other arguments outrank it.
        set: settings as texts of the form "key=value".
        strategy: "auto", "one_device", "mirrored" or "multi_worker".
        dry_run: only read the data, and return the `data.Dataset`, which shows what was found.
        **flags: any other flag of the command, such as `seed`, `epochs` or `backbone`.

    Returns:
        The `Run`. In a cluster, the workers other than the first get None.
    """
    return carry_out(Request.of(dataset, labels, settings, config, set, **flags), workdir, strategy, dry_run)


def carry_out(request: Request, workdir: str | Path | None, strategy: str, dry_run: bool) -> Any:
    devices = Devices.start(strategy)
    folder = RunDir(Path(workdir).expanduser()) if workdir else planning.default_folder(request)
    if dry_run:
        return request.dataset(folder)
    experiment = planning.experiment(request, folder)
    model = runner.complete(experiment, folder, devices, request.frames)
    return Run(folder, request, model, experiment) if devices.is_chief else None
