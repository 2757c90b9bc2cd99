"""Warm-up requests. TF Serving refuses a version if one of them fails, so an export runs them first."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import meta_graph_pb2, saved_model_pb2
from tensorflow_serving.apis import prediction_log_pb2
from tensorflow_serving.apis.predict_pb2 import PredictRequest

from ivvae_tf.core.errors import InputError
from ivvae_tf.serving import image_bytes
from ivvae_tf.serving.servable import Servable
from ivvae_tf.serving.signatures import Signature

_ROWS = 2


def build_requests(model: Servable, signatures: Mapping[str, Signature]) -> list[PredictRequest]:
    """One request for each signature."""
    requests = []
    for name, signature in signatures.items():
        request = PredictRequest(model_spec={"signature_name": name})
        for key, spec in signature.inputs.items():
            request.inputs[key].CopyFrom(tf.make_tensor_proto(_example_input(model, key, spec)))
        requests.append(request)
    return requests


def write_requests(file: Path, requests: Sequence[PredictRequest]) -> None:
    with tf.io.TFRecordWriter(str(file)) as records:
        for request in requests:
            log = prediction_log_pb2.PredictionLog(predict_log={"request": request})
            records.write(log.SerializeToString())


def run_requests(folder: Path, requests: Sequence[PredictRequest]) -> None:
    """Loads the SavedModel as a server does, into a session on the CPU, and raises unless it answers every request."""
    saved = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    meta_graph = saved.meta_graphs[0]
    config = tf.compat.v1.ConfigProto(device_count={"GPU": 0}, allow_soft_placement=True)
    with tf.compat.v1.Session(graph=tf.Graph(), config=config) as session:
        saver = tf.compat.v1.train.import_meta_graph(meta_graph, clear_devices=True)
        saver.restore(session, str(folder / "variables" / "variables"))
        for request in requests:
            name = request.model_spec.signature_name
            try:
                outputs = _run_request(session, meta_graph.signature_def[name], request)
            except tf.errors.OpError as error:
                raise warmup_failure(name, error.message.partition("Original stack trace")[0]) from error
            check_outputs(name, outputs)


def check_outputs(signature_name: str, outputs: Mapping[str, np.ndarray]) -> None:
    """Raises if a warm-up request's outputs have a faulty row or a number that is not finite."""
    for fault in outputs.get("fault", ()):
        if fault:
            raise warmup_failure(signature_name, fault.decode())
    for key, values in outputs.items():
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            raise warmup_failure(signature_name, f"The output {key} is not finite.")


def warmup_failure(signature_name: str, cause: str) -> InputError:
    return InputError(
        f"The model was not exported, because its signature {signature_name} fails on a warm-up request. Check that "
        "its weights are finite, and that any network of your own runs on a CPU with batches of any size. "
        f"The cause: {cause.strip()}"
    )


def example_images(shape: Sequence[int]) -> np.ndarray:
    """Uint8 noise of that shape. A network that standardises each image would divide a blank one by zero."""
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)


def _run_request(
    session: tf.compat.v1.Session, signature: meta_graph_pb2.SignatureDef, request: PredictRequest
) -> dict[str, np.ndarray]:
    if set(request.inputs) != set(signature.inputs):
        cause = f"It takes {sorted(signature.inputs)}, and not {sorted(request.inputs)}."
        raise warmup_failure(request.model_spec.signature_name, cause)
    feeds = {signature.inputs[key].name: tf.make_ndarray(tensor) for key, tensor in request.inputs.items()}
    fetches = {key: tensor.name for key, tensor in signature.outputs.items()}
    return session.run(fetches, feeds)


def _example_input(model: Servable, key: str, spec: tf.TensorSpec) -> np.ndarray | list[bytes]:
    if key == "images":
        return example_images((_ROWS, *model.image_shape))
    if key == "image_bytes":
        return _example_files(model)
    if key == "site":
        return [b"", model.sites[0].encode()]
    return np.zeros((_ROWS, *spec.shape[1:]), spec.dtype.as_numpy_dtype)


def _example_files(model: Servable) -> list[bytes]:
    """Two files that have every band which the model reads."""
    image = example_images((*model.image_shape[:2], 4))
    png = tf.io.encode_png(image).numpy()
    if image_bytes.highest_band(model.pixel_range) == 4:
        return [png, png]
    jpeg = tf.io.encode_jpeg(image[..., :3]).numpy()
    return [png, jpeg]
