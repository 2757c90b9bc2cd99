"""The values that training changes, by names that do not depend on what else there is."""

import collections
import hashlib
from collections.abc import Mapping

import keras
import numpy as np

from ivvae_tf.core import replicas
from ivvae_tf.core.errors import InputError
from ivvae_tf.vae import IVVAE

State = dict[str, np.ndarray]


def read(model: IVVAE) -> State:
    """The networks' weights but a backbone's, the optimizer's variables, and each log's (sum, count, broken step)."""
    logs = np.stack([replicas.read(variable) for variable in model.tracker.variables], 1)
    state = {name: replicas.read(variable) for name, variable in _variables(model).items()}
    for name, row in zip(model.tracker.names, logs, strict=True):
        state[f"logs/{name}"] = row
    return state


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


def _variables(model: IVVAE) -> dict[str, keras.Variable]:
    weights = _network_weights(model)
    return weights | _optimizer_variables(model, weights) | _rival_variables(model)


def _network_weights(model: IVVAE) -> dict[str, keras.Variable]:
    weights = {}
    for part in ("encoder", "decoder", "feature_decoder", "site_layer"):
        network = getattr(model, part)
        if network is not None:
            for index, weight in enumerate(network.weights):
                weights[f"{part}/{index}-{weight.name}"] = weight
    return weights


def _optimizer_variables(model: IVVAE, weights: Mapping[str, keras.Variable]) -> dict[str, keras.Variable]:
    """A slot is named after its weight. The slots of each kind come in the order of the trainable weights."""
    name_by_id = {id(weight): name for name, weight in weights.items()}
    trained_names = [name_by_id[id(weight)] for weight in model.trainable_weights]
    slots_seen = collections.Counter[str]()
    variables = {}
    for variable in model.optimizer.variables:
        slot = variable.name.rpartition("_")[2]
        if slot in ("momentum", "velocity"):
            variables[f"optimizer/{slot}/{trained_names[slots_seen[slot]]}"] = variable
            slots_seen[slot] += 1
        else:
            variables[f"optimizer/{variable.name}"] = variable
    return variables


def _rival_variables(model: IVVAE) -> dict[str, keras.Variable]:
    """Of the networks that loss terms train by themselves, such as a discriminator, and of their optimizers."""
    variables = {}
    for name, rival in model.rivals.items():
        for index, variable in enumerate([*rival.weights, *rival.optimizer.variables]):
            variables[f"rivals/{name}/{index}"] = variable
    return variables


def model_digest(model: keras.Model) -> str:
    """Tells one model's weights from another's."""
    digest = hashlib.sha256()
    for weight in model.weights:
        digest.update(weight.numpy().tobytes())
    return digest.hexdigest()[:32]
