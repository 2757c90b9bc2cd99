"""Finds a pretrained network's files: on the disk, in the Hugging Face cache, or on the hub."""

import contextlib
import json
import re
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ivvae_tf.core.errors import InputError

DEFAULT = "dinov2_small"
# Each names one revision, so that an update on the hub changes nobody's features.
NAMED = {
    DEFAULT: "hf://facebook/dinov2-small@ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "dinov2_base": "hf://facebook/dinov2-base@f9e44c814b77203eaa57a6bdbbd535f21ede1415",
}
# How long each try waits for an answer, after a pause of a fifth of that.
_SECONDS_TO_ANSWER = (5, 10, 20)


class Unavailable(InputError):
    """The weights are not on this computer, and the hub does not give them."""


def path_of(name: str) -> Path:
    """The `.keras` file, or the folder that holds the network's `config.json` and weights, downloaded if need be."""
    check_name(name)
    if match := _on_the_hub(name):
        with contextlib.suppress(FileNotFoundError):
            return _fetched(*match.groups(), cached_only=True)
        return _downloaded(name, *match.groups())
    return Path(name).expanduser()


def check_name(name: str) -> None:
    path = Path(name).expanduser()
    is_stored = (path if path.suffix == ".keras" else path / "config.json").is_file()
    if not (is_stored or _on_the_hub(name) or is_function(name)):
        raise InputError(
            f"Unknown backbone {name!r}. Choose auto, none, {', '.join(NAMED)}, hf://OWNER/NAME, a folder that holds "
            "a network's config.json and weights, a .keras file, or module:function."
        )


def is_function(name: str) -> bool:
    return bool(re.fullmatch(r"[\w.]+:[\w.]+", name))


def weight_files(config: Mapping[str, Any], fetch: Callable[[str], Path | None]) -> list[Path]:
    """The one file of weights, or all their shards. `fetch` gives the path of a name, if there is such a file."""
    whole, index = ("model.safetensors", "model.safetensors.index.json")
    if "registered_name" in config:
        whole, index = "model.weights.h5", "model.weights.json"
    if (file := fetch(whole)) and file.exists():
        return [file]
    if (file := fetch(index)) and file.exists():
        places = json.loads(file.read_bytes())["weight_map"].values()
        names = sorted({name for place in places for name in ([place] if isinstance(place, str) else place)})
        if len(shards := list(filter(None, map(fetch, names)))) == len(names):
            return shards
    raise FileNotFoundError(f"it has neither {whole} nor all the shards of one, and PyTorch's own files are not read")


def _on_the_hub(name: str) -> re.Match[str] | None:
    return re.fullmatch(r"hf://([\w.-]+/[\w.-]+)(?:@([\w.-]+))?/?", NAMED.get(name, name))


def _downloaded(name: str, repository: str, revision: str | None) -> Path:
    import huggingface_hub as hub

    for tries, seconds in enumerate(_SECONDS_TO_ANSWER):
        time.sleep(seconds / 5 if tries else 0)
        try:
            # Without a connection, a download would retry for minutes.
            hub.get_hf_file_metadata(hub.hf_hub_url(repository, "config.json", revision=revision), timeout=seconds)
            return _fetched(repository, revision, cached_only=False)
        except Exception as error:  # Each release of huggingface_hub raises the errors of another HTTP library.
            failure = error
        if reason := _lasting_cause(failure):
            break
    else:
        said = str(failure).strip().partition("\n")[0] or type(failure).__name__
        reason = f"the hub was tried {len(_SECONDS_TO_ANSWER)} times ({said}). Check the connection and try again"
    raise Unavailable(
        f"The backbone {name} is not on this computer and could not be downloaded: {reason}. You can also copy the "
        f"files of https://huggingface.co/{repository} into a folder and give --backbone=FOLDER, or do without by "
        "--backbone=none, which makes far more errors on photographs."
    ) from failure


def _lasting_cause(error: Exception) -> str | None:
    """Why another try would not help, if it would not."""
    from huggingface_hub import errors

    causes = {
        errors.OfflineModeIsEnabled: "HF_HUB_OFFLINE is set",
        errors.GatedRepoError: "it is gated. Accept its terms on its page, and log in with `hf auth login`",
        errors.RepositoryNotFoundError: "the hub has no such model, or it is private. Check the name, or log in",
        errors.RevisionNotFoundError: "the hub has no such revision of it",
        errors.LocalEntryNotFoundError: None,
        errors.EntryNotFoundError: "it has no config.json",
        FileNotFoundError: str(error),
    }
    return next((cause for kind, cause in causes.items() if isinstance(error, kind)), None)


def _fetched(repository: str, revision: str | None, *, cached_only: bool) -> Path:
    import huggingface_hub as hub

    def fetch(file: str) -> Path | None:
        try:
            return Path(hub.hf_hub_download(repository, file, revision=revision, local_files_only=cached_only))
        except hub.errors.EntryNotFoundError as error:
            # A lost connection raises this too, and must not pass for a file that the model lacks.
            if isinstance(error, hub.errors.LocalEntryNotFoundError) and not cached_only:
                raise
            return None

    if not (file := fetch("config.json")):
        raise FileNotFoundError("it has no config.json")
    config = json.loads(file.read_bytes())
    # The weights come last, so a cache that has them has the rest.
    fetch("image_converter.json" if "registered_name" in config else "preprocessor_config.json")
    weight_files(config, fetch)
    return file.parent
