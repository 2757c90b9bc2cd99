"""From a request and its data to an experiment. A new run's settings are resolved here, once."""

import contextlib
from typing import Any

from ivvae_tf import backbones, presets
from ivvae_tf.core.errors import InputError
from ivvae_tf.data import Dataset
from ivvae_tf.data.records import AUTO_PRESET
from ivvae_tf.model import derived
from ivvae_tf.runs import layers
from ivvae_tf.runs.config import PLACES, Config, flatten
from ivvae_tf.runs.experiment import Experiment
from ivvae_tf.runs.folder import RunDir
from ivvae_tf.runs.memory import Memory
from ivvae_tf.runs.request import Request


def experiment(request: Request, dataset: Dataset | None = None, earlier: RunDir | None = None) -> Experiment:
    """A new run: the data decide the backbone and the automatic settings. An `earlier` run may lend its backbone."""
    dataset, asked = dataset or request.dataset(), request.settings
    preset, recipe = asked.get("preset", dataset.preset), request.config.recipe
    name = request.config.model.backbone
    model = asked.get("model", {}) | {"backbone": _stored_backbone(earlier, name) or name}
    chosen = derived.choose_backbone(dataset, preset, recipe, model)
    if preset == AUTO_PRESET:
        tables = derived.settings(dataset, presets.load(preset, recipe), asked, chosen.backbone is not None)
    else:
        tables = presets.with_backbone() if chosen.backbone else {}
    source = layers.setting("model.backbone", chosen.backbone.source if chosen.backbone else "none")
    config = layers.resolve(layers.combine([asked, source]), dataset.preset, tables)
    return Experiment(config, dataset, chosen.backbone, (), chosen.sentence)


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
