"""The settings of the loss. Each built-in term is one row of `TERMS`, and its fields become settings."""

from typing import Any, Literal

import pydantic

from ivvae_tf.batches.augment import Augmentation
from ivvae_tf.core.estimators import ESTIMATORS
from ivvae_tf.core.schedules import PositiveWeight, Weight
from ivvae_tf.core.settings import Table, setting
from ivvae_tf.losses.dependence import Leakage
from ivvae_tf.losses.factor_supervision import FactorSupervision
from ivvae_tf.losses.likelihoods import LIKELIHOODS
from ivvae_tf.losses.propagated_labels import PropagatedLabels
from ivvae_tf.losses.pseudo_labels import PseudoLabels
from ivvae_tf.losses.term import LossTerm

TERMS: tuple[type[LossTerm], ...] = (PseudoLabels, Leakage, PropagatedLabels, FactorSupervision)


def _term_fields() -> dict[str, Any]:
    fields = {}
    for term in TERMS:
        for name, field in term.model_fields.items():
            fields[name] = (field.annotation, field)
    return fields


_TermSettings: Any = pydantic.create_model("TermSettings", __base__=Table, **_term_fields())


class LossSettings(_TermSettings):
    """The defaults are the paper's for MNIST."""

    classification_weight: Weight = setting(
        5.1, "α of Eq. 19, the weight of the labels. Each head's term is a mean over that head's own labels."
    )
    temperature: PositiveWeight = setting(0.67, "τ of the relaxed categorical: lower gives samples nearer to one-hot.")
    estimator: Literal[tuple(ESTIMATORS)] = setting(  # type: ignore[valid-type]
        "weighted", "How a batch estimates the aggregate posterior."
    )
    likelihood: Literal[tuple(LIKELIHOODS)] = setting(  # type: ignore[valid-type]
        "bernoulli", "Of the pixels. The Bernoulli suits ink on a plain ground, and the others suit photographs."
    )
    pixel_stddev: float = setting(
        0.1, "A Gaussian's standard deviation or the Laplace's scale, on the scale 0-1.", gt=0
    )
    feature_stddev: float = setting(
        0.1, "With a backbone, that of the features' likelihood. The features' whole spread is 1.", gt=0
    )
    decoded_class: Literal["sample", "likeliest"] = setting(
        "sample",
        "What the decoder learns from: the relaxed sample, or the likeliest class, which the pixels then cannot sway. "
        "With neither labels nor a backbone it is always the sample.",
    )
    labelled_elbo_weight: Weight = setting(
        1.0, "Of the labelled stream's reconstruction and KL terms. At 0 it is only classified."
    )
    labelled_augmentation_scale: float = setting(
        1.0, "Multiplies the augmentation's limits for the labelled stream.", ge=0
    )
    augmentation: Augmentation = setting(Augmentation(), "Only the classifier sees distorted images.")

    def terms(self) -> list[LossTerm]:
        """The built-in terms, with these settings."""
        terms = []
        for term in TERMS:
            values = {name: getattr(self, name) for name in term.model_fields}
            terms.append(term.parse(values))
        return terms
