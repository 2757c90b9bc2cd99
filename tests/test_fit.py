import dataclasses
import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import assert_same_weights, new_model, python, toy_images

import ivvae_tf
from ivvae_tf import IVVAE, InputError, NonFiniteLossError, objectives
from ivvae_tf.batches import streams


def test_few_labels_teach_the_class_and_the_decoder_obeys_it(trained):
    images, labels = toy_images(60, seed=1)
    assert (trained.classify(images) == labels).mean() > 0.95
    assert trained.class_names == ["top", "middle", "bottom"]
    assert (trained.classify(trained.reconstruct(images, classes="bottom")) == 2).mean() > 0.9
    assert np.abs(trained.reconstruct(images)[..., 0] - images / 255).mean() < 0.1


@pytest.mark.slow
def test_stopping_saving_and_loading_in_a_new_process_changes_nothing(toy, tmp_path):
    images, _, some = toy
    whole, halted = new_model(seed=0), new_model(seed=0)
    whole.fit(images, some, batch_size=100, epochs=4, verbose=0)
    halted.fit(images, some, batch_size=100, epochs=2, verbose=0)
    halted.save(tmp_path / "m.keras")
    np.savez(tmp_path / "data.npz", x=images, y=some)
    script = (
        "import ivvae_tf, keras, numpy as np; model = keras.models.load_model('m.keras'); data = np.load('data.npz');"
        "model.fit(data['x'], data['y'], batch_size=100, epochs=2); model.save('m.keras')"
    )
    finished = python("-c", script, cwd=tmp_path)
    assert finished.returncode == 0, finished.stderr
    halted.fit(images, some, batch_size=100, epochs=2, verbose=0)
    assert_same_weights(whole, halted)
    assert_same_weights(whole, keras.models.load_model(tmp_path / "m.keras"))
    assert not np.array_equal(new_model(seed=0).get_weights()[0], new_model(seed=1).get_weights()[0])


def test_keras_validation_callbacks_and_metrics(toy, tmp_path, capsys):
    images, labels, _ = toy
    model = new_model(seed=0)
    model.compile(optimizer=keras.optimizers.Adam(0.0), metrics=["sparse_categorical_accuracy"])
    callbacks = [
        keras.callbacks.EarlyStopping(patience=1, restore_best_weights=True),
        keras.callbacks.ModelCheckpoint(str(tmp_path / "best.keras"), save_best_only=True),
    ]
    half = np.where(np.arange(len(labels)) % 2, labels, -1)
    history = model.fit(images, half, 80, epochs=9, validation_split=0.25, callbacks=callbacks, verbose=0).history
    assert len(history["loss"]) == 2
    assert (tmp_path / "best.keras").exists()
    assert history["val_sparse_categorical_accuracy"][0] == pytest.approx(1 - history["val_error"][0])
    # The weights are frozen, so the two losses measure the same thing.
    assert history["val_loss"][0] == pytest.approx(history["loss"][0], rel=0.05)

    scores = model.evaluate(images[180:], half[180:], 80, verbose=0, return_dict=True)
    assert scores["loss"] == pytest.approx(history["val_loss"][0])
    assert model.evaluate(images[180:], half[180:], 80, verbose=0)[0] == pytest.approx(scores["loss"])
    np.testing.assert_allclose(model.predict(images, verbose=0), model.encode(images).class_probs, atol=1e-6)
    model.summary()
    assert f"{model.count_params():,}" in capsys.readouterr().out


def test_predict_stops_after_the_steps_that_it_is_given(trained, toy):
    batch = toy[0][:40]
    expected = np.tile(trained.encode(batch).class_probs, (3, 1))
    for endless in (itertools.repeat(batch), tf.data.Dataset.from_tensors(batch).repeat()):
        np.testing.assert_allclose(trained.predict(endless, None, 0, 3), expected, atol=1e-6)


def test_one_model_predicts_images_of_any_form_in_turn(trained, toy):
    grey = toy[0][:40]
    colour = np.stack([grey] * 3, -1)
    for images in (grey, colour, tf.data.Dataset.from_tensors(grey), colour.repeat(2, 1), grey[..., None] / 255):
        np.testing.assert_allclose(trained.predict(images, verbose=0), trained.encode(images).class_probs, atol=1e-4)


def test_the_automatic_preset_looks_for_so_many_classes_in_unlabelled_images(toy):
    assert IVVAE.from_preset("auto", data=toy[0], classes=4).predict(toy[0][:2], verbose=0).shape == (2, 4)


@pytest.mark.extended
def test_an_error_over_no_labels_is_not_logged_as_zero(toy, capsys):
    images, labels = toy[0][:30], toy[1][:30]
    model = new_model(classes={"row": 3, "other": 2})
    history = model.fit(images, {"row": labels, "other": np.full(30, -1)}, validation_data=images, verbose=0).history
    assert {name for name in history if "error" in name or "classification" in name} == {"classification", "error_row"}
    listed = dict(zip(model.metrics_names, model.evaluate(images, verbose=1), strict=True))
    assert np.isnan(listed["error_row"])
    assert listed["loss"] == listed["unlabelled_loss"] > 0
    assert "error" not in capsys.readouterr().out


@pytest.mark.extended
def test_a_dataset_with_a_last_batch_of_one(toy):
    images, labels, some = toy
    training = tf.data.Dataset.from_tensor_slices((images[:65], some[:65])).batch(32)
    validation = tf.data.Dataset.from_tensor_slices((images[:33] / 255, labels[:33])).batch(32)
    # The autotuner's thread can sleep through the end of a pass, for a minute.
    options = tf.data.Options()
    options.autotune.enabled = False
    training, validation = training.with_options(options), validation.with_options(options)
    model = new_model()
    history = model.fit(training, epochs=2, validation_data=validation, verbose=0).history
    assert int(model.optimizer.iterations) == 6
    assert np.isfinite(list(history.values())).all()
    assert min(history["classification"] + history["val_classification"]) > 0


@pytest.mark.parametrize(
    ("shape", "count", "labels", "settings"),
    [
        ((9, 13, 3), 5, [0, -1, -1, -1, -1], {"likelihood": "gaussian", "estimator": "stratified"}),
        ((128, 128, 1), 1, None, {"precision": "bfloat16"}),
    ],
)
@pytest.mark.extended
def test_odd_shapes_and_tiny_sets_train_and_reconstruct(shape, count, labels, settings):
    images = np.random.default_rng(0).uniform(size=(count, *shape))
    model = new_model(image_shape=shape, **settings)
    assert np.isfinite(list(model.fit(images, labels, epochs=2, verbose=0).history.values())).all()
    assert model.reconstruct(images).shape == images.shape


def test_a_nan_stops_training_names_its_term_and_step_and_spares_the_weights(toy):
    def breaks_at_step_three(terms, step):
        return terms.kl_style * tf.where(step < 2, 1.0, np.nan)

    model = new_model(objective=breaks_at_step_three)
    with pytest.raises(NonFiniteLossError, match=r"step 3 .* unlabelled_loss"):
        model.fit(toy[0], batch_size=40, verbose=0)
    assert all(np.isfinite(weight).all() for weight in model.get_weights())


@keras.saving.register_keras_serializable("tests")
@dataclasses.dataclass(frozen=True)
class StyleOnly(objectives.Objective):
    kl_style: float = 3.0


def test_own_networks_and_objective_train_and_reload(toy, tmp_path):
    images, _, some = toy
    encoder = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(9), keras.layers.BatchNormalization()])
    decoder = keras.Sequential([keras.layers.Dense(64), keras.layers.Reshape((8, 8, 1))])
    model = new_model(encoder=encoder, decoder=decoder, objective=StyleOnly(2.0))
    logs = {name: values[0] for name, values in model.fit(images, some, verbose=0).history.items()}
    assert logs["unlabelled_loss"] == pytest.approx(2 * logs["kl_style"] - logs["reconstruction"])
    model.save(tmp_path / "m.keras")
    loaded = keras.models.load_model(tmp_path / "m.keras")
    assert loaded.stream_loss.objective == StyleOnly(2.0)
    np.testing.assert_array_equal(loaded.reconstruct(images), model.reconstruct(images))


@pytest.mark.parametrize("recipe", ivvae_tf.presets.RECIPES)
@pytest.mark.extended
def test_the_whole_step_compiles_under_xla_without_leaving_the_device(recipe):
    model = ivvae_tf.IVVAE.from_preset("mnist", recipe)
    model.compile(optimizer="adam")
    model.optimizer.build(model.trainable_weights)
    images = np.random.default_rng(0).integers(256, size=(8, 28, 28, 1), dtype=np.uint8)
    batch = next(
        iter(streams.training_batches(images, np.arange(8, dtype=np.int32)[:, None], 8, 0.5, 0, lambda: 0).dataset)
    )
    step = tf.function(model.train_step, jit_compile=True, autograph=False)
    program = step.experimental_get_compiler_ir(batch)(stage="hlo")
    assert "convolution" in program
    assert not any(operation in program for operation in (" outfeed(", " infeed(", " send(", " recv(", "callback"))
    before = model.get_weights()[0]
    assert np.isfinite(step(batch)["loss"])
    assert not np.array_equal(before, model.get_weights()[0])


IMAGES = toy_images(6)[0]


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (IMAGES.astype(float), None, "from 0.0 to 255.0. Divide"),
        (IMAGES / 255 - 0.5, None, "from -0.5"),
        (np.where(np.arange(6)[:, None, None] == 4, np.nan, IMAGES / 255), None, "Image 4 has a NaN"),
        (IMAGES // 255, None, "only 0 and 1"),
        (IMAGES[0], None, r"received \(8, 8\)"),
        (IMAGES[:0], None, "at least 1"),
        (IMAGES, [0, 1, 2, 3, 0, 0], "received 3 at row 3"),
        (IMAGES, [0, 1, 2, 0.5, 0, 0], "received 0.5"),
        (IMAGES, [0, 1], r"6 images but labels of shape \(2,\)"),
        (IMAGES, 0.1 + 0.7 * np.eye(3)[[0] * 6], "at row 0. For smoothed"),
        (IMAGES, np.ones((6, 3)), "one 1 among zeros"),
        (IMAGES, np.full(6, 255, np.uint8), "signed type"),
        (tf.data.Dataset.from_tensor_slices(IMAGES), None, "must yield batches"),
        (tf.data.Dataset.from_tensor_slices(IMAGES).batch(2).repeat(), None, "endless"),
        (tf.data.Dataset.from_tensor_slices((IMAGES, [7] * 6)).batch(2), None, "received 7"),
    ],
)
def test_bad_input_is_named(trained, x, y, message):
    with pytest.raises(InputError, match=message):
        trained.fit(x, y, epochs=0, verbose=0)
