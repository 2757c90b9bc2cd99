"""DINOv2 (Oquab et al., arXiv:2304.07193): a vision transformer that learnt from images alone."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from ivvae_tf.backbones.transformer import Checkpoint, Dense
from ivvae_tf.backbones.vit import VisionTransformer, resample_grid

# It costs 0.57 of what 224 pixels do. docs/results.md has the errors at both sizes.
SIDE = 182


@keras.saving.register_keras_serializable("ivvae_tf")
class Dinov2(VisionTransformer):
    """Its class token stands for the image."""

    family = "DINOv2"
    leading_tokens = 1

    @staticmethod
    def can_read(config: Mapping[str, Any]) -> bool:
        return config.get("model_type") == "dinov2" and not config.get("use_swiglu_ffn")

    @classmethod
    def from_checkpoint(cls, config: Mapping[str, Any], files: Sequence[Path], side: int | None = None) -> Self:
        """From the `config.json` and the files of weights that Hugging Face's transformers saves."""
        stored = Checkpoint(files, "dinov2.", np.float64)
        width = config["hidden_size"]
        patch = config["patch_size"]
        grid = min(side or SIDE, config["image_size"]) // patch
        hidden = int(width * config["mlp_ratio"])
        network = cls(grid * patch, patch, width, hidden, config["num_attention_heads"], config["num_hidden_layers"])

        projection = "embeddings.patch_embeddings.projection"
        positions = stored["embeddings.position_embeddings"][0]
        of_class_token = positions[:1] + stored["embeddings.cls_token"][0]
        of_patches = resample_grid(positions[1:], grid) + stored[f"{projection}.bias"]
        network.positions.assign(np.concatenate([of_class_token, of_patches]))
        network._assign(stored, projection, _layers(stored, network.depth, width // network.heads), "layernorm")
        return network

    def _activation(self, hidden: tf.Tensor, portable: bool) -> tf.Tensor:
        # GELU's two constants are in the kernels, but LiteRT knows the error function only as a part of GELU.
        return tf.nn.gelu(hidden * 2**0.5) * 2**0.5 if portable else hidden * (tf.math.erf(hidden) + 1)

    def _summary(self, tokens: tf.Tensor) -> tf.Tensor:
        return tokens[:, 0]


def _layers(stored: Checkpoint, depth: int, head_size: int) -> Iterator[Dense]:
    for number in range(depth):
        block = f"encoder.layer.{number}"
        yield stored.dense(f"{block}.attention.attention.query", f"{block}.norm1").scaled(head_size**-0.5)
        yield stored.dense(f"{block}.attention.attention.key", f"{block}.norm1")
        yield stored.dense(f"{block}.attention.attention.value", f"{block}.norm1")
        yield stored.dense(f"{block}.attention.output.dense").scaled(stored[f"{block}.layer_scale1.lambda1"])
        yield stored.dense(f"{block}.mlp.fc1", f"{block}.norm2").scaled(0.5**0.5)
        last = stored.dense(f"{block}.mlp.fc2").scaled(stored[f"{block}.layer_scale2.lambda1"])
        yield Dense(last.kernel * 0.5**0.5, last.bias)
