"""Chooses the number format of the networks."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ivvae_tf.core.errors import InputError, check_choice
from ivvae_tf.core.lazy import keras, tf

# Those of a run. Float16 needs Keras's loss scaling, which only `fit` has.
PRECISIONS = ("auto", "float32", "bfloat16")
_POLICIES = {"float32": "float32", "bfloat16": "mixed_bfloat16", "float16": "mixed_float16"}
_CPU_FLAGS = Path("/proc/cpuinfo")


def policy(precision: str) -> str:
    """The name of the Keras dtype policy. "auto" takes bfloat16 only where the processor has instructions for it."""
    check_choice("precision", precision, ("auto", *_POLICIES))
    return _POLICIES.get(precision) or _POLICIES["bfloat16" if _has_bfloat16() else "float32"]


def chosen(precision: str | None, dtype: Any) -> str:
    """The `precision`, or else that of Keras's `dtype`, or else that of its global policy."""
    name = keras.dtype_policies.get(dtype).name
    if precision is not None:
        if dtype is not None and policy(precision) != name:
            raise InputError(f"precision={precision!r} and dtype={name!r} disagree. Give one of them.")
        return precision
    if name not in _POLICIES.values():
        raise InputError(
            f"The {'global dtype policy' if dtype is None else 'dtype'} {name!r} is not supported, because the weights "
            f"and the loss are float32. Choose from: {', '.join(_POLICIES.values())}."
        )
    return name.removeprefix("mixed_")


@contextlib.contextmanager
def in_float32(model: keras.Model) -> Iterator[None]:
    """Lets every layer of mixed precision compute in float32 for a while."""
    with contextlib.ExitStack() as restoring:

        def change(owner: Any, name: str) -> None:
            restoring.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, "float32")

        for layer in model._flatten_layers():
            if layer.compute_dtype != layer.variable_dtype:
                change(layer, "dtype_policy")
            # A `Sequential` model casts its input to the format that its first layer had when it was built.
            if isinstance(layer, keras.layers.InputLayer) and layer.dtype in ("bfloat16", "float16"):
                change(layer, "_dtype")
                change(layer.output, "_dtype")
        yield


def _has_bfloat16() -> bool:
    if gpus := tf.config.get_visible_devices("GPU"):
        details = map(tf.config.experimental.get_device_details, gpus)
        return all(gpu.get("compute_capability", (0, 0)) >= (8, 0) for gpu in details)
    # Elsewhere bfloat16 is emulated, and is many times slower than float32.
    return _processor_has_bfloat16() and os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "0"


def _processor_has_bfloat16() -> bool:
    features = np._core._multiarray_umath.__cpu_features__  # type: ignore[attr-defined]
    # Older releases of NumPy do not list it.
    return features.get("AVX512BF16") or (_CPU_FLAGS.exists() and "avx512_bf16" in _CPU_FLAGS.read_text())
