"""Finds a pretrained network's files: in a folder, in the Hugging Face cache, or on the hub."""

import contextlib
import json
import re
from pathlib import Path

from ivvae_tf.core.errors import InputError

DEFAULT = "dinov2_small"
NAMED = {DEFAULT: "hf://facebook/dinov2-small"}
_SECONDS_TO_ANSWER = 5


class Unavailable(InputError):
    """The weights are not on this computer, and the hub does not give them."""


def folder_of(name: str) -> Path:
    """The folder that holds the network's `config.json` and weights, downloaded if need be."""
    check_name(name)
    if repository := _repository(name):
        with contextlib.suppress(FileNotFoundError):
            return _fetched(repository, cached_only=True)
        return _downloaded(name, repository)
    return Path(name).expanduser()


def check_name(name: str) -> None:
    if not (_repository(name) or (Path(name).expanduser() / "config.json").is_file()):
        raise InputError(
            f"Unknown backbone {name!r}. Choose auto, none, {', '.join(NAMED)}, hf://OWNER/NAME, "
            "or a folder that holds a network's config.json and weights."
        )


def _repository(name: str) -> str | None:
    match = re.fullmatch(r"hf://([\w.-]+/[\w.-]+)/?", NAMED.get(name, name))
    return match[1] if match else None


def _downloaded(name: str, repository: str) -> Path:
    import huggingface_hub as hub

    try:
        # A download would retry for a long time. This asks once.
        hub.get_hf_file_metadata(hub.hf_hub_url(repository, "config.json"), timeout=_SECONDS_TO_ANSWER)
        return _fetched(repository, cached_only=False)
    except Exception as error:  # Each release of huggingface_hub raises the errors of another HTTP library.
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise Unavailable(
            f"The backbone {name} is not on this computer and could not be downloaded ({reason}). Check the name "
            f"and the connection, or copy the files of https://huggingface.co/{repository} into a folder and give "
            "that folder as the backbone."
        ) from error


def _fetched(repository: str, *, cached_only: bool) -> Path:
    import huggingface_hub as hub

    def fetch(file: str) -> Path:
        return Path(hub.hf_hub_download(repository, file, local_files_only=cached_only))

    config = fetch("config.json")
    is_keras = "registered_name" in json.loads(config.read_bytes())
    # The weights come last, so a cache that has them has the rest.
    if not cached_only:
        with contextlib.suppress(hub.errors.EntryNotFoundError):
            fetch("image_converter.json" if is_keras else "preprocessor_config.json")
    fetch("model.weights.h5" if is_keras else "model.safetensors")
    return config.parent
