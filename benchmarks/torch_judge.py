"""Says which class a ResNet-50 sees in pictures, for drawing.py. It needs torch and transformers.

python benchmarks/torch_judge.py SET soft|sharp CACHE.npy < paths.json

The judge is a logistic regression on that network's last two stages, fitted to 600 of the set's training photos with
their true classes. It takes no part in training or in drawing. A soft judge sees every picture shrunk to 24 pixels.
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image
from sklearn.linear_model import LogisticRegression

SIDES = {"soft": (24, 96), "sharp": (160,)}
MEAN, STDDEV = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


@torch.inference_mode()
def described(network: torch.nn.Module, files: list[Path], sides: tuple[int, ...]) -> np.ndarray:
    parts = []
    for start in range(0, len(files), 8):
        pictures = [Image.open(file).convert("RGB") for file in files[start : start + 8]]
        for side in sides:
            pictures = [picture.resize((side, side), Image.Resampling.BICUBIC) for picture in pictures]
        batch = torch.tensor((np.float32(pictures) / 255 - MEAN) / STDDEV).movedim(3, 1)
        parts.append(np.hstack([s.mean((2, 3)) for s in network(batch, output_hidden_states=True).hidden_states[-2:]]))
    return np.vstack(parts)


def main(source: Path, kind: str, cache: Path) -> None:
    network = transformers.ResNetModel.from_pretrained("microsoft/resnet-50").eval()
    photos = list(np.random.default_rng(1).permutation(np.array(sorted(source.glob("train/*/*.jpg"))))[:600])
    if not cache.exists():
        np.save(cache, described(network, photos, SIDES[kind]))
    known, asked = np.load(cache), described(network, list(map(Path, json.load(sys.stdin))), SIDES[kind])
    mean, spread = known.mean(0), np.where(known.std(0) > 0, known.std(0), 1)
    judge = LogisticRegression(C=0.03, max_iter=500).fit((known - mean) / spread, [file.parent.name for file in photos])
    print(json.dumps(judge.predict((asked - mean) / spread).tolist()))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3]))
