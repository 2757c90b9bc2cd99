"""A SigLIP with random weights and a few thousand of them, saved as transformers saves one."""

import json
from pathlib import Path

import numpy as np
import safetensors.numpy

WIDTH, PATCH, GRID, DEPTH, LENGTH, VOCABULARY = 32, 8, 3, 2, 24, 30
# A tokenizer of single letters.
TOKENIZER = Path(__file__).with_name("fixtures") / "letters.model"


def save(folder):
    """Writes both towers into `folder`, and returns the folder."""
    rng, folder = np.random.default_rng(0), Path(folder)
    tensors = {
        "logit_scale": np.zeros(1),
        "logit_bias": np.zeros(1),
        "vision_model.embeddings.position_embedding.weight": rng.normal(0, 1, (GRID**2, WIDTH)),
        "vision_model.head.probe": rng.normal(0, 1, (1, 1, WIDTH)),
        "vision_model.head.attention.in_proj_weight": rng.normal(0, WIDTH**-0.5, (3 * WIDTH, WIDTH)),
        "vision_model.head.attention.in_proj_bias": rng.normal(0, 0.1, 3 * WIDTH),
        "text_model.embeddings.position_embedding.weight": rng.normal(0, 1, (LENGTH, WIDTH)),
        "text_model.embeddings.token_embedding.weight": rng.normal(0, 1, (VOCABULARY, WIDTH)),
    }

    def layer(name, *shape):
        weight = rng.uniform(0.7, 1.3, shape) if len(shape) == 1 else rng.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        tensors.update({f"{name}.weight": weight, f"{name}.bias": rng.normal(0, 0.1, shape[0])})

    blocks = [f"{tower}_model.encoder.layers.{number}" for tower in ("vision", "text") for number in range(DEPTH)]
    for block in blocks:
        for name in ("q", "k", "v", "out"):
            layer(f"{block}.self_attn.{name}_proj", WIDTH, WIDTH)
        for half in (1, 2):
            layer(f"{block}.layer_norm{half}", WIDTH)
    for block in (*blocks, "vision_model.head"):
        layer(f"{block}.mlp.fc1", 2 * WIDTH, WIDTH)
        layer(f"{block}.mlp.fc2", WIDTH, 2 * WIDTH)
    for norm in ("vision_model.post_layernorm", "vision_model.head.layernorm", "text_model.final_layer_norm"):
        layer(norm, WIDTH)
    layer("vision_model.embeddings.patch_embedding", WIDTH, 3, PATCH, PATCH)
    layer("vision_model.head.attention.out_proj", WIDTH, WIDTH)
    layer("text_model.head", WIDTH, WIDTH)

    sizes = {"hidden_size": WIDTH, "intermediate_size": 2 * WIDTH, "num_attention_heads": 2, "num_hidden_layers": DEPTH}
    config = {
        "model_type": "siglip",
        "vision_config": sizes | {"patch_size": PATCH, "image_size": PATCH * GRID},
        "text_config": sizes | {"vocab_size": VOCABULARY, "max_position_embeddings": LENGTH},
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "preprocessor_config.json").write_text(json.dumps({"image_mean": [0.5] * 3, "image_std": [0.5] * 3}))
    (folder / "spiece.model").write_bytes(TOKENIZER.read_bytes())
    tensors = {name: values.astype(np.float32) for name, values in tensors.items()}
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    return folder
