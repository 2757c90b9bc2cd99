"""Finds a pretrained network's files: on the disk, in the Hugging Face cache, or on the hub."""

import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ivvae_tf.core.errors import InputError

DEFAULT = "dinov2_small"
# It reads class names, and "auto" adds it where it pays.
SIGLIP = "siglip_base"
DINOV2_AND_SIGLIP = f"{DEFAULT}+{SIGLIP}"
# Each names one revision, so that an update on the hub changes nobody's features.
NAMED = {
    DEFAULT: "hf://facebook/dinov2-small@ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "dinov2_base": "hf://facebook/dinov2-base@f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    SIGLIP: "hf://google/siglip-base-patch16-224@7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
}
VOCABULARY = "spiece.model"
# Configs, preprocessor settings and weights. PyTorch's pickles and other exports of a model stay on the hub.
_DOWNLOADED_FILES = ["*.json", "*.safetensors", "model*.weights.h5", VOCABULARY]

_WITHOUT = {
    DEFAULT: "--backbone=none, which makes far more errors on photographs",
    SIGLIP: f"--backbone={DEFAULT}, which needs labels and cannot read class names",
}


class Unavailable(InputError):
    """The weights are not on this computer, and the hub does not give them."""


def path_of(name: str) -> Path:
    """The `.keras` file, or the folder that holds the network's `config.json` and weights, downloaded if need be."""
    check_name(name)
    address = _hub_address(name)
    if address is None:
        return Path(name).expanduser()
    repository, revision = address.groups()
    try:
        return _fetched(repository, revision)
    except Exception as error:  # Each release of huggingface_hub raises the errors of another HTTP library.
        raise Unavailable(
            f"The backbone {name} is not on this computer and could not be downloaded: {_cause(error)}. You can also "
            f"copy the files of https://huggingface.co/{repository} into a folder and give --backbone=FOLDER, or do "
            f"without by {_WITHOUT.get(name, _WITHOUT[DEFAULT])}."
        ) from error


def split_names(name: str) -> list[str]:
    """Those of `A+B`. A path may have a plus of its own."""
    return [name] if Path(name).expanduser().exists() else name.split("+")


def check_name(name: str) -> None:
    path = Path(name).expanduser()
    is_stored = (path if path.suffix == ".keras" else path / "config.json").is_file()
    if not (is_stored or _hub_address(name) or is_function(name)):
        raise InputError(
            f"Unknown backbone {name!r}. Choose auto, none, {', '.join(NAMED)}, hf://OWNER/NAME, a folder that holds "
            "a network's config.json and weights, a .keras file, or module:function. Join several by +."
        )


def is_function(name: str) -> bool:
    return bool(re.fullmatch(r"[\w.]+:[\w.]+", name))


def weight_files(config: Mapping[str, Any], path_to: Callable[[str], Path]) -> list[Path]:
    """The one file of weights, or all their shards. `path_to` gives the path of a name in the network's folder."""
    is_keras_hub = "registered_name" in config
    whole = path_to("model.weights.h5" if is_keras_hub else "model.safetensors")
    index = path_to("model.weights.json" if is_keras_hub else "model.safetensors.index.json")
    if whole.exists():
        return [whole]
    if index.exists():
        shard_names: set[str] = set()
        for names in json.loads(index.read_bytes())["weight_map"].values():
            shard_names.update([names] if isinstance(names, str) else names)
        shards = [path_to(name) for name in sorted(shard_names)]
        if all(shard.exists() for shard in shards):
            return shards
    raise FileNotFoundError(
        f"it has neither {whole.name} nor all the shards of one, and PyTorch's own files are not read"
    )


def _hub_address(name: str) -> re.Match[str] | None:
    """Its groups are the repository and the revision, or None for the newest."""
    return re.fullmatch(r"hf://([\w.-]+/[\w.-]+)(?:@([\w.-]+))?/?", NAMED.get(name, name))


class _PassingProgressBar(tqdm):
    """Shown only on a terminal and only while it runs, because a model that is cached downloads nothing."""

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **{**settings, "disable": None, "leave": False})


def _fetched(repository: str, revision: str | None) -> Path:
    import huggingface_hub

    snapshot = huggingface_hub.snapshot_download(
        repository,
        revision=revision,
        allow_patterns=_DOWNLOADED_FILES,
        ignore_patterns="*/*",
        tqdm_class=_PassingProgressBar,
    )
    folder = Path(snapshot)
    if not (folder / "config.json").is_file():
        raise FileNotFoundError("it has no config.json")
    weight_files(json.loads((folder / "config.json").read_bytes()), folder.joinpath)
    return folder


def _cause(error: Exception) -> str:
    from huggingface_hub import errors

    if isinstance(error, errors.GatedRepoError):
        return "it is gated. Accept its terms on its page, and log in with `hf auth login`"
    if isinstance(error, errors.RepositoryNotFoundError):
        return "the hub has no such model, or it is private. Check the name, or log in"
    if isinstance(error, errors.RevisionNotFoundError):
        return "the hub has no such revision of it"
    if isinstance(error.__cause__, errors.OfflineModeIsEnabled):
        return "HF_HUB_OFFLINE is set"
    first_line = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
    if isinstance(error, errors.LocalEntryNotFoundError):
        return f"the hub did not give it ({first_line}). Check the connection and try again"
    return first_line
