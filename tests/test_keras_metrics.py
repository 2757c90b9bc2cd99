"""Metrics and one-hot labels mean what they do for a plain Keras classifier with the same outputs."""

from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from helpers import new_model, python, toy_images
from keras import metrics

from ivvae_tf import IVVAE, InputError

IMAGES, LABELS = toy_images(36)
IMAGES = IMAGES ^ np.random.default_rng(0).integers(128, size=IMAGES.shape, dtype=np.uint8)
SOME = np.where(np.arange(36) % 4, LABELS, -1)
ONE_HOT = tf.one_hot(SOME, 3).numpy()


def small_model(classes=3):
    spread = keras.initializers.RandomNormal(stddev=1.0, seed=0)
    encoder = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(8, kernel_initializer=spread)])
    decoder = keras.Sequential([keras.layers.Dense(64), keras.layers.Reshape((8, 8, 1))])
    return IVVAE((8, 8), classes, 2, encoder=encoder, decoder=decoder, objective="vae", seed=0)


def plain_logs(probs, labels, class_weight=None, **options):
    """Those of a Keras classifier that gives these probabilities."""
    plain = keras.Sequential([keras.Input(probs.shape[1:]), keras.layers.Identity()])
    plain.compile(loss=lambda _, outputs: outputs[:, 0], run_eagerly=True, **options)
    ids = labels.argmax(1) if labels.ndim == 2 else labels
    weights = class_weight and np.array([class_weight.get(class_id, 1.0) for class_id in ids])
    logs = plain.test_on_batch(probs, labels, weights, return_dict=True)
    return {name: value for name, value in logs.items() if name != "loss"}


def assert_includes(logs, expected, prefix=""):
    assert expected
    for name, value in expected.items():
        np.testing.assert_allclose(logs[prefix + name], value, atol=1e-5, err_msg=name)


def for_one_hot():
    return [
        *("categorical_accuracy", "categorical_crossentropy", "mse", "AUC"),
        metrics.Recall(class_id=1, name="recall_of_1"),
        metrics.Precision(name="precision"),
        metrics.F1Score(name="f1"),
        metrics.F1Score("macro", name="macro_f1"),
        metrics.AUC(multi_label=True, name="auc_by_class"),
        metrics.TopKCategoricalAccuracy(2),
        metrics.OneHotMeanIoU(3, name="one_hot_iou", dtype="float32"),
        metrics.MeanMetricWrapper(keras.losses.CategoricalHinge(reduction=None), name="hinge"),
    ]


def for_ids():
    return [
        *("accuracy", "sparse_categorical_crossentropy"),
        metrics.SparseTopKCategoricalAccuracy(2),
        metrics.MeanIoU(3, sparse_y_pred=False, name="iou", dtype="float32"),
    ]


@pytest.mark.parametrize("argument", ["metrics", "weighted_metrics"])
def test_every_metric_has_its_keras_meaning_and_leaves_out_unlabelled_rows(argument):
    model = small_model()
    model.compile(keras.optimizers.SGD(0.0), run_eagerly=True, **{argument: for_one_hot() + for_ids()})
    class_weight = {0: 3.0, 2: 0.5}
    probs = model.predict(IMAGES, verbose=0)[SOME >= 0]
    expected = plain_logs(probs, ONE_HOT[SOME >= 0], class_weight, **{argument: for_one_hot()})
    expected |= plain_logs(probs, SOME[SOME >= 0], class_weight, **{argument: for_ids()})
    assert 0 < expected["accuracy"] < 1
    for labels in (SOME, ONE_HOT):
        assert_includes(model.train_on_batch(IMAGES, labels, class_weight=class_weight, return_dict=True), expected)


@pytest.mark.extended
def test_fit_logs_the_metrics_of_a_one_hot_pipeline_and_the_model_loads_again(tmp_path):
    model = small_model()
    model.compile(keras.optimizers.SGD(0.0), metrics=for_one_hot())
    batches = tf.data.Dataset.from_tensor_slices((IMAGES, ONE_HOT)).batch(18)
    history = model.fit(IMAGES, validation_data=batches, verbose=2).history
    expected = plain_logs(model.predict(IMAGES, verbose=0)[SOME >= 0], ONE_HOT[SOME >= 0], metrics=for_one_hot())
    assert_includes({name: values[0] for name, values in history.items()}, expected, "val_")
    model.save(tmp_path / "m.keras")
    assert keras.models.load_model(tmp_path / "m.keras").metrics_names == model.metrics_names


def test_each_head_has_its_own_metrics_and_its_own_unlabelled_rows():
    model = small_model({"row": 3, "even": 2})
    even = np.where(np.arange(36) < 25, np.arange(36) % 2, -1)
    model.compile(metrics={"row": for_ids(), "even": for_one_hot()[:8]}, run_eagerly=True)
    logs = model.evaluate(IMAGES, {"row": ONE_HOT, "even": even}, 20, verbose=0, return_dict=True)
    probs = model.predict(IMAGES, verbose=0)
    assert_includes(logs, plain_logs(probs["row"][SOME >= 0], SOME[SOME >= 0], metrics=for_ids()), "row_")
    assert_includes(logs, plain_logs(probs["even"][:25], np.eye(2)[even[:25]], metrics=for_one_hot()[:8]), "even_")


@pytest.mark.extended
def test_an_own_metric_gets_the_labels_as_they_were_given():
    def label_sum(labels, probs):
        return tf.reduce_sum(tf.cast(tf.reshape(labels, (len(probs), -1)), tf.float32) + 1, 1)

    model = small_model()
    model.compile(metrics=[label_sum], run_eagerly=True)
    assert model.fit(IMAGES, ONE_HOT, validation_split=0.5, verbose=0).history["val_label_sum"] == [4]
    logs = model.test_on_batch(IMAGES, SOME, return_dict=True)
    assert logs["label_sum"] == pytest.approx(SOME[SOME >= 0].mean() + 1)


def test_one_hot_labels_of_any_form_give_the_loss_of_their_ids():
    names = ["top", "middle", "bottom"]
    model = small_model(names)
    model.compile(run_eagerly=True)
    expected = model.test_on_batch(IMAGES, SOME)
    dummies = pd.get_dummies(pd.Series([*names, None]).iloc[SOME])
    for labels in (ONE_HOT.tolist(), tf.constant(ONE_HOT), np.where(SOME[:, None] < 0, np.nan, ONE_HOT), dummies):
        assert model.test_on_batch(IMAGES, labels) == expected
    losses = []
    for labels in (SOME, ONE_HOT):
        model.reset_metrics()
        losses.append(float(model.test_step((IMAGES[..., None], tf.constant(labels)))["labelled_loss"]))
    assert losses[0] == losses[1]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (np.sort(LABELS), "last 18 images, and with them every label of the class '2'"),
        (np.where(np.arange(36) < 30, -1, LABELS), "every label of the data"),
    ],
)
def test_a_validation_split_that_takes_a_whole_class_is_refused(labels, message):
    with pytest.raises(InputError, match=message):
        new_model().fit(IMAGES, labels, validation_split=0.5)


ON_TWO_DEVICES = """
import tensorflow as tf
(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
from test_keras_metrics import *

with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
    model = small_model()
    model.compile(metrics=for_one_hot())
logs = model.evaluate(IMAGES, SOME, 20, verbose=0, return_dict=True)
probs = model.predict(IMAGES, verbose=0)
assert_includes(logs, plain_logs(probs[SOME >= 0], ONE_HOT[SOME >= 0], metrics=for_one_hot()))
"""


@pytest.mark.slow
def test_metrics_cover_the_rows_of_all_replicas():
    result = python("-c", ON_TWO_DEVICES, cwd=Path(__file__).parent)
    assert result.returncode == 0, result.stderr
