# ruff: noqa: E402
import gc
import os
import shutil
import tempfile

# As the commands set them, and before TensorFlow loads.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
os.environ.setdefault("TF_NUM_INTEROP_THREADS", "1")
# The test processes share the cores.
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
# Dozens of processes import TensorFlow and compile the same programs. These let them do each once.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
XLA_CACHE = tempfile.TemporaryDirectory(prefix="xla-")
os.environ.setdefault("TF_XLA_FLAGS", f"--tf_xla_persistent_cache_directory={XLA_CACHE.name}")
# The tests' tensors are tiny, so compiling takes longer than running.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
# As in the commands: tracing makes millions of objects, and searching them takes a good part of the time.
gc.set_threshold(100_000)

import hypothesis
import pytest
from helpers import TINY_RUN, command, new_model, toy_images, write_sprites
from playwright.sync_api import sync_playwright

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]

hypothesis.settings.register_profile("quick", max_examples=20, deadline=None, derandomize=True, database=None)
hypothesis.settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def without_figures(monkeypatch):
    monkeypatch.setattr("ivvae_tf.runs.results.report_figures.draw_figures", lambda *_: [])


@pytest.fixture(scope="session")
def toy():
    """Images, their labels, and those labels with nine tenths hidden."""
    images, labels = toy_images(240)
    some = labels.copy()
    some[24:] = -1
    return images, labels, some


@pytest.fixture(scope="session")
def trained(toy):
    """A model that has learnt the toy images. Tests must not train it further."""
    images, _, some = toy
    model = new_model(
        classes=["top", "middle", "bottom"], classification_weight=30, objective="vae", learning_rate=4e-3
    )
    model.fit(images, some, batch_size=48, epochs=25, verbose=0)
    return model


@pytest.fixture(scope="session")
def sprites(tmp_path_factory):
    return write_sprites(tmp_path_factory.mktemp("data") / "sprites.npz")


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory, sprites):
    """The folder of a finished run on data with known factors. Tests must copy it to change it."""
    workdir = tmp_path_factory.mktemp("runs") / "run"
    command("train", f"--dataset={sprites}", f"--workdir={workdir}", "--epochs=2", *TINY_RUN)
    return workdir


@pytest.fixture(scope="module")
def browser():
    executable = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not executable:
        pytest.skip("Chromium is not on PATH.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=QUIET)
