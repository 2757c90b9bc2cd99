"""The settings of a run's training."""

from typing import Literal

from ivvae_tf.batches.streams import DEFAULT_SIZE
from ivvae_tf.core.settings import Table, setting
from ivvae_tf.networks.precision import PRECISIONS
from ivvae_tf.optimizers import OPTIMIZERS, SCHEDULES


class TrainingSettings(Table):
    epochs: int = setting(200, "Passes of the unlabelled stream over all training images.", ge=1)
    batch_size: int = setting(DEFAULT_SIZE, "Of both streams together, over all devices.", ge=1)
    optimizer: Literal[tuple(OPTIMIZERS)] = setting(  # type: ignore[valid-type]
        "adam", "`muon` evens out the steps of the hidden layers, which pays in short runs."
    )
    learning_rate: float = setting(0.001, "At the schedule's peak.", gt=0)
    schedule: Literal[SCHEDULES] = setting(  # type: ignore[valid-type]
        "constant", "Of the learning rate. The cosine warms up over the first 5% of the steps and ends at zero."
    )
    weight_decay: float = setting(0.0, "The share of each weight that a step removes, per unit of learning rate.", ge=0)
    beta_2: float = setting(0.999, "The decay of Adam's mean squared gradient.", gt=0, lt=1)
    patience: int = setting(
        0,
        "With a backbone, the decoder stops once so many steps have improved neither its validation loss nor its swap, "
        "and keeps its best state. At 0 it takes every step.",
        ge=0,
    )
    finetune: Literal["auto", "none", "convnet", "head", "tail", "all"] = setting(
        "auto", "What [fine-tuning](finetuning.md) trains beside the linear probe. `auto` keeps only what pays."
    )
    finetune_steps: int | None = setting(None, "Of each depth. By default they grow with the labels.", ge=1)
    finetune_size: int | None = setting(
        None, "The side at which `all` shows a DINOv2 the images: by default 98 for small ones, else its own.", ge=1
    )
    finetune_unlabelled_weight: float = setting(
        0.3,
        "In fine-tuning, the weight of the linear probe's pseudo-labels, where that of the labels is 1. The convnet "
        "takes up to four times this, by the share of unlabelled images.",
        ge=0,
    )
    validation_labels: bool = setting(True, "Whether the validation after each epoch sees labels.")
    validation_images: int = setting(10_000, "How many validation images end each epoch, at most.", ge=1)
    select_epoch: bool = setting(
        True,
        "Keep the epoch that is best by `selection`. Otherwise the last is kept, unless an earlier one made "
        "clearly fewer mistakes on the validation labels.",
    )
    selection: Literal["objective", "loss"] = setting(
        "objective", "The paper's objective over the whole validation set, or the validation batches' two-stream loss."
    )
    precision: Literal[PRECISIONS] = setting(  # type: ignore[valid-type]
        "auto",
        "Of the convolutional networks in training. `auto` takes bfloat16 on a CPU with AVX-512 BF16 or a GPU of "
        "compute capability 8 or more. The loss and every stored model are float32. `float32` also keeps a "
        "backbone out of int8.",
    )
    jit_compile: bool = setting(
        True,
        "On one GPU, compile the whole step with XLA, if every layer's `supports_jit` allows it. Turn it off for a "
        "network of your own that XLA cannot compile.",
    )
    checkpoint_seconds: float = setting(30.0, "The time between checkpoints.", ge=0)
