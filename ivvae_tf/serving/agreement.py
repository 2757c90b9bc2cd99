"""Checks that a converted file gives the model's answers."""

from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from ivvae_tf.core.errors import InputError
from ivvae_tf.core.latents import head_key
from ivvae_tf.serving import warmup
from ivvae_tf.serving.servable import Servable
from ivvae_tf.serving.signatures import Signature

Arrays = dict[str, np.ndarray]

# Errors are absolute for small numbers such as probabilities, and relative for large ones.
_FLOAT32_TOLERANCE = 0.005
_INT8_TOLERANCE = 0.15
_FLAGS_AT_A_THRESHOLD = 1
_BLOCKS_A_SIDE = 5


def sample_images(shape: Sequence[int], seed: int = 0) -> np.ndarray:
    """Uint8 [N, H, W, C] of noisy coloured blocks. Noise alone would shrink to the same grey in every image."""
    count, height, width, channels = shape
    generator = np.random.default_rng(seed)
    blocks = generator.integers(192, size=(count, _BLOCKS_A_SIDE, _BLOCKS_A_SIDE, channels), dtype=np.uint8)
    rows = np.arange(height) * _BLOCKS_A_SIDE // height
    columns = np.arange(width) * _BLOCKS_A_SIDE // width
    return blocks[:, rows][:, :, columns] + generator.integers(64, size=shape, dtype=np.uint8)


def run_signature(signature: Signature, *inputs: np.ndarray) -> Arrays:
    """The model's own answers to inputs in the signature's order. A GPU would round its products to fewer bits."""
    request = {key: tf.constant(values) for key, values in zip(signature.inputs, inputs, strict=True)}
    with tf.device("CPU"):
        outputs = signature.function(**request)
    return {name: tensor.numpy() for name, tensor in outputs.items()}


def concatenate(batches: Sequence[Arrays]) -> Arrays:
    return {key: np.concatenate([batch[key] for batch in batches]) for key in batches[0]}


def check_numbers(found: Arrays, expected: Mapping[str, np.ndarray], int8: bool) -> None:
    """Compares each float output [N, ...]. Rounding to int8 may move a few images far, so there the median counts."""
    warmup.check_outputs("serving_default", found)
    for key, values in found.items():
        if values.dtype.kind != "f" or not len(values):
            continue
        if values.shape != expected[key].shape:
            raise _disagreement(key, f"has the shape {values.shape} instead of {expected[key].shape}", int8)
        errors = np.abs(values - expected[key]) / np.maximum(np.abs(expected[key]), 1)
        image_errors = errors.reshape(len(errors), -1).max(1)
        error = np.median(image_errors) if int8 else image_errors.max()
        tolerance = _INT8_TOLERANCE if int8 else _FLOAT32_TOLERANCE
        if not error <= tolerance:
            raise _disagreement(key, f"is off by {error:.2g}, where {tolerance} is allowed", int8)


def check_answers(model: Servable, found: Arrays, expected: Arrays, int8: bool) -> None:
    """Compares the numeric outputs of `serving_default`.

    Rounding can tip a tie between classes, or a flag that is at its threshold. So the probabilities are compared with
    the model's, and a class or a flag with what the file's own numbers imply.
    """
    probs_keys = [head_key("class_probs", head) for head in model.latents.heads]
    check_numbers({key: found[key] for key in probs_keys}, expected, int8)

    has_same_classes = np.ones(len(found["novelty"]), bool)
    for head in model.latents.heads:
        key = head_key("class_id", head)
        if not np.array_equal(found[key], found[head_key("class_probs", head)].argmax(1)):
            raise _disagreement(key, "is not the likeliest class", int8)
        has_same_classes &= found[key] == expected[key]

    scores = [np.log(np.maximum(found[key], np.finfo(np.float32).tiny)) for key in probs_keys]
    if np.sum(found["needs_review"] != model.decision.needs_review(scores, found["novelty"])) > _FLAGS_AT_A_THRESHOLD:
        raise _disagreement("needs_review", "does not follow from its probabilities and its novelty", int8)

    # The style and the novelty may depend on the class.
    check_numbers(_select_rows(found, has_same_classes), _select_rows(expected, has_same_classes), int8)


def _select_rows(outputs: Arrays, is_selected: np.ndarray) -> Arrays:
    return {key: values[is_selected] for key, values in outputs.items()}


def _disagreement(key: str, fault: str, int8: bool) -> InputError:
    remedy = "Export it without int8." if int8 else "Export a SavedModel, which needs no conversion."
    return InputError(
        f"The model was not exported, because the converted file answers differently: its {key} {fault}. {remedy}"
    )
