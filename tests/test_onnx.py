import json
import os
import shutil
import sys
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import keras
import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf
import tiny_backbone
from helpers import command, disc_photos, new_model, python
from PIL import Image

from ivvae_tf import InputError, Run, backbones
from ivvae_tf.serving import agreement
from ivvae_tf.serving.onnx import conversion, quantization

pytestmark = pytest.mark.slow

CLIENT = Path(__file__).parents[1] / "examples/serving/onnx_client.py"
WITHOUT_TENSORFLOW = f"""
import runpy, sys
sys.modules.update(tensorflow=None, keras=None, ivvae_tf=None, onnx=None)
runpy.run_path({str(CLIENT)!r})
"""


def answers(file, images):
    session = onnxruntime.InferenceSession(file)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, {"images": images}), strict=True))


def metadata(file):
    return {entry.key: json.loads(entry.value) for entry in onnx.load(file).metadata_props}


def assert_answers_as_served(file, saved_model, images):
    served = tf.saved_model.load(saved_model).signatures["serving_default"](images=images)
    expected = {key: tensor.numpy() for key, tensor in served.items() if tensor.dtype != tf.string}
    found = answers(file, images)
    assert found.keys() == expected.keys()
    for key, values in found.items():
        np.testing.assert_allclose(values, expected[key], atol=1e-3, rtol=1e-3, strict=True, err_msg=key)


def small_model(*layers, **settings):
    encoder = keras.Sequential([keras.Input((8, 8, 1)), *layers, keras.layers.Flatten()])
    return new_model(encoder=encoder, **settings)


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return backbones.load(tiny_backbone.save(tmp_path_factory.mktemp("backbone")))


@pytest.fixture(scope="module")
def exported_run(finished_run, tmp_path_factory):
    workdir = shutil.copytree(finished_run, tmp_path_factory.mktemp("onnx") / "run")
    command("export", f"--workdir={workdir}", "--format=onnx")
    return workdir


def test_the_command_writes_the_numeric_outputs_of_serving_default_for_any_size(exported_run):
    file = exported_run / "classifier.onnx"
    onnx.checker.check_model(file, full_check=True)
    for shape in [(3, 8, 8, 1), (1, 1, 1, 1), (2, 61, 17, 1), (0, 5, 5, 1)]:
        assert_answers_as_served(file, exported_run / "serving/1", agreement.sample_images(shape))


def test_the_client_answers_as_predict_does_without_tensorflow(exported_run, tmp_path):
    upright = tmp_path / "upright.png"
    turned = tmp_path / "turned.jpg"
    photos = agreement.sample_images((2, 300, 200, 3))
    Image.fromarray(photos[0]).save(upright)
    orientation = Image.Exif()
    orientation[0x0112] = 6
    Image.fromarray(photos[1]).save(turned, exif=orientation)

    result = python("-c", WITHOUT_TENSORFLOW, exported_run / "classifier.onnx", upright, turned)
    assert result.returncode == 0, result.stderr
    _, names, confidences = zip(*(line.split("\t") for line in result.stdout.splitlines()), strict=True)
    expected = Run.open(exported_run).predict([upright, turned])
    assert list(names) == list(expected["class"])
    np.testing.assert_allclose(np.float32(confidences), expected["confidence"], atol=2e-3)


def test_a_backbone_with_sites_two_heads_and_flips_answers_as_the_model_does(backbone, tmp_path):
    model = new_model(
        image_shape=(8, 8, 3),
        classes={"kind": ["a", "猫", 'c,"\n'], "size": 2},
        backbone=backbone,
        sites=["north", "süd"],
        augmentation={"flip_horizontal": True, "flip_vertical": True},
    )
    photos, _, _ = disc_photos(24)
    rows = np.arange(24)
    model.adapt(photos, {"kind": rows % 3, "size": rows % 2}, sites=np.repeat(model.sites, 12))
    model.export(tmp_path / "model.onnx", format="onnx")

    found = answers(tmp_path / "model.onnx", photos[:, ::-1, ::-1])
    for head, probs in model.predict(photos).items():
        np.testing.assert_allclose(found[f"class_probs_{head}"], probs, atol=2e-3)
    assert found["class_probs_kind"].std(0).min() > 0.01
    assert found["site_probs"].shape == (24, 2)
    assert metadata(tmp_path / "model.onnx")["class_names_kind"] == ["a", "猫", 'c,"\n']
    assert metadata(tmp_path / "model.onnx")["site_names"] == ["north", "süd"]


def test_a_keras_backbone_with_grouped_convolutions_and_gelu_converts(tmp_path):
    grouped = [keras.layers.Conv2D(8, 3, groups=groups, activation="gelu") for groups in (1, 2, 8)]
    model = new_model(backbone=backbones.load(keras.Sequential([keras.Input((16, 20, 3)), *grouped]), (-1, 1)))
    images = agreement.sample_images((12, 30, 25, 1))
    model.adapt(images, np.arange(12) % 3)
    model.export(tmp_path / "model.onnx", format="onnx")
    probs = answers(tmp_path / "model.onnx", images)["class_probs"]
    np.testing.assert_allclose(probs, model.predict(images), atol=2e-3)
    assert probs.std(0).min() > 0.01


def test_int8_is_smaller_and_close_and_does_not_depend_on_the_batch(tmp_path, toy):
    images, labels, _ = toy
    wide = [keras.layers.Conv2D(128, 3, activation="relu") for _ in range(2)]
    model = small_model(
        *wide, keras.layers.Flatten(), keras.layers.Dense(256, use_bias=False), classification_weight=30
    )
    model.fit(images, labels, batch_size=48, epochs=2, verbose=0)
    file = tmp_path / "model.onnx"
    model.export(file, format="onnx", int8=True)

    onnx.checker.check_model(file, full_check=True)
    assert file.stat().st_size < 2 * sum(weights.size for weights in model.get_weights())
    probs = answers(file, images[:30, :, :, None])["class_probs"]
    np.testing.assert_allclose(probs, model.predict(images[:30]), atol=0.02)
    assert probs.std(0).min() > 0.1
    faint = images[:1, :, :, None] // 16
    alone = answers(file, faint)["style_mean"][0]
    together = answers(file, np.concatenate([faint, images[:3, :, :, None]]))["style_mean"][0]
    np.testing.assert_allclose(alone, together, atol=1e-5)


def test_only_our_own_file_is_replaced(exported_run, tmp_path):
    run = Run.open(exported_run)
    theirs = onnx.load(exported_run / "classifier.onnx")
    theirs.producer_name = "pytorch"
    file = tmp_path / "model.onnx"
    for content in (theirs.SerializeToString(), b"my notes"):
        file.write_bytes(content)
        for export in (run.export, run.model.export):
            with pytest.raises(InputError, match="was not written by ivvae_tf"):
                export(file, format="onnx")
        assert file.read_bytes() == content

    shutil.copy(exported_run / "classifier.onnx", file)
    command("export", f"--workdir={exported_run}", "--format=onnx", "--int8", f"--output={file}")
    assert metadata(file)["int8"]


def test_mistakes_name_their_remedy(exported_run, tmp_path, monkeypatch):
    run = Run.open(exported_run)
    with pytest.raises(InputError, match=r"end in \.onnx"):
        run.export(tmp_path, "onnx")
    with pytest.raises(InputError, match="litert or onnx"):
        run.export(tmp_path, int8=True)

    for name in [name for name in sys.modules if name.startswith("ivvae_tf.serving.onnx")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    with pytest.raises(InputError, match=r"needs the package onnxruntime.*\.\[onnx\]"):
        run.export(tmp_path / "model.onnx", "onnx")
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
    assert not list(tmp_path.iterdir())


def test_an_operation_that_onnx_lacks_is_named(tmp_path):
    with pytest.raises(InputError, match="BesselI0e"):
        small_model(keras.layers.Lambda(tf.math.bessel_i0e)).export(tmp_path / "model.onnx", format="onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("int8", [False, True])
def test_a_file_that_answers_differently_is_not_published(exported_run, trained, tmp_path, monkeypatch, int8):
    def negate_weights(graph):
        for tensor in graph.initializer:
            if len(tensor.dims) == 2 and min(tensor.dims) > 1:
                tensor.CopyFrom(onnx.numpy_helper.from_array(-onnx.numpy_helper.to_array(tensor), tensor.name))

    if int8:
        monkeypatch.setattr(quantization, "quantize_weights", negate_weights)
    else:
        monkeypatch.setattr(conversion, "_name_free_axes", negate_weights)
    file = Path(shutil.copy(exported_run / "classifier.onnx", tmp_path))
    with pytest.raises(InputError, match="without int8" if int8 else "answers differently"):
        trained.export(file, format="onnx", int8=int8)
    assert list(tmp_path.iterdir()) == [file]
    assert file.read_bytes() == (exported_run / "classifier.onnx").read_bytes()
