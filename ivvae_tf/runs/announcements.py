"""What a run tells the user before it trains."""

import math
import warnings

from ivvae_tf import metrics, report
from ivvae_tf.batches.image_batch import ImageBatch
from ivvae_tf.config import automatic
from ivvae_tf.config.schema import Config
from ivvae_tf.core.progress import log
from ivvae_tf.data import Dataset
from ivvae_tf.data.records import AUTO_PRESET
from ivvae_tf.data.split_names import TEST, TRAIN
from ivvae_tf.data.table import ImageTable
from ivvae_tf.features.extractor import FeatureExtractor
from ivvae_tf.probe.probe import Probe
from ivvae_tf.report.backbones import USELESS_NAMES
from ivvae_tf.runs.planning import Plan
from ivvae_tf.runs.request import Request
from ivvae_tf.runs.results.backbone_scores import name_diagnostics
from ivvae_tf.training import hardware
from ivvae_tf.training.devices import Devices
from ivvae_tf.vae import IVVAE
from ivvae_tf.vae.predicting import predict


def log_data(
    request: Request,
    plan: Plan,
    config: Config,
    table: ImageTable,
    extractor: FeatureExtractor | None,
    devices: Devices,
) -> None:
    """The device, the data, the backbone, and the settings that the data have decided."""
    # The linear networks are always float32.
    precision = "float32" if config.model.decoder == "components" else config.training.precision
    log.info(f"Device: {hardware.in_use(precision, devices.strategy.num_replicas_in_sync)}.")
    reason = hardware.why_gpu_is_unused()
    if reason:
        warnings.warn(reason, stacklevel=2)
    log.info(str(Dataset.from_table(table).description))
    was_automatic = request.config.model.backbone == "auto" and not plan.is_resumed
    log.info(_describe_backbone(config, extractor, was_automatic))
    for notice in plan.folder.read_record()["notices"] if plan.is_resumed else ():
        warnings.warn(notice, stacklevel=2)
    if config.preset == AUTO_PRESET and not config.model.classifier_only:
        log.info(_describe_derived_settings(config))
    if plan.changes:
        log.info(plan.describe_changes())


def warn_of_useless_names(table: ImageTable, extractor: FeatureExtractor, probe: Probe) -> None:
    """Where names are all that there is to learn from, the user need not wait for the decoder to hear of that."""
    if probe.name_scores is None or (probe.labels >= 0).any():
        return
    if not all(head["informative"] for head in name_diagnostics(extractor, table, probe)):
        warnings.warn(USELESS_NAMES, stacklevel=2)


def log_training(plan: Plan, config: Config, table: ImageTable, model: IVVAE) -> None:
    """What is about to train. With a backbone the classifier is ready, so its error need not wait for the decoder."""
    if model.extractor and model.extractor.fusion.view_shares:
        log.info(f"Views: {report.describe_fusion_weights(model.extractor.fusion.view_shares)}.")
    if config.model.classifier_only:
        return
    train = table.in_split(TRAIN)
    labelled = int((train.training_labels >= 0).any(1).sum())
    parameters = sum(math.prod(weight.shape) for weight in model.trainable_weights)
    log.info(
        f"Training {config.objective['name']} with the {config.recipe} recipe and the {config.preset} preset: "
        f"{len(train):,} images, {labelled:,} labelled, {parameters:,} parameters, {config.training.epochs} epochs, "
        f"into {plan.folder.path}"
    )
    errors = _test_errors(model, table.in_split(TEST)) if model.extractor and labelled else []
    if errors:
        classifier = "fine-tuned classifier" if model.tuned_classifiers else "linear probe"
        log.info(f"The {classifier} has a test error of {' and '.join(errors)}. The steps now teach the decoder.")


def _describe_backbone(config: Config, extractor: FeatureExtractor | None, was_automatic: bool) -> str:
    if extractor is None:
        return f"Backbone: none, {automatic.why_no_backbone(config)}." if was_automatic else "Backbone: none."
    mirrored = ", averaged over mirror images" if extractor.flips else ""
    return f"Backbone: {extractor.name} in {extractor.precision}{mirrored}."


def _describe_derived_settings(config: Config) -> str:
    """The settings that the data decide, as they stand after the user's own."""
    model = config.model
    chosen = {"model.image_shape": list(model.image_shape), "model.likelihood": model.likelihood}
    if model.likelihood != "bernoulli":
        chosen["model.pixel_stddev"] = model.pixel_stddev
    for name in ("style", "class_prior", *automatic.SCALED_WEIGHTS):
        chosen[f"model.{name}"] = getattr(model, name)
    distortions = [f"{name} {amount}" for name, amount in model.augmentation if amount]
    chosen["model.augmentation"] = ", ".join(distortions) or "none"
    chosen["training.epochs"] = config.training.epochs
    chosen["training.batch_size"] = config.training.batch_size
    lines = [f"  {key:<29}{value}" for key, value in chosen.items()]
    return "\n".join(["Settings for these images (change any with --set=key=value):", *lines])


def _test_errors(model: IVVAE, test: ImageTable) -> list[str]:
    if (test.labels < 0).all():
        return []
    predicted = predict(model, ImageBatch.from_table(test), with_novelty=False).classes
    errors = []
    for index, head in enumerate(model.latents.heads):
        if (test.labels[:, index] >= 0).any():
            error = metrics.error(test.labels[:, index], predicted[:, index])
            errors.append(f"{error:.1%} for {head.name}" if len(model.latents.heads) > 1 else f"{error:.1%}")
    return errors
