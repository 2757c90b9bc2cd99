"""From a request and its data to an experiment. A new run's settings are resolved here, once."""

import contextlib
import dataclasses
from typing import Any

import numpy as np

from ivvae_tf import backbones, presets
from ivvae_tf.core.errors import InputError
from ivvae_tf.data import Dataset
from ivvae_tf.data.records import AUTO_PRESET
from ivvae_tf.model import derived, view_choice
from ivvae_tf.runs import label_budget, layers
from ivvae_tf.runs.config import PLACES, Config, flatten
from ivvae_tf.runs.experiment import Experiment
from ivvae_tf.runs.folder import RunDir
from ivvae_tf.runs.memory import Memory
from ivvae_tf.runs.request import Request, options_of


def experiment(request: Request, dataset: Dataset | None = None, earlier: RunDir | None = None) -> Experiment:
    """A new run: the data decide the backbone and the automatic settings. An `earlier` run may lend its backbone."""
    dataset, asked = dataset or request.dataset(), request.settings
    preset, recipe = asked.get("preset", dataset.preset), request.config.recipe
    name, size = request.config.model.backbone, request.config.model.backbone_size
    lent = _stored_backbone(earlier, name)
    # Sites call for another size of input than the earlier run may have had.
    is_alike = earlier and (not dataset.site_names or earlier.read_config().data.has_sites)
    is_lent = lent and (size == lent.size[0] or (size is None and is_alike))
    model = asked.get("model", {}) | {"backbone": lent.changed(parts=(), views={}) if lent and is_lent else name}
    chosen = derived.choose_backbone(dataset, preset, recipe, model)
    own, learnt = presets.load(preset, recipe), label_budget.learnt(dataset, layers.resolve(asked, dataset.preset))
    tables = presets.for_labels(own, np.stack(list(learnt.values()), 1))
    if preset == AUTO_PRESET:
        tables = derived.settings(dataset, presets.merge(own, tables), asked, chosen.backbone is not None)
    elif chosen.backbone:
        tables = presets.with_backbone(model.get("decoder"))
    if isinstance(request.config.model.views, dict) and not chosen.backbone:
        raise InputError(f"model.views is for a backbone. {chosen.sentence}")
    source: dict[str, Any] = {"model": {"backbone": "none"}}
    if backbone := chosen.backbone:
        if size not in (None, backbone.size[0]):
            raise InputError(f"{backbone.source} cannot see images at {size} pixels. It can at {backbone.size[0]}.")
        source = {"model": {"backbone": backbone.source, "backbone_size": backbone.size[0]}}
    config = layers.resolve(layers.combine([asked, source]), dataset.preset, tables)
    if (
        chosen.backbone
        and dataset.preset == AUTO_PRESET
        and dataset.train.images[:1].shape[1:] != config.model.image_shape
    ):
        # Thumbnails are drawn larger than they were read. Read them as a resumed run and `predict` will.
        dataset = Memory.of(dataset, {}, None).dataset(request.source, options_of(config, True, {}))
    return Experiment(config, dataset, chosen.backbone, (), chosen.sentence)


def with_views(experiment: Experiment) -> Experiment:
    """With its backbone's views weighed on the training split, unless they have been. This computes features."""
    config, backbone = experiment.config, experiment.backbone
    if backbone is None or backbone.views or config.model.views == "fixed":
        return experiment
    asked = config.model.views if isinstance(config.model.views, dict) else None
    train, labels = experiment.dataset.train, experiment.training_labels()
    backbone = view_choice.chosen(backbone, train, labels, asked, config.data.cache_dir)
    config = config.changed(model=config.model.changed(views=asked or dict(backbone.views)))
    return dataclasses.replace(experiment, config=config, backbone=backbone, _features={})


def resumed(request: Request, dataset: Dataset, run: RunDir, memory: Memory) -> Experiment:
    """A stored run that is to train on. The request may raise its epochs."""
    config, given = moved(run.read_config(), request), flatten(request.settings)
    epochs = given.get("training.epochs", config.training.epochs)
    if "training.epochs" not in given and "training.epochs" in run.read_record()["asked"]:
        epochs = max(epochs, experiment(request, dataset, run).config.training.epochs)
    config, name = config.changed(training=config.training.changed(epochs=epochs)), config.model.backbone
    return stored_experiment(config, dataset, run, memory, _stored_backbone(run, name) or name)


def moved(stored: Config, request: Request) -> Config:
    """A stored run's settings, with the places that the request gives."""
    given = flatten(request.settings)
    places = [layers.setting(key, given[key]) for key in PLACES if key in given]
    return layers.located(Config.parse(layers.combine([stored.to_settings(), *places])))


def stored_experiment(config: Config, dataset: Dataset, run: RunDir, memory: Memory, backbone: Any) -> Experiment:
    """`backbone` is the run's own, its name, or None."""
    model = config.to_settings()["model"] | {"backbone": backbone}
    chosen = derived.choose_backbone(dataset, config.preset, config.recipe, model)
    learnt = memory.learnt(dataset.head_factors(config.data.heads).values())
    return Experiment(config, dataset, chosen.backbone, tuple(run.read_record()["notices"]), chosen.sentence, learnt)


def _stored_backbone(run: RunDir | None, name: str) -> "backbones.Backbone | None":
    """The backbone inside a stored run's model, if it is the one asked for. With it, a run needs no hub."""
    if run and run.read_config().model.backbone == (backbones.DEFAULT if name == "auto" else name) != "none":
        with contextlib.suppress(InputError):
            return run.read_model().backbone
    return None
