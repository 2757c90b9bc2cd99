"""Prepares a dataset of TensorFlow Datasets, and fails fast without a network."""

import concurrent.futures
import importlib
import threading
import urllib.request
from pathlib import Path
from typing import Any

from ivvae_tf.errors import InputError

_PATIENCE_SECONDS = 5


def prepared(name: str, data_dir: str | Path | None) -> Any:
    """The builder of that dataset, downloaded first if need be."""
    # The import takes seconds, which the other sources need not wait for.
    tfds = importlib.import_module("tensorflow_datasets")
    # Otherwise a builder asks Google Cloud Storage for its metadata, with long retries when offline.
    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    builder = tfds.builder(name, data_dir=Path(data_dir).expanduser() if data_dir else None)
    if builder.is_prepared():
        return builder
    try:
        # Offline, the downloader itself would retry for minutes.
        check_reachable(next(iter(builder.url_infos)))
        builder.download_and_prepare()
    except (OSError, tfds.download.DownloadError) as error:
        files = "the dSprites .npz file" if name == "dsprites" else "a folder with the four IDX files"
        raise InputError(
            f"{name} is not in {builder.data_dir_root}, and could not be downloaded "
            f"({str(error) or 'no answer'}). Connect to the internet, point --data_dir at a prepared copy, "
            f"give --dataset the path of {files}, or use --dataset=mnist_sample, which needs no download."
        ) from error
    return builder


def check_reachable(url: str) -> None:
    """Raises `OSError` within seconds unless the server answers."""
    answer: concurrent.futures.Future[None] = concurrent.futures.Future()

    def ask() -> None:
        try:
            urllib.request.urlopen(url, timeout=_PATIENCE_SECONDS).close()
            answer.set_result(None)
        except OSError as error:
            answer.set_exception(error)

    # A socket's timeout does not cover the name lookup, so wait on a thread that can be left behind.
    threading.Thread(target=ask, daemon=True).start()
    answer.result(_PATIENCE_SECONDS)
