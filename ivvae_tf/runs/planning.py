"""Decides what a request trains: it resumes a version, adds one to a workdir, or begins a new workdir."""

import contextlib
import dataclasses
import hashlib
import itertools
import re
from collections.abc import Sequence
from pathlib import Path

from ivvae_tf import backbones
from ivvae_tf.backbones import pretrained_files
from ivvae_tf.config import sources
from ivvae_tf.config.resolve import resolve, with_absolute_paths
from ivvae_tf.config.schema import IN_MEMORY, Config, Settings, deciding_settings, flatten
from ivvae_tf.core.errors import InputError
from ivvae_tf.data import Dataset
from ivvae_tf.data.holdout import assign_splits
from ivvae_tf.data.table import ImageTable
from ivvae_tf.runs.folder import RunDir
from ivvae_tf.runs.inheritance import inherit_split, keeps_split
from ivvae_tf.runs.manifest import ImagesChanged, Manifest
from ivvae_tf.runs.migrate import old_data
from ivvae_tf.runs.request import Request, reading_options
from ivvae_tf.runs.workdir import Workdir

_LEFT_TO_THE_DATA = (("model.backbone", "auto"), ("model.views", "auto"))
_AUTOMATIC_BACKBONES = (backbones.DEFAULT, backbones.DINOV2_AND_SIGLIP)


@dataclasses.dataclass(frozen=True)
class Plan:
    """Which `version` of a `workdir` a request trains, and on which `table`.

    Attributes:
        manifest: that of the version, if it has begun and is to be resumed.
        changes: for a version that follows another, how the data differ, in words.
        keeps_split: whether it tests on the same images as that one.
    """

    workdir: Workdir
    version: int
    table: ImageTable
    manifest: Manifest | None = None
    changes: Sequence[str] = ()
    keeps_split: bool = True

    @property
    def is_resumed(self) -> bool:
        return self.manifest is not None

    @property
    def folder(self) -> RunDir:
        return self.workdir.version(self.version)

    def describe_changes(self) -> str:
        """What to tell the user of a new version. It is empty for any other plan."""
        if not self.changes:
            return ""
        split = "It keeps the split, so their errors can be compared."
        if not self.keeps_split:
            split = "Its test split is a new one, so their errors no longer compare."
        return (
            f"Since version {self.version - 1} in {self.workdir.path}, there are changes: {', '.join(self.changes)}. "
            f"Version {self.version} takes its place once it has finished, and the earlier ones stay whole. {split}"
        )


def plan_run(request: Request, workdir: str | Path | None) -> Plan:
    """It writes nothing. Without a `workdir`, it looks at `runs/DATASET`, `runs/DATASET-2` and so on."""
    if workdir is None:
        existing, free = _default_workdirs(request)
        candidates = [candidate for candidate in existing if _has_same_settings(request, candidate)]
    else:
        free = Workdir(Path(workdir).expanduser())
        if free.root.workdir != free.path:
            raise InputError(f"{free.path} is one version of an experiment. Train with --workdir={free.root.workdir}.")
        candidates = [] if free.root.is_free else [free]
        for candidate in candidates:
            check_same_settings(request, _latest(candidate))
    if not candidates and request.config.model.backbone not in ("auto", "none"):
        for name in pretrained_files.split_names(request.config.model.backbone):
            pretrained_files.check_name(name)

    manifests = {}
    for candidate in reversed(candidates):
        manifest = _latest(candidate).read_manifest() or old_data.recover_manifest(_latest(candidate), request)
        if manifest:
            manifests[candidate] = manifest
    for candidate, manifest in manifests.items():
        plan = _resume_if_inputs_unchanged(request, candidate, manifest)
        if plan:
            return plan
    for candidate, manifest in manifests.items():
        plan = _resume_or_add_version(request, candidate, manifest)
        if plan:
            return plan
    if workdir is not None and candidates:
        raise InputError(
            f"{free.path} holds a run on other images or other classes, and a run never takes the place of another. "
            "Choose another --workdir."
        )
    is_loaded = isinstance(request.source, Dataset)
    return Plan(free, 1, request.table if is_loaded else assign_splits(request.table, request.options))


def restore_table(manifest: Manifest, run: RunDir, request: Request, *, in_place: bool = False) -> ImageTable:
    """A stored run's own data. The request only says where the images are now."""
    stored = run.read_config()
    data = stored.data.changed(data_dir=request.config.data.data_dir, cache_dir=request.config.data.cache_dir)
    options = reading_options(stored.changed(data=data))
    return manifest.restore(request.source, options, stored.data.heads, in_place=in_place)


def check_same_settings(request: Request, run: RunDir) -> None:
    """Raises unless the request continues the run. A setting that neither command gave is the run's own."""
    if not run.holds_run:
        raise InputError(f"{run.path} is in use, and a run never overwrites it. Choose another --workdir.")
    record = run.read_record()
    stored = with_absolute_paths(run.read_config())
    data_preset = record.get("data", {}).get("preset", stored.preset)
    asked = resolve(sources.combine([{"preset": data_preset}, request.settings]))
    before = deciding_settings(stored)
    after = deciding_settings(asked)
    was_automatic = "model.backbone" not in record["asked"] or stored.model.backbone in _AUTOMATIC_BACKBONES
    if asked.model.backbone == "auto" and was_automatic:
        after["model.backbone"] = before["model.backbone"]
    if "training.epochs" not in flatten(request.settings) or asked.training.epochs > stored.training.epochs:
        after["training.epochs"] = before["training.epochs"]

    differences = []
    for key in dict.fromkeys([*asked_keys(request.settings), *record["asked"]]):
        if before.get(key) != after.get(key):
            differences.append(f"{key} is {before.get(key, 'unset')}, not {after.get(key, 'unset')}")
    if differences:
        raise InputError(
            f"{run.path} holds a run with other settings ({'; '.join(differences)}), and a run never overwrites "
            f"another. Choose another --workdir, or resume that run with --config={run.config_file}."
        )


def asked_keys(settings: Settings) -> list[str]:
    """The dotted keys that a user's settings give."""
    return [key for key, value in flatten(settings).items() if (key, value) not in _LEFT_TO_THE_DATA]


def local_backbone_digest(name: str) -> str | None:
    """Of the files of the backbones on this disk. None if there are none, or if one is no longer there."""
    paths = list(filter(Path.is_absolute, map(Path, pretrained_files.split_names(name))))
    if not paths or not all(map(Path.exists, paths)):
        return None
    digest = hashlib.sha256()
    for path in paths:
        for file in sorted(filter(Path.is_file, [path, *path.glob("*")])):
            if file.suffix in (".json", ".safetensors", ".h5", ".keras"):
                with file.open("rb") as content:
                    digest.update(hashlib.file_digest(content, "sha256").digest())
    return digest.hexdigest()


def _resume_if_inputs_unchanged(request: Request, workdir: Workdir, manifest: Manifest) -> Plan | None:
    """Inputs that have not changed are not read again, so a new reading rule cannot stop a run from resuming."""
    run = _latest(workdir)
    if manifest.facts["inputs"] == request.inputs_digest and not _other_changes(request, run):
        with contextlib.suppress(ImagesChanged):
            return Plan(workdir, workdir.numbers()[-1], restore_table(manifest, run, request, in_place=True), manifest)
    return None


def _resume_or_add_version(request: Request, workdir: Workdir, manifest: Manifest) -> Plan | None:
    # Another task must not take the place of the model that the workdir serves.
    if not manifest.shares_images_with(request.table) or not manifest.shares_classes_with(request.table):
        return None
    run = _latest(workdir)
    table = request.table
    if not isinstance(request.source, Dataset):
        table = inherit_split(table, request.options, manifest, run.read_config().data.holdout)
    changes = manifest.changes_to(table) + _other_changes(request, run)
    has_same_groups = _grouping(request.config) == _grouping(run.read_config()) and manifest.has_groups_of(table)
    if not changes and not has_same_groups:
        changes = ["other groups"]
    if not changes and "unverified" in manifest.facts:
        changes = ["other images or labels"]
    if not changes:
        return Plan(workdir, workdir.numbers()[-1], restore_table(manifest, run, request), manifest)
    return Plan(workdir, workdir.next_number(), table, None, changes, keeps_split(table, manifest))


def _other_changes(request: Request, run: RunDir) -> list[str]:
    """What has changed besides the images and the labels."""
    recorded = run.read_record().get("backbone_digest")
    present = local_backbone_digest(request.config.model.backbone)
    return ["other weights of the backbone"] if recorded and present and recorded != present else []


def _grouping(config: Config) -> tuple[str | None, ...]:
    return config.data.group_column, config.data.group_pattern


def _latest(workdir: Workdir) -> RunDir:
    return workdir.version(max(workdir.numbers(), default=1))


def _has_same_settings(request: Request, workdir: Workdir) -> bool:
    try:
        check_same_settings(request, _latest(workdir))
    except InputError:
        return False
    return True


def _default_workdirs(request: Request) -> tuple[list[Workdir], Workdir]:
    """Those that are in use, by their number, and the first that is free."""
    dataset = request.config.dataset
    stem = "run" if dataset == IN_MEMORY else Path(dataset).stem or "run"

    def numbered(number: int) -> Workdir:
        return Workdir(Path("runs", stem if number == 1 else f"{stem}-{number}"))

    numbers = {1}
    for path in Path("runs").glob("*"):
        match = re.fullmatch(rf"{re.escape(stem)}-([1-9]\d*)", path.name)
        if match:
            numbers.add(int(match[1]))
    in_use = [numbered(number) for number in sorted(numbers) if not numbered(number).root.is_free]
    free = next(workdir for workdir in map(numbered, itertools.count(1)) if workdir.root.is_free)
    return in_use, free
