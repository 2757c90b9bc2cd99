"""SigLIP (Zhai et al., arXiv:2303.15343): an image tower and a text tower that map both into one space."""

import json
import string
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np
import sentencepiece
import tensorflow as tf

from ivvae_tf.backbones import pretrained_files, transformer
from ivvae_tf.backbones.tokens import FLOAT32_SCOPE
from ivvae_tf.backbones.transformer import Checkpoint, Dense
from ivvae_tf.backbones.vit import VisionTransformer, resample_grid

# A config leaves out whatever is as in the base model.
_BASE_SIZES = {
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_attention_heads": 12,
    "num_hidden_layers": 12,
    "image_size": 224,
    "patch_size": 16,
}
_TEXTS_AT_ONCE = 16


@keras.saving.register_keras_serializable("ivvae_tf")
class Siglip(VisionTransformer):
    """The image tower. In place of a class token it pools the patches by attention, with one learnt query."""

    family = "SigLIP"
    leading_tokens = 0

    @staticmethod
    def can_read(config: Mapping[str, Any]) -> bool:
        return config.get("model_type") == "siglip"

    @classmethod
    def from_checkpoint(cls, config: Mapping[str, Any], files: Sequence[Path], side: int | None = None) -> Self:
        """From the `config.json` and the files of weights that Hugging Face's transformers saves."""
        stored = Checkpoint(files, "vision_model.")
        sizes = _BASE_SIZES | config["vision_config"]
        patch = sizes["patch_size"]
        grid = min(side or sizes["image_size"], sizes["image_size"]) // patch
        network = cls(
            grid * patch,
            patch,
            sizes["hidden_size"],
            sizes["intermediate_size"],
            sizes["num_attention_heads"],
            sizes["num_hidden_layers"],
        )
        projection = "embeddings.patch_embedding"
        positions = resample_grid(stored["embeddings.position_embedding.weight"], grid)
        network.positions.assign(positions + stored[f"{projection}.bias"])
        layers = (layer for block in _blocks(stored, sizes) for layer in block)
        network._assign(stored, projection, layers, "post_layernorm")
        network._assign_pooling(stored)
        return network

    def _add_summary_weights(self) -> None:
        # The query never changes, so it is folded into the keys' kernel.
        self.pooling_scores = self._zeros(self.width, self.heads)
        self.pooling_values = self._zeros(self.heads, self.width, self.width // self.heads)
        shapes = [(self.width, self.width), (self.width, self.hidden), (self.hidden, self.width)]
        self.pooling_kernels = [self._zeros(*shape) for shape in shapes]
        self.pooling_biases = [self._zeros(shape[1]) for shape in shapes]

    def _assign_pooling(self, stored: Checkpoint) -> None:
        head_size = self.width // self.heads
        to_query, to_keys, to_values = np.split(stored["head.attention.in_proj_weight"], 3)
        query_bias, _, value_bias = np.split(stored["head.attention.in_proj_bias"], 3)
        query = (to_query @ stored["head.probe"].ravel() + query_bias) * head_size**-0.5
        by_head = (self.heads, head_size, self.width)
        self.pooling_scores.assign((query[:, None] * to_keys).reshape(by_head).sum(1).T)
        self.pooling_values.assign(to_values.reshape(by_head).transpose(0, 2, 1))

        output = stored.dense("head.attention.out_proj")
        layers = [
            Dense(output.kernel, output.bias + value_bias @ output.kernel),
            stored.dense("head.mlp.fc1", "head.layernorm"),
            stored.dense("head.mlp.fc2"),
        ]
        for kernel, bias, layer in zip(self.pooling_kernels, self.pooling_biases, layers, strict=True):
            kernel.assign(layer.kernel)
            bias.assign(layer.bias)

    def _activation(self, hidden: tf.Tensor, portable: bool) -> tf.Tensor:
        return _gelu(hidden)

    def _summary(self, tokens: tf.Tensor) -> tf.Tensor:
        def dense(inputs: tf.Tensor, layer: int) -> tf.Tensor:
            return tf.matmul(inputs, self.pooling_kernels[layer]) + self.pooling_biases[layer]

        with tf.name_scope(FLOAT32_SCOPE):
            scores = tf.matmul(tf.reshape(tokens, [-1, self.width]), self.pooling_scores)
            scores = tf.transpose(tf.reshape(scores, [-1, tokens.shape[1], self.heads]), [0, 2, 1])
            mixed = tf.matmul(tf.nn.softmax(scores), tokens)
            values = tf.matmul(tf.transpose(mixed, [1, 0, 2]), self.pooling_values)
            pooled = dense(tf.reshape(tf.transpose(values, [1, 0, 2]), [-1, self.width]), 0)
            return pooled + dense(_gelu(dense(transformer.standardise(pooled), 1)), 2)


def embed_texts(folder: Path, texts: Sequence[str]) -> np.ndarray:
    """The text tower of the model in a folder: float32 [N, width] at unit length. It holds one block at a time."""
    config = json.loads((folder / "config.json").read_bytes())
    stored = Checkpoint(pretrained_files.weight_files(config, folder.joinpath), "text_model.")
    sizes = _BASE_SIZES | config["text_config"]
    positions = stored["embeddings.position_embedding.weight"]
    token_ids = tokenise(folder, texts, len(positions))
    tokens = stored["embeddings.token_embedding.weight"][token_ids] + positions
    for arrays in _blocks(stored, sizes):
        layers = [Dense(tf.constant(kernel), tf.constant(bias)) for kernel, bias in arrays]
        for start in range(0, len(tokens), _TEXTS_AT_ONCE):
            batch = slice(start, start + _TEXTS_AT_ONCE)
            tokens[batch] = transformer.block(tf.constant(tokens[batch]), layers, sizes["num_attention_heads"], _gelu)
    # The last position stands for the text, though it is padding.
    head = stored.dense("head", "final_layer_norm")
    embeddings = transformer.standardise(tokens[:, -1]).numpy() @ head.kernel + head.bias
    return embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)


def tokenise(folder: Path, texts: Sequence[str], length: int) -> np.ndarray:
    """Token ids [N, length] as in training: lower case, without punctuation, and padded with the end of the text."""
    tokenizer = sentencepiece.SentencePieceProcessor(model_proto=(folder / pretrained_files.VOCABULARY).read_bytes())
    token_ids = np.full((len(texts), length), tokenizer.eos_id())
    for row, text in enumerate(texts):
        words = text.lower().translate(str.maketrans("", "", string.punctuation)).split()
        pieces = tokenizer.encode(" ".join(words).encode(errors="replace"))[: length - 1]
        token_ids[row, : len(pieces)] = pieces
    return token_ids


def _blocks(stored: Checkpoint, sizes: Mapping[str, int]) -> Iterator[list[Dense]]:
    head_size = sizes["hidden_size"] // sizes["num_attention_heads"]
    for number in range(sizes["num_hidden_layers"]):
        block = f"encoder.layers.{number}"
        yield [
            stored.dense(f"{block}.self_attn.q_proj", f"{block}.layer_norm1").scaled(head_size**-0.5),
            stored.dense(f"{block}.self_attn.k_proj", f"{block}.layer_norm1"),
            stored.dense(f"{block}.self_attn.v_proj", f"{block}.layer_norm1"),
            stored.dense(f"{block}.self_attn.out_proj"),
            stored.dense(f"{block}.mlp.fc1", f"{block}.layer_norm2"),
            stored.dense(f"{block}.mlp.fc2"),
        ]


def _gelu(hidden: tf.Tensor) -> tf.Tensor:
    return tf.nn.gelu(hidden, approximate=True)
