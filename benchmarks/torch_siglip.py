"""Records what transformers' SigLIP gives, for tests/test_siglip.py. Needs torch, transformers and sentencepiece.

python benchmarks/torch_siglip.py google/siglip-base-patch16-224 tests/fixtures/siglip_base.npz
python benchmarks/torch_siglip.py FOLDER_OF_TINY_SIGLIP tests/fixtures/siglip_tiny.npz
"""

import sys

import numpy as np
import torch
from transformers import AutoModel, SiglipTokenizer

TEXTS = ["a photo of glass", "A photo  of a Cat.", "Äpfel, 猫", "very " * 70]


@torch.no_grad()
def main(source: str, file: str) -> None:
    network = AutoModel.from_pretrained(source).eval()
    vision = network.config.vision_config
    grid = vision.image_size // vision.patch_size
    blocks = np.random.default_rng(0).integers(0, 256, (2, grid, grid, 3), np.uint8)
    images = blocks.repeat(vision.patch_size, 1).repeat(vision.patch_size, 2)
    length = network.config.text_config.max_position_embeddings
    tokenizer = SiglipTokenizer.from_pretrained(source)
    token_ids = tokenizer(TEXTS, padding="max_length", truncation=True, max_length=length)["input_ids"]
    outputs = network(torch.tensor(token_ids), torch.from_numpy(images).permute(0, 3, 1, 2) / 127.5 - 1)
    np.savez_compressed(
        file,
        images=images,
        texts=TEXTS,
        pooled=outputs.vision_model_output.pooler_output.numpy(),
        mean_patch=outputs.vision_model_output.last_hidden_state.mean(1).numpy(),
        text_embeddings=outputs.text_embeds.numpy(),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
