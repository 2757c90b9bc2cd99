import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY_RUN, free_ports, python, read_csv

from ivvae_tf import InputError
from ivvae_tf.runs.folder import RunDir
from ivvae_tf.training.devices import Devices

TESTS = Path(__file__).parent


@pytest.mark.slow
def test_fit_on_two_devices_gives_the_weights_and_logs_of_one():
    compared = python(TESTS / "two_devices.py")
    assert compared.returncode == 0, compared.stderr


def run_workers(commands, folder):
    """The status and the messages of each worker. Each has its own --workdir, as on machines that share no disk."""
    cluster = {"worker": [f"127.0.0.1:{port}" for port in free_ports(len(commands))]}
    workers = []
    for index, arguments in enumerate(commands):
        layout = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        with (folder / f"{index}.log").open("w") as log:
            line = [sys.executable, *arguments, f"--workdir={folder}/{index}"]
            workers.append(subprocess.Popen(line, env=os.environ | {"TF_CONFIG": layout}, stderr=log))
    try:
        return [(worker.wait(600), (folder / f"{index}.log").read_text()) for index, worker in enumerate(workers)]
    finally:
        for worker in workers:
            worker.kill()


@pytest.mark.slow
def test_two_workers_of_which_one_is_killed_end_as_one_device_does(finished_run, sprites, tmp_path):
    flags = [f"--dataset={sprites}", "--epochs=2", *TINY_RUN, "--set=training.checkpoint_seconds=0"]
    healthy = ["-m", "ivvae_tf.train", *flags]
    spared, doomed = (
        [TESTS / "faulty_train.py", "SIGKILL", "ivvae_tf.training.trainer:Trainer._save", n, *flags]
        for n in ("0", "15")
    )
    (status, message), (killed, _) = run_workers([spared, doomed], tmp_path)
    assert (status, killed) == (1, -signal.SIGKILL), message
    assert "start all of them again" in message
    assert "Traceback" not in message

    resumed = run_workers([healthy, healthy], tmp_path)
    assert resumed[0][1].count("Warning: Information estimated from only") == 1
    for status, message in resumed:
        assert status == 0, message
        assert "Resuming at step 15" in message
    assert not (tmp_path / "1").exists()
    one, two = (read_csv(workdir / "history.csv")[-1] for workdir in (finished_run, tmp_path / "0"))
    for key in ("loss", "tc_style", "vector_independence", "val_loss"):
        assert float(two[key]) == pytest.approx(float(one[key]), rel=1e-3, abs=1e-3)
    weights = [RunDir(workdir).read_model().get_weights() for workdir in (finished_run, tmp_path / "0")]
    assert np.abs(np.concatenate([(a - b).ravel() for a, b in zip(*weights, strict=True)])).mean() < 1e-5


def test_a_cluster_needs_its_layout(monkeypatch):
    monkeypatch.setenv("TF_CONFIG", '{"cluster": {"worker": []}}')
    with pytest.raises(InputError, match="TF_CONFIG, such as"):
        Devices.start("multi_worker")
