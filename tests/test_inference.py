import functools

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import new_model, toy_images

from ivvae_tf import IVVAE, InputError, evaluation, figures, presets
from ivvae_tf.batches.image_batch import ImageBatch
from ivvae_tf.batches.resizing import preprocess
from ivvae_tf.vae.predicting import predict

IMAGES, LABELS = toy_images(300, seed=2)


def test_every_form_of_an_image_gives_the_same_code_every_time(trained):
    code = trained.encode(IMAGES)
    assert [part.shape for part in code] == [(300, 3), (300, 2), (300, 2)]
    np.testing.assert_array_equal(trained.encode(IMAGES).style_mean, code.style_mean)
    colour = np.repeat(IMAGES[..., None], 3, -1)
    for form in (IMAGES / 255, IMAGES[..., None], IMAGES > 0, IMAGES.tolist(), tf.constant(IMAGES), colour):
        np.testing.assert_allclose(trained.encode(form).style_mean, code.style_mean, atol=2e-3)
    assert (trained.classify(IMAGES.repeat(3, 1).repeat(2, 2)) == trained.classify(IMAGES)).mean() > 0.95


def test_all_the_answers_take_one_pass_of_the_encoder(trained, monkeypatch):
    passes, call = [], trained.encoder.call
    monkeypatch.setattr(trained.encoder, "call", lambda *given, **named: passes.append(1) or call(*given, **named))
    answers = predict(trained, ImageBatch(IMAGES[:50, ..., None]))
    assert len(passes) == 1
    np.testing.assert_allclose(answers.probs[0], trained(IMAGES[:50]), atol=1e-6)


def test_reconstructing_is_generating_from_the_code(trained):
    style = trained.encode(IMAGES).style_mean
    np.testing.assert_allclose(
        trained.reconstruct(IMAGES), trained.generate(trained.classify(IMAGES), style), atol=1e-6
    )
    np.testing.assert_allclose(trained.reconstruct(IMAGES, classes=1), trained.generate("middle", style), atol=1e-6)


def test_generation_follows_its_seed(trained):
    first = trained.generate([0, 2], seed=1)
    assert first.shape == (2, 8, 8, 1)
    assert 0 <= first.min() <= first.max() <= 1
    np.testing.assert_array_equal(first, trained.generate([0, 2], seed=1))
    assert not np.array_equal(first, trained.generate([0, 2], seed=2))


def test_images_of_zeros_and_ones_draw_a_warning(trained):
    with pytest.warns(UserWarning, match="only 0 and 1"):
        trained.classify(IMAGES // 255)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"classes": 3}, "0 to 2"),
        ({"classes": "midle"}, "Did you mean 'middle'"),
        ({"classes": 0, "style": [1, 2, 3]}, r"\[N, 2\]"),
        ({"classes": [0, 1], "style": np.zeros((3, 2))}, "2 classes but 3 styles"),
    ],
)
def test_bad_requests_are_named(trained, arguments, message):
    with pytest.raises(InputError, match=message):
        trained.generate(**arguments)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"classes": 1}, "at least 2"),
        ({"classes": ["a", "a"]}, "all different"),
        ({"style": {"two words": 2}}, "two words"),
        ({"temperature": 0}, "above 0"),
        ({"image_shape": 28}, "received 28"),
        ({"estimator": "weigted"}, "Did you mean 'weighted'"),
        ({"class_prior": [1, 2]}, "each of 3 classes"),
        ({"decoder": keras.layers.Dense(5)}, r"returned \(5,\)"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        IVVAE(**{"image_shape": (8, 8), "classes": 3, **settings})


@pytest.mark.extended
def test_several_heads_and_vectors_with_a_conditional_style_do_everything(tmp_path):
    model = new_model(
        classes={"row": ["top", "middle", "bottom"], "long": 2},
        style={"pose": 1, "ink": 2},
        conditional_style=True,
        likelihood="gaussian",
        pixel_stddev=0.5,
        classification_weight=100,
        learning_rate=4e-3,
    )
    truth = {"row": LABELS, "long": (IMAGES[:, :, 5].max(1) > 0).astype(int)}
    # No image has both labels.
    given = {name: np.where(np.arange(300) % 4 == turn, ids, -1) for turn, (name, ids) in enumerate(truth.items())}
    model.fit(IMAGES, given, batch_size=60, epochs=12, verbose=0)
    model.save(tmp_path / "m.keras")
    loaded = keras.models.load_model(tmp_path / "m.keras")
    assert loaded.get_config() == model.get_config()

    code = loaded.encode(IMAGES)
    assert {name: part.shape for name, part in code.style_mean.items()} == {"pose": (300, 1), "ink": (300, 2)}
    np.testing.assert_allclose(
        loaded.generate(loaded.classify(IMAGES), code.style_mean), model.reconstruct(IMAGES), atol=1e-6
    )
    scores = evaluation.evaluate(loaded, IMAGES, truth)
    assert scores["error"] == pytest.approx((scores["error_row"] + scores["error_long"]) / 2)
    assert scores["error"] < 0.1
    ticks = [tick.get_text() for tick in figures.styles(loaded, IMAGES[:2]).axes[0].get_xticklabels()]
    assert ticks == ["input", "row top", "row middle", "row bottom", "long 0", "long 1"]

    loaded.export(tmp_path / "served")
    served, images = tf.saved_model.load(tmp_path / "served").signatures, tf.constant(IMAGES[..., None])
    answer = served["serving_default"](images=images)
    np.testing.assert_allclose(answer["style_mean_ink"], code.style_mean["ink"], atol=1e-5)
    redrawn = served["reconstruct"](images=images, class_id_row=tf.fill([300], 2), class_id_long=tf.fill([300], -1))
    np.testing.assert_allclose(redrawn["images"], model.reconstruct(IMAGES, {"row": "bottom"}), atol=1e-5)


@pytest.mark.parametrize("size", [(20, 13), (5, 30), (4, 7)])
def test_resizing_is_the_same_under_xla_and_at_any_size(size):
    images = np.random.default_rng(0).integers(256, size=(2, *size, 3), dtype=np.uint8)
    resize = functools.partial(preprocess, image_shape=(8, 8, 1))
    served = tf.function(resize, [tf.TensorSpec((None, None, None, 3), tf.uint8)])
    for other in (tf.function(resize, jit_compile=True), served):
        np.testing.assert_allclose(other(images), resize(images), atol=1e-5)


@pytest.mark.parametrize("recipe", presets.RECIPES)
@pytest.mark.parametrize("name", presets.names())
def test_every_preset_makes_a_model(name, recipe):
    assert IVVAE.from_preset(name, recipe, image_shape=(8, 8), classes=3).generate(1).shape == (1, 8, 8, 1)
