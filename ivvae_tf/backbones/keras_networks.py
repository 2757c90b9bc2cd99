"""Any Keras model of images as a backbone's network: KerasHub's, one of `keras.applications`, or the user's own."""

import json
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from ivvae_tf.backbones.tokens import LAST_LAYER, Tokens
from ivvae_tf.core.errors import InputError

_USUAL_SIDE = 224


# Stored models know it by this name.
@keras.saving.register_keras_serializable("ivvae_tf", "KerasHubNetwork")
class KerasNetwork(keras.layers.Layer):
    """A network for `Backbone`, whose only layer is the output of `model`: [B, F], [B, h, w, F] or tokens [B, T, F].

    `leading` tokens come before the patches, and the first of them is the class token. With `bgr`, the model takes
    blue first.
    """

    depth = 1
    can_change_size = False
    trunk_layer = LAST_LAYER
    # Rounding ruins some networks, and LiteRT lacks the operations of others.
    suits_int8 = False

    def __init__(self, model: keras.Model, leading: int = 1, bgr: bool = False, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32", "trainable": True})
        self.model, self.leading, self.bgr = model, leading, bgr
        self.built = True

    @keras.layers.Layer.trainable.setter
    def trainable(self, value: bool) -> None:
        # A loaded model may call itself frozen while its layers are not, and TensorFlow skips an unchanged setting.
        self.model.trainable = not value
        keras.layers.Layer.trainable.fset(self, value)

    @classmethod
    def from_folder(cls, folder: Path, config: dict[str, Any], bgr: bool) -> "KerasNetwork":
        import keras_hub  # It takes seconds, and the default backbone does without it.

        # DINOv2's checkpoints ask for 518 pixels, at eight times the cost.
        size = {"image_shape": (_USUAL_SIDE, _USUAL_SIDE, 3)} if "dinov2" in config.get("model_type", "") else {}
        return cls._of(keras_hub.models.Backbone.from_preset(str(folder.resolve()), dtype="float32", **size), bgr)

    @classmethod
    def from_model(cls, model: keras.Model, bgr: bool) -> "KerasNetwork":
        """On a float32 copy, so that the user's model is not frozen and may change without changing the features."""
        if not model.built:
            raise InputError(f"The backbone {model.name} has no weights yet. Build it, and train or load them.")
        copy = _copied(model)
        if not getattr(copy, "inputs", None):
            images = keras.Input((_USUAL_SIDE, _USUAL_SIDE, 3))
            copy = keras.Model(images, copy(images))
        copy.set_weights(model.get_weights())
        last = copy.layers[-1]
        # A classifier's probabilities say far less than what they are computed from.
        if isinstance(last, keras.layers.Softmax) or getattr(last, "activation", None) is keras.activations.softmax:
            copy = keras.Model(copy.inputs[0], last.input)
        return cls._of(copy, bgr)

    @classmethod
    def _of(cls, model: keras.Model, bgr: bool) -> "KerasNetwork":
        takes, gives = ([tuple(tensor.shape) for tensor in tensors] for tensors in (model.inputs, model.outputs))
        if len(takes) != 1 or takes[0][3:] not in ((1,), (3,)) or len(gives) != 1 or len(gives[0]) not in (2, 3, 4):
            raise InputError(
                "A backbone must take one batch of images [B, H, W, 1 or 3] and give one of features [B, ..., F]; "
                f"{model.name} takes {takes} and gives {gives}."
            )
        if hasattr(model, "num_register_tokens"):
            return cls(model, 1 + model.num_register_tokens, bgr)
        # The patches make a square. Swin has no other token, ViT has one, and DeiT two.
        count = (gives[0][1] or 0) if len(gives[0]) == 3 else 0
        return cls(model, count - math.isqrt(count) ** 2, bgr)

    @property
    def size(self) -> tuple[int, int]:
        _, height, width, _ = self.model.inputs[0].shape
        return height or _USUAL_SIDE, width or _USUAL_SIDE

    @property
    def has_class_token(self) -> bool:
        return len(self.model.outputs[0].shape) == 3 and self.leading > 0

    @property
    def architecture(self) -> str:
        """The config, without the names and ids that Keras numbers anew in each process."""
        config = re.sub(r', "shared_object_id": \d+', "", json.dumps(self.get_config()))
        numbers = {name: str(n) for n, name in enumerate(dict.fromkeys(re.findall(r'"name": ("[^"]*")', config)))}
        return re.sub(r'"[^"]*"', lambda text: numbers.get(text[0], text[0]), config)

    @property
    def trunk_shape(self) -> tuple[int, ...]:
        images = keras.KerasTensor((1, *self.size, self.model.inputs[0].shape[3]))
        given = keras.tree.pack_sequence_as(getattr(self.model, "_inputs_struct", images), [images])
        (outputs,) = keras.tree.flatten(self.model.compute_output_spec(given))
        return tuple(size or 1 + self.leading for size in outputs.shape[1:])

    @property
    def tail_weights(self) -> list[keras.Variable]:
        return []

    def copy(self, side: int | None = None) -> "KerasNetwork":
        model = _copied(self.model)
        model.set_weights(self.model.get_weights())
        return KerasNetwork(model, self.leading, self.bgr)

    def in_own_basis(self, hidden: tf.Tensor) -> tf.Tensor:
        return hidden

    def for_int8(self) -> "KerasNetwork":
        return self

    def trunk(self, images: tf.Tensor, portable: bool = True) -> tf.Tensor:
        """The whole model's output for standardised images [B, *size, 3].

        Batch normalisation keeps its statistics even in training, as Keras's guide to fine-tuning advises.
        """
        if self.model.inputs[0].shape[3] == 1:
            images = tf.image.rgb_to_grayscale(images)
        images = tf.reverse(images, [3]) if self.bgr else images
        given = keras.tree.pack_sequence_as(getattr(self.model, "_inputs_struct", images), [images])
        (outputs,) = keras.tree.flatten(self.model(given, training=False))
        return tf.cast(outputs, tf.float32)

    def tail(self, hidden: tf.Tensor, layers: Sequence[int], portable: bool = True) -> dict[int, Tokens]:
        return dict.fromkeys(layers, self._split(hidden))

    def blank_tokens(self) -> Tokens:
        """Zeros in the shapes of one image's tokens."""
        return self._split(tf.zeros([1, *self.trunk_shape]))

    def get_config(self) -> dict[str, Any]:
        own = {"model": keras.saving.serialize_keras_object(self.model), "leading": self.leading, "bgr": self.bgr}
        return super().get_config() | own

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "KerasNetwork":
        if "keras_hub" in repr(config["model"]):
            import keras_hub  # noqa: F401  (It registers the model's classes.)
        return cls(**{**config, "model": keras.saving.deserialize_keras_object(config["model"])})

    def _split(self, outputs: tf.Tensor) -> Tokens:
        if self.has_class_token:
            return Tokens(outputs[:, 0], outputs[:, self.leading :])
        return Tokens(None, tf.reshape(outputs, [-1, math.prod(outputs.shape[1:-1]), outputs.shape[-1]]))


def _copied(layer: keras.layers.Layer) -> keras.layers.Layer:
    if type(layer).__name__ in ("Functional", "Sequential"):
        return keras.models.clone_model(layer, clone_function=_copied)
    if isinstance(layer, keras.layers.Lambda):
        # Its config would hold the function as bytecode, which Keras refuses to read.
        return keras.layers.Lambda(layer.function, layer._output_shape, arguments=layer.arguments, dtype="float32")
    config = layer.get_config()
    return type(layer).from_config(config | {"dtype": "float32"} if "dtype" in config else config)
