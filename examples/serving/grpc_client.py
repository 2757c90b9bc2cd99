"""Classifies image files through TF Serving's gRPC port. It needs the package tensorflow-serving-api.

python grpc_client.py localhost:8500 a.png b.jpg
"""

import sys
from pathlib import Path

import grpc
import tensorflow as tf
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc


def classify(address: str, files: list[str]) -> list[tuple[str, float] | str]:
    """For each file its class and the confidence, or else the fault that the server found in it."""
    request = predict_pb2.PredictRequest(model_spec={"name": "ivvae", "signature_name": "encode_bytes"})
    request.inputs["image_bytes"].CopyFrom(tf.make_tensor_proto([Path(file).read_bytes() for file in files]))
    with grpc.insecure_channel(address) as channel:
        outputs = prediction_service_pb2_grpc.PredictionServiceStub(channel).Predict(request, timeout=30).outputs
    columns = [tf.make_ndarray(outputs[key]) for key in ("fault", "class_name", "class_probs")]
    return [fault.decode() or (name.decode(), float(probs.max())) for fault, name, probs in zip(*columns, strict=True)]


def main(address: str, *files: str) -> int:
    try:
        results = classify(address, list(files))
    except grpc.RpcError as error:
        sys.exit(f"The request failed ({error.code().name}): {error.details()}")
    status = 0
    for file, result in zip(files, results, strict=True):
        if isinstance(result, str):
            print(f"{file}: {result}", file=sys.stderr)
            status = 1
        else:
            name, confidence = result
            print(f"{file}\t{name}\t{confidence:.3f}")
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
