"""Classifies image files through TF Serving's gRPC port. It needs the package tensorflow-serving-api.

python grpc_client.py localhost:8500 a.png b.jpg
"""

import sys
from pathlib import Path

import grpc
import tensorflow as tf
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc


def classify(address: str, files: list[str]) -> list[tuple[str, float]]:
    request = predict_pb2.PredictRequest(model_spec={"name": "ivvae", "signature_name": "encode_bytes"})
    request.inputs["image_bytes"].CopyFrom(tf.make_tensor_proto([Path(file).read_bytes() for file in files]))
    with grpc.insecure_channel(address) as channel:
        outputs = prediction_service_pb2_grpc.PredictionServiceStub(channel).Predict(request, timeout=30).outputs
    names = [name.decode() for name in tf.make_ndarray(outputs["class_name"])]
    return list(zip(names, tf.make_ndarray(outputs["class_probs"]).max(1).tolist(), strict=True))


if __name__ == "__main__":
    for file, (name, confidence) in zip(sys.argv[2:], classify(sys.argv[1], sys.argv[2:]), strict=True):
        print(f"{file}\t{name}\t{confidence:.3f}")
