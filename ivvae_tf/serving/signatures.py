"""Exports a model as a SavedModel that needs only TensorFlow to load."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol

import keras
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from ivvae_tf.batches.observed import Observed
from ivvae_tf.batches.resizing import as_floats, preprocess
from ivvae_tf.core.errors import InputError
from ivvae_tf.core.latents import ONLY_VECTOR, Latents, head_key
from ivvae_tf.core.posterior import Posterior, replace_classes
from ivvae_tf.serving import assets
from ivvae_tf.serving.image_bytes import observe as observe_files

Outputs = dict[str, tf.Tensor]

# The channel counts that a PNG file can hold.
_FILE_CHANNELS = (1, 3, 4)
# `tf.saved_model.load` would warn of each custom gradient that is named but not saved. Keras asks for XLA around a
# grouped convolution, which needs it only for its gradient, and a server has no XLA. It stays a function of its own,
# because TensorFlow would fuse it with its bias into a kernel that has no groups.
_TRAINING_ATTRIBUTES = {"_gradient_op_type", "_XlaMustCompile"}


class Servable(Protocol):
    """What an export needs of `IVVAE`."""

    image_shape: tuple[int, ...]
    latents: Latents
    backbone: Any
    pixel_range: Any

    @property
    def served_weights(self) -> list[keras.Variable]: ...

    @property
    def sites(self) -> tuple[str, ...]: ...

    def site_code(self, images: Observed) -> list[tf.Tensor]: ...

    def posterior(self, images: Any) -> Posterior: ...

    def novelty_of(self, images: Observed, posterior: Posterior) -> tf.Tensor: ...

    def calibrated_probs(self, posterior: Posterior) -> list[tf.Tensor]: ...

    def draw(self, style: tf.Tensor, classes: Sequence[tf.Tensor]) -> tf.Tensor: ...


def export(model: Servable, path: str | Path) -> None:
    """Writes the signatures `serving_default`, `encode_bytes`, `generate`, `reconstruct` and `sample`.

    A server wants every input of a signature, so a model with sites has twins that also take the `site`.
    """
    latents, channels = model.latents, model.image_shape[2]
    images = {"images": tf.TensorSpec([None, None, None, channels], tf.uint8)}
    class_ids = {head_key("class_id", head): tf.TensorSpec([None], tf.int32) for head in latents.heads}
    styles = {_vector_key("style", v.name): tf.TensorSpec([None, v.size], tf.float32) for v in latents.vectors}

    def observe(images: tf.Tensor) -> Observed:
        # The server does not hold requests to the signature's shapes.
        received = tf.raw_ops.Shape(input=images)
        refusal = [f"This model takes {channels} channels, as [N, H, W, {channels}]; received", received]
        checked = _required(images, received[-1] == channels, refusal)
        return observed(model, checked)

    def encode(seen: Observed) -> Outputs:
        posterior = model.posterior(seen)
        answers = _describe(latents, posterior, model.calibrated_probs(posterior))
        for code in model.site_code(seen):
            answers |= {"site_probs": code, "site_name": tf.gather(tf.constant(model.sites), tf.argmax(code, 1))}
        return answers | {"novelty": model.novelty_of(seen, posterior)}

    def at_site(seen: Observed, site: tf.Tensor | None) -> Observed:
        return seen if site is None else dataclasses.replace(seen, sites=_site_ids(site, model.sites, seen))

    def encode_images(images: tf.Tensor, site: tf.Tensor | None = None) -> Outputs:
        return encode(at_site(observe(images), site))

    def encode_bytes(image_bytes: tf.Tensor, site: tf.Tensor | None = None) -> Outputs:
        return encode(at_site(observe_files(image_bytes, model.image_shape, model.pixel_range, model.backbone), site))

    def asked_ids(inputs: Outputs, lowest: int) -> list[tf.Tensor]:
        keys_and_heads = zip(class_ids, latents.heads, strict=True)
        return [_checked(inputs[key], key, lowest, head.size) for key, head in keys_and_heads]

    def draw(style: tf.Tensor, ids: Sequence[tf.Tensor]) -> Outputs:
        return _pictures(model.draw(style, list(map(tf.one_hot, ids, latents.class_sizes))))

    def generate(**inputs: tf.Tensor) -> Outputs:
        return draw(tf.concat([_finite(inputs[key], key) for key in styles], -1), asked_ids(inputs, 0))

    def sample(seed: tf.Tensor, **inputs: tf.Tensor) -> Outputs:
        style, random_ids = _draw_from_prior(latents, seed)
        ids = [tf.where(asked >= 0, asked, own) for asked, own in zip(asked_ids(inputs, -1), random_ids, strict=True)]
        parts = (style[:, part] for part in latents.style_slices)
        return draw(style, ids) | dict(zip(class_ids, ids, strict=True)) | dict(zip(styles, parts, strict=True))

    def reconstruct(images: tf.Tensor, site: tf.Tensor | None = None, **inputs: tf.Tensor) -> Outputs:
        posterior = model.posterior(seen := observe(images))
        own = posterior.likeliest_classes
        asked = [*replace_classes(own, asked_ids(inputs, -1)), *model.site_code(at_site(seen, site))]
        return _pictures(model.draw(posterior.style(own).loc, asked))

    files, site = ({name: tf.TensorSpec([None], tf.string)} for name in ("image_bytes", "site"))
    signatures = {
        "serving_default": trace(encode_images, images),
        "generate": trace(generate, class_ids | styles),
        "reconstruct": trace(reconstruct, images | class_ids),
        "sample": trace(sample, class_ids | {"seed": tf.TensorSpec([None], tf.int32)}),
    }
    if channels in (1, 3):
        signatures["encode_bytes"] = trace(encode_bytes, files)
    if model.sites:
        signatures["encode_at_site"] = trace(encode_images, images | site)
        signatures["encode_bytes_at_site"] = trace(encode_bytes, files | site)
        signatures["reconstruct_as_site"] = trace(reconstruct, images | class_ids | site)
    save(model, path, signatures)
    assets.write(Path(path), signatures, latents, model.image_shape)


def observed(model: Servable, images: tf.Tensor) -> Observed:
    """What `Autoencoder.observe` gives for images [N, H, W, C], in operations that LiteRT has too."""
    images = as_floats(images)
    return Observed(preprocess(images, model.image_shape, portable=True), model.backbone and model.backbone(images))


def save(model: Servable, path: str | Path, signatures: dict[str, Any], *, inlined: bool = False) -> None:
    """With `inlined`, no part stays a function of its own, as the LiteRT converter needs."""
    functions = [own for signature in signatures.values() for own in signature.graph.as_graph_def().library.function]
    nodes = [node for signature in signatures.values() for node in signature.graph.get_operations()]
    operations = {node.type for node in nodes} | {node.op for function in functions for node in function.node_def}
    if unserved := sorted(name for name in operations if name.startswith("Xla") or "PyFunc" in name):
        raise InputError(
            f"The model cannot be exported: a server has neither Python nor XLA, which its {', '.join(unserved)} "
            "needs. Write the backbone, the encoder and the decoder in plain operations."
        )
    # Only the weights go in: neither the optimizer's state nor any XLA-compiled training function.
    root = tf.Module()
    root.weights = [weight.value for weight in model.served_weights]
    tf.saved_model.save(root, str(path), signatures, tf.saved_model.SaveOptions(experimental_custom_gradients=False))
    file = Path(path, "saved_model.pb")
    saved = saved_model_pb2.SavedModel.FromString(file.read_bytes())
    dropped = _TRAINING_ATTRIBUTES | ({"_noinline"} if inlined else set())
    for function in saved.meta_graphs[0].graph_def.library.function:
        for attributes in (function.attr, *(node.attr for node in function.node_def)):
            for name in dropped & set(attributes):
                del attributes[name]
    file.write_bytes(saved.SerializeToString(deterministic=True))


def trace(function: Callable[..., Any], inputs: dict[str, tf.TensorSpec]) -> Any:
    named = {name: tf.TensorSpec.from_spec(spec, name) for name, spec in inputs.items()}
    # Through a lambda, so that an argument left at its default is no part of the signature.
    return tf.function(lambda **given: function(**given), autograph=False).get_concrete_function(**named)


def _vector_key(name: str, vector: str) -> str:
    return name if vector == ONLY_VECTOR else f"{name}_{vector}"


def _describe(latents: Latents, posterior: Posterior, class_probs: Sequence[tf.Tensor]) -> Outputs:
    outputs = {}
    for head, probs in zip(latents.heads, class_probs, strict=True):
        class_id = tf.argmax(probs, -1, tf.int32)
        outputs[head_key("class_id", head)] = class_id
        outputs[head_key("class_name", head)] = tf.gather(tf.constant(head.class_names), class_id)
        outputs[head_key("class_probs", head)] = probs
    style = posterior.style(posterior.likeliest_classes)
    for vector, part in zip(latents.vectors, latents.style_slices, strict=True):
        outputs[_vector_key("style_mean", vector.name)] = style.loc[:, part]
        outputs[_vector_key("style_stddev", vector.name)] = style.scale[:, part]
    return outputs


def _draw_from_prior(latents: Latents, seeds: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
    """Styles [N, J] and each head's ids [N]. A row depends on its own seed alone, so the server may batch requests."""

    def draw(seed: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
        ids = [
            tf.random.stateless_categorical(tf.math.log([head.prior]), 1, [seed, index], tf.int32)[0, 0]
            for index, head in enumerate(latents.heads, 1)
        ]
        return tf.random.stateless_normal([latents.style_size], [seed, 0]), ids

    specs = tf.TensorSpec([latents.style_size]), [tf.TensorSpec([], tf.int32) for _ in latents.heads]
    return tf.map_fn(draw, seeds, fn_output_signature=specs)


def _checked(ids: tf.Tensor, name: str, lowest: int, size: int) -> tf.Tensor:
    invalid = tf.boolean_mask(ids, (ids < lowest) | (ids >= size))
    return _required(ids, tf.size(invalid) == 0, [f"{name} must be {lowest} to {size - 1}; received", invalid])


def _site_ids(names: tf.Tensor, known: Sequence[str], seen: Observed) -> tf.Tensor:
    """Int32 [N], with -1 for an empty name."""
    names = _required(names, tf.size(names) == tf.shape(seen.pixels)[0], ["site needs one name for each image."])
    matches = names[:, None] == tf.constant(["", *known])
    strange = tf.boolean_mask(names, ~tf.reduce_any(matches, 1))
    refusal = [f"site must be empty or one of {', '.join(known)}; received", strange]
    return _required(tf.argmax(tf.cast(matches, tf.int32), 1, tf.int32) - 1, tf.size(strange) == 0, refusal)


def _finite(style: tf.Tensor, name: str) -> tf.Tensor:
    rows = tf.where(~tf.reduce_all(tf.math.is_finite(style), 1))[:, 0]
    return _required(style, tf.size(rows) == 0, [f"{name} has a NaN or an infinity in the rows", rows])


def _required(tensor: tf.Tensor, condition: tf.Tensor, refusal: list[Any]) -> tf.Tensor:
    with tf.control_dependencies([tf.debugging.Assert(condition, refusal, summarize=8)]):
        return tf.identity(tensor)


def _pictures(images: tf.Tensor) -> Outputs:
    if images.shape[-1] not in _FILE_CHANNELS:
        return {"images": images}
    return {"images": images, "png_bytes": tf.io.encode_png(tf.cast(tf.round(255 * images), tf.uint8))}
