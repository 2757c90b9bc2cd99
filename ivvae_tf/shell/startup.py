"""Starts TensorFlow. A program that imports the package keeps its own threads, logs and environment."""

import contextlib
import gc
import importlib
import os
import platform
import sys
import tempfile
import warnings
from collections.abc import Iterator

_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def running_as_command() -> bool:
    """Whether Python is importing the package on its way to `python -m ivvae_tf.COMMAND`."""
    if sys.argv[:1] != ["-m"]:
        return False
    module = sys.orig_argv[-len(sys.argv)]
    return module.removeprefix("-m").startswith("ivvae_tf.")


def import_tensorflow() -> None:
    """Imports TensorFlow with the commands' kernels, so that a run from Python rounds as theirs do."""
    if "keras" not in sys.modules:
        # TensorFlow imports Keras, which would fail first if that backend is not installed.
        _check_keras_backend(os.environ.get("KERAS_BACKEND") or "tensorflow")
    chosen = _kernel_choice()
    os.environ.update(chosen)
    try:
        importlib.import_module("tensorflow")
    finally:
        for name in chosen:
            del os.environ[name]
    _check_keras_backend(importlib.import_module("keras").config.backend())
    if os.environ.get("TF_USE_LEGACY_KERAS") in ("1", "true", "True"):
        warnings.warn(
            "TF_USE_LEGACY_KERAS makes `tf.keras` Keras 2, whose networks, optimizers and callbacks ivvae_tf refuses. "
            "Unset it, or make them with `import keras`.",
            stacklevel=3,
        )


def _check_keras_backend(backend: str) -> None:
    if backend != "tensorflow":
        raise ImportError(
            f"ivvae_tf needs Keras to run on TensorFlow, but its backend is {backend!r}. Set the environment variable "
            "KERAS_BACKEND=tensorflow before Keras is first imported."
        )


def _kernel_choice() -> dict[str, str]:
    # TensorFlow leaves oneDNN off on processors before Cascade Lake, where it is faster too.
    is_open = platform.machine() in ("x86_64", "AMD64") and "TF_ENABLE_ONEDNN_OPTS" not in os.environ
    return {"TF_ENABLE_ONEDNN_OPTS": "1"} if is_open else {}


def tune_environment() -> None:
    """Sets what NumPy and TensorFlow read as they load. The user's own variables win, except Keras's."""
    # A command runs only on Keras 3 and TensorFlow, whatever the user's other projects run on.
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.pop("TF_USE_LEGACY_KERAS", None)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.update(_kernel_choice())
    # The step is a chain of large kernels: running two at once only makes them fight for the cores.
    os.environ.setdefault("TF_NUM_INTEROP_THREADS", "1")
    # NumPy and SciPy each have a pool of threads, which by default spin for long enough to halve the other's speed.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "12")
    # Otherwise the first process takes all of a GPU's memory, and `predict` cannot run beside training.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")


@contextlib.contextmanager
def fewer_collections() -> Iterator[None]:
    """Importing TensorFlow and tracing make millions of lasting objects, which Python would search again and again."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        # Python's exit would search them all once more.
        gc.freeze()


def start_tensorflow() -> None:
    """Imports TensorFlow quietly. A command calls this once it has found no mistake in what it was given."""
    if "tensorflow" in sys.modules or os.environ.get("TF_CPP_MIN_LOG_LEVEL") != "3":
        return
    # The first notices are written by C++ before any log level applies.
    with tempfile.TemporaryFile() as notices:
        stderr = os.dup(2)
        os.dup2(notices.fileno(), 2)
        try:
            tensorflow = importlib.import_module("tensorflow")
            tensorflow.get_logger().setLevel("ERROR")
            # A cluster's strategy has to come before the first operation.
            if "TF_CONFIG" not in os.environ:
                tensorflow.function(lambda x: x + 1, jit_compile=True)(tensorflow.zeros(1))
            importlib.import_module("tensorflow_probability")
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
