import contextlib
import io
import json
import os
import runpy
import shutil
import subprocess
import sys
import time
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import ask_cpp, free_ports, new_model
from PIL import Image
from tensorflow.core.protobuf import saved_model_pb2

from ivvae_tf import IVVAE, InputError, backbones

IMAGES = np.random.default_rng(0).integers(256, size=(3, 11, 20, 3), dtype=np.uint8)
EXAMPLES = Path(__file__).parents[1] / "examples" / "serving"
STRUCTURES = {
    "short": {"classes": ["a", "b", "ü"], "network": "deep", "placement": True, "style": 4, "precision": "bfloat16"},
    "named": {"classes": {"kind": 3, "size": 2}, "style": {"pose": 1, "ink": 2}, "conditional_style": True},
}


@pytest.fixture(scope="module", params=STRUCTURES)
def exported(request, tmp_path_factory):
    """The float32 twin of a model, and that model's export."""
    model, folder = new_model(image_shape=(8, 12, 3), **STRUCTURES[request.param]), tmp_path_factory.mktemp("m") / "1"
    model.calibration = (0.5,) * len(model.calibration)
    model.export(folder)
    twin = IVVAE.from_config({**model.get_config(), "precision": "float32"})
    twin.set_weights(model.get_weights())
    return twin, folder


def keyed(name, value):
    return {f"{name}_{key}": part for key, part in value.items()} if isinstance(value, dict) else {name: value}


def assert_answers_as(model, images, answer):
    expected = model.encode(images)._asdict() | {"novelty": model.novelty(images), "class_id": model.classify(images)}
    for name, value in expected.items():
        for key, part in keyed(name, value).items():
            np.testing.assert_allclose(answer[key], part, atol=1e-4, rtol=1e-4)


def test_every_signature_answers_through_the_cpp_loader_as_the_python_model_does(exported, tmp_path):
    model, export = exported
    files = [tmp_path / name for name in ("a.png", "b.bmp", "c.jpg")]
    for file, image in zip(files, IMAGES, strict=True):
        Image.fromarray(image).save(file)
    code, heads = model.encode(IMAGES), model.latents.heads
    ids, kept = (model.latents.by_head([np.int32(values)] * len(heads)) for values in ([1, 0, 1], [-1, 1, -1]))
    sample = keyed("class_id", kept) | {"seed": np.int32([5, 6, 5])}
    requests = [
        ("serving_default", {"images": IMAGES}),
        ("encode_bytes", {"image_bytes": [file.read_bytes() for file in files]}),
        ("generate", keyed("class_id", ids) | keyed("style", code.style_mean)),
        ("reconstruct", {"images": IMAGES} | keyed("class_id", kept)),
        ("sample", sample),
        ("sample", sample),
    ]
    *warm_ups, encoded, from_files, generated, redrawn, sampled, sampled_again = ask_cpp(export, requests, tmp_path)
    assert len(warm_ups) == 5
    assert_answers_as(model, IMAGES, encoded)
    assert_answers_as(model, files, from_files)
    np.testing.assert_allclose(generated["images"], model.generate(ids, code.style_mean), atol=1e-5)
    np.testing.assert_allclose(redrawn["images"], model.reconstruct(IMAGES, kept), atol=1e-5)
    np.testing.assert_allclose(Image.open(io.BytesIO(redrawn["png_bytes"][0])), 255 * redrawn["images"][0], atol=0.51)

    np.testing.assert_equal(sampled, sampled_again)
    style = np.concatenate([sampled[key] for key in keyed("style", code.style_mean)], 1)
    assert (style[0] == style[2]).all() and (style[0] != style[1]).all()
    drawn_ids = np.stack([sampled[key] for key in keyed("class_id", ids)], 1)
    assert (drawn_ids[1] == 1).all()
    np.testing.assert_allclose(sampled["images"], model.generate(drawn_ids, style), atol=1e-5)
    for answer in (encoded, from_files, generated, redrawn, sampled):
        assert {len(value) for value in answer.values()} == {3}


def test_an_export_keeps_to_the_rules_of_rest_and_of_a_server_without_xla(exported):
    model, export = exported
    content = (export / "saved_model.pb").read_bytes()
    graph = saved_model_pb2.SavedModel.FromString(content).meta_graphs[0]
    assert b"_XlaMustCompile" not in content
    operations = {op.name for op in graph.meta_info_def.stripped_op_list.op}
    assert not [name for name in operations if name.startswith(("Xla", "Random", "PyFunc", "EagerPyFunc", "AssignAdd"))]
    nodes = [node for function in graph.graph_def.library.function for node in function.node_def]
    assert not any(value.type == tf.bfloat16.as_datatype_enum for node in nodes for value in node.attr.values())
    for name in ("serving_default", "encode_bytes", "generate", "reconstruct", "sample"):
        signature = graph.signature_def[name]
        assert len(signature.outputs) > 1, "a lone output loses its name"
        for key, tensor in [*signature.inputs.items(), *signature.outputs.items()]:
            assert tf.as_dtype(tensor.dtype) in (tf.float32, tf.int32, tf.uint8, tf.string, tf.bool)
            assert tensor.tensor_shape.dim[0].size == -1, f"{key} has no batch axis"
            is_binary = tf.as_dtype(tensor.dtype) == tf.string and not key.startswith(("class_name", "fault"))
            assert key.endswith("_bytes") == is_binary
    names = json.loads((export / "assets.extra" / "class_names.json").read_bytes())
    assert names == {head.name: list(head.class_names) for head in model.latents.heads}


@pytest.mark.parametrize("exported", ["short"], indirect=True)
def test_a_class_out_of_range_and_a_nan_style_are_refused(exported, caplog):
    served = tf.saved_model.load(exported[1])
    assert "custom gradients" not in caplog.text
    with pytest.raises(tf.errors.InvalidArgumentError, match="class_id must be 0 to 2"):
        served.signatures["generate"](class_id=tf.constant([3]), style=tf.zeros((1, 4)))
    with pytest.raises(tf.errors.InvalidArgumentError, match="style has a NaN"):
        served.signatures["generate"](class_id=tf.constant([0]), style=tf.constant([[np.nan] * 4]))


@pytest.mark.parametrize("exported", ["short"], indirect=True)
def test_the_wrong_number_of_channels_is_named(exported, tmp_path):
    with pytest.raises(AssertionError, match=r"takes 3 channels.*received\] \[3 11 20"):
        ask_cpp(exported[1], [("serving_default", {"images": IMAGES[..., :1]})], tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("one_dnn", "01")
def test_a_backbone_with_grouped_convolutions_is_served_without_xla(tmp_path, monkeypatch, one_dnn):
    grouped = [keras.layers.Conv2D(8, 3, groups=groups, activation="relu") for groups in (1, 2, 8)]
    backbone = backbones.load(keras.Sequential([keras.Input((16, 16, 3)), *grouped]), (-1, 1))
    model = new_model(image_shape=(8, 12, 3), backbone=backbone)
    model.adapt(np.concatenate([IMAGES, IMAGES // 2]), np.arange(6) % 3)
    model.export(tmp_path / "1")
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", one_dnn)
    assert_answers_as(model, IMAGES, ask_cpp(tmp_path / "1", [("serving_default", {"images": IMAGES})], tmp_path)[-1])


def test_what_needs_python_is_refused_at_export(tmp_path):
    in_python = keras.layers.Lambda(lambda x: tf.ensure_shape(tf.py_function(abs, [x], x.dtype), x.shape), (8, 8, 1))
    encoder = keras.Sequential([keras.Input((8, 8, 1)), in_python, keras.layers.Flatten()])
    with pytest.raises(InputError, match="neither Python nor XLA, which its EagerPyFunc"):
        new_model(encoder=encoder).export(tmp_path / "a.tflite", format="litert")


@pytest.mark.skipif("SERVER_PYTHON" not in os.environ, reason="SERVER_PYTHON names no Python with TensorFlow 2.21")
def test_the_tensorflow_of_the_newest_server_runs_every_signature(exported, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "executable", os.environ["SERVER_PYTHON"])
    version = subprocess.check_output([sys.executable, "-c", "import tensorflow; print(tensorflow.__version__)"])
    assert version.startswith(b"2.21.")
    test_every_signature_answers_through_the_cpp_loader_as_the_python_model_does(exported, tmp_path)


@pytest.mark.skipif(not shutil.which("tensorflow_model_server"), reason="TF Serving is not installed")
@pytest.mark.parametrize("exported", ["short"], indirect=True)
def test_the_example_clients_get_the_models_answer_from_a_real_server(exported, tmp_path):
    (model, export), (grpc_port, rest_port) = exported, free_ports(2)
    Image.fromarray(IMAGES[0]).save(tmp_path / "a.png")
    (tmp_path / "config").write_text(
        (EXAMPLES / "models.config").read_text().replace("/models/ivvae", str(export.parent))
    )
    flags = [f"--port={grpc_port}", f"--rest_api_port={rest_port}", f"--model_config_file={tmp_path}/config"]
    probs = model.encode(IMAGES[:1]).class_probs[0]
    expected = [(model.latents.heads[0].class_names[probs.argmax()], pytest.approx(probs.max(), abs=1e-4))]
    rest, grpc = (runpy.run_path(EXAMPLES / f"{kind}_client.py")["classify"] for kind in ("rest", "grpc"))
    with subprocess.Popen(["tensorflow_model_server", *flags]) as server:
        try:
            for _ in range(60):
                with contextlib.suppress(OSError):
                    rest(f"127.0.0.1:{rest_port}", [tmp_path / "a.png"])
                    break
                time.sleep(1)
            assert rest(f"127.0.0.1:{rest_port}", [tmp_path / "a.png"]) == expected
            assert grpc(f"127.0.0.1:{grpc_port}", [tmp_path / "a.png"]) == expected
        finally:
            server.kill()
