"""The size and the speed of a run's ONNX and LiteRT files, and how well they agree with its float32 SavedModel.

python benchmarks/exports.py runs/photos photos/test exports
python benchmarks/exports.py runs/photos photos/test exports --time

The second folder has a folder of images for each class, and the run has one class head. Files that the third folder
already holds are used again, so that `--time` can have a quiet machine for a few seconds. A time is for one decoded
image on one thread. It includes the resizing, which for LiteRT is Pillow's.
"""

import argparse
import json
import os
import time
import zipfile
from collections.abc import Callable
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["TF_NUM_INTRAOP_THREADS"] = "1"
os.environ["TF_NUM_INTEROP_THREADS"] = "1"
import numpy as np
import onnxruntime
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

import ivvae_tf
from ivvae_tf.serving import image_bytes

# From uint8 pixels [H, W, C] to class probabilities.
Classifier = Callable[[np.ndarray], np.ndarray]

TIMED_IMAGES = 30


def load_saved_model(folder: Path) -> Classifier:
    saved = tf.saved_model.load(str(folder))
    return lambda pixels: saved.signatures["serving_default"](images=pixels[None])["class_probs"].numpy()[0]


def load_onnx(file: Path) -> Classifier:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file, options)
    return lambda pixels: session.run(["class_probs"], {"images": pixels[None]})[0][0]


def load_litert(file: Path) -> Classifier:
    resizing = json.loads(zipfile.ZipFile(file).read("resizing.json"))
    run = Interpreter(str(file), num_threads=1).get_signature_runner()
    _, height, width, channels = run.get_input_details()["args_0"]["shape"]

    def classify(pixels: np.ndarray) -> np.ndarray:
        resized = np.empty((1, height, width, channels), np.float32)
        for index in range(channels):
            channel = Image.fromarray(pixels[..., index]).convert(resizing["mode"])
            resized[0, ..., index] = channel.resize((width, height), Image.Resampling[resizing["filter"]])
        return run(args_0=resized / 255)["output_0"][0]

    return classify


# The file's name, its format, whether it is int8, and its loader. The first is the reference.
EXPORTS = [
    ("saved_model", "tf_saved_model", False, load_saved_model),
    ("float32.onnx", "onnx", False, load_onnx),
    ("int8.onnx", "onnx", True, load_onnx),
    ("float32.tflite", "litert", False, load_litert),
    ("int8.tflite", "litert", True, load_litert),
]


def read_image(file: Path, model: ivvae_tf.IVVAE) -> np.ndarray:
    side = image_bytes.classifier_draft_side(model)
    image = Image.open(file)
    image.draft(None, (side, side))
    return np.atleast_3d(image.convert("L" if model.image_shape[2] == 1 else "RGB"))


def megabytes(path: Path) -> float:
    return sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file()) / 1e6


def print_times(classifiers: dict[str, Classifier], images: list[np.ndarray]) -> None:
    """The files take turns, so that a slow moment costs them all alike."""
    seconds: dict[str, list[float]] = {name: [] for name in classifiers}
    for pixels in images[:TIMED_IMAGES]:
        for name, classify in classifiers.items():
            start = time.perf_counter()
            classify(pixels)
            seconds[name].append(time.perf_counter() - start)
    for name, times in seconds.items():
        print(f"{name}: a median of {1000 * np.median(times):.1f} ms an image")


def print_agreement(classifiers: dict[str, Classifier], images: list[np.ndarray], labels: np.ndarray) -> None:
    reference = None
    for name, classify in classifiers.items():
        probs = np.stack([classify(pixels) for pixels in images])
        if reference is None:
            reference = probs
        same_classes = np.mean(probs.argmax(1) == reference.argmax(1))
        changes = np.abs(probs - reference).max(1)
        print(
            f"{name}: error {np.mean(probs.argmax(1) != labels):.1%}, same class {same_classes:.1%}, "
            f"a probability changes by {changes.mean():.2g} on average and {changes.max():.2g} at most",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("workdir", "images", "exports"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--time", action="store_true", help="Measure the speed instead of the agreement.")
    arguments = parser.parse_args()

    model = ivvae_tf.Run.open(arguments.workdir).model
    classifiers = {}
    for name, file_format, int8, load in EXPORTS:
        path = arguments.exports / name
        if not path.exists():
            model.export(path, file_format, int8=int8)
        print(f"{name}: {megabytes(path):.1f} MB", flush=True)
        classifiers[name] = load(path)

    files = sorted(arguments.images.glob("*/*"))
    images = [read_image(file, model) for file in files]
    if arguments.time:
        print_times(classifiers, images)
    else:
        class_names = model.latents.heads[0].class_names
        print_agreement(classifiers, images, np.array([class_names.index(file.parent.name) for file in files]))


if __name__ == "__main__":
    main()
