"""Finds the folder for a request: the run that it resumes, or a new one, which may succeed a run on earlier data."""

import contextlib
import dataclasses
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ivvae_tf import backbones
from ivvae_tf.backbones import pretrained_files
from ivvae_tf.core.errors import InputError
from ivvae_tf.data import Dataset
from ivvae_tf.runs import config as configs
from ivvae_tf.runs import layers
from ivvae_tf.runs.folder import RunDir
from ivvae_tf.runs.memory import ImagesChanged, Memory
from ivvae_tf.runs.migrate import old_data
from ivvae_tf.runs.request import Request, options_of

_LEFT_TO_THE_DATA = (("model.backbone", "auto"), ("model.views", "auto"))


@dataclasses.dataclass(frozen=True)
class Place:
    """Where a request trains, and on what.

    Attributes:
        memory: what the run in that folder remembers, or None for a new run.
        predecessor: the run on earlier data whose split a new run keeps.
        changes: in words, how the data differ from that run's.
    """

    folder: RunDir
    dataset: Dataset
    memory: Memory | None = None
    predecessor: RunDir | None = None
    changes: Sequence[str] = ()

    @property
    def succession(self) -> str:
        """What to tell the user of a successor."""
        assert self.predecessor
        return (
            f"The data have changed since the run in {self.predecessor.path}: {', '.join(self.changes)}. That run "
            f"stays as it is. Its successor in {self.folder.path} keeps its split, and is the one to use from now on."
        )


def find(request: Request, workdir: str | Path | None) -> Place:
    """It writes nothing. Without a `workdir`, the folders are `runs/DATASET`, `runs/DATASET-2` and so on."""
    candidates = []
    for free in _folders(request, workdir):
        if free.is_free:
            break
        is_named = workdir is not None and free.path == Path(workdir).expanduser()
        try:
            check_same_settings(request, free)
            candidates.append((free, is_named))
        except InputError:
            if is_named:
                raise
    if not candidates and request.config.model.backbone not in ("auto", "none"):
        pretrained_files.check_name(request.config.model.backbone)
    # Inputs that have not changed are not read again, so a new reading rule cannot stop a run from resuming.
    memories = [run.read_memory() or old_data.recovered(run, request) for run, _ in candidates]
    for (run, _), memory in zip(candidates, memories, strict=True):
        if memory and memory.facts["inputs"] == request.inputs:
            with contextlib.suppress(ImagesChanged):
                return Place(run, remembered(memory, run, request), memory)
    place = None
    for (run, is_named), memory in zip(candidates, memories, strict=True):
        if memory and memory.shares_images_with(request.images):
            dataset = request.dataset(memory.sides)
            changes = memory.changes_to(dataset) or ["other pixels"] * ("unverified" in memory.facts)
            if not changes:
                return Place(run, remembered(memory, run, request), memory)
            place = Place(free, dataset, None, run, changes)
        elif is_named:
            raise InputError(
                f"{run.path} holds a run on other images, and a run never overwrites another. Choose another --workdir."
            )
    return place or Place(free, request.dataset())


def remembered(memory: Memory, run: RunDir, request: Request) -> Dataset:
    """The run's own data. The request only says where the images are now."""
    stored = run.read_config()
    places = {name: getattr(request.config.data, name) for name in ("data_dir", "cache_dir")}
    return memory.dataset(request.source, options_of(stored.changed(data=stored.data.changed(**places)), True, {}))


def check_same_settings(request: Request, run: RunDir) -> None:
    """Raises unless the request continues the run. A setting that neither command gave is the run's own."""
    if not run.holds_run:
        raise InputError(f"{run.path} is in use, and a run never overwrites it. Choose another --workdir.")
    record, stored, given = run.read_record(), layers.located(run.read_config()), configs.flatten(request.settings)
    asked = layers.resolve(request.settings, record.get("data", {}).get("preset", stored.preset))
    before, after = configs.deciding(stored), configs.deciding(asked)
    if after["model.backbone"] == "auto" and (
        "model.backbone" not in record["asked"] or before["model.backbone"] == backbones.DEFAULT
    ):
        after["model.backbone"] = before["model.backbone"]
    if "training.epochs" not in given or asked.training.epochs > stored.training.epochs:
        after["training.epochs"] = before["training.epochs"]
    keys = dict.fromkeys([*asked_keys(request.settings), *record["asked"]])
    if changes := [_change(key, before, after) for key in keys if before.get(key) != after.get(key)]:
        raise InputError(
            f"{run.path} holds a run with other settings ({'; '.join(changes)}), and a run never overwrites "
            f"another. Choose another --workdir, or resume that run with --config={run.config_file}."
        )


def asked_keys(settings: configs.Settings) -> list[str]:
    """The dotted keys that a user's settings give."""
    return [key for key, value in configs.flatten(settings).items() if (key, value) not in _LEFT_TO_THE_DATA]


def _change(key: str, before: Mapping[str, Any], after: Mapping[str, Any]) -> str:
    return f"{key} is {before.get(key, 'unset')}, not {after.get(key, 'unset')}"


def _folders(request: Request, workdir: str | Path | None) -> Iterator[RunDir]:
    dataset = request.config.dataset
    stem = (Path(dataset).stem if dataset != configs.IN_MEMORY else "") or "run"
    yield (first := RunDir(Path(workdir).expanduser() if workdir else Path("runs", stem)))
    path, start = first.path if first.path.name not in ("", "..") else first.path.resolve(), 2
    name = path.name
    if workdir and "predecessor" in first.read_record() and (numbered := re.fullmatch(r"(.+)-(\d+)", name)):
        name, start = numbered[1], int(numbered[2]) + 1
    yield from (RunDir(path.with_name(f"{name}-{number}")) for number in itertools.count(start))
