"""A run's settings. They are plain values, so that reading them imports none of the user's code."""

from collections.abc import Mapping
from typing import Any, Literal

import tomli_w

from ivvae_tf import presets
from ivvae_tf.config.model import ModelSettings
from ivvae_tf.config.training import TrainingSettings
from ivvae_tf.core import plugins
from ivvae_tf.core.decision import DEFAULT_MIN_RECALL
from ivvae_tf.core.settings import Table, setting
from ivvae_tf.data.options import DataOptions, Reading

Settings = dict[str, Any]
# The `dataset` of a run on arrays, a DataFrame or a loaded `Dataset`.
IN_MEMORY = "(in memory)"


class DataSettings(DataOptions):
    """How the data are read, and which of their labels and factors a run learns from."""

    label_fraction: float = setting(0.02, "The share of the labels to keep, evenly over the classes.", ge=0, le=1)
    labels_per_class: int | None = setting(
        None, "Labels to keep of each class, drawn by `seed`, instead of a share. 0 trains without any.", ge=0
    )
    heads: tuple[str, ...] = setting((), "The known factors to learn as class heads. Each draws its own labels.")
    supervised_factors: dict[str, int] | None = setting(None, "By factor, the style dimension that is to hold it.")
    supervised_images: int | None = setting(
        None, "How many images show those factors to training. By default all.", ge=1
    )


class RunModelSettings(ModelSettings):
    """The arguments of `IVVAE` as a file can hold them."""

    image_shape: tuple[int, ...] = setting((32, 32, 1), "`[H, W, C]`. Images are resized to it.")
    style: int | dict[str, int] = setting(
        10, "J, the style dimensions; or a table of them for several vectors, all held independent."
    )
    class_prior: str | tuple[float, ...] | dict[str, Any] = setting(
        "even",
        "Each class's share of the data: `even`, `labels` for their shares, a list, or a table by class or head.",
    )
    backbone: str = setting(
        "auto",
        "`auto`, `none`, `dinov2_small`, `dinov2_base`, `siglip_base`, "
        "[another network](photos.md#choosing-a-backbone), or several as `A+B`.",
    )
    backbone_size: int | None = setting(
        None,
        "The side at which the first backbone sees images. A DINOv2 takes 182, or 224 for thumbnails and sites.",
        ge=1,
    )
    backbone_precision: Literal["float32", "int8"] | None = setting(
        None,
        "The [number format](photos.md#int8-and-float32) of the backbone's features. By default DINOv2 and SigLIP "
        "take `int8` on a CPU, unless `training.precision` is `float32`. A run keeps the one it began with.",
    )
    views: Literal["auto", "fixed"] | dict[str, float] = setting(
        "auto",
        "Each [view's](photos.md#views) share of the features. `auto` weighs them, and `fixed` takes the last layer.",
    )
    encoder: str = setting("convolutional", "`convolutional`, `features`, or your own as `module:function`.")
    decoder: str = setting(
        "convolutional",
        "`convolutional`, `layered` for photos, the quick and linear `components`, or your own as `module:function`.",
    )
    loss_terms: tuple[str | dict[str, Any], ...] = setting(
        (), "Your own terms: each `module:Class`, or a table of that `name` and the term's settings."
    )


class EvaluationSettings(Table):
    swap: bool = setting(False, "Train an independent classifier and measure the swap score.")
    redrawings: int = setting(
        0, "With a backbone, how many test photos the report redraws as another class.", ge=0, le=100
    )
    labels_only: bool = setting(False, "Also train the encoder on the labels alone, for comparison.")
    calibrate: bool = setting(False, "Fit the confidence to labels that training has not seen.")
    folds: int | None = setting(None, "Also cross-validate the classifier, in so many folds by group.", ge=2, le=100)


class DecisionSettings(Table):
    min_recall: float = setting(
        DEFAULT_MIN_RECALL,
        "At least this share of each class's new images get their class or `needs_review`. 0 asks only about novelty.",
        ge=0,
        lt=1,
    )
    class_weight: dict[str, Any] = setting(
        {}, "By class, what missing it costs. It multiplies that class's odds. With several heads, a table for each."
    )


class Config(Table):
    """Everything that decides a run."""

    dataset: str = setting(..., "A folder, a file or the name of a data set.")
    preset: str = setting(..., "By default the data set's own, and otherwise `auto`.")
    recipe: Literal[presets.RECIPES] = setting(  # type: ignore[valid-type]
        presets.DEFAULT_RECIPE, "The tuned training, or exactly the paper's."
    )
    seed: int = setting(0, "Of the labelled subset, the weights and the noise.", ge=0, le=2**31 - 1)
    data: DataSettings = DataSettings()
    model: RunModelSettings = RunModelSettings()
    objective: dict[str, Any] = setting({"name": "iv_vae"}, "The objective's `name` and weights.")
    training: TrainingSettings = TrainingSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    decision: DecisionSettings = DecisionSettings()

    @property
    def own_code(self) -> list[str]:
        """The user's own classes and functions that the settings name."""
        terms = (term if isinstance(term, str) else term.get("name", "") for term in self.model.loss_terms)
        names = filter(plugins.is_name, (self.objective["name"], self.model.encoder, self.model.decoder, *terms))
        return list(names)

    def to_settings(self) -> Settings:
        """The tables that `parse` turns back into this config, without the share of labels if a count outranks it."""
        ignored = {"data": {"label_fraction"}} if self.data.labels_per_class is not None else None
        return self.model_dump(mode="json", exclude_none=True, exclude=ignored)

    def to_toml(self) -> str:
        return tomli_w.dumps(self.to_settings())


# These say where things are and how the work is done. A run may move to another machine.
MOVABLE_KEYS = (
    "dataset",
    "data.data_dir",
    "data.labels",
    "data.factors",
    "data.cache_dir",
    "training.precision",
    "training.jit_compile",
    "training.checkpoint_seconds",
)


# What these decide is in the run's table of images, so a change shows there.
_READING = tuple(f"data.{name}" for name in Reading.model_fields if name != "bands")


def deciding_settings(config: Config) -> Settings:
    """The settings that decide the result on the same table of images, by dotted key."""
    return {key: value for key, value in flatten(config.to_settings()).items() if key not in MOVABLE_KEYS + _READING}


def flatten(settings: Mapping[str, Any], prefix: str = "") -> Settings:
    """Nested tables as dotted keys."""
    flat: Settings = {}
    for key, value in settings.items():
        flat |= flatten(value, f"{prefix}{key}.") if presets.is_table(key, value) else {prefix + key: value}
    return flat
