"""The latency at batch 1 and the throughput at batch 256 of an export's signatures, in this process.

python benchmarks/serving_speed.py runs/mnist/serving/1

It times the SavedModel's graph on its own warm-up requests, with no server and no network.
"""

import functools
import sys
import timeit

import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

export = tf.saved_model.load(sys.argv[1])
print("signature         median ms at 1   99th percentile   images/s at 256")
for record in tf.data.TFRecordDataset(f"{sys.argv[1]}/assets.extra/tf_serving_warmup_requests"):
    request = prediction_log_pb2.PredictionLog.FromString(record.numpy()).predict_log.request
    name, seconds = request.model_spec.signature_name, {}
    for batch, repeats in ((1, 300), (256, 15)):
        inputs = {key: tf.repeat(tf.make_ndarray(value)[:1], batch, 0) for key, value in request.inputs.items()}
        call = functools.partial(export.signatures[name], **inputs)
        seconds[batch] = timeit.repeat(call, number=1, repeat=repeats + 3)[3:]
    median, slowest = 1000 * np.percentile(seconds[1], [50, 99])
    print(f"{name:<18}{median:>14.2f}{slowest:>18.2f}{256 / np.median(seconds[256]):>18,.0f}")
