"""Says what a run trains on, and why a GPU of this machine is not used."""

import os
import platform
import shutil
import subprocess
import sys

import tensorflow as tf

from ivvae_tf.networks.precision import policy

# The requirement of the extra `gpu`. The other two packages must be of TensorFlow's own release.
_INSTALL_CUDA = "pip install --upgrade 'tensorflow[and-cuda]>=2.22.1,<2.23' tensorflow-text tf-keras"


def in_use(precision: str, replicas: int) -> str:
    """Such as "1 GPU (NVIDIA L4), in bfloat16"."""
    number_format = policy(precision).removeprefix("mixed_")
    return f"{_describe_devices(replicas)}, in {number_format}"


def why_gpu_is_unused() -> str | None:
    """None unless NVIDIA's driver has a GPU that TensorFlow does not use."""
    if tf.config.get_visible_devices("GPU"):
        return None
    names = _gpus_of_driver()
    if not names:
        return None
    return f"The GPU ({names[0]}) is not used: {_cause_and_remedy()}"


def _describe_devices(replicas: int) -> str:
    gpus = tf.config.get_visible_devices("GPU")
    if not gpus:
        return "the CPU" if replicas == 1 else f"{replicas} CPU replicas"
    name = tf.config.experimental.get_device_details(gpus[0]).get("device_name", "unnamed")
    return f"1 GPU ({name})" if replicas == 1 else f"{replicas} GPUs ({name})"


def _cause_and_remedy() -> str:
    visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible_devices is not None and visible_devices.strip() in ("", "-1"):
        return "CUDA_VISIBLE_DEVICES hides it. Unset that variable."
    if tf.config.list_physical_devices("GPU"):
        return "this program has hidden it with tf.config.set_visible_devices."
    if sys.platform == "win32":
        return "TensorFlow has no GPU support on Windows. Run it under WSL2."
    if tf.test.is_built_with_cuda():
        return (
            f"TensorFlow could not load its CUDA libraries. Run `{_INSTALL_CUDA}`. If that does not help, set "
            "TF_CPP_MIN_LOG_LEVEL=0 to see which library fails."
        )
    if platform.machine() != "x86_64":
        return (
            f"TensorFlow's wheels for {platform.machine()} have no CUDA support. Train on an x86-64 machine, or build "
            "TensorFlow from source with CUDA."
        )
    return (
        "this build of TensorFlow has no GPU support. Make a new environment, and run `pip install -e '.[gpu]'` in "
        "your clone of ivvae_tf."
    )


def _gpus_of_driver() -> list[str]:
    program = shutil.which("nvidia-smi")
    if program is None:
        return []
    query = [program, "--query-gpu=name", "--format=csv,noheader"]
    result = subprocess.run(query, capture_output=True, text=True, check=False)
    return result.stdout.splitlines() if result.returncode == 0 else []
