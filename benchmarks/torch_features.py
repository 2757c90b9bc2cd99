"""DINOv2-small in PyTorch, as a user would run it. Needs torch, transformers, pillow and scikit-learn, on their own.

python benchmarks/torch_features.py time
python benchmarks/torch_features.py record tests/fixtures/dinov2_small.npz
python benchmarks/torch_features.py probe CACHE.npz TASK...

For each line that it reads, `time` prints the network's milliseconds an image at 224 pixels in PyTorch and in OpenVINO,
which it also needs. `record` saves the features that tests/test_backbones.py compares with. `probe` prints,
for each task of photos.py, the test error of a logistic regression on the class tokens of its labelled photos.
"""

import functools
import hashlib
import json
import sys
import timeit
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from transformers import AutoModel

MEAN, STDDEV = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])


class LastTokens(torch.nn.Module):
    """With one plain output, as a converter wants it."""

    def __init__(self, whole: torch.nn.Module) -> None:
        super().__init__()
        self.whole = whole

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.whole(images)[0]


def standardised(images: np.ndarray) -> torch.Tensor:
    return ((torch.from_numpy(images) / 255 - MEAN) / STDDEV).permute(0, 3, 1, 2)


def probe(network: torch.nn.Module, cache: Path, tasks: list[Path]) -> list[float]:
    tokens = dict(np.load(cache)) if cache.exists() else {}

    def token(file: Path) -> np.ndarray:
        if (key := hashlib.sha256(file.read_bytes()).hexdigest()) not in tokens:
            image = np.array(Image.open(file).convert("RGB").resize((224, 224), Image.Resampling.BICUBIC))
            tokens[key] = network(pixel_values=standardised(image[None])).pooler_output[0].numpy()
        return tokens[key]

    def labelled(split: Path) -> tuple[list[np.ndarray], list[str]]:
        files = [file for file in sorted(split.glob("*/*")) if file.parent.name != "unlabelled"]
        return [token(file) for file in files], [file.parent.name for file in files]

    fitted = [LogisticRegression(max_iter=1000).fit(*labelled(task / "train")) for task in tasks]
    errors = [1 - model.score(*labelled(task / "test")) for model, task in zip(fitted, tasks, strict=True)]
    np.savez(cache, **tokens)
    return errors


@torch.no_grad()
def main(action: str, file: str = "", *tasks: str) -> None:
    network, generator = (
        AutoModel.from_pretrained("facebook/dinov2-small").eval().requires_grad_(False),
        np.random.default_rng(0),
    )
    if action == "probe":
        print(json.dumps(probe(network, Path(file), list(map(Path, tasks)))))
        return
    if action == "record":
        blocks = generator.integers(0, 256, (2, 14, 14, 3), np.uint8)
        images = blocks.repeat(16, 1).repeat(16, 2)
        tokens = network(pixel_values=standardised(images)).last_hidden_state
        np.savez_compressed(file, images=images, tokens=torch.stack([tokens[:, 0], tokens[:, 1:].mean(1)], 1).numpy())
        return
    import openvino

    # OpenVINO chooses its own precision, which is bfloat16 where the processor has it.
    batches = [
        standardised(generator.integers(0, 256, (size, 224, 224, 3), np.uint8)).contiguous() for size in (1, 4, 8)
    ]
    calls = [("PyTorch", len(pixels), functools.partial(network, pixels)) for pixels in batches]
    for pixels in batches[:2]:
        converted = openvino.convert_model(torch.export.export(LastTokens(network), (pixels,)))
        converted.reshape(list(pixels.shape))
        calls.append(
            ("OpenVINO", len(pixels), functools.partial(openvino.compile_model(converted, "CPU"), pixels.numpy()))
        )
    for _ in sys.stdin:
        best: dict[str, float] = {}
        for name, size, call in calls:
            seconds = np.median(timeit.repeat(call, number=1, repeat=max(12 // size, 3)))
            best[name] = min(best.get(name, np.inf), 1000 * seconds / size)
        print(json.dumps(best), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
