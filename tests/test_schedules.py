"""Weights of the loss that change during training, and the epoch that a run keeps."""

import dataclasses
import tomllib

import keras
import numpy as np
import pytest
import tensorflow as tf
import tomli_w
from helpers import assert_same_weights, new_model, toy_images

import ivvae_tf
from ivvae_tf import IVVAE, InputError, objectives
from ivvae_tf.batches import streams
from ivvae_tf.config.model import ModelSettings
from ivvae_tf.core import schedules
from ivvae_tf.losses import LossTerm, Weight
from ivvae_tf.training import best_checkpoint, checkpoints
from ivvae_tf.training.validation_objective import ValidationObjective

IMAGES, LABELS = toy_images(12)
DECAY = keras.optimizers.schedules.ExponentialDecay(8.0, 1, 0.5)


def test_points_are_joined_by_straight_lines():
    points = [[10, 1], [20, 3.0], [60, 0.5]]
    ramp = ModelSettings.parse({"temperature": points}).temperature
    steps = [0, 10, 13, 20, 45, 60, 1000]
    assert [schedules.value(ramp, step) for step in steps] == pytest.approx(np.interp(steps, *np.transpose(points)))


@pytest.mark.parametrize("weight", [[[0, 8.0], [4, 0.0]], DECAY, keras.optimizers.schedules.CosineDecay(8.0, 4)])
def test_a_schedule_comes_back_from_a_file_of_settings(weight):
    tables = {
        "model": ModelSettings.parse({"leakage_weight": weight}).get_config(),
        "objective": objectives.table_of(objectives.get("joint_vae", beta=weight)),
    }
    read = tomllib.loads(tomli_w.dumps(tables))
    objective = objectives.get(read["objective"].pop("name"), **read["objective"])
    for schedule in (ModelSettings.parse(read["model"]).leakage_weight, objective.beta):
        assert schedules.value(schedule, 0) == 8
        assert schedules.value(schedule, 2) == pytest.approx(2 if weight is DECAY else 4)


@pytest.mark.parametrize("weight", [0, [], [1.0, 0.5], [[0, 1], [5, 0]], [[5, 1], [5, 2]], lambda step: 1.0, "1"])
def test_a_wrong_temperature_is_refused(weight):
    with pytest.raises(InputError, match="temperature must be"):
        ModelSettings.parse({"temperature": weight})


class Traces(LossTerm):
    """Counts how often the step is traced, and is worth 1."""

    weight: Weight = 0.0

    def weights(self):
        return {"one": self.weight}

    def __call__(self, stream):
        TRACES.append(1)
        return {"one": stream.for_each(1.0)}


TRACES = []


@pytest.mark.extended
def test_weights_take_effect_at_the_next_step_without_a_new_trace_and_are_logged_and_saved(tmp_path):
    TRACES.clear()
    variable = keras.Variable(3.0)
    objective = objectives.IndependentVectors(**dict.fromkeys(objectives.IndependentVectors().get_config(), 0))
    model = new_model(
        0.0,
        objective=dataclasses.replace(objective, reg_style=variable),
        labelled_elbo_weight=0,
        loss_terms=[Traces(weight=DECAY)],
    )

    def change(epoch, logs):
        model.temperature, model.classification_weight = (0.67, 0.67, 100.0, 0.3)[epoch + 1], 2.0 * epoch
        model.objective = dataclasses.replace(model.objective, tc_style=10.0 * (epoch + 1))
        variable.assign(variable + 1)

    callback = keras.callbacks.LambdaCallback(on_epoch_end=change)
    history = model.fit(IMAGES, LABELS, epochs=3, callbacks=[callback], verbose=0).history
    logs = {name: np.array(values) for name, values in history.items()}
    assert len(TRACES) == 1
    expected = {
        "temperature": [0.67, 0.67, 100],
        "classification_weight": [5.1, 0, 2],
        "objective_tc_style": [0, 10, 20],
        "objective_reg_style": [3, 4, 5],
        "one_weight": [8, 4, 2],
    }
    for name, values in expected.items():
        np.testing.assert_allclose(logs[name], values, err_msg=name)
    np.testing.assert_allclose(logs["labelled_loss"], [5.1, 0, 2] * logs["classification"], rtol=1e-5)
    penalty = [0, 10, 20] * logs["tc_style"] + [3, 4, 5] * logs["reg_style"] + [8, 4, 2]
    np.testing.assert_allclose(logs["unlabelled_loss"], penalty - logs["reconstruction"], rtol=1e-5)

    model.save(tmp_path / "m.keras")
    model.save_weights(tmp_path / "m.weights.h5")
    fresh = new_model(0.0, loss_terms=[Traces(weight=DECAY)], labelled_elbo_weight=0)
    fresh.optimizer.build(fresh.trainable_weights)
    fresh.load_weights(tmp_path / "m.weights.h5")
    for other in (keras.models.load_model(tmp_path / "m.keras"), fresh):
        assert (other.temperature, other.classification_weight) == pytest.approx((0.3, 4))
        assert (other.objective.tc_style, other.objective.reg_style) == (30, 6)
        assert other.weighting.logs(int(other.steps_taken()))["one_weight"] == 1

    model.objective = "vae"
    logs = model.train_on_batch(IMAGES, return_dict=True)
    assert logs["loss"] == pytest.approx(logs["kl_class"] + logs["kl_style"] + 1 - logs["reconstruction"])


def test_the_temperature_that_stands_is_that_of_the_samples():
    class Largest(LossTerm):
        def weights(self):
            return {"largest": 0.0}

        def __call__(self, stream):
            return {"largest": tf.reduce_max(stream.sample.classes[0], 1)}

    model = new_model(temperature=[[0, 1000], [1, 0.001]], loss_terms=[Largest()])
    model.compile("sgd", run_eagerly=True)
    assert model.train_on_batch(IMAGES, return_dict=True)["largest"] == pytest.approx(1 / 3, abs=0.01)
    model.compile("sgd", run_eagerly=True)
    assert model.temperature == model.settings.temperature == pytest.approx(0.001, abs=1e-4)
    assert model.test_on_batch(IMAGES, return_dict=True)["largest"] == pytest.approx(1, abs=0.01)


def test_what_cannot_change_is_refused_by_name():
    model = IVVAE((8, 8), 3, temperature=keras.optimizers.schedules.CosineDecay(1.0, 5))
    for name, value in {"likelihood": "gaussian", "classification_weight": -1}.items():
        with pytest.raises(InputError, match=name):
            setattr(model, name, value)
    for name, value in {"leakage_weight": 1.0, "objective": "factor_vae"}.items():
        with pytest.raises(InputError, match="made without"):
            setattr(model, name, value)
    model.compile()
    with pytest.raises(InputError, match="step 9 of its schedule, temperature must be a number above 0"):
        model.fit(IMAGES, epochs=10)


@pytest.mark.parametrize(
    ("errors", "labels", "kept"),
    [
        ([0.5, 0.1, 0.2, 0.3], 100, 2),
        ([0.1, 0.1, 0.2, 0.3], 100, 2),
        ([0.5, 0.1, 0.4, 0.15], 100, 4),
        ([0.5, 0.1, 0.4, 0.15], 1000, 2),
        ([0.5, 0.0, 0.5, 0.9], 20, 4),
        ([0.0, 0.0], 100, 2),
    ],
)
def test_a_run_keeps_an_earlier_epoch_only_if_it_beats_the_last_beyond_noise(errors, labels, kept, tmp_path):
    for epoch, error in enumerate(errors, 1):
        # Every epoch starts from a checkpoint.
        progress = checkpoints.load(tmp_path)
        progress.step = epoch
        progress.history.append({"val_loss": 1.0, "val_error": error})
        found = best_checkpoint.by_error(progress, {"epoch": np.array(epoch)}, {"error": labels})
        checkpoints.save(tmp_path, progress)
    assert found == progress.best_variables["epoch"] == kept


def test_the_paper_s_criterion_counts_each_part_once_and_judges_against_the_whole_set():
    images, labels = toy_images(120)
    examples = images[..., None], np.int32(labels)[:, None]
    model = new_model(objective=lambda terms, step: terms.mi_joint, classification_weight=7.0)
    # Posteriors so narrow and far apart that the code tells each distinct image from the others.
    kernel, bias = model.encoder.linear.get_weights()
    kernel[:, :3], kernel[:, 3:5], kernel[:, 5:], bias[5:] = 0, 1000 * kernel[:, 3:5], 0, -10
    model.encoder.linear.set_weights([kernel, bias])
    shares = np.unique(images, axis=0, return_counts=True)[1] / len(images)
    criterion = ValidationObjective(model, streams.validation_batches(*examples, 8, 0.5))
    found = criterion({"reconstruction": -30.0, "classification": 2.0, "loss": 1000.0})
    # Batches of four could show no more than log 4.
    assert found == pytest.approx(-(shares * np.log(shares)).sum() + 30 + 7 * 2, abs=0.01)


@pytest.mark.slow
def test_a_run_follows_its_schedules_keeps_its_best_epoch_and_resumes_exactly(tmp_path, without_figures):
    images, labels = toy_images(400)
    images ^= np.random.default_rng(0).integers(64, size=images.shape, dtype=np.uint8)
    # The labels count for a while, and then the objective wipes the classes out.
    settings = {
        "model": {"image_shape": [8, 8, 1], "classification_weight": [[0, 300], [30, 300], [31, 0]]},
        "objective": {"name": "beta_vae", "beta": [[30, 0], [31, 1000]]},
        "training": {"batch_size": 64, "learning_rate": 0.01, "select_epoch": False, "precision": "float32"},
        "evaluation": {"labels_only": False, "calibrate": False},
    }
    np.savez(
        tmp_path / "bars.npz",
        x_train=images[:320],
        y_train=labels[:320],
        x_val=images[320:360],
        y_val=labels[320:360],
        x_test=images[360:],
        y_test=labels[360:],
    )

    def run(name, epochs):
        return ivvae_tf.run(
            tmp_path / "bars.npz", workdir=tmp_path / name, recipe="paper", epochs=epochs, settings=settings
        )

    whole = run("whole", 6)
    history = whole.history
    assert history["classification_weight"].tolist() == [300] * 3 + [0] * 3
    assert history["objective_beta"].tolist() == [0] * 3 + [1000] * 3
    assert history["val_error"].iloc[-1] > 0.3
    kept = int(history["kept_epoch"].iloc[-1])
    assert history["val_error"][kept - 1] == history["val_error"].min() < 0.1
    assert whole.metrics["test"]["error"] < 0.1
    run("halted", 5)
    assert_same_weights(whole.model, run("halted", 6).model)
