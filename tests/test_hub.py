"""Backbones from the Hugging Face hub."""

import json
import shutil
import types

import huggingface_hub.constants
import huggingface_hub.errors
import pytest
import safetensors.numpy
import tiny_backbone

from ivvae_tf import backbones

COMMIT = "0" * 40


@pytest.fixture
def snapshot(monkeypatch, tmp_path):
    """The cached folder of `owner/tiny`, with its config and its weights. The real hub is never asked."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    return tiny_backbone.save(tmp_path / "models--owner--tiny" / "snapshots" / COMMIT)


@pytest.fixture
def hub(monkeypatch, tmp_path, snapshot):
    """Adds the files of its `folder` that are asked for to the snapshot, or raises its `failure`."""
    hub = types.SimpleNamespace(folder=tiny_backbone.save(tmp_path / "hub"), failure=None, revisions=[])

    def download(repository, revision, allow_patterns, **_):
        hub.revisions.append(revision)
        if hub.failure:
            raise hub.failure
        for pattern in allow_patterns:
            for file in hub.folder.glob(pattern):
                shutil.copy(file, snapshot)
        return str(snapshot)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    return hub


def test_a_cache_with_only_the_config_and_the_weights_is_completed(hub, snapshot):
    statistics = {"image_mean": [0.5] * 3, "image_std": [0.25] * 3}
    (hub.folder / "preprocessor_config.json").write_text(json.dumps(statistics))
    (hub.folder / "pytorch_model.bin").touch()
    assert backbones.load(backbones.DEFAULT).stddev.tolist() == [0.25] * 3
    assert hub.revisions == ["ed25f3a31f01632728cabb09d1542f84ab7b0056"]
    assert not (snapshot / "pytorch_model.bin").exists()


def test_cached_weights_need_no_hub_and_missing_ones_are_named(snapshot):
    assert backbones.load(f"hf://owner/tiny@{COMMIT}").digest() == backbones.load(snapshot).digest()
    with pytest.raises(backbones.Unavailable, match=r"HF_HUB_OFFLINE is set.*--backbone=FOLDER.*--backbone=none"):
        backbones.load("hf://owner/other")


def test_shards_are_read_and_a_gate_or_missing_weights_are_named(hub, snapshot):
    identity = backbones.load(snapshot).digest()
    tensors = safetensors.numpy.load_file(snapshot / "model.safetensors")
    for folder in (snapshot, hub.folder):
        (folder / "model.safetensors").unlink()
    with pytest.raises(backbones.Unavailable, match=r"neither model\.safetensors"):
        backbones.load("hf://owner/tiny")
    places = {name: f"part-{len(name) % 2}.safetensors" for name in tensors}
    for shard in set(places.values()):
        safetensors.numpy.save_file({n: tensors[n] for n in tensors if places[n] == shard}, hub.folder / shard)
    (hub.folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    assert backbones.load("hf://owner/tiny").digest() == identity
    gated = huggingface_hub.errors.GatedRepoError
    hub.failure = gated.__new__(gated)
    with pytest.raises(backbones.Unavailable, match="it is gated"):
        backbones.load("hf://owner/tiny")
