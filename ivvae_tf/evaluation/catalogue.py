"""One row for each score. The report, the terminal and the sweeps all take a score's words from here."""

from typing import Literal, NamedTuple


class Unit(NamedTuple):
    """`form` is the format of a value, such as `.2%`."""

    name: str
    form: str

    @property
    def is_share(self) -> bool:
        return self.form.endswith("%")


SHARE, FINE_SHARE = Unit("", ".1%"), Unit("", ".2%")
NATS, IMAGE_NATS = Unit("nats", ".3f"), Unit("nats", ".1f")
DECIBELS, RATIO, COUNT = Unit("dB", ".1f"), Unit("", ".3f"), Unit("", ".0f")


class Score(NamedTuple):
    """A number among a run's test scores.

    Attributes:
        key: its name in `metrics.json`.
        title: its name for a reader.
        unit: what it is measured in.
        better: the direction in which it improves, or None if neither is better.
        meaning: what it measures, and what a good value looks like.
        headline: whether a sweep's tables and plots show it, and the terminal under the paper's recipe.
        practical: whether the terminal shows that headline under any recipe. The report shows all scores.
    """

    key: str
    title: str
    unit: Unit
    better: Literal["lower", "higher"] | None
    meaning: str
    headline: bool = False
    practical: bool = False

    @property
    def arrow(self) -> str:
        """Points to better values."""
        return {"lower": "↓", "higher": "↑", None: ""}[self.better]

    @property
    def heading(self) -> str:
        """The title with the unit and the arrow, for a column or an axis."""
        unit = f" ({self.unit.name})" if self.unit.name else ""
        return f"{self.title}{unit} {self.arrow}".strip()

    def text(self, value: float) -> str:
        # The z keeps an estimate just below zero from reading as -0.000.
        return f"{value:z{self.unit.form}} {self.unit.name}".strip()


# fmt: off
ERRORS = [
    Score("error", "Error", FINE_SHARE, "lower", "The share of images given the wrong class.",
          headline=True, practical=True),
    Score("balanced_error", "Balanced error", FINE_SHARE, "lower",
          "The mean of the classes' errors, in which a rare class counts as much as a common one."),
    Score("macro_f1", "Macro F1", RATIO, "higher", "The classes' mean F1, which combines precision and recall."),
    Score("majority_error", "Majority-class baseline", FINE_SHARE, None,
          "The error of always predicting the most common class."),
    Score("regression_error", "Linear-probe baseline", FINE_SHARE, None,
          "The error of a logistic regression on the same features and labels."),
    Score("start_error", "Error before fine-tuning", FINE_SHARE, None,
          "The error of the linear probe alone, before any fine-tuning or training step."),
    Score("labels_only_error", "Labels-only baseline", FINE_SHARE, None,
          "The error of the same encoder, trained without the unlabelled images."),
]

GROUPS = {
    "Class and style": [
        Score("leakage", "Class information in the style", SHARE, "lower",
              "How often the class can be predicted from the style alone. Chance is ideal.", headline=True),
        Score("class_effect", "Class effect", RATIO, "higher",
              "How much a drawing changes with its class, as a share of how much it changes with its style. "
              "Under 0.1, the drawings ignore the class.", headline=True, practical=True),
        Score("swap", "Swap score", SHARE, "higher",
              "How often an independent classifier sees the class that a drawing was asked to show.",
              headline=True, practical=True),
        Score("swap_real", "Swap score of real photos", SHARE, None,
              "How often that classifier is right about real photos, blurred as much. No drawing can be expected to "
              "do better.", headline=True, practical=True),
        Score("mi_class_label", "I(y;t)", NATS, "higher",
              "The mutual information of the class code and the true class: at most the log of the number of "
              "classes.", headline=True),
        Score("mi_style_label", "I(z;t)", NATS, "lower",
              "The mutual information of each style dimension and the true class, summed. 0 is ideal.", headline=True),
    ],
    "Images": [
        Score("psnr", "PSNR", DECIBELS, "higher",
              "How close a reconstruction is to the original. Pixels are off by a tenth of their range at 20 dB, "
              "and by a thirtieth at 30 dB.", headline=True, practical=True),
        Score("elbo", "ELBO", IMAGE_NATS, "higher",
              "A lower bound on the log-likelihood of an image. It compares only runs on the same data.",
              headline=True),
        Score("reconstruction", "Reconstruction", IMAGE_NATS, "higher",
              "The log-likelihood of an image under the decoder, given its code."),
        Score("kl_style", "Style KL", NATS, None,
              "The KL divergence of the style from its prior. Near 0, the style has collapsed."),
        Score("kl_class", "Class KL", NATS, None,
              "The same for the class code: near the log of the number of classes when the model is confident."),
        Score("active_dimensions", "Active dimensions", COUNT, None, "Style dimensions that vary between images."),
    ],
    "Independence": [
        Score("vector_independence", "Vector independence", NATS, "lower",
              "An estimate of what class and style share. Once the style tells the test images apart, it reads "
              "several nats whatever they share: good models read about 5.9 nats, not 0. Judge those by the "
              "class information in the style."),
        Score("tc_style", "Style TC", NATS, "lower",
              "The total correlation: what a style vector's dimensions share. It reads high in the same way."),
        Score("tc_class", "Class TC", NATS, "lower", "What the class heads share. It is 0 with one head."),
        Score("tc_collective", "Collective TC", NATS, "lower", "The sum of the three above."),
        Score("reg_style", "Style against prior", NATS, "lower",
              "How far each dimension is from N(0, 1), summed. Near 0, random styles look like real ones."),
        Score("reg_class", "Class against prior", NATS, None,
              "How far the relaxed class codes are from the prior's. A confident classifier reads high."),
        Score("mi_joint", "I(y,z;x)", NATS, None,
              "What the code holds about which image it is: at most the log of the number of images."),
    ],
    "Known factors, from 0 to 1": [
        Score("mig_all", "MIG all", RATIO, "higher",
              "How far each factor's best latent leads its second, from posterior samples.", headline=True),
        Score("mig_class", "MIG class", RATIO, "higher", "The same for the class factor.", headline=True),
        Score("mig_style", "MIG style", RATIO, "higher", "The same for the other factors.", headline=True),
        Score("binned_mig_all", "20-bin MIG all", RATIO, "higher",
              "MIG by disentanglement_lib's protocol, from the binned means.", headline=True),
        Score("binned_mig_class", "20-bin MIG class", RATIO, "higher", "The same for the class factor."),
        Score("binned_mig_style", "20-bin MIG style", RATIO, "higher", "The same for the other factors."),
        Score("dci_disentanglement", "DCI disentanglement", RATIO, "higher", "Each latent matters to only one factor."),
        Score("dci_completeness", "DCI completeness", RATIO, "higher", "Each factor needs only one latent."),
        Score("dci_informativeness", "DCI informativeness", RATIO, "higher",
              "The accuracy of factors predicted from the code."),
        Score("sap", "SAP", RATIO, "higher", "How far the best single latent leads the second as a linear predictor."),
        Score("factor_vae_score", "FactorVAE score", RATIO, "higher",
              "How often the least varying latent tells which factor was fixed."),
    ],
}
# fmt: on

SCORES = {score.key: score for group in (ERRORS, *GROUPS.values()) for score in group}
