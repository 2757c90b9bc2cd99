"""Embeds the descriptions of classes with a backbone's text tower, through the cache."""

import contextlib
import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ivvae_tf.backbones import pretrained_files, siglip
from ivvae_tf.backbones.backbone import Backbone
from ivvae_tf.core.errors import InputError
from ivvae_tf.data.images import cache

_PROMPT = "a photo of {}"


def cannot_read_names(backbone_name: str) -> InputError:
    return InputError(
        f"--class_names are read by a SigLIP with its {pretrained_files.VOCABULARY}, and the backbone is "
        f"{backbone_name}. Leave --backbone out, or give --backbone={pretrained_files.DINOV2_AND_SIGLIP}."
    )


def embed_descriptions(
    backbone: Backbone, descriptions: Sequence[str], cache_dir: str | Path | None
) -> np.ndarray | None:
    """Float32 [C, width] at unit length, in the space of the backbone's last class token; or None without a text tower.

    That tower stays in the pretrained files, and is no part of any model.
    """
    if not isinstance(backbone.network, siglip.Siglip) or pretrained_files.is_function(backbone.source):
        return None
    prompts = [_PROMPT.format(description) for description in descriptions]
    keys = [hashlib.sha256(prompt.encode(errors="replace")).hexdigest().encode() for prompt in prompts]
    table = None
    vectors: dict[bytes, bytes] = {}
    # The feature cache lies in the same folder, and warns if that cannot be written.
    with contextlib.suppress(cache.CacheError):
        table = cache.Table(cache.place(cache_dir, "texts", backbone.digest()).with_suffix(".features"))
        vectors.update(table.get(keys))

    missing = {key: prompt for key, prompt in zip(keys, prompts, strict=True) if key not in vectors}
    if missing:
        folder = pretrained_files.path_of(backbone.source)
        if not (folder / pretrained_files.VOCABULARY).is_file():
            return None
        embedded = siglip.embed_texts(folder, list(missing.values()))
        computed = {key: vector.tobytes() for key, vector in zip(missing, embedded, strict=True)}
        vectors.update(computed)
        with contextlib.suppress(cache.CacheError):
            if table:
                table.put(computed)
    return np.stack([np.frombuffer(vectors[key], np.float32) for key in keys])
