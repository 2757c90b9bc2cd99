"""The settings of `IVVAE` that are plain values."""

from typing import Literal

from ivvae_tf.core.settings import setting
from ivvae_tf.losses.settings import LossSettings
from ivvae_tf.networks.names import NETWORKS


class ModelSettings(LossSettings):
    """The defaults are the paper's for MNIST."""

    conditional_style: bool = setting(False, "Infer the style given the class, as in the paper's footnote 2.")
    labelled_share: float = setting(0.5, "The labelled stream's share of a batch.", gt=0, lt=1)
    network: Literal[NETWORKS] = setting(  # type: ignore[valid-type]
        "paper", "The convolutional networks. The deep ones have He's initial weights and one more layer."
    )
    encoder_range: Literal["auto", "imagenet", "caffe"] | tuple[float, float] = setting(
        "auto",
        "The pixels that an encoder of your own takes: `[black, white]`, `imagenet` or `caffe`. `auto` goes by its "
        "own scaling, or by its being one of `keras.applications`, and is otherwise 0 to 1.",
    )
    placement: bool = setting(
        False, "The first three style dimensions move the drawn image right and down, and enlarge it."
    )
    classifier_only: bool = setting(
        False,
        "A run fits only the classifier: it trains no decoder, draws nothing, and exports no drawing signature.",
    )
    class_gain: float = setting(
        1.0, "Multiplies the class vectors that the decoder is given, so that it learns to use them first.", gt=0
    )
