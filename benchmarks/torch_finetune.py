"""A plain fine-tune of DINOv2-small in PyTorch. Needs torch, transformers, pillow and scikit-learn, on their own.

python benchmarks/torch_finetune.py TASK CORE_SECONDS

It trains every layer on the task's labels for so many seconds of processor time, and prints the test error. The last
layer starts as a logistic regression. Neither that nor reading and testing counts toward the time.
"""

import json
import math
import sys
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from torch_features import MEAN, STDDEV
from transformers import AutoModel

SIDE = 182
BATCH = 16
LEARNING_RATE = 3e-5
WARM_UP_SHARE = 0.1


def read(split: Path) -> tuple[torch.Tensor, np.ndarray]:
    files = [file for file in sorted(split.glob("*/*")) if file.parent.name != "unlabelled"]
    images = [Image.open(file).convert("RGB").resize((SIDE, SIDE), Image.Resampling.BICUBIC) for file in files]
    return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2), np.array([file.parent.name for file in files])


def augment(images: torch.Tensor) -> torch.Tensor:
    """A small affine warp, and a change of brightness."""
    warps = torch.eye(2, 3) + 0.1 * (2 * torch.rand(len(images), 2, 3) - 1)
    grid = torch.nn.functional.affine_grid(warps, list(images.shape), align_corners=False)
    warped = torch.nn.functional.grid_sample(images, grid, padding_mode="border", align_corners=False)
    return warped * (0.8 + 0.4 * torch.rand(len(images), 1, 1, 1))


def main(task: Path, core_seconds: float) -> None:
    torch.manual_seed(0)
    network = AutoModel.from_pretrained("facebook/dinov2-small").eval()

    def embed(images: torch.Tensor) -> torch.Tensor:
        return network(pixel_values=(images - MEAN[:, None, None]) / STDDEV[:, None, None]).pooler_output

    @torch.no_grad()
    def embed_all(images: torch.Tensor) -> torch.Tensor:
        return torch.cat([embed(batch / 255) for batch in images.split(8)])

    images, labels = read(task / "train")
    names, class_ids = np.unique(labels, return_inverse=True)
    regression = LogisticRegression(max_iter=1000).fit(embed_all(images).numpy(), class_ids)
    last_layer = torch.nn.Linear(*regression.coef_.T.shape)
    last_layer.load_state_dict({"weight": torch.tensor(regression.coef_), "bias": torch.tensor(regression.intercept_)})

    optimizer = torch.optim.AdamW([*network.parameters(), *last_layer.parameters()], fused=True)
    start = time.process_time()
    steps = 0
    while (done := (time.process_time() - start) / core_seconds) < 1:
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(done / WARM_UP_SHARE, (1 + math.cos(math.pi * done)) / 2)
        rows = torch.randperm(len(images))[:BATCH]
        logits = last_layer(embed(augment(images[rows] / 255)))
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(logits, torch.tensor(class_ids)[rows]).backward()
        optimizer.step()
        steps += 1

    images, labels = read(task / "test")
    predicted = names[last_layer(embed_all(images)).argmax(1).numpy()]
    print(json.dumps({"torch_error": float(np.mean(predicted != labels)), "torch_steps": steps}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]))
