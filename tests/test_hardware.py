import os
import platform
import runpy
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from packaging.requirements import Requirement

from ivvae_tf.networks import precision
from ivvae_tf.training import hardware

pytestmark = pytest.mark.skipif(bool(tf.config.get_visible_devices("GPU")), reason="for a machine without a GPU")


def test_the_device_and_the_precision_are_named():
    assert hardware.in_use("bfloat16", 1) == "the CPU, in bfloat16"
    assert hardware.in_use("float32", 2) == "2 CPU replicas, in float32"


def test_a_gpu_that_only_the_driver_sees_is_named_with_the_cause(tmp_path, monkeypatch):
    (driver := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho No devices were found; exit 6")
    driver.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert hardware.why_gpu_is_unused() is None
    driver.write_text("#!/bin/sh\necho Tesla T4")
    assert "Tesla T4" in hardware.why_gpu_is_unused()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "CUDA_VISIBLE_DEVICES hides it" in hardware.why_gpu_is_unused()


@pytest.fixture
def gpu_extra(monkeypatch):
    arguments = {}
    monkeypatch.setattr("setuptools.setup", arguments.update)
    runpy.run_path(str(Path(__file__).parents[1] / "setup.py"))
    (requirement,) = arguments["extras_require"]["gpu"]
    return Requirement(requirement)


def test_the_gpu_extra_asks_for_a_tensorflow_that_finds_its_libraries(gpu_extra):
    assert list(gpu_extra.specifier.filter(["2.21.0", "2.22.0", "2.22.1"])) == ["2.22.1"]
    assert gpu_extra.marker.evaluate({"sys_platform": "linux", "platform_machine": "x86_64"})
    assert not gpu_extra.marker.evaluate({"sys_platform": "linux", "platform_machine": "aarch64"})


def test_the_advice_on_an_unused_gpu_suits_the_machine(tmp_path, monkeypatch, gpu_extra):
    driver = tmp_path / "nvidia-smi"
    driver.write_text("#!/bin/sh\necho Tesla T4")
    driver.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def advice(machine, has_cuda):
        monkeypatch.setattr(platform, "machine", lambda: machine)
        monkeypatch.setattr(tf.test, "is_built_with_cuda", lambda: has_cuda)
        return hardware.why_gpu_is_unused()

    advised = Requirement(advice("x86_64", True).split("'")[1])
    assert (advised.name, advised.extras, advised.specifier) == ("tensorflow", gpu_extra.extras, gpu_extra.specifier)
    assert "pip install -e '.[gpu]'" in advice("x86_64", False)
    assert "aarch64 have no CUDA" in advice("aarch64", False) and "pip" not in advice("aarch64", False)


@pytest.mark.parametrize(("flags", "policy"), [("avx2 avx512_bf16 sse", "mixed_bfloat16"), ("avx2 avx512f", "float32")])
def test_bfloat16_is_found_where_numpy_does_not_list_it(tmp_path, monkeypatch, flags, policy):
    (tmp_path / "cpuinfo").write_text(f"flags : {flags}")
    monkeypatch.setattr(precision, "_CPU_FLAGS", tmp_path / "cpuinfo")
    monkeypatch.setattr(np._core._multiarray_umath, "__cpu_features__", {})
    assert precision.policy("auto") == policy
