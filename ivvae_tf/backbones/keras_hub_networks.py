"""Any image network that KerasHub can load, pooled."""

from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

_USUAL_SIDE = 224


@keras.saving.register_keras_serializable("ivvae_tf")
class KerasHubNetwork(keras.layers.Layer):
    """Standardised images [B, side, side, 3] to [B, parts, width].

    A transformer's parts are its first token and the mean of the others; a convolutional network's is its mean.
    """

    def __init__(self, model: keras.Model, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.model = model
        self.side = model.inputs[0].shape[1] or _USUAL_SIDE
        # A loaded model calls itself frozen while its layers are not, and TensorFlow skips an unchanged setting.
        model.trainable = True
        model.trainable = self.trainable = False
        self.built = True

    @classmethod
    def from_folder(cls, folder: Path, config: dict[str, Any]) -> "KerasHubNetwork":
        import keras_hub  # It takes seconds, and the default backbone does without it.

        # DINOv2's checkpoints ask for 518 pixels, at eight times the cost.
        size = {"image_shape": (_USUAL_SIDE, _USUAL_SIDE, 3)} if "dinov2" in config.get("model_type", "") else {}
        model = keras_hub.models.Backbone.from_preset(str(folder.resolve()), dtype="float32", **size)
        if len(model.inputs) != 1 or len(model.inputs[0].shape) != 4:
            raise ValueError(f"a {type(model).__name__} does not take images alone")
        return cls(model)

    def call(self, images: tf.Tensor, portable: bool = True) -> tf.Tensor:
        outputs = self.model(keras.tree.pack_sequence_as(self.model.input, [images]), training=False)
        if len(outputs.shape) == 4:
            return tf.reduce_mean(outputs, [1, 2])[:, None]
        return tf.stack([outputs[:, 0], tf.reduce_mean(outputs[:, 1:], 1)], 1)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "model": keras.saving.serialize_keras_object(self.model)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "KerasHubNetwork":
        import keras_hub  # noqa: F401  (It registers the model's classes.)

        return cls(**{**config, "model": keras.saving.deserialize_keras_object(config["model"])})
