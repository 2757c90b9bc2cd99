"""Exports a model as a SavedModel that needs only TensorFlow to load."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol

import keras
import tensorflow as tf

from ivvae_tf.images import preprocess
from ivvae_tf.latents import ONLY_VECTOR, Latents, head_key
from ivvae_tf.posterior import Posterior

Outputs = dict[str, tf.Tensor]


class Servable(Protocol):
    """What an export needs of `IVVAE`."""

    image_shape: tuple[int, ...]
    latents: Latents
    weights: list[keras.Variable]

    def posterior(self, images: tf.Tensor) -> Posterior: ...

    def decode(self, style: tf.Tensor, classes: Sequence[tf.Tensor]) -> tf.Tensor: ...


def export(model: Servable, path: str | Path) -> None:
    """Writes the signatures `serving_default`, `encode_bytes`, `generate` and `reconstruct`."""
    latents, channels = model.latents, model.image_shape[2]
    images = {"images": tf.TensorSpec([None, None, None, channels], tf.uint8)}
    class_ids = {head_key("class_id", head): tf.TensorSpec([None], tf.int32) for head in latents.heads}
    styles = {_vector_key("style", v.name): tf.TensorSpec([None, v.size], tf.float32) for v in latents.vectors}

    def encode(images: tf.Tensor) -> Outputs:
        return _describe(latents, model.posterior(images))

    def encode_bytes(image_bytes: tf.Tensor) -> Outputs:
        def read(file: tf.Tensor) -> tf.Tensor:
            image = tf.io.decode_image(file, 3 if channels == 1 else channels, expand_animations=False)
            return preprocess(image[None], model.image_shape)[0]

        return encode(tf.map_fn(read, image_bytes, fn_output_signature=tf.TensorSpec(model.image_shape)))

    def generate(**inputs: tf.Tensor) -> Outputs:
        classes = [
            tf.one_hot(_checked(inputs[key], key, 0, head.size), head.size)
            for key, head in zip(class_ids, latents.heads, strict=True)
        ]
        return _pictures(model.decode(tf.concat([inputs[key] for key in styles], -1), classes))

    def reconstruct(images: tf.Tensor, **inputs: tf.Tensor) -> Outputs:
        posterior = model.posterior(images)
        own = posterior.likeliest_classes
        asked = [_checked(inputs[key], key, -1, head.size) for key, head in zip(class_ids, latents.heads, strict=True)]
        return _pictures(model.decode(posterior.style(own).loc, replace_classes(own, asked)))

    signatures = {
        "serving_default": _trace(encode, images),
        "generate": _trace(generate, class_ids | styles),
        "reconstruct": _trace(reconstruct, images | class_ids),
    }
    if channels in _FILE_CHANNELS:
        signatures["encode_bytes"] = _trace(encode_bytes, {"image_bytes": tf.TensorSpec([None], tf.string)})
    # Only the weights go in: neither the optimizer's state nor any XLA-compiled training function.
    root = tf.Module()
    root.weights = [weight.value for weight in model.weights]
    tf.saved_model.save(root, str(path), signatures, tf.saved_model.SaveOptions(experimental_custom_gradients=False))


def replace_classes(own: Sequence[tf.Tensor], ids: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """For each head, the one-hot vectors of `ids` [N], or `own` [N, C] where the id is -1."""
    return [
        tf.where(asked[:, None] >= 0, tf.one_hot(asked, kept.shape[-1]), kept)
        for kept, asked in zip(own, ids, strict=True)
    ]


# The channel counts that PNG and JPEG files decode to.
_FILE_CHANNELS = (1, 3, 4)


def _trace(function: Callable[..., Outputs], inputs: dict[str, tf.TensorSpec]) -> Any:
    named = {name: tf.TensorSpec.from_spec(spec, name) for name, spec in inputs.items()}
    return tf.function(function, autograph=False).get_concrete_function(**named)


def _vector_key(name: str, vector: str) -> str:
    return name if vector == ONLY_VECTOR else f"{name}_{vector}"


def _describe(latents: Latents, posterior: Posterior) -> Outputs:
    outputs = {}
    for head, probs in zip(latents.heads, posterior.class_probs, strict=True):
        class_id = tf.argmax(probs, -1, tf.int32)
        outputs[head_key("class_id", head)] = class_id
        outputs[head_key("class_name", head)] = tf.gather(tf.constant(head.class_names), class_id)
        outputs[head_key("class_probs", head)] = probs
    style = posterior.style(posterior.likeliest_classes)
    for vector, part in zip(latents.vectors, latents.style_slices, strict=True):
        outputs[_vector_key("style_mean", vector.name)] = style.loc[:, part]
        outputs[_vector_key("style_stddev", vector.name)] = style.scale[:, part]
    return outputs


def _checked(ids: tf.Tensor, name: str, lowest: int, size: int) -> tf.Tensor:
    invalid = tf.boolean_mask(ids, (ids < lowest) | (ids >= size))
    message = f"{name} must be {lowest} to {size - 1}; received"
    with tf.control_dependencies([tf.debugging.Assert(tf.size(invalid) == 0, [message, invalid])]):
        return tf.identity(ids)


def _pictures(logits: tf.Tensor) -> Outputs:
    images = tf.sigmoid(logits)
    if images.shape[-1] not in _FILE_CHANNELS:
        return {"images": images}
    return {"images": images, "png_bytes": tf.io.encode_png(tf.cast(tf.round(255 * images), tf.uint8))}
