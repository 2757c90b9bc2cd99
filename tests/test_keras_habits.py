"""A plain Keras classifier and the IV-VAE get the same calls, and must do the same."""

import inspect
import itertools

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from helpers import assert_same_weights, new_model, toy_images
from scipy import special
from tensorflow.core.protobuf import saved_model_pb2

from ivvae_tf import IVVAE, InputError, backbones, optimizers
from ivvae_tf.batches import recent_labels
from ivvae_tf.batches.image_batch import ImageBatch
from ivvae_tf.core.latents import Latents
from ivvae_tf.data.labels import as_labels
from ivvae_tf.features.pooled_backbone import PooledBackbone

pytestmark = pytest.mark.filterwarnings("ignore:.*(ran out of data|shuffle=True)")

IMAGES, LABELS = toy_images(60)
# The first pixel says which image it is.
IMAGES[:, 0, 0] = np.arange(60)
LAST_LABELLED = np.where(np.arange(60) >= 40, LABELS, -1)


def numbers(pixels):
    first = np.asarray(pixels).reshape(len(pixels), -1)[:, 0]
    return (first if first.dtype == np.uint8 else np.round(255 * first).astype(int)).tolist()


class Noting:
    """Notes the images of each step in place of taking it, which saves compiling one."""

    def start(self, **options):
        self.compile("sgd", run_eagerly=True, **options)
        self.__dict__.update(trained=[], tested=[], batches=[])
        return self

    def train_step(self, data):
        self.optimizer.iterations.assign_add(1)
        self.trained.append(self.numbers_in(data))
        return {"loss": tf.constant(1.0)}

    def test_step(self, data):
        self.tested.append(self.numbers_in(data))
        return {"loss": tf.constant(1.0)}


class NotingClassifier(Noting, keras.Model):
    def call(self, images):
        return images

    def numbers_in(self, data):
        return numbers(data[0])


class NotingIVVAE(Noting, IVVAE):
    def numbers_in(self, batch):
        self.batches.append(batch)
        return numbers(batch.images.pixels)


def noting(**options):
    layers = keras.Sequential([keras.layers.Dense(64), keras.layers.Reshape((8, 8, 1))])
    return NotingIVVAE((8, 8), 3, 2, encoder=keras.layers.Flatten(), decoder=layers, seed=0).start(**options)


class Events(keras.callbacks.Callback):
    def __init__(self):
        super().__init__()
        self.seen = []

    def on_epoch_end(self, epoch, logs=None):
        self.seen.append(("epoch", epoch, "val_loss" in logs))

    def on_train_batch_begin(self, batch, logs=None):
        self.seen.append(("train", batch))

    def on_test_batch_begin(self, batch, logs=None):
        self.seen.append(("test", batch))


def dataset(labels=LABELS):
    return tf.data.Dataset.from_tensor_slices((IMAGES, labels))


class Tens(keras.utils.PyDataset):
    def __len__(self):
        return 6

    def __getitem__(self, index):
        return IMAGES[10 * index : 10 * index + 10], LABELS[10 * index : 10 * index + 10]


def endless():
    return (Tens()[index % 6] for index in itertools.count())


HABITS = {
    "finite": lambda: {"x": dataset().batch(25), "epochs": 2},
    "repeating": lambda: {"x": dataset().repeat().batch(25), "epochs": 3, "steps_per_epoch": 2},
    "cut short": lambda: {"x": dataset().batch(10), "epochs": 4, "steps_per_epoch": 4},
    "in halves": lambda: {"x": dataset().batch(10), "epochs": 3, "steps_per_epoch": 3},
    "generator": lambda: {"x": endless(), "epochs": 2, "steps_per_epoch": 4},
    "PyDataset": lambda: {"x": Tens(), "epochs": 2, "shuffle": False},
    "workers": lambda: {"x": Tens(workers=2), "epochs": 2, "shuffle": False},
    "later epochs": lambda: {"x": dataset().batch(30), "epochs": 5, "initial_epoch": 3},
    "arrays in order": lambda: {"x": IMAGES, "y": np.full(60, -1), "batch_size": 20, "shuffle": False, "epochs": 2},
    "validation": lambda: {
        **{"x": dataset().batch(30), "epochs": 4, "validation_freq": 2},
        **{"validation_data": dataset().batch(10).repeat(), "validation_steps": 2},
    },
}


@pytest.mark.parametrize("habit", HABITS)
def test_both_take_the_same_batches_and_tell_callbacks_the_same(habit):
    found = []
    for model in (NotingClassifier().start(), noting()):
        events = Events()
        history = model.fit(**HABITS[habit](), callbacks=[events], verbose=0)
        found.append([model.trained, sorted(itertools.chain(*model.tested)), history.epoch, history.params])
        # Keras announces one batch more where the data run out.
        found[-1].append([event for event in events.seen if habit != "cut short" or event[0] == "epoch"])
    assert found[0] == found[1]


def test_steps_per_execution_changes_only_how_often_callbacks_are_called():
    for arguments in (HABITS["finite"], HABITS["repeating"], lambda: {"x": IMAGES, "y": LABELS, "batch_size": 20}):
        single, grouped, events = noting(), noting(steps_per_execution=4), Events()
        for model, callbacks in ((single, []), (grouped, [events])):
            model.fit(**arguments(), validation_data=(IMAGES, LABELS), callbacks=callbacks, verbose=0)
        assert (grouped.trained, grouped.tested) == (single.trained, single.tested)
    assert events.seen == [("train", 0), ("train", 4), ("test", 0), ("test", 4), ("epoch", 0, True)]


def test_a_generator_is_read_no_further_than_training_goes_and_stays_open():
    source, model = endless(), noting()
    model.fit(source, steps_per_epoch=2, epochs=2, verbose=0)
    assert numbers(next(source)[0])[0] == 40
    with pytest.warns(UserWarning, match="ran out of data"):
        assert model.fit(itertools.islice(endless(), 3), epochs=3, verbose=0).epoch == [0]


def test_every_label_of_a_repeating_pipeline_is_used_and_comes_fresh_each_time():
    model = noting()
    # The second pixel says which pass it is.
    passes = dataset(LAST_LABELLED).repeat().enumerate()
    marked = passes.map(
        lambda n, pair: (tf.tensor_scatter_nd_update(pair[0], [[0, 1]], [tf.cast(n // 60, tf.uint8)]), pair[1])
    )
    model.fit(marked.batch(10), steps_per_epoch=3, epochs=6, verbose=0)
    used = set()
    for labelled in filter(None, (batch.labelled for batch in model.batches)):
        rows = np.round(255 * labelled.images.pixels.numpy()[:, 0, :2, 0]).astype(int)
        np.testing.assert_array_equal(labelled.labels[:, 0], LABELS[rows[:, 0]])
        used |= set(map(tuple, rows.tolist()))
    assert used == set(itertools.product(range(40, 60), range(3)))
    assert [bool(batch.labelled) for batch in model.batches] == [False] * 4 + [True] * 14


def test_the_store_of_labels_is_bounded_and_holds_the_latest_each_once(monkeypatch):
    monkeypatch.setattr(recent_labels, "_MAX_EXAMPLES", 15)
    store, images, labels = recent_labels.RecentLabels(8, 0), ImageBatch(IMAGES), LABELS[:, None].astype(np.int32)
    for _ in range(2):
        few = store.step(images[:3], labels[:3], 0)
    assert (few.stream_size, sorted(few.labels[:, 0])) == (3, [-1] * 5 + [0, 1, 2])
    for start in range(0, 60, 5):
        store.step(images[start : start + 5], labels[start : start + 5], start)
    drawn = [numbers(store.step(images[:1], 0 * labels[:1] - 1, taken).images.pixels) for taken in range(20)]
    assert set(itertools.chain(*drawn)) == set(range(45, 60))


@pytest.mark.parametrize(
    "method", ["compile", "fit", "evaluate", "predict", "train_on_batch", "test_on_batch", "predict_on_batch"]
)
def test_a_method_has_the_arguments_of_keras(method):
    own, plain = (inspect.signature(getattr(kind, method)).parameters for kind in (IVVAE, keras.Model))
    assert {name: one.default for name, one in own.items()} == {
        name: one.default for name, one in plain.items() if name != "kwargs"
    }
    assert list(own) == list(plain)[: len(own)]


def scheduled(model):
    model.compile(optimizers.adam(10))
    return model


ONES = np.ones(60)
REFUSED = [
    ("loss,", lambda model: model.compile(loss="mse")),
    ("loss_weights", lambda model: model.compile(loss_weights=[1.0])),
    ("sample_weight", lambda model: model.fit(IMAGES, LABELS, sample_weight=ONES)),
    ("sample_weight", lambda model: model.fit(tf.data.Dataset.from_tensors((IMAGES, LABELS, ONES)))),
    ("sample_weight", lambda model: model.fit(IMAGES, validation_data=(IMAGES, LABELS, ONES))),
    ("sample_weight", lambda model: model.evaluate(IMAGES, LABELS, sample_weight=ONES)),
    ("sample_weight", lambda model: model.train_on_batch(IMAGES, LABELS, ONES)),
    ("sample_weight", lambda model: model.test_on_batch(IMAGES, LABELS, ONES)),
    ("class_weight names", lambda model: model.fit(IMAGES, LABELS, class_weight={3: 2.0})),
    ("class_weight weighs", lambda model: model.fit(IMAGES, LABELS, class_weight={-1: 2.0})),
    ("batch_size is 32", lambda model: model.fit(dataset().batch(10), batch_size=32)),
    ("shuffle", lambda model: model.fit(IMAGES, shuffle="batch")),
    ("ReduceLROnPlateau", lambda model: scheduled(model).fit(IMAGES, callbacks=[keras.callbacks.ReduceLROnPlateau()])),
    ("received 7", lambda model: model.train_on_batch(IMAGES, LABELS + 7)),
    ("Divide them", lambda model: model(IMAGES.astype(np.float32))),
    ("Divide them", lambda model: model.predict_on_batch(IMAGES.astype(np.float32))),
    ("dtype 'float64'", lambda _: new_model(dtype="float64")),
    ("disagree", lambda _: new_model(dtype="mixed_float16", precision="float32")),
    ("activity_regularizer", lambda _: new_model(activity_regularizer="l2")),
    ("one tensor; it returned a tuple", lambda _: new_model(encoder=keras.layers.Lambda(lambda x: (x, x)))),
    (
        "Remove the sigmoid",
        lambda _: new_model(
            decoder=keras.Sequential([keras.layers.Dense(64, "sigmoid"), keras.layers.Reshape((8, 8, 1))])
        ),
    ),
    ("pass them as text", lambda _: IVVAE.from_preset("auto", data=(IMAGES, LABELS + 1))),
]


@pytest.mark.parametrize(("message", "call"), REFUSED)
def test_what_has_no_keras_meaning_here_is_refused_by_name_before_a_step(message, call):
    model = noting()
    with pytest.raises(InputError, match=message):
        call(model)
    assert not model.trained


@pytest.mark.parametrize(
    "labels",
    [
        np.array([2, np.nan, 0]),
        [2, None, 0],
        ["c", np.nan, "a"],
        pd.Series([2, pd.NA, 0], dtype="Int64"),
        pd.Series(["c", pd.NA, "a"], dtype="string"),
        pd.Series(["c", None, "a"], dtype="category"),
        tf.constant(["c", "-1", "a"]),
    ],
)
def test_a_missing_label_means_unlabelled(labels):
    heads = Latents.parse(["a", "b", "c"], 1).heads
    for given in (labels, {"class": labels}):
        assert as_labels(given, heads, 3).tolist() == [[2], [-1], [0]]


def test_keras_s_seed_decides_unless_the_model_has_its_own():
    def first_kernel(of_keras, **own):
        keras.utils.set_random_seed(of_keras)
        return IVVAE((8, 8), 3, **own).get_weights()[0]

    np.testing.assert_array_equal(first_kernel(1), first_kernel(1))
    assert not np.array_equal(first_kernel(1), first_kernel(2))
    np.testing.assert_array_equal(first_kernel(1, seed=5), first_kernel(2, seed=5))


def test_class_weight_and_a_regulariser_count_as_in_a_classifier_with_the_same_weights():
    def features():
        return keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(5, kernel_regularizer="l2")])

    images, weights = IMAGES[..., None] / np.float32(255), {0: 3.0, 2: 0.5}
    model = new_model(encoder=features(), objective="vae", labelled_elbo_weight=0, classification_weight=1)
    plain = keras.Sequential([keras.Input((8, 8, 1)), features(), keras.layers.Dense(3, "softmax")])
    *inner, kernel, bias = model.encoder.get_weights()
    plain.set_weights([*inner, kernel[:, :3], bias[:3]])
    metrics = {"weighted_metrics": ["sparse_categorical_accuracy"], "run_eagerly": True}
    plain.compile(keras.optimizers.SGD(0.0), "sparse_categorical_crossentropy", **metrics)
    model.compile(keras.optimizers.SGD(0.0), **metrics)

    def as_classifier(logs, prefix=""):
        return (
            logs[f"{prefix}loss"]
            - sum(logs[prefix + name] for name in ("kl_class", "kl_style"))
            + logs[f"{prefix}reconstruction"]
        )

    for call in (
        lambda one: one.train_on_batch(images, LABELS, class_weight=weights, return_dict=True),
        lambda one: one.test_on_batch(images, LABELS, return_dict=True),
    ):
        logs, expected = call(model), call(plain)
        assert as_classifier(logs) == pytest.approx(expected["loss"], abs=1e-3)
        assert logs["sparse_categorical_accuracy"] == pytest.approx(expected["sparse_categorical_accuracy"])
    options = {"validation_data": (images, LABELS), "class_weight": weights, "verbose": 0}
    logs, expected = (pd.DataFrame(one.fit(images, LABELS, 120, **options).history).loc[0] for one in (model, plain))
    for prefix in ("", "val_"):
        assert as_classifier(logs, prefix) == pytest.approx(expected[f"{prefix}loss"], abs=1e-3)


@pytest.mark.extended
def test_what_is_frozen_loads_frozen_with_the_optimizer_s_state_and_the_steps(tmp_path):
    model = new_model()
    model.encoder.trainable = False
    model.encoder.linear.trainable = True
    model.compile("adam", run_eagerly=True)
    before = model.get_weights()
    model.train_on_batch(IMAGES)
    moved = [not np.array_equal(*pair) for pair in zip(before, model.get_weights(), strict=True)]
    assert moved == [weight.trainable for weight in model.weights]
    model.compile("adam", run_eagerly=True)
    model.train_on_batch(IMAGES)

    model.save(tmp_path / "m.keras")
    loaded = keras.models.load_model(tmp_path / "m.keras")
    assert [weight.trainable for weight in loaded.weights] == moved
    assert (loaded.encoder.trainable, loaded.encoder.linear.trainable) == (False, True)
    assert (int(loaded.steps_taken()), int(loaded.optimizer.iterations)) == (2, 1)
    for one in (model, loaded):
        one.train_on_batch(IMAGES)
    assert_same_weights(model, loaded)

    loaded.trainable = False
    with pytest.warns(UserWarning, match="not have any trainable weights"):
        loaded.train_on_batch(IMAGES)
    assert_same_weights(model, loaded)
    assert not IVVAE((8, 8), 3, trainable=False).encoder.trainable_weights


def test_backup_and_restore_goes_on_with_the_same_batches(tmp_path):
    def stop(epoch, logs):
        if epoch == 2:
            raise KeyboardInterrupt

    def fit(model, *callbacks):
        backup = keras.callbacks.BackupAndRestore(str(tmp_path / "backup"))
        model.fit(IMAGES, LAST_LABELLED, 40, epochs=4, callbacks=[backup, *callbacks], verbose=0)
        return model.trained

    whole = fit(noting())
    with pytest.raises(KeyboardInterrupt):
        fit(noting(), keras.callbacks.LambdaCallback(on_epoch_begin=stop))
    resumed = noting()
    assert fit(resumed) == whole[6:]
    assert resumed.fit(IMAGES, LAST_LABELLED, 40, epochs=3, verbose=0).epoch == [0, 1, 2]


@pytest.mark.slow
def test_mixed_float16_scales_the_loss_skips_overflows_and_learns(tmp_path):
    keras.mixed_precision.set_global_policy("mixed_float16")
    try:
        model, plain = new_model(objective="vae", classification_weight=100, seed=0), keras.Sequential()
        plain.compile("adam")
    finally:
        keras.mixed_precision.set_global_policy("float32")
    assert (type(model.optimizer), model.encoder.compute_dtype) == (type(plain.optimizer), "float16")
    history = model.fit(IMAGES, LABELS, 20, epochs=12, verbose=0).history
    skipped = int(model.steps_taken()) - int(model.optimizer.iterations)
    assert 0 < skipped < 20
    assert float(model.optimizer.dynamic_scale) == 2.0 ** (15 - skipped)
    assert history["error"][-1] < 0.1
    assert history["gradient_norm"][-1] < 1e4
    model.save(tmp_path / "m.keras")
    loaded = keras.models.load_model(tmp_path / "m.keras")
    assert float(loaded.optimizer.dynamic_scale) == float(model.optimizer.dynamic_scale)


@pytest.mark.slow
def test_own_networks_in_mixed_precision_are_exported_in_float32(tmp_path):
    mixed = {"dtype": "mixed_bfloat16"}
    encoder = keras.Sequential([keras.layers.Flatten(**mixed), keras.layers.Dense(5, **mixed)])
    model = new_model(encoder=encoder, **mixed)
    model.export(tmp_path / "1")
    saved = saved_model_pb2.SavedModel.FromString((tmp_path / "1" / "saved_model.pb").read_bytes())
    assert str(saved.meta_graphs[0].graph_def).count("DT_BFLOAT16") == 0
    assert encoder.layers[1].compute_dtype == "bfloat16"
    served = tf.saved_model.load(tmp_path / "1").signatures["serving_default"](images=IMAGES[..., None])
    hidden, bias, kernel, offset = model.encoder.get_weights()
    logits = (IMAGES.reshape(60, -1) / 255 @ hidden + bias) @ kernel + offset
    np.testing.assert_allclose(served["class_probs"], special.softmax(logits[:, :3], 1), atol=1e-5)


@pytest.mark.slow
def test_a_keras_model_is_a_frozen_backbone_that_runs_once_on_each_image(tmp_path, monkeypatch):
    keras.utils.set_random_seed(0)
    network = keras.Sequential([keras.Input((8, 8, 3)), keras.layers.Flatten(), keras.layers.Dense(16)])
    model = new_model(backbone=backbones.load(network, input_range=(0, 1)))
    counts, compute = [], PooledBackbone.compute
    monkeypatch.setattr(
        PooledBackbone, "compute", lambda own, x, *rest: counts.append(len(x)) or compute(own, x, *rest)
    )
    with pytest.raises(InputError, match="adapt"):
        model.train_on_batch(IMAGES, LABELS)
    before, batches = model.backbone.get_weights(), dataset(LAST_LABELLED).repeat().batch(10)
    model.fit(batches, steps_per_epoch=3, epochs=4, verbose=0)
    assert sum(counts) == 60
    np.testing.assert_equal(model.backbone.get_weights(), before)
    assert (model.predict(IMAGES, verbose=0).argmax(1) == LABELS).mean() > 0.9

    model.encoder.trainable = False
    model.compile("adam", run_eagerly=True)
    before = model.encoder.get_weights()
    model.fit(IMAGES[:30], (LABELS[:30] + 1) % 3, verbose=0)
    np.testing.assert_equal(model.encoder.get_weights(), before)
    model.save(tmp_path / "m.keras")
    loaded = keras.models.load_model(tmp_path / "m.keras")
    assert (loaded.encoder.trainable, int(loaded.optimizer.iterations)) == (False, 1)
    np.testing.assert_allclose(loaded.predict(IMAGES, verbose=0), model(IMAGES), atol=1e-4)
    loaded.summary(print_fn=lambda text, **_: "?" not in text or pytest.fail(text))


def test_summary_shows_the_shapes():
    lines = []
    new_model().summary(print_fn=lambda text, **_: lines.append(text), line_length=120)
    assert "(None, 7)" in lines[0]
    assert "(None, 8, 8, 1)" in lines[0]
