"""A model's Keras config. Reading one imports nothing: the user's objective and loss terms are needed only to train."""

import contextlib
import dataclasses
import inspect
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn, TypeVar

import keras
import numpy as np

from ivvae_tf import objectives
from ivvae_tf.core import muon, plugins, schedules  # noqa: F401  (Keras must know the optimizer to load a model.)
from ivvae_tf.core.decision import Decision
from ivvae_tf.core.errors import InputError
from ivvae_tf.features.extractor import FeatureExtractor
from ivvae_tf.losses import own_terms
from ivvae_tf.losses.loss import Loss
from ivvae_tf.losses.term import LossTerm
from ivvae_tf.networks.choice import Restored
from ivvae_tf.vae.autoencoder import Autoencoder

Model = TypeVar("Model", bound=Autoencoder)
_serialize, _deserialize = keras.saving.serialize_keras_object, keras.saving.deserialize_keras_object
# An encoder of the user's own that was stored without a range was trained on this one.
_UNSTATED_ENCODER_RANGE = (0, 1)

for _name, _class in objectives.OBJECTIVES.items():
    keras.saving.register_keras_serializable("ivvae_tf", _name)(_class)


def config_of(model: Autoencoder) -> dict[str, Any]:
    latents, loss = model.latents, model.stream_loss
    return {
        "name": model.name,
        "image_shape": list(model.image_shape),
        # Pairs, because the order matters and Keras does not promise to keep that of a dict.
        "classes": [[head.name, list(head.class_names)] for head in latents.heads],
        "style": [[vector.name, vector.size] for vector in latents.vectors],
        "class_prior": {head.name: list(head.prior) for head in latents.heads},
        **model.settings.get_config(),
        **{name: schedules.stored(weight) for name, weight in schedules.weights_of(loss.settings).items()},
        "objective": _stored_objective(loss.objective),
        "loss_terms": [_stored_term(term, loss) for term in loss.own_terms],
        "backbone": model.extractor and model.extractor.get_config(),
        "sites": list(model.sites),
        "encoder": model.encoder_name or _serialize(model.encoder.backbone),
        "encoder_range": model.encoder_range if model.encoder_name else _encoder_range(model),
        "decoder": model.decoder_name or _serialize(model.decoder),
        "pixel_range": model.pixel_range and list(model.pixel_range),
        "precision": model.precision,
        "seed": model.seed,
        "calibration": list(model.calibration),
        "decision": model.decision.get_config(),
        "prior_is_known": model.prior_is_known,
        "trainable": model.trainable,
        "frozen": {
            name: [index for index, layer in enumerate(layers) if not layer.trainable]
            for name, layers in _trained_layers(model).items()
        },
    }


def model_of(kind: Callable[..., Model], config: Mapping[str, Any]) -> Model:
    """The model of that class. A key that the config lacks takes its default."""

    def network(stored: Any) -> Any:
        return Restored(_deserialize(stored)) if isinstance(stored, Mapping) else stored

    readers: dict[str, Callable[[Any], Any]] = {
        "classes": dict,
        "style": dict,
        "objective": _read_objective,
        "loss_terms": lambda terms: list(map(_read_term, terms)),
        "backbone": _read_extractor,
        "encoder": network,
        "decoder": network,
    }
    arguments = {key: readers[key](value) if key in readers else value for key, value in config.items()}
    calibration = arguments.pop("calibration")
    decision = Decision.from_config(arguments.pop("decision", {}))
    prior_is_known = arguments.pop("prior_is_known", False)
    frozen = arguments.pop("frozen", {})
    if isinstance(arguments.get("encoder"), Restored):
        arguments.setdefault("encoder_range", _UNSTATED_ENCODER_RANGE)
    model = kind(**arguments)
    model.calibration = tuple(calibration)
    model.decision = decision
    model.prior_is_known = prior_is_known
    for name, indices in frozen.items():
        # A layer passes its flag on to those within it, which come later.
        for index, layer in enumerate(_trained_layers(model)[name]):
            layer.trainable = index not in indices
    return model


def save_state(model: Autoencoder, store: Any) -> None:
    """Writes what `save_weights` keeps beside the networks' weights."""
    store["calibration"], store["steps"] = np.array(model.calibration), np.array(model.steps_taken())
    for name, value in model.weighting.state.items():
        store[name] = np.array(value)
    meaning: dict[str, Any] = {"classes": _class_names(model), "sites": list(model.sites)}
    meaning["decision"] = model.decision.get_config()
    meaning["tuned"] = _tuned_depths(model)
    if not model.encoder_name:
        meaning["encoder_range"] = _encoder_range(model)
    # Keras stores only numbers.
    store["meaning"] = np.frombuffer(json.dumps(meaning).encode(), np.uint8)


def load_state(model: Autoencoder, store: Any) -> None:
    """Refuses weights that were learnt for other classes or sites. Any other state that the store lacks stays."""
    values = {name: np.array(store[name]).tolist() for name in store.keys()}  # noqa: SIM118
    meaning = json.loads(bytes(values.get("meaning", b"{}")))
    model.forget_traces()
    if model.extractor:
        # A new one keeps no cache key of the weights that are being replaced.
        model.extractor = model.extractor.replace()
    if not model.encoder_name:
        input_range = meaning.get("encoder_range", _UNSTATED_ENCODER_RANGE)
        model.encoder.input_range = input_range if isinstance(input_range, str) else tuple(input_range)
    if meaning:
        _check_same_names(model, meaning["classes"], meaning["sites"])
    if meaning.get("tuned", []) != _tuned_depths(model):
        raise InputError(
            "These weights are of a model with other fine-tuned classifiers, which only a run can make. Load that "
            "run's model.keras instead."
        )
    model.calibration = tuple(values.get("calibration", model.calibration))
    model.decision = Decision.from_config(meaning.get("decision", {}))
    model.weighting.steps.assign(values.get("steps", 0))
    model.assign_weights({name: values[name] for name in model.weighting.restorable if name in values})


@contextlib.contextmanager
def unchanged_if_refused(model: Autoencoder) -> Iterator[None]:
    """Undoes a failed `load_weights`. Keras loads whatever fits before it reports what does not."""
    optimizer = getattr(model, "optimizer", None)
    variables = [*model.variables, *(optimizer.variables if optimizer else ())]
    values = [variable.numpy() for variable in variables]
    state: dict[str, np.ndarray] = {}
    save_state(model, state)
    try:
        yield
    except ValueError as error:
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)
        load_state(model, state)
        raise InputError(f"No weights were loaded. {error}") from error


def _read_extractor(stored: Mapping[str, Any] | None) -> FeatureExtractor | None:
    if stored is None:
        return None
    if "backbones" not in stored:
        # Up to format 3, a model had one backbone, whose config also held the fusion.
        layer = dict(stored["config"])
        layer.pop("flips", None)
        weights = [[0, *part] for part in layer.pop("parts", ())]
        view_shares = layer.pop("views", {})
        stored = {"backbones": [{**stored, "config": layer}], "weights": weights, "view_shares": view_shares}
    return FeatureExtractor.from_config(stored)


def _encoder_range(model: Autoencoder) -> str | list[float]:
    input_range = model.encoder.input_range
    return input_range if isinstance(input_range, str) else list(input_range)


def _tuned_depths(model: Autoencoder) -> list[str]:
    return [classifier.depth for classifier in model.tuned_classifiers]


def _class_names(model: Autoencoder) -> dict[str, list[str]]:
    return {head.name: list(head.class_names) for head in model.latents.heads}


def _check_same_names(model: Autoencoder, classes: Mapping[str, list[str]], sites: list[str]) -> None:
    own = _class_names(model)
    remedy = "Make the model with the same, in that order. To start a new task from them, pass skip_mismatch=True."
    has_several_heads = len(own) > 1 or len(classes) > 1
    if has_several_heads and list(own) != list(classes):
        raise InputError(f"These weights are of the class heads {list(classes)}, not {list(own)}. {remedy}")
    for stored_names, own_names in zip(classes.values(), own.values(), strict=True):
        if not _can_be_same_classes(stored_names, own_names):
            raise InputError(f"These weights are of the classes {stored_names}, not {own_names}. {remedy}")
    if sites != list(model.sites):
        raise InputError(f"These weights are of the sites {sites}, not {list(model.sites)}. {remedy}")


def _can_be_same_classes(first: Sequence[str], second: Sequence[str]) -> bool:
    # Classes that were only counted have their ids for names, and may be named later.
    ids = [str(class_id) for class_id in range(len(first))]
    is_newly_named = ids in (first, second) and len(first) == len(second) and set(first).isdisjoint(second)
    return first == second or is_newly_named


def _trained_layers(model: Autoencoder) -> dict[str, list[keras.Layer]]:
    networks = {"encoder": model.encoder, "decoder": model.decoder, "feature_decoder": model.feature_decoder}
    return {name: network._flatten_layers() for name, network in networks.items() if network is not None}


def _refuse_training(name: str) -> NoReturn:
    raise InputError(
        f"This model was trained with {name}, and loading a model imports no code. To train it on, import that "
        "module before loading the model, or open its run with trust_code."
    )


@dataclasses.dataclass(frozen=True, eq=False)
class _AbsentObjective:
    stored: Mapping[str, Any]

    def __call__(self, *_: Any) -> NoReturn:
        _refuse_training(self.stored["code"])


class _AbsentTerm(LossTerm):
    stored: dict[str, Any]

    def weights(self) -> dict[str, float]:
        return {name: schedules.parse(weight, float) for name, weight in self.stored["weights"].items()}

    def __call__(self, *_: Any) -> NoReturn:
        _refuse_training(self.stored["table"]["name"])


def _stored_objective(objective: Any) -> Mapping[str, Any]:
    if isinstance(objective, _AbsentObjective):
        return objective.stored
    code = objective if inspect.isfunction(objective) else type(objective)
    if code.__module__ == objectives.__name__:
        return _serialize(objective)
    settings = _serialize(objective.get_config()) if hasattr(objective, "get_config") else None
    return {"code": plugins.name_of(code), "registered": keras.saving.get_registered_name(code), "settings": settings}


def _read_objective(stored: Mapping[str, Any]) -> Any:
    if "code" not in stored:
        return _deserialize(stored)
    code = keras.saving.get_registered_object(stored["registered"]) or plugins.find(stored["code"])
    if hasattr(code, "from_config") and stored["settings"] is not None:
        return code.from_config(_deserialize(stored["settings"]))
    return code if inspect.isfunction(code) else _AbsentObjective(stored)


def _stored_term(term: LossTerm, loss: Loss) -> dict[str, Any]:
    if isinstance(term, _AbsentTerm):
        return term.stored
    # A checkpoint holds the logs by name, so they must be known without the code.
    weights = {name: schedules.stored(weight) for name, weight in term.weights().items() if term in loss.terms}
    return {"table": own_terms.table_of(term), "weights": weights}


def _read_term(stored: dict[str, Any]) -> LossTerm:
    return own_terms.parse(stored["table"]) if plugins.find(stored["table"]["name"]) else _AbsentTerm(stored=stored)
