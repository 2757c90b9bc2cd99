import errno
import json
import shutil
import signal
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import TINY_FOLDER_RUN, command, folder_content, python, read_csv, write_folder

from ivvae_tf import InputError, NonFiniteLossError
from ivvae_tf.runs.folder import RunDir
from ivvae_tf.training import checkpoints

pytestmark = pytest.mark.slow

FAULTY = Path(__file__).with_name("faulty_train.py")


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    photos = write_folder(tmp_path_factory.mktemp("photos"), 100, 30)
    # A constant rate, so that the number of epochs changes none of them.
    settings = ["training.checkpoint_seconds=0", "training.schedule=constant", "training.select_epoch=true"]
    settings += ["evaluation.labels_only=false", "model.network=paper", "training.optimizer=muon"]
    return [f"--dataset={photos}", "--epochs=4", *TINY_FOLDER_RUN, *(f"--set={text}" for text in settings)]


@pytest.fixture(scope="module")
def whole(tmp_path_factory, flags):
    workdir = tmp_path_factory.mktemp("whole") / "run"
    command("train", *flags, f"--workdir={workdir}")
    return workdir


@pytest.fixture
def run(whole, tmp_path):
    return shutil.copytree(whole, tmp_path / "run")


def test_the_kept_epoch_has_the_best_objective(whole):
    history = read_csv(whole / "history.csv")
    assert int(history[-1]["kept_epoch"]) == 1 + np.argmin([float(row["val_objective"]) for row in history])


def assert_same_run(first, second):
    ends = [checkpoints.load(workdir / "checkpoints") for workdir in (first, second)]
    np.testing.assert_equal(*([end.step, end.best_loss, end.variables, end.best_variables] for end in ends))
    np.testing.assert_equal(*(RunDir(workdir).read_model().get_weights() for workdir in (first, second)))
    np.testing.assert_equal(*([row["loss"] for row in read_csv(w / "history.csv")] for w in (first, second)))


def test_a_run_that_is_killed_again_and_again_ends_as_if_it_never_was(whole, flags, tmp_path, without_figures):
    moments = [
        ("SIGKILL", "numpy.savez", 3, -signal.SIGKILL),
        ("SIGINT", "ivvae_tf.training.trainer:Trainer._save", 2, 130),
        ("SIGKILL", "keras.Model.save", 1, -signal.SIGKILL),
        ("SIGTERM", "ivvae_tf.training.trainer:Trainer._end_epoch", 1, 143),
        ("SIGKILL", "tensorflow.saved_model.save", 1, -signal.SIGKILL),
    ]
    for *moment, status in moments:
        ended = python(FAULTY, *moment, *flags, f"--workdir={tmp_path}")
        assert ended.returncode == status, ended.stderr
        assert "Traceback" not in ended.stderr
        assert not (tmp_path / "serving" / "1").exists()
        assert not (tmp_path / "model.keras").exists() or zipfile.ZipFile(tmp_path / "model.keras").testzip() is None
    command("train", *flags, f"--workdir={tmp_path}")
    assert_same_run(whole, tmp_path)
    assert not list(tmp_path.rglob(".partial*"))
    assert [version.name for version in (tmp_path / "serving").iterdir()] == ["1"]


def test_more_epochs_continue_past_a_full_disk_and_a_damaged_checkpoint(whole, flags, tmp_path, monkeypatch):
    def fill_disk(file, **_):
        file.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("ivvae_tf.runs.train.write_results", lambda *_: None)
    monkeypatch.setattr("ivvae_tf.runs.results.output_files.summary", lambda *_: "")
    command("train", *flags, f"--workdir={tmp_path}", "--epochs=2")
    before = folder_content(tmp_path / "checkpoints")
    with monkeypatch.context() as full, pytest.raises(OSError, match=r"Could not write .*No space left"):
        full.setattr(np, "savez", fill_disk)
        command("train", *flags, f"--workdir={tmp_path}")
    assert folder_content(tmp_path / "checkpoints") == before

    newest = max((tmp_path / "checkpoints").iterdir())
    content = bytearray(newest.read_bytes())
    content[len(content) // 2] ^= 1
    newest.write_bytes(content)
    with pytest.warns(UserWarning, match="damaged"):
        command("train", *flags, f"--workdir={tmp_path}")
    assert_same_run(whole, tmp_path)
    assert sorted(version.name for version in (tmp_path / "serving").iterdir()) == ["1", "2"]


def test_a_diverging_run_names_its_step_and_keeps_a_good_checkpoint(flags, tmp_path):
    with pytest.raises(NonFiniteLossError, match=r"at step \d+"):
        command("train", *flags, f"--workdir={tmp_path}", "--set=training.learning_rate=1e6")
    kept = checkpoints.load(tmp_path / "checkpoints")
    assert kept.step
    assert all(np.isfinite(value).all() for value in kept.variables.values())


def test_a_second_process_is_turned_away(run, flags):
    before = folder_content(run)
    with RunDir(run).locked(), pytest.raises(InputError, match=r"Another process.*delete .*\.lock"):
        command("train", *flags, f"--workdir={run}", "--epochs=5")
    assert folder_content(run) == before


@pytest.mark.parametrize("name", ["train", "evaluate", "export"])
def test_a_newer_format_is_refused(run, flags, name):
    (run / "run.json").write_text(json.dumps({"format_version": 99}))
    before = folder_content(run)
    with pytest.raises(InputError, match=r"format version 99.*Upgrade"):
        command(name, f"--workdir={run}", *flags * (name == "train"))
    assert folder_content(run) == before


def test_code_in_a_model_file_is_not_run(run):
    keras.Sequential([keras.Input([1]), keras.layers.Lambda(lambda x: x + 1)]).save(run / "model.keras")
    with pytest.raises(InputError, match=r"not a run's model.*Lambda"):
        RunDir(run).read_model()


def test_training_goes_on_while_a_spreadsheet_holds_the_history(whole, flags, tmp_path, monkeypatch, without_figures):
    def replace(partial, path, replace=Path.replace):
        if path.name == "history.csv" and path.exists():
            raise PermissionError(errno.EACCES, "Access is denied")
        return replace(partial, path)

    monkeypatch.setattr(Path, "replace", replace)
    with pytest.warns(UserWarning, match=r"history\.csv.*Training goes on"):
        command("train", *flags, f"--workdir={tmp_path}")
    assert RunDir(tmp_path).read_metrics()["test"] == RunDir(whole).read_metrics()["test"]
