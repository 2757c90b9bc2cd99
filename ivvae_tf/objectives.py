"""The paper's objectives (S5), and their peers. Each maps the KL terms and the step to a penalty for each example.

A weight has the name of the term that it multiplies, and may be a schedule. The defaults are the paper's for MNIST.
"""

from __future__ import annotations

import copy
import dataclasses
import functools
import inspect
import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

from ivvae_tf.core import plugins, schedules
from ivvae_tf.core.errors import InputError, check_choice, check_integer, check_number
from ivvae_tf.core.kl_terms import KLTerms
from ivvae_tf.core.lazy import tf
from ivvae_tf.core.schedules import Weight

__all__ = [
    "DIPVAEI",
    "DIPVAEII",
    "OBJECTIVES",
    "VAE",
    "BetaTCVAE",
    "BetaVAE",
    "CollectiveBetaTCVAE",
    "CollectiveIndependentVectors",
    "FactorVAE",
    "IndependentVectors",
    "JointVAE",
    "KLTerms",
    "Objective",
    "get",
]
_LOG_10 = math.log(10)


@dataclasses.dataclass(frozen=True)
class Objective:
    """The base of all objectives. Subclass it as a frozen dataclass, with settings as fields.

    Fields named after KL terms need nothing more: the penalty is their weighted sum. For any other
    penalty, override `__call__`. Any field takes a schedule, and one annotated as `ivvae_tf.losses.Weight` can also be
    changed during training without a new trace. The settings name such a class as `my_module:MyObjective`.
    """

    def __call__(self, terms: KLTerms, step: tf.Tensor) -> tf.Tensor:
        """The penalty [B], from terms of shape [B] and the number of steps taken, a float32 scalar."""
        penalty = tf.zeros_like(terms.kl_style)
        for name, weight in vars(self).items():
            penalty += weight * getattr(terms, name)
        return penalty

    def tunable_weights(self) -> dict[str, Any]:
        """The fields that may change during training, and that `__call__` therefore gets as tensors."""
        is_weighted_sum = type(self).__call__ is Objective.__call__
        weights = {}
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if is_weighted_sum or schedules.varies(value) or _is_weight(field.type):
                weights[field.name] = schedules.parse(value, functools.partial(self._check_value, field.name))
        return weights

    def with_weights(self, weights: Mapping[str, Any]) -> Self:
        """A copy with these values, unchecked, in place of its weights."""
        changed = copy.copy(self)
        vars(changed).update(weights)
        return changed

    def get_config(self) -> dict[str, Any]:
        stored = {name: schedules.stored(weight) for name, weight in self.tunable_weights().items()}
        return dataclasses.asdict(self.with_weights(stored))

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        return cls(**config)

    def _check_value(self, name: str, value: Any) -> float:
        return value


def _is_weight(annotation: object) -> bool:
    return annotation is Weight or (isinstance(annotation, str) and annotation.rpartition(".")[2] == "Weight")


@dataclasses.dataclass(frozen=True)
class _PaperObjective(Objective):
    def __post_init__(self) -> None:
        checked = self.tunable_weights()
        for name, value in vars(self).items():
            if name not in checked:
                checked[name] = self._check_value(name, value)
        vars(self).update(checked)

    def _check_value(self, name: str, value: Any) -> float:
        return check_number(f"objective.{name}", value, allow_zero=True)


@dataclasses.dataclass(frozen=True)
class VAE(_PaperObjective):
    """The plain ELBO, Eq. 5 and 7 with β = 1."""

    def __call__(self, terms: KLTerms, step: tf.Tensor) -> tf.Tensor:
        return terms.kl_class + terms.kl_style


@dataclasses.dataclass(frozen=True)
class BetaVAE(_PaperObjective):
    """β-VAE, Eq. 5 and 7."""

    beta: Weight = 4.0

    def __call__(self, terms: KLTerms, step: tf.Tensor) -> tf.Tensor:
        return self.beta * (terms.kl_class + terms.kl_style)


@dataclasses.dataclass(frozen=True, kw_only=True)
class BetaTCVAE(_PaperObjective):
    """β-TCVAE-1: Eq. 4 applied to y and to z separately."""

    tc_style: Weight = 32.0  # β_z
    tc_class: Weight = 1.0  # β_y
    reg_style: Weight = 1.0  # γ_z
    reg_class: Weight = 2.0  # γ_y
    mi_style: Weight = 0.0  # δ_z
    mi_class: Weight = 0.0  # δ_y


@dataclasses.dataclass(frozen=True, kw_only=True)
class CollectiveBetaTCVAE(_PaperObjective):
    """β-TCVAE-2: Eq. 4 applied to [y; z] as one vector."""

    tc_collective: Weight = 1.0  # β
    reg_style: Weight = 1.0  # γ_z
    reg_class: Weight = 2.0  # γ_y
    mi_joint: Weight = 0.0  # δ


@dataclasses.dataclass(frozen=True, kw_only=True)
class IndependentVectors(_PaperObjective):
    """IV-VAE-1, Eq. 20."""

    vector_independence: Weight = 8.0  # λ
    tc_style: Weight = 32.0  # β_z
    tc_class: Weight = 1.0  # β_y
    reg_style: Weight = 1.0  # γ_z
    reg_class: Weight = 2.0  # γ_y
    mi_joint: Weight = 0.0  # δ


@dataclasses.dataclass(frozen=True, kw_only=True)
class CollectiveIndependentVectors(CollectiveBetaTCVAE):
    """IV-VAE-2: Eq. 20 with the collective TC of Eq. 13 in place of the separate ones."""

    vector_independence: Weight = 0.5  # λ


@dataclasses.dataclass(frozen=True, kw_only=True)
class JointVAE(_PaperObjective):
    """JointVAE (Dupont 2018): holds each KL at a capacity that rises linearly from 0 over its steps.

    The first `warmup_steps` follow the plain ELBO's gradient. A network that starts from the paper's small weights
    needs them, or it meets the capacities with its biases alone and does not come to depend on the image.
    """

    beta: Weight = 30.0
    style_capacity: Weight = 5.0  # C_z, nats
    style_steps: float = 6250.0
    class_capacity: Weight = _LOG_10  # C_y, nats; a head of C classes holds at most log C
    class_steps: float = 2880.0
    warmup_steps: float = 400.0

    def __call__(self, terms: KLTerms, step: tf.Tensor) -> tf.Tensor:
        def gap(kl: tf.Tensor, capacity: float, steps: float) -> tf.Tensor:
            progress = tf.minimum(step / steps, 1.0) if steps else 1.0
            return tf.abs(kl - capacity * progress)

        style_gap = gap(terms.kl_style, self.style_capacity, self.style_steps)
        class_gap = gap(terms.kl_class, self.class_capacity, self.class_steps)
        penalty = self.beta * (style_gap + class_gap)
        plain = terms.kl_class + terms.kl_style
        # The value stays JointVAE's, or an epoch of the warm-up would be kept as the one with the best loss.
        return tf.where(step < self.warmup_steps, plain + tf.stop_gradient(penalty - plain), penalty)


@dataclasses.dataclass(frozen=True, kw_only=True)
class FactorVAE(VAE):
    """FactorVAE (Kim and Mnih 2018): the ELBO plus `gamma` times the style's total correlation.

    A discriminator with an optimizer of its own estimates that. Its defaults are those of the authors.
    """

    gamma: Weight = 10.0
    discriminator_layers: float = 6.0
    discriminator_units: float = 1000.0
    discriminator_learning_rate: float = 1e-4

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("discriminator_layers", "discriminator_units"):
            size = getattr(self, name)
            check_integer(f"objective.{name}", int(size) if size.is_integer() else size, 1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DIPVAEI(VAE):
    """DIP-VAE-I (Kumar et al. 2018): the ELBO plus the squared gap from the style means' covariance to the identity."""

    off_diagonal: Weight = 10.0  # λ_od
    diagonal: Weight = 100.0  # λ_d


@dataclasses.dataclass(frozen=True, kw_only=True)
class DIPVAEII(VAE):
    """DIP-VAE-II: the same for the covariance of the style's samples, so that an unused dimension costs nothing."""

    off_diagonal: Weight = 10.0  # λ_od
    diagonal: Weight = 10.0  # λ_d


OBJECTIVES: dict[str, type[Objective]] = {
    "vae": VAE,
    "beta_vae": BetaVAE,
    "beta_tcvae": BetaTCVAE,
    "beta_tcvae_collective": CollectiveBetaTCVAE,
    "joint_vae": JointVAE,
    "iv_vae": IndependentVectors,
    "iv_vae_collective": CollectiveIndependentVectors,
    "factor_vae": FactorVAE,
    "dip_vae_i": DIPVAEI,
    "dip_vae_ii": DIPVAEII,
}

_WEIGHTS_OF_SYMBOLS = {
    "lambda": ["vector_independence"],
    "beta": ["tc_style", "tc_collective"],
    "beta_z": ["tc_style"],
    "beta_y": ["tc_class"],
    "gamma_z": ["reg_style"],
    "gamma_y": ["reg_class"],
    "delta": ["mi_joint"],
    "delta_z": ["mi_style"],
    "delta_y": ["mi_class"],
}


def get(name: str, /, **weights: Any) -> Objective:
    """The objective of that name in `OBJECTIVES`, or at `module:name`, with these weights in place of its defaults."""
    if plugins.is_name(name):
        return _load_custom(name, weights)
    check_choice("objective", name, OBJECTIVES)
    known = OBJECTIVES[name]().get_config()
    for weight in sorted(weights.keys() - known.keys()):
        _refuse_weight(name, weight, list(known))
    return OBJECTIVES[name](**weights)


def _refuse_weight(name: str, weight: str, known: Sequence[str]) -> None:
    """Raises for a weight that the objective lacks, and says what may have been meant."""
    for field in _WEIGHTS_OF_SYMBOLS.get(weight, []):
        if field in known:
            raise InputError(f"The weight {weight!r} of {name} is called {field!r}, after its term.")
    objectives_with_it = [other for other, kind in OBJECTIVES.items() if weight in kind().get_config()]
    if objectives_with_it:
        raise InputError(
            f"The objective {name} does not use the weight {weight!r}. Remove it, or choose "
            f"{' or '.join(objectives_with_it)}. The weights of {name} are: {', '.join(known) or 'none'}."
        )
    check_choice(f"{name} weight", weight, known)


def table_of(objective: object) -> dict[str, Any]:
    """The `name` and the weights from which `get` makes this objective again."""
    if inspect.isfunction(objective):
        return {"name": plugins.name_of(objective)}
    if not isinstance(objective, Objective):
        raise InputError(f"An objective must be a name, an Objective or a function; received {objective!r}.")
    for name, kind in OBJECTIVES.items():
        if type(objective) is kind:
            return {"name": name, **objective.get_config()}
    return {"name": plugins.name_of(type(objective)), **objective.get_config()}


def _load_custom(name: str, weights: Mapping[str, Any]) -> Any:
    code = plugins.load(name)
    is_class = isinstance(code, type) and issubclass(code, Objective)
    if not is_class and not inspect.isfunction(code):
        raise InputError(f"{name} must be a subclass of ivvae_tf.objectives.Objective, or a function of (terms, step).")
    for weight in weights:
        check_choice(f"{name} weight", weight, inspect.signature(code).parameters if is_class else [])
    try:
        return code(**weights) if is_class else code
    except TypeError as error:
        raise InputError(f"The objective {name} cannot be made from these settings: {error}.") from error
