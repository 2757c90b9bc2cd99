"""The encoders and decoders by name. Each entry makes one from a `Blueprint`."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import keras
import numpy as np

from ivvae_tf.core import plugins
from ivvae_tf.core.errors import InputError, check_choice
from ivvae_tf.core.latents import Latents
from ivvae_tf.networks.components import ComponentDecoder, FeatureEncoder
from ivvae_tf.networks.convolutional import Decoder, Encoder, one_tensor
from ivvae_tf.networks.decoder_check import check_reaches_black_and_white
from ivvae_tf.networks.keras_version import refuse_keras_2
from ivvae_tf.networks.layered import LayeredDecoder


class Blueprint(NamedTuple):
    """What a network has to fit. `feature_size` is the backbone's, or None without one. `sites` counts them."""

    image_shape: tuple[int, ...]
    latents: Latents
    conditional_style: bool
    feature_size: int | None
    network: str
    class_gain: float
    dtype: str
    seed: int
    sites: int = 0
    encoder_range: str | tuple[float, float] = "auto"

    @property
    def code_size(self) -> int:
        """The length of [z; y], and of any site code after them."""
        return self.latents.style_size + sum(self.latents.class_sizes) + self.sites

    @property
    def style_rows(self) -> int:
        return sum(self.latents.class_sizes) if self.conditional_style else 1


def _convolutional_encoder(plan: Blueprint, own: keras.Layer | None = None) -> keras.Layer:
    if plan.feature_size is not None:
        raise InputError('A backbone needs the encoder "features". Leave the encoder out, or set the backbone to none.')
    outputs = sum(plan.latents.class_sizes) + 2 * plan.latents.style_size * plan.style_rows
    return Encoder(
        plan.image_shape, outputs, own, plan.network, plan.seed, plan.encoder_range, name="encoder", dtype=plan.dtype
    )


def _feature_encoder(plan: Blueprint) -> keras.Layer:
    if plan.feature_size is None:
        raise InputError('The encoder "features" needs a backbone, such as dinov2_small.')
    latents = plan.latents
    return FeatureEncoder(
        plan.image_shape,
        plan.feature_size,
        latents.class_sizes,
        latents.style_size,
        plan.style_rows,
        plan.sites,
        plan.seed,
        name="encoder",
    )


def _convolutional_decoder(plan: Blueprint) -> keras.Layer:
    return Decoder(plan.image_shape, plan.code_size, plan.network, plan.seed, name="decoder", dtype=plan.dtype)


def _component_decoder(plan: Blueprint) -> keras.Layer:
    if plan.feature_size is None:
        raise InputError('The decoder "components" needs a backbone, such as dinov2_small.')
    return ComponentDecoder(plan.image_shape, plan.code_size, plan.class_gain, plan.seed, name="decoder")


def _layered_decoder(plan: Blueprint) -> keras.Layer:
    classes = sum(plan.latents.class_sizes)
    return LayeredDecoder(
        plan.image_shape, plan.latents.style_size, classes, plan.sites, plan.seed, name="decoder", dtype=plan.dtype
    )


Registry = Mapping[str, Callable[[Blueprint], keras.Layer]]
ENCODERS: Registry = {"convolutional": _convolutional_encoder, "features": _feature_encoder}
DECODERS: Registry = {
    "convolutional": _convolutional_decoder,
    "components": _component_decoder,
    "layered": _layered_decoder,
}


class Restored(NamedTuple):
    """A `layer` of the user's own from a saved model, which has to load whatever the checks would say of it."""

    layer: keras.Layer


def encoder(given: Any, plan: Blueprint) -> tuple[keras.Layer, str | None]:
    """The encoder and its name. The user's own layer has no name, gives features, and gets a linear layer."""
    choice = _resolve("encoder", given, ENCODERS, plan)
    if isinstance(choice, str):
        return ENCODERS[choice](plan), choice
    return _convolutional_encoder(plan, choice), None


def decoder(given: Any, plan: Blueprint) -> tuple[keras.Layer, str | None]:
    """The decoder and its name. The user's own layer has none."""
    choice = _resolve("decoder", given, DECODERS, plan)
    if isinstance(choice, str):
        return DECODERS[choice](plan), choice
    codes = np.random.default_rng(0).normal(0, 10, (8, plan.code_size)).astype(np.float32)
    logits = np.asarray(one_tensor("decoder", choice(codes)), np.float32)
    if logits.shape[1:] != plan.image_shape:
        raise InputError(f"The decoder must return logits of shape {plan.image_shape}; it returned {logits.shape[1:]}.")
    if not isinstance(given, Restored):
        check_reaches_black_and_white(choice, codes)
    return choice, None


def _resolve(kind: str, given: Any, registry: Registry, plan: Blueprint) -> str | keras.Layer:
    """A built-in name or the user's own layer, from either, or from a function of the blueprint or its name."""
    if isinstance(given, Restored):
        return given.layer
    if plugins.is_name(given):
        given = plugins.load(given)
    if isinstance(given, str):
        check_choice(kind, given, registry)
        return given
    refuse_keras_2(kind, given)
    is_factory = callable(given) and not isinstance(given, keras.Layer)
    layer = given(plan) if is_factory else given
    refuse_keras_2(kind, layer)
    if not isinstance(layer, keras.Layer):
        raise InputError(f"The {kind} must be a name, a Keras layer, or a function that makes one; received {layer!r}.")
    return layer
