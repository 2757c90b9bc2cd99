"""The values that training changes, by names that do not depend on what else there is."""

import collections
from collections.abc import Mapping

import keras
import numpy as np

from ivvae_tf.core import replicas
from ivvae_tf.core.errors import InputError
from ivvae_tf.core.latents import head_key
from ivvae_tf.model import IVVAE

State = dict[str, np.ndarray]
_FORMAT_1_TERMS = (
    *("mi_joint", "mi_class", "mi_style", "vector_independence", "tc_class", "tc_style", "tc_collective"),
    *("reg_class", "reg_style", "kl_class", "kl_style"),
)


def of(model: IVVAE) -> State:
    """The networks' weights but a backbone's, the optimizer's variables, and each log's (sum, count, broken step)."""
    logs = np.stack([replicas.read(variable) for variable in model.tracker.variables], 1)
    values = {name: replicas.read(variable) for name, variable in _variables(model).items()}
    return values | {f"logs/{name}": row for name, row in zip(model.tracker.names, logs, strict=True)}


def assign(model: IVVAE, state: Mapping[str, np.ndarray]) -> None:
    """A log that the state lacks starts from nothing, and one that the model lacks is dropped."""
    for name, variable in _variables(model).items():
        if name not in state or state[name].shape != tuple(variable.shape):
            raise InputError(
                f"The checkpoint does not fit this model, at {name}. If the code of your own networks has changed, "
                "change it back or choose another --workdir."
            )
        variable.assign(state[name])
    # A run has one optimizer, whose count of the steps is then the model's.
    model.weighting.steps.assign(0)
    logs = np.stack([state.get(f"logs/{name}", np.zeros(3, np.float32)) for name in model.tracker.names], 1)
    for variable, values in zip(model.tracker.variables, logs, strict=True):
        variable.assign(values)


def named(stored: State, model: IVVAE) -> State:
    """A checkpoint's entries by name. Those of format 1 have numbers, in the order of `_variables`."""
    if not stored or not all(name.isdecimal() for name in stored):
        return stored
    *values, sums, counts, broken_at = (stored[number] for number in sorted(stored))
    logs = zip(_format_1_logs(model), np.stack([sums, counts, broken_at], 1), strict=True)
    return dict(zip(_variables(model), values, strict=True)) | {f"logs/{name}": row for name, row in logs}


def _variables(model: IVVAE) -> dict[str, keras.Variable]:
    parts = {"encoder": model.encoder, "decoder": model.decoder, "feature_decoder": model.feature_decoder}
    variables = {
        f"{part}/{index}-{weight.name}": weight
        for part, network in parts.items()
        if network is not None
        for index, weight in enumerate(network.weights)
    }
    names = {id(weight): name for name, weight in variables.items()}
    trained, seen = [names[id(weight)] for weight in model.trainable_weights], collections.Counter[str]()
    for variable in model.optimizer.variables:
        slot = variable.name.rpartition("_")[2]
        if slot in ("momentum", "velocity"):
            variables[f"optimizer/{slot}/{trained[seen[slot]]}"] = variable
            seen[slot] += 1
        else:
            variables[f"optimizer/{variable.name}"] = variable
    for name, rival in model.rivals.items():
        own = [*rival.weights, *rival.optimizer.variables]
        variables |= {f"rivals/{name}/{index}": variable for index, variable in enumerate(own)}
    return variables


def _format_1_logs(model: IVVAE) -> list[str]:
    settings, names = model.settings, [head_key("error", head) for head in model.latents.heads]
    names += ["unlabelled_loss", "labelled_loss", "classification", "reconstruction", *_FORMAT_1_TERMS]
    if settings.pseudo_label_weight and settings.augmentation:
        names += ["pseudo_label", "confident"]
    if settings.leakage_weight:
        names.append("class_in_style")
    return [*names, "gradient_norm"]
