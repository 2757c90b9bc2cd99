import re
import shutil
import zipfile
from pathlib import Path

import hypothesis
import keras
import numpy as np
import pytest
import tensorflow as tf
import tiny_backbone
from ai_edge_litert.interpreter import Interpreter
from helpers import command, new_model
from hypothesis import strategies as st
from PIL import Image

from ivvae_tf import InputError, Run, backbones
from ivvae_tf.batches import resizing
from ivvae_tf.features.extractor import FeatureExtractor

MANUAL = (Path(__file__).parents[1] / "docs/serving.md").read_text(encoding="utf-8")
EXAMPLE = re.search(r"## LiteRT.*?```py\n(.*?)```", MANUAL, re.DOTALL)[1]


def images_of(*shape):
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)


def answers(file, images):
    interpreter = Interpreter(str(file))
    assert all((tensor["shape_signature"] >= 0).all() for tensor in interpreter.get_tensor_details())
    rows = [interpreter.get_signature_runner()(args_0=np.float32(image[None] / 255)) for image in images]
    return {key: np.concatenate([row[key] for row in rows]) for key in rows[0]}


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return backbones.load(tiny_backbone.save(tmp_path_factory.mktemp("backbone")))


@hypothesis.given(st.integers(1, 90), st.integers(1, 90), st.sampled_from([1, 3]))
def test_the_served_resizing_is_tensorflows(backbone, height, width, channels):
    images = images_of(2, height, width, channels)
    extractor = FeatureExtractor.load(backbone)
    pixels = resizing.preprocess(images, (8, 12, channels), portable=True)
    np.testing.assert_allclose(pixels, tf.image.resize(images / 255, (8, 12), antialias=True), atol=2e-5)
    np.testing.assert_allclose(
        extractor.tensors.observe(images / 255).features, extractor.embed_drawings(images), atol=2e-5
    )


def test_the_command_writes_a_file_that_answers_as_predict_does_and_the_manual_s_example_runs(
    finished_run, tmp_path, monkeypatch, capsys
):
    run = Run.open(shutil.copytree(finished_run, tmp_path / "run"))
    command("export", f"--workdir={run.workdir}", "--format=litert")
    file = run.workdir / "classifier.tflite"
    names = np.array(zipfile.ZipFile(file).read("labels.txt").decode().splitlines())
    images = images_of(3, 8, 8, 1)
    probs, expected = answers(file, images)["output_0"], run.predict(images)
    assert list(names[probs.argmax(1)]) == list(expected["class"])
    np.testing.assert_allclose(probs.max(1), expected["confidence"], atol=1e-4)

    monkeypatch.chdir(tmp_path)
    shutil.copy(file, "photos.tflite")
    Image.fromarray(images_of(21, 13, 3)).save("one.jpg")
    exec(EXAMPLE, {})
    (name, confidence), expected = capsys.readouterr().out.split()[-2:], run.predict("one.jpg").iloc[0]
    assert (name, float(confidence)) == (expected["class"], pytest.approx(expected["confidence"], abs=1e-4))
    with pytest.raises(InputError, match=r"end in \.tflite"):
        run.export(tmp_path, "litert")


def test_a_loaded_model_with_a_backbone_and_two_heads_converts(backbone, tmp_path):
    model = new_model(image_shape=(8, 8, 3), classes={"kind": ["a", "猫", "c"], "size": 2}, backbone=backbone)
    images = images_of(12, *backbone.size, 3)
    model.adapt(images, {"kind": np.arange(12) % 3, "size": np.arange(12) % 2})
    model.save(tmp_path / "model.keras")
    keras.models.load_model(tmp_path / "model.keras", compile=False).export(tmp_path / "model.tflite", format="litert")
    found = answers(tmp_path / "model.tflite", images)
    for head, probs in model.predict(images).items():
        assert probs.std(0).min() > 0.01
        np.testing.assert_allclose(found[head], probs, atol=2e-3)
    assert zipfile.ZipFile(tmp_path / "model.tflite").read("labels_kind.txt").decode() == "a\n猫\nc\n"


def test_the_manual_s_example_gives_the_answers_of_a_model_with_a_backbone(backbone, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = new_model(image_shape=(8, 8, 3), backbone=backbone)
    model.adapt(images_of(12, *backbone.size, 3), np.arange(12) % 3)
    model.export("photos.tflite", format="litert")
    # Hard edges show the filter. The sizes are enlarged, reduced, and decoded at a fraction.
    for scale in (1, 4, 30):
        Image.fromarray((images_of(21, 13, 3) // 128 * 255).repeat(scale, 0).repeat(scale, 1)).save("one.jpg")
        example = {}
        exec(EXAMPLE, example)
        np.testing.assert_allclose(example["probs"], model.encode(["one.jpg"]).class_probs[0], atol=2e-4)


def test_a_keras_backbone_with_grouped_convolutions_and_flips_converts(tmp_path):
    grouped = [keras.layers.Conv2D(8, 3, groups=groups, activation="relu") for groups in (1, 2, 8)]
    backbone = backbones.load(keras.Sequential([keras.Input((16, 20, 3)), *grouped]), (-1, 1))
    model, images = new_model(backbone=backbone, augmentation={"flip_horizontal": True}), images_of(12, 16, 20, 1)
    model.adapt(images, np.arange(12) % 3)
    model.export(tmp_path / "model.tflite", format="litert")
    found = answers(tmp_path / "model.tflite", images[:, :, ::-1])["output_0"]
    np.testing.assert_allclose(found, model.predict(images), atol=2e-3)
    assert found.std(0).min() > 0.01


def test_an_operation_that_litert_lacks_is_named(tmp_path):
    encoder = keras.Sequential(
        [keras.Input((8, 8, 1)), keras.layers.Lambda(tf.math.bessel_i0e), keras.layers.Flatten()]
    )
    with pytest.raises(InputError, match=r"(?s)cannot be converted to LiteRT.*BesselI0e"):
        new_model(encoder=encoder).export(tmp_path / "a.tflite", format="litert")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_converter_takes_a_saved_models_default_signature(finished_run):
    export, images = str(finished_run / "serving" / "1"), images_of(3, 20, 11, 1)
    content = tf.lite.TFLiteConverter.from_saved_model(export, ["serving_default"]).convert()
    found = Interpreter(model_content=content).get_signature_runner()(images=images)
    expected = Run.open(finished_run).predict(images)
    assert [name.decode() for name in found["class_name"]] == list(expected["class"])
    np.testing.assert_allclose(found["novelty"], expected["novelty"], rtol=1e-3)


def test_int8_is_smaller_and_close(tmp_path, toy):
    images, labels, _ = toy
    layers = [keras.layers.Flatten(), keras.layers.Dense(512, activation="relu"), keras.layers.Dense(256)]
    model = new_model(encoder=keras.Sequential([keras.Input((8, 8, 1)), *layers]), classification_weight=30)
    model.fit(images, labels, batch_size=48, epochs=2, verbose=0)
    file = tmp_path / "model.tflite"
    model.export(file, format="litert", int8=True)
    assert file.stat().st_size < 2 * model.encoder.count_params()
    found = answers(file, images[:30, :, :, None])["output_0"]
    np.testing.assert_allclose(found, model.predict(images[:30]), atol=0.02)
    assert found.std(0).min() > 0.1
