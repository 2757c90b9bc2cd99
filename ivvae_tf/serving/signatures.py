"""The serving signatures: the inputs that each takes, and the outputs that it computes."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import tensorflow as tf

from ivvae_tf.batches.image_batch import ImageBatch
from ivvae_tf.core.errors import InputError
from ivvae_tf.core.latents import ONLY_VECTOR, ClassHead, Latents, StyleVector, head_key
from ivvae_tf.core.posterior import Posterior, replace_classes
from ivvae_tf.serving import image_bytes, site_names, validation
from ivvae_tf.serving.servable import Servable, observe_pixels
from ivvae_tf.serving.validation import Answer, Tensors, fault_where

Specs = dict[str, tf.TensorSpec]

_PNG_CHANNELS = (1, 3, 4)
# Styles are about standard normal. Far beyond this the decoder overflows, and clipping can hide that.
_MAX_STYLE = 1_000_000


class Signature(NamedTuple):
    """A traced function, and its inputs by the keys that clients send. The function's own names are in lower case."""

    inputs: Specs
    function: tf.types.experimental.ConcreteFunction


def trace(function: Callable[[Tensors], Tensors | tf.Tensor], inputs: Specs) -> Signature:
    """Traces a function that takes the inputs as one dict."""
    if len({key.lower() for key in inputs}) < len(inputs):
        raise InputError(
            f"The model cannot be exported: TensorFlow ignores letter case in the inputs {', '.join(inputs)}. "
            "Give the class heads and the style vectors names that differ in more than case."
        )
    named = {key: tf.TensorSpec.from_spec(spec, key) for key, spec in inputs.items()}
    traced = tf.function(lambda **request: function(request), autograph=False)
    return Signature(inputs, traced.get_concrete_function(**named))


def build_signatures(model: Servable) -> dict[str, Signature]:
    """A server wants every input of a signature, so a model with sites has twins that also take the `site`."""
    latents = model.latents
    images = {"images": tf.TensorSpec([None, None, None, model.image_shape[2]], tf.uint8)}
    files = {"image_bytes": tf.TensorSpec([None], tf.string)}
    site = {"site": tf.TensorSpec([None], tf.string)}
    seed = {"seed": tf.TensorSpec([None], tf.int32)}
    class_ids = {head_key("class_id", head): tf.TensorSpec([None], tf.int32) for head in latents.heads}
    styles = {_vector_key("style", vector): tf.TensorSpec([None, vector.size]) for vector in latents.vectors}

    def signature(handler: Callable[[Servable, Tensors], Answer], inputs: Specs) -> Signature:
        return trace(functools.partial(validation.respond, functools.partial(handler, model), inputs), inputs)

    signatures = {"serving_default": signature(_encode, images)}
    if model.sites:
        signatures["encode_at_site"] = signature(_encode, images | site)
    if not model.classifier_only:
        signatures["generate"] = signature(_generate, class_ids | styles)
        signatures["reconstruct"] = signature(_reconstruct, images | class_ids)
        signatures["sample"] = signature(_sample, class_ids | seed)
        if model.sites:
            signatures["reconstruct_as_site"] = signature(_reconstruct, images | class_ids | site)
    if image_bytes.can_read_files(model.image_shape, model.pixel_range):
        signatures["encode_bytes"] = signature(_encode, files)
        if model.sites:
            signatures["encode_bytes_at_site"] = signature(_encode, files | site)
    return signatures


def _encode(model: Servable, request: Tensors) -> Answer:
    faults = []
    if "image_bytes" in request:
        files = request["image_bytes"]
        observed, file_faults = image_bytes.read_files(files, model.image_shape, model.pixel_range, model.extractor)
        faults.append(file_faults)
    else:
        observed = observe_pixels(model, request["images"])
    if "site" in request:
        observed, site_faults = _at_site(model, observed, request["site"])
        faults.append(site_faults)

    posterior = model.posterior(observed)
    outputs = _class_outputs(model, posterior) | _style_outputs(model.latents, posterior)
    outputs["novelty"] = model.novelty_of(observed, posterior)
    outputs["needs_review"] = model.review_flags(posterior, outputs["novelty"])
    if model.sites:
        (site_probs,) = model.site_code(observed)
        outputs["site_probs"] = site_probs
        outputs["site_name"] = tf.gather(tf.constant(model.sites), tf.argmax(site_probs, 1))
    return Answer(outputs, faults)


def _generate(model: Servable, request: Tensors) -> Answer:
    class_ids, faults = _requested_class_ids(model.latents, request, lowest=0)
    styles = []
    for vector in model.latents.vectors:
        key = _vector_key("style", vector)
        styles.append(request[key])
        faults.append(_style_faults(key, request[key]))
    return Answer(_draw(model, tf.concat(styles, -1), class_ids), faults)


def _sample(model: Servable, request: Tensors) -> Answer:
    latents = model.latents
    requested_ids, faults = _requested_class_ids(latents, request, lowest=-1)
    style, random_ids = _sample_prior(latents, request["seed"])
    class_ids = []
    for requested, random in zip(requested_ids, random_ids, strict=True):
        class_ids.append(tf.where(requested >= 0, requested, random))

    outputs = _draw(model, style, class_ids)
    for head, ids in zip(latents.heads, class_ids, strict=True):
        outputs[head_key("class_id", head)] = ids
    for vector, columns in zip(latents.vectors, latents.style_slices, strict=True):
        outputs[_vector_key("style", vector)] = style[:, columns]
    return Answer(outputs, faults)


def _reconstruct(model: Servable, request: Tensors) -> Answer:
    requested_ids, faults = _requested_class_ids(model.latents, request, lowest=-1)
    observed = observe_pixels(model, request["images"])
    posterior = model.posterior(observed)
    predicted = posterior.likeliest_classes
    style = posterior.style(predicted).loc
    # The requested site is the one to draw. The image's own site was inferred above.
    if "site" in request:
        observed, site_faults = _at_site(model, observed, request["site"])
        faults.append(site_faults)
    classes = replace_classes(predicted, requested_ids)
    images = model.draw(style, [*classes, *model.site_code(observed)])
    return Answer(_image_outputs(images), faults)


def _at_site(model: Servable, observed: ImageBatch, names: tf.Tensor) -> tuple[ImageBatch, tf.Tensor]:
    site_ids, faults = site_names.look_up(names, model.sites)
    return dataclasses.replace(observed, sites=site_ids), faults


def _requested_class_ids(latents: Latents, request: Tensors, lowest: int) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
    """Each head's ids [N], and each head's faults [N]."""
    class_ids = []
    faults = []
    for head in latents.heads:
        key = head_key("class_id", head)
        ids = request[key]
        message = tf.strings.join([f"{key} must be {lowest} to {head.size - 1}; received ", tf.as_string(ids), "."])
        class_ids.append(ids)
        faults.append(fault_where((ids < lowest) | (ids >= head.size), message))
    return class_ids, faults


def _style_faults(key: str, style: tf.Tensor) -> tf.Tensor:
    # The comparison is false for NaN too.
    is_in_range = tf.reduce_all(tf.abs(style) <= _MAX_STYLE, 1)
    message = f"{key} has a NaN or a value of over {_MAX_STYLE:,} in size. A usual style lies between -3 and 3."
    return fault_where(~is_in_range, message)


def _sample_prior(latents: Latents, seeds: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
    """Styles [N, J] and each head's ids [N]. A row depends on its own seed alone, so the server may batch requests."""

    def sample_class(head: ClassHead, seed: list[tf.Tensor | int]) -> tf.Tensor:
        return tf.random.stateless_categorical(tf.math.log([head.prior]), 1, seed, tf.int32)[0, 0]

    def sample_row(seed: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
        style = tf.random.stateless_normal([latents.style_size], [seed, 0])
        class_ids = [sample_class(head, [seed, number]) for number, head in enumerate(latents.heads, 1)]
        return style, class_ids

    style_spec = tf.TensorSpec([latents.style_size])
    id_specs = [tf.TensorSpec([], tf.int32) for _ in latents.heads]
    return tf.map_fn(sample_row, seeds, fn_output_signature=(style_spec, id_specs))


def _draw(model: Servable, style: tf.Tensor, class_ids: Sequence[tf.Tensor]) -> Tensors:
    one_hots = [tf.one_hot(ids, size) for ids, size in zip(class_ids, model.latents.class_sizes, strict=True)]
    return _image_outputs(model.draw(style, one_hots))


def _class_outputs(model: Servable, posterior: Posterior) -> Tensors:
    outputs = {}
    for head, probs in zip(model.latents.heads, model.calibrated_probs(posterior), strict=True):
        class_id = tf.argmax(probs, -1, tf.int32)
        outputs[head_key("class_id", head)] = class_id
        outputs[head_key("class_name", head)] = tf.gather(tf.constant(head.class_names), class_id)
        outputs[head_key("class_probs", head)] = probs
    return outputs


def _style_outputs(latents: Latents, posterior: Posterior) -> Tensors:
    outputs = {}
    style = posterior.style(posterior.likeliest_classes)
    for vector, columns in zip(latents.vectors, latents.style_slices, strict=True):
        outputs[_vector_key("style_mean", vector)] = style.loc[:, columns]
        outputs[_vector_key("style_stddev", vector)] = style.scale[:, columns]
    return outputs


def _image_outputs(images: tf.Tensor) -> Tensors:
    outputs = {"images": images}
    if images.shape[-1] in _PNG_CHANNELS:
        outputs["png_bytes"] = tf.io.encode_png(tf.cast(tf.round(255 * images), tf.uint8))
    return outputs


def _vector_key(name: str, vector: StyleVector) -> str:
    return name if vector.name == ONLY_VECTOR else f"{name}_{vector.name}"
