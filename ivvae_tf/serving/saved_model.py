"""Exports a model as a SavedModel that needs only TensorFlow to load."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path

import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from ivvae_tf.core import files
from ivvae_tf.core.errors import InputError
from ivvae_tf.serving import warmup
from ivvae_tf.serving.servable import Servable
from ivvae_tf.serving.signatures import Signature, build_signatures

# `tf.saved_model.load` would warn of each custom gradient that is named but not saved. Keras asks for XLA around a
# grouped convolution, which needs it only for its gradient, and a server has no XLA. It stays a function of its own,
# because TensorFlow would fuse it with its bias into a kernel that has no groups.
_TRAINING_ATTRIBUTES = {"_gradient_op_type", "_XlaMustCompile"}


def export(model: Servable, path: str | Path) -> None:
    """Writes every serving signature. Nothing at `path` changes until the export has answered its warm-up requests."""
    path = Path(path)
    if path.is_dir():
        # The folder may hold other files of the user's, so it cannot be replaced whole.
        with tempfile.TemporaryDirectory(prefix=files.PARTIAL_PREFIX, dir=path) as staging:
            _write_and_check(model, Path(staging))
            _move_files(Path(staging), path)
    else:
        with files.replacing(path) as partial:
            _write_and_check(model, partial)


def save(model: Servable, folder: Path, signatures: Mapping[str, Signature], *, inlined: bool = False) -> None:
    """Writes the graph and the weights. With `inlined`, no part stays a function of its own, as converters need."""
    functions = {name: signature.function for name, signature in signatures.items()}
    for function in functions.values():
        _check_operations(function.graph)
    # Only the weights go in: neither the optimizer's state nor any XLA-compiled training function.
    root = tf.Module()
    root.weights = [weight.value for weight in model.served_weights]
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(root, str(folder), functions, options)
    unwanted = _TRAINING_ATTRIBUTES | {"_noinline"} if inlined else _TRAINING_ATTRIBUTES
    _remove_attributes(folder / "saved_model.pb", unwanted)


def _write_and_check(model: Servable, folder: Path) -> None:
    signatures = build_signatures(model)
    save(model, folder, signatures)

    assets = folder / "assets.extra"
    assets.mkdir()
    class_names = {head.name: head.class_names for head in model.latents.heads}
    (assets / "class_names.json").write_text(json.dumps(class_names, ensure_ascii=False, indent=2), encoding="utf-8")

    requests = warmup.build_requests(model, signatures)
    warmup.write_requests(assets / "tf_serving_warmup_requests", requests)
    warmup.run_requests(folder, requests)


def _move_files(source: Path, target: Path) -> None:
    for path in sorted(source.rglob("*")):
        destination = target / path.relative_to(source)
        if path.is_dir():
            destination.mkdir(exist_ok=True)
        else:
            path.replace(destination)


def _check_operations(graph: tf.Graph) -> None:
    definition = graph.as_graph_def()
    operations = {node.op for node in definition.node}
    for function in definition.library.function:
        operations.update(node.op for node in function.node_def)
    unsupported = sorted(name for name in operations if name.startswith("Xla") or "PyFunc" in name)
    if unsupported:
        raise InputError(
            f"The model cannot be exported: a server has neither Python nor XLA, which its {', '.join(unsupported)} "
            "needs. Write the backbone, the encoder and the decoder in plain operations."
        )


def _remove_attributes(file: Path, names: set[str]) -> None:
    saved = saved_model_pb2.SavedModel.FromString(file.read_bytes())
    for function in saved.meta_graphs[0].graph_def.library.function:
        for owner in (function, *function.node_def):
            for name in names.intersection(owner.attr):
                del owner.attr[name]
    file.write_bytes(saved.SerializeToString(deterministic=True))
