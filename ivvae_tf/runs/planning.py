"""From a request to an experiment: the data decide the backbone and the automatic settings."""

import contextlib

from ivvae_tf import backbones, presets
from ivvae_tf.core.errors import InputError
from ivvae_tf.data.dataset import AUTO_PRESET
from ivvae_tf.model import IVVAE, derived
from ivvae_tf.runs import layers
from ivvae_tf.runs.config import Config
from ivvae_tf.runs.experiment import Experiment
from ivvae_tf.runs.folder import RunDir
from ivvae_tf.runs.request import Request


def experiment(request: Request, run: RunDir | None = None) -> Experiment:
    """The experiment to train, in that folder or in a new one."""
    dataset, asked = request.dataset(run), request.continuing(run)
    config = layers.resolve(asked, dataset.preset)
    backbone = _stored_backbone(run, config) or config.model.backbone
    model = asked.get("model", {}) | {"backbone": backbone}
    chosen = derived.choose_backbone(dataset, config.preset, config.recipe, model)
    if config.preset == AUTO_PRESET:
        preset = presets.load(config.preset, config.recipe, config.data.reader == 1)
        tables = derived.settings(dataset, preset, asked, chosen.backbone is not None)
    else:
        tables = presets.with_backbone() if chosen.backbone else {}
    name = layers.setting("model.backbone", chosen.backbone.source if chosen.backbone else "none")
    config = layers.resolve(layers.combine([asked, name]), dataset.preset, tables)
    notices = run.notices if run and run.holds_run else (chosen.warning,) if chosen.warning else ()
    return Experiment(config, dataset, chosen.backbone, notices, chosen.sentence)


def stored_experiment(request: Request, run: RunDir, model: IVVAE) -> Experiment:
    """The experiment of a stored run and its model. The request only says where the data are now."""
    config = layers.located(Config.parse(layers.combine([run.read_config().to_settings(), request.settings])))
    dataset = request.load(config, has_shape=True)
    if dataset.digest != run.data_digest:
        raise InputError(f"{config.dataset} does not hold the data that {run.path} was trained on.")
    return Experiment(config, dataset, model.backbone, run.notices)


def default_folder(request: Request) -> RunDir:
    """`runs/DATASET`, `runs/DATASET-2` and so on: the first that is free or holds this very run."""
    return next(run for run in request.default_folders() if run.is_free or _continues(request, run))


def _continues(request: Request, run: RunDir) -> bool:
    with contextlib.suppress(InputError):
        if run.holds_run and request.dataset(run).digest == run.data_digest:
            run.check_open_to(experiment(request, run).config, run.data_digest)
            return True
    return False


def _stored_backbone(run: RunDir | None, asked: Config) -> backbones.Backbone | None:
    """The backbone inside a stored run's model, if it is the one asked for. With it, a run resumes without the hub."""
    name = backbones.DEFAULT if asked.model.backbone == "auto" else asked.model.backbone
    if run and run.holds_run and run.read_config().model.backbone == name != "none":
        with contextlib.suppress(InputError):
            return run.read_model().backbone
    return None
