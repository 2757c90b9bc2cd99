"""Embeds the descriptions of classes with a backbone's text tower, through the cache."""

import contextlib
import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ivvae_tf.backbones import pretrained_files, siglip
from ivvae_tf.backbones.backbone import Backbone
from ivvae_tf.data.images import cache

_PROMPT = "a photo of {}"


def reads_text(backbone: Backbone) -> bool:
    """Whether it has a text tower. That stays in the pretrained files, and is no part of any model."""
    return isinstance(backbone.network, siglip.Siglip) and not pretrained_files.is_function(backbone.source)


def embed_descriptions(backbone: Backbone, descriptions: Sequence[str], cache_dir: str | Path | None) -> np.ndarray:
    """Float32 [C, width] at unit length, in the space of the backbone's last class token."""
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
        embedded = siglip.embed_texts(pretrained_files.path_of(backbone.source), list(missing.values()))
        computed = {key: vector.tobytes() for key, vector in zip(missing, embedded, strict=True)}
        vectors.update(computed)
        with contextlib.suppress(cache.CacheError):
            if table:
                table.put(computed)
    return np.stack([np.frombuffer(vectors[key], np.float32) for key in keys])
