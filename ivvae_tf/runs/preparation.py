"""The steps of a run before training, where a new version and a resumed one differ."""

import contextlib
from collections.abc import Callable, Mapping

from ivvae_tf.backbones.pretrained_files import is_function, split_names
from ivvae_tf.config.extractors import configure_extractor
from ivvae_tf.config.label_budget import draw_labels
from ivvae_tf.config.resolve import resolve
from ivvae_tf.config.schema import Config, flatten
from ivvae_tf.config.sources import combine
from ivvae_tf.core.errors import InputError
from ivvae_tf.data.table import ImageTable
from ivvae_tf.features.extractor import FeatureExtractor
from ivvae_tf.features.tuned import TunedTail
from ivvae_tf.probe.fusion import check_view_shares
from ivvae_tf.probe.pooled import Fusion
from ivvae_tf.runs.folder import RunDir
from ivvae_tf.runs.manifest import Manifest
from ivvae_tf.runs.migrate import old_folder
from ivvae_tf.runs.planning import Plan, asked_keys, local_backbone_digest
from ivvae_tf.runs.request import Request, reading_options
from ivvae_tf.runs.results.calibration import class_weights
from ivvae_tf.training.building import build_model
from ivvae_tf.training.run_batches import style_targets
from ivvae_tf.vae import IVVAE


def resolve_run(request: Request, plan: Plan) -> tuple[Config, ImageTable]:
    """The run's settings, and its table with the labels that training may see."""
    if plan.is_resumed:
        return _resumed_config(request, plan), plan.table
    config = resolve(request.settings, plan.table)
    table = draw_labels(plan.table, config)
    is_read_too_small = table.images[:1].shape[1:] != config.model.image_shape
    if config.model.backbone != "none" and table.info.is_users_own and is_read_too_small:
        # Thumbnails are drawn larger than they were read. Read them as a resumed run and `predict` will.
        table = Manifest.from_table(table).restore(request.source, reading_options(config), config.data.heads)
    return config, table


def load_extractor(request: Request, plan: Plan, config: Config, table: ImageTable) -> FeatureExtractor | None:
    """A stored model lends its backbones where it can, so that resuming and training again need no hub."""
    settings = config.model
    if settings.backbone == "none":
        return None
    extractor = _stored_extractor(plan, config) or FeatureExtractor.load(settings.backbone, settings.backbone_size)
    extractor = configure_extractor(extractor, config, _earlier_precision(plan))
    side = extractor.backbones[0].size[0]
    asked_side = request.config.model.backbone_size
    if asked_side not in (None, side) and not plan.is_resumed:
        raise InputError(f"{extractor.name} cannot see images at {asked_side} pixels. It can at {side}.")
    if isinstance(settings.views, dict):
        check_view_shares(settings.views, extractor.views)
    for backbone in extractor.backbones:
        # A run fine-tunes a copy.
        backbone.trainable = False
    return extractor.with_classes_of(table)


def check_model_settings(config: Config, table: ImageTable, extractor: FeatureExtractor | None) -> None:
    """Raises for whatever is wrong with the settings, before features are computed or the folder is made."""
    style_targets(table, config)
    class_weights(config, table)
    model = build_model(config, table, extractor)
    if model.runs_backbone_in_step and config.training.finetune not in ("convnet", "all"):
        raise InputError(
            "A frozen backbone's features are computed once, so of model.augmentation it takes only flip_horizontal "
            "and flip_vertical. Leave the rest out, or add --finetune=all or --finetune=convnet, which train from "
            "augmented pixels."
        )
    if extractor and config.data.class_names and isinstance(config.model.views, dict):
        read_in = extractor.view_of_class_names
        if not config.model.views.get(read_in):
            raise InputError(f"--class_names are read in the view {read_in}, and model.views gives that no share.")
    if extractor and config.training.finetune == "tail":
        TunedTail.check_suits(extractor.backbones[0])


def given_fusion(config: Config, extractor: FeatureExtractor) -> Fusion | Mapping[str, float] | None:
    """What `Probe.fit` need not choose: a stored model's fusion, or the views' shares in the settings."""
    if extractor.fusion.view_shares or config.model.views == "fixed":
        return extractor.fusion
    return config.model.views if isinstance(config.model.views, dict) else None


def with_fitted_backbone(config: Config, extractor: FeatureExtractor) -> Config:
    """With the three settings that only the loaded backbone and its fitted fusion can give."""
    views = dict(extractor.fusion.view_shares) if config.model.views == "auto" else config.model.views
    side = extractor.backbones[0].size[0]
    model = config.model.changed(views=views, backbone_size=side, backbone_precision=extractor.precision)
    return config.changed(model=model)


def record_run(
    request: Request, plan: Plan, config: Config, table: ImageTable, extractor: FeatureExtractor | None
) -> None:
    """Has the version's folder hold its settings and its manifest. The caller holds the workdir's lock."""
    if plan.is_resumed:
        update_record(request, plan, config, lambda: build_model(config, table, extractor))
        return
    if plan.version > 1:
        plan.workdir.make_room()
    plan.folder.begin(
        config,
        request.frames,
        Manifest.from_table(table, request.inputs_digest),
        asked=asked_keys(request.settings),
        changes=plan.changes,
        backbone_digest=local_backbone_digest(config.model.backbone),
    )


def update_record(request: Request, plan: Plan, config: Config, model: Callable[[], IVVAE]) -> None:
    """Brings a stored version to today's format, and notes where its data are now."""
    assert plan.manifest is not None
    old_folder.upgrade(plan.folder, plan.manifest, model)
    plan.folder.write_config(config, request.frames)


def _resumed_config(request: Request, plan: Plan) -> Config:
    """The stored settings. The request may move the data, and raise the epochs."""
    config = request.relocate(plan.folder.read_config())
    epochs = config.training.epochs
    if "training.epochs" in flatten(request.settings):
        epochs = request.config.training.epochs
    elif "training.epochs" in plan.folder.read_record()["asked"]:
        # A short trial goes on to the default length.
        settings = combine([request.settings, {"model": {"backbone": config.model.backbone}}])
        epochs = max(epochs, resolve(settings, plan.table).training.epochs)
    return config.changed(training=config.training.changed(epochs=epochs))


def _stored_extractor(plan: Plan, config: Config) -> FeatureExtractor | None:
    if plan.is_resumed:
        return _extractor_in(plan.folder)
    # A backbone that is on this disk, or that code makes, may have changed since the last version.
    name = config.model.backbone
    if plan.version == 1 or local_backbone_digest(name) or any(map(is_function, split_names(name))):
        return None
    earlier = _extractor_in(plan.workdir.version(plan.workdir.newest_finished()))
    if (
        earlier is None
        or earlier.name != name
        or config.model.backbone_size not in (None, earlier.backbones[0].size[0])
    ):
        return None
    return FeatureExtractor.from_backbones(earlier.backbones)


def _earlier_precision(plan: Plan) -> str | None:
    """A new version keeps the last one's, and with it the cached features."""
    if plan.version == 1:
        return None
    return plan.workdir.version(plan.workdir.newest_finished()).read_config().model.backbone_precision


def _extractor_in(run: RunDir) -> FeatureExtractor | None:
    with contextlib.suppress(InputError):
        return run.read_model().extractor
    return None
