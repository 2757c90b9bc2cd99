"""What a served model does with bad requests, and what an export does with a model that could not be served."""

import concurrent.futures
import http.server
import io
import json
import runpy
import struct
import threading
from base64 import b64decode
from pathlib import Path

import grpc
import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import folder_content, new_model
from PIL import Image
from tensorflow.core.protobuf import config_pb2, saved_model_pb2
from tensorflow_serving.apis import predict_pb2, prediction_log_pb2, prediction_service_pb2_grpc

from ivvae_tf import InputError, backbones

IMAGES = np.random.default_rng(0).integers(256, size=(12, 16, 16, 3), dtype=np.uint8)
SITES = ["North", "Zürich Straße", "A+", "A-", "3", "east", "East."]
EXAMPLES = Path(__file__).parents[1] / "examples" / "serving"


class Server:
    """Runs an export in a session, by the keys of its signatures. Like TF Serving, it checks no shapes itself."""

    def __init__(self, folder):
        self.folder = folder
        meta_graph = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs[0]
        self.signatures = dict(meta_graph.signature_def)
        self.callables = {}
        self.session = tf.compat.v1.Session(graph=tf.Graph())
        tf.compat.v1.saved_model.load(self.session, ["serve"], str(folder))

    def ask(self, name, **inputs):
        signature = self.signatures[name]
        assert set(inputs) == set(signature.inputs)
        keys = sorted(inputs)
        if name not in self.callables:
            options = config_pb2.CallableOptions(
                feed=[signature.inputs[key].name for key in keys],
                fetch=[tensor.name for tensor in signature.outputs.values()],
            )
            self.callables[name] = self.session._make_callable_from_options(options)
        arrays = [np.array(inputs[key], tf.as_dtype(signature.inputs[key].dtype).as_numpy_dtype) for key in keys]
        outputs = self.callables[name](*arrays)
        return dict(zip(signature.outputs, outputs, strict=True))

    def warm_up_requests(self):
        requests = {}
        for record in tf.data.TFRecordDataset(self.folder / "assets.extra" / "tf_serving_warmup_requests"):
            request = prediction_log_pb2.PredictionLog.FromString(record.numpy()).predict_log.request
            inputs = {key: tf.make_ndarray(tensor) for key, tensor in request.inputs.items()}
            requests[request.model_spec.signature_name] = inputs
        return requests


def encoded(pixels, file_format="PNG"):
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, file_format)
    return content.getvalue()


def exported(model, folder):
    model.export(folder / "1")
    return Server(folder / "1")


@pytest.fixture(scope="module")
def model():
    network = keras.Sequential([keras.Input((16, 16, 3)), keras.layers.Conv2D(8, 3, activation="relu")])
    backbone = backbones.load(network, (-1, 1))
    model = new_model(image_shape=(8, 8, 3), classes=["a", "b", "c"], backbone=backbone, sites=SITES, style=4)
    generator = np.random.default_rng(0)
    for part in (model.encoder, model.site_layer):
        part.set_weights([generator.uniform(0.05, 0.3, weight.shape) for weight in part.weights])
    return model


@pytest.fixture(scope="module")
def server(model, tmp_path_factory):
    return exported(model, tmp_path_factory.mktemp("served"))


def assert_only_these_rows_fail(server, name, inputs, faults):
    """The other rows are answered as they are alone, and no output of a faulty row could be an answer."""
    answer = server.ask(name, **inputs)
    is_faulty = np.isin(np.arange(len(answer["fault"])), list(faults))
    alone = server.ask(name, **{key: np.array(rows, object)[~is_faulty].tolist() for key, rows in inputs.items()})
    for row, words in faults.items():
        assert words in answer["fault"][row].decode()
    assert not any(alone["fault"])
    blanks = {"class_id": -1, "images": -1, "needs_review": True, "novelty": np.finfo(np.float32).max}
    for key, values in answer.items():
        if values.dtype == object:
            assert list(values[~is_faulty]) == list(alone[key]) or key == "png_bytes"
            assert key == "fault" or not any(values[is_faulty])
        else:
            np.testing.assert_allclose(values[~is_faulty], alone[key], atol=1e-4, rtol=1e-4)
            assert (values[is_faulty] == blanks.get(key, 0)).all()


def test_a_bad_file_spoils_only_its_own_row(server):
    png, jpeg, bmp = (encoded(IMAGES[row], name) for row, name in enumerate(["PNG", "JPEG", "BMP"]))
    flat = bmp[:22] + bytes(4) + bmp[26:]
    huge = png[:16] + struct.pack(">II", 5001, 5000) + png[24:]
    files = [png[:-200], png, b"", jpeg[:-200], jpeg[:9], jpeg, flat, huge, encoded(IMAGES[0], "TIFF"), bmp, bmp[:-99]]
    faults = dict.fromkeys([0, 3, 4, 10], "is damaged") | dict.fromkeys([2, 8], "is no PNG")
    faults |= {6: "width is 0", 7: "limit of 25,000,000"}
    assert_only_these_rows_fail(server, "encode_bytes", {"image_bytes": files}, faults)


def test_a_bad_class_style_or_site_spoils_only_its_own_row(server):
    styles = [[0.5] * 4, [3e38] * 4, [0, np.nan, 0, 0], [0.0] * 4, [-np.inf] * 4, [-1.0] * 4]
    faults = dict.fromkeys([1, 2, 4], "style has") | {3: "class_id must be 0 to 2; received 3"}
    assert_only_these_rows_fail(server, "generate", {"class_id": [0, 0, 0, 3, 0, 2], "style": styles}, faults)
    assert_only_these_rows_fail(server, "sample", {"class_id": [-2, -1], "seed": [1, 2]}, {0: "must be -1 to 2"})
    inputs = {"images": IMAGES[:3], "class_id": [-1, 7, 1], "site": ["West", "", "North"]}
    assert_only_these_rows_fail(server, "reconstruct_as_site", inputs, {0: "one of North", 1: "class_id"})


@pytest.mark.parametrize(
    ("name", "inputs", "words"),
    [
        ("encode_bytes", {"image_bytes": [b"", encoded(IMAGES[0])[:-200]]}, "is no PNG.*is damaged"),
        ("generate", {"class_id": [0], "style": [[3e38] * 4]}, "style has a NaN or a value of over 1,000,000"),
        ("generate", {"class_id": [0], "style": [[0.0] * 3]}, r"style must have shape \[N, 4\]"),
        ("generate", {"class_id": 0, "style": [[0.0] * 4]}, r"class_id must have shape \[N\]"),
        ("generate", {"class_id": [0, 1], "style": [[0.0] * 4]}, "class_id, style need equally many rows"),
        ("serving_default", {"images": IMAGES[:1, :0]}, "images must have a height and a width"),
        ("serving_default", {"images": IMAGES[0]}, r"as \[N, H, W, 3\]"),
        ("reconstruct", {"images": IMAGES[:1, :, :0], "class_id": [0]}, "images must have a height and a width"),
    ],
)
def test_a_request_with_no_row_to_answer_is_refused_by_name(server, name, inputs, words):
    with pytest.raises(tf.errors.InvalidArgumentError, match=words):
        server.ask(name, **inputs)


def test_an_empty_batch_gets_an_empty_answer(server):
    requests = server.warm_up_requests()
    assert len(requests) == 8
    for name, inputs in requests.items():
        answer = server.ask(name, **{key: rows[:0] for key, rows in inputs.items()})
        assert {len(values) for values in answer.values()} == {0}
    assert server.ask("serving_default", images=IMAGES[:0, :0, :0])["class_probs"].shape == (0, 3)


def test_a_site_s_name_is_matched_whatever_its_case_width_or_spacing(server):
    meant = dict.fromkeys(["north", "NORTH.", "ｎｏｒｔｈ", " North\t"], "North")
    meant |= dict.fromkeys(["ZÜRICH  STRASSE", "zu\u0308rich\u00a0straße"], "Zürich Straße")
    meant |= {"a+": "A+", "a-": "A-", "3.0": "3", "east": "east", "East.": "East."}
    meant |= dict.fromkeys(["A", "nor th", "north2", "zurich strasse", "30", "EAST", ".", "北"], "")
    names = [*(name.encode() for name in meant), b"\xffnorth"]
    answer = server.ask("encode_at_site", images=IMAGES[[0] * len(names)], site=names)
    assert [name.decode() for name in answer["site_name"]] == [*meant.values(), ""]
    assert [bool(fault) for fault in answer["fault"]] == [not name for name in answer["site_name"]]


@pytest.mark.extended
def test_chosen_bands_and_names_with_capitals_warm_up(tmp_path):
    names = {"classes": {"Kind": 3, "size": 2}, "style": {"Pose": 1, "inkRGB": 2}}
    model = new_model(image_shape=(8, 8, 3), pixel_range=(0, 255, 8, 255, 1, 4, 3, 2), **names)
    server = exported(model, tmp_path)
    for name, inputs in server.warm_up_requests().items():
        assert not any(server.ask(name, **inputs).get("fault", []))

    classes, style = {"Kind": [2], "size": [1]}, {"Pose": [[0.5]], "inkRGB": [[1.0, -1.0]]}
    inputs = {f"class_id_{head}": ids for head, ids in classes.items()} | {f"style_{v}": z for v, z in style.items()}
    np.testing.assert_allclose(server.ask("generate", **inputs)["images"], model.generate(classes, style), atol=1e-5)

    file = tmp_path / "four.png"
    file.write_bytes(encoded(np.dstack([IMAGES[0], IMAGES[1, ..., 0]])))
    answer = server.ask("encode_bytes", image_bytes=[file.read_bytes(), encoded(IMAGES[0])])
    np.testing.assert_allclose(answer["style_mean_Pose"][:1], model.encode([file]).style_mean["Pose"], atol=1e-5)
    assert b"has no band 4" in answer["fault"][1]

    with pytest.raises(InputError, match="differ in more than case"):
        new_model(classes={"Kind": 2, "kind": 2}).export(tmp_path / "2")


def test_an_export_that_fails_its_warm_up_changes_nothing(tmp_path):
    # No file that a graph decodes has a seventh band.
    model = new_model(pixel_range=(0, 255, 8, 255, 1, 7))
    (tmp_path / "1").mkdir()
    (tmp_path / "1" / "notes.txt").write_text("mine")
    assert set(exported(model, tmp_path).warm_up_requests()) == {"serving_default", "generate", "reconstruct", "sample"}
    model.export(tmp_path / "a.tflite", format="litert")
    before = folder_content(tmp_path)
    assert before[Path("1/notes.txt")] == b"mine"

    model.encoder.set_weights([np.full(weight.shape, np.nan) for weight in model.encoder.weights])
    for name, file_format in [("1", "tf_saved_model"), ("2", "tf_saved_model"), ("a.tflite", "litert")]:
        with pytest.raises(InputError, match=r"not exported.*serving_default fails on a warm-up.*not finite"):
            model.export(tmp_path / name, format=file_format)
    assert folder_content(tmp_path) == before
    assert not list(tmp_path.rglob(".partial*"))


def test_a_network_that_takes_only_one_image_is_refused_at_export(tmp_path):
    flatten_one = keras.layers.Lambda(lambda images: tf.reshape(images, (1, 64)), (64,))
    model = new_model(encoder=keras.Sequential([keras.Input((8, 8, 1)), flatten_one]))
    with pytest.raises(InputError, match=r"(?s)fails on a warm-up request.*reshape"):
        model.export(tmp_path / "1")
    assert not list(tmp_path.iterdir())


@pytest.fixture
def rest_address(server):
    """TF Serving's REST protocol in row format, in front of the export."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            files = [b64decode(row["image_bytes"]["b64"]) for row in request["instances"]]
            try:
                answer = server.ask(request["signature_name"], image_bytes=files)
                rows = [{key: values.tolist()[row] for key, values in answer.items()} for row in range(len(files))]
                status, reply = 200, {"predictions": rows}
            except tf.errors.InvalidArgumentError as error:
                status, reply = 400, {"error": error.message}
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(reply, default=bytes.decode, allow_nan=False).encode())

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=[0.01]).start()
        yield f"127.0.0.1:{listener.server_port}"
        listener.shutdown()


@pytest.fixture
def grpc_address(server):
    """TF Serving's gRPC protocol, in front of the export."""

    class Service(prediction_service_pb2_grpc.PredictionServiceServicer):
        def Predict(self, request, context):
            inputs = {key: tf.make_ndarray(tensor) for key, tensor in request.inputs.items()}
            try:
                answer = server.ask(request.model_spec.signature_name, **inputs)
            except tf.errors.InvalidArgumentError as error:
                context.abort(grpc.StatusCode.INVALID_ARGUMENT, error.message)
            return predict_pb2.PredictResponse(outputs={key: tf.make_tensor_proto(own) for key, own in answer.items()})

    listener = grpc.server(concurrent.futures.ThreadPoolExecutor(1))
    prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(Service(), listener)
    port = listener.add_insecure_port("127.0.0.1:0")
    listener.start()
    yield f"127.0.0.1:{port}"
    listener.stop(None)


@pytest.mark.parametrize("protocol", ["rest", "grpc"])
def test_the_example_clients_show_the_server_s_reason(protocol, request, server, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    address = request.getfixturevalue(f"{protocol}_address")
    main = runpy.run_path(EXAMPLES / f"{protocol}_client.py")["main"]
    good, bad = tmp_path / "good.png", tmp_path / "bad.png"
    good.write_bytes(encoded(IMAGES[0]))
    bad.write_bytes(good.read_bytes()[:-200])
    expected = server.ask("encode_bytes", image_bytes=[good.read_bytes()])
    capsys.readouterr()

    assert main(address, bad, good) == 1
    printed = capsys.readouterr()
    assert printed.out == f"{good}\t{expected['class_name'][0].decode()}\t{expected['class_probs'].max():.3f}\n"
    assert f"{bad}: The file in image_bytes is damaged" in printed.err
    assert main(address, good) == 0
    with pytest.raises(SystemExit, match="is damaged"):
        main(address, bad)
