"""Reads TensorFlow Datasets, and fails fast without a network."""

import concurrent.futures
import contextlib
import importlib
import itertools
import re
import string
import threading
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ivvae_tf.core.errors import InputError
from ivvae_tf.core.latents import ONLY_HEAD
from ivvae_tf.data import class_names, split_names
from ivvae_tf.data.findings import Findings
from ivvae_tf.data.options import Options
from ivvae_tf.data.records import Records
from ivvae_tf.data.sources import archives

_PATIENCE_SECONDS = 5
_LARGEST_IN_MEMORY = 64


def _library() -> Any:
    # The import takes seconds, which the other sources need not wait for.
    tfds = importlib.import_module("tensorflow_datasets")
    # Otherwise a builder asks Google Cloud Storage for its metadata, with long retries when offline.
    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    return tfds


def knows(name: str, data_dir: str | Path | None) -> bool:
    """Whether `name`, which may end in a config and a version, is in the catalogue or prepared in `data_dir`."""
    if not (match := re.fullmatch(r"(\w+)(/[\w.-]+)?(:[\d.*]+)?", name)):
        return False
    tfds = _library()
    folders = [data_dir] if data_dir else tfds.core.utils.file_utils.list_data_dirs()
    is_prepared = any((Path(folder).expanduser() / match[1]).is_dir() for folder in folders)
    return is_prepared or match[1] in tfds.list_builders(with_community_datasets=False)


def classification(name: str, options: Options) -> Records:
    """Any dataset with an image and a class label. Others are refused before they are downloaded."""
    builder = _builder(name, options.data_dir)
    features, kinds = builder.info.features, _library().features
    keys = builder.info.supervised_keys or ("image", "label")
    found = [type(features[key]) for key in keys if isinstance(key, str) and key in features]
    if found != [kinds.Image, kinds.ClassLabel]:
        raise InputError(f"{builder.name} is not an image classification dataset: its features are {list(features)}.")
    _prepare(builder)
    splits = {split: part for split, part in split_names.PLAIN_NAMES.items() if split in builder.info.splits}
    if split_names.TRAIN not in splits.values():
        splits = {next(iter(builder.info.splits)): split_names.TRAIN}
    given = split_names.given(options.split_names)
    splits |= {split: given[split.casefold()] for split in builder.info.splits if split.casefold() in given}
    splits = {split: part for split, part in splits.items() if part != split_names.IGNORED}
    if not splits:
        raise InputError(f"--split_names leaves out all of {name}.")
    shape, held, labels = features[keys[0]].shape, {}, {}
    # Photos stay in their own files, so that a backbone sees them at their own size.
    is_small = None not in shape and max(shape) <= _LARGEST_IN_MEMORY
    decoders = None if is_small else {keys[0]: _library().decode.SkipDecoding()}

    def examples(split: str) -> Iterator[dict[str, Any]]:
        return builder.as_dataset(split, decoders=decoders).as_numpy_iterator()

    def fill(folder: Path) -> None:
        for split in splits:
            (folder / split).mkdir()
            for row, example in enumerate(examples(split)):
                (folder / split / f"{row:06}").write_bytes(example[keys[0]])

    for split, part in splits.items():
        images, ids = zip(
            *((pair[keys[0]] if is_small else None, pair[keys[1]]) for pair in examples(split)), strict=True
        )
        labels[split] = np.where(part == split_names.UNLABELLED, -1, ids).astype(np.int32)
        if is_small:
            # EMNIST is published with its rows and columns exchanged.
            held[split] = np.stack(images).swapaxes(1, 2) if builder.name == "emnist" else np.stack(images)
    place: dict[str, Any] = {"arrays": held}
    if not is_small:
        folder = archives.cached(options.cache_dir, (builder.data_dir, list(splits)), fill)
        place = {"folder": folder, "paths": [f"{s}/{row:06}" for s, ids in labels.items() for row in range(len(ids))]}
    parts = np.repeat(list(splits.values()), [len(ids) for ids in labels.values()])
    # Some datasets learn the names of their classes only from the download.
    names = builder.info.features[keys[1]].names
    class_names.check_count(ONLY_HEAD, len(names))
    unused = [split for split in builder.info.splits if split not in splits and split.casefold() not in given]
    return Records(
        {ONLY_HEAD: names},
        {ONLY_HEAD: np.concatenate(list(labels.values()))},
        np.where(parts == split_names.UNLABELLED, split_names.TRAIN, parts),
        findings=Findings(
            warnings=[f"The split {split!r} is left out. {split_names.how_to_say(split)}" for split in unused]
        ),
        **place,
    )


def prepared(name: str, data_dir: str | Path | None) -> Any:
    """The builder of that dataset, downloaded first if need be."""
    _prepare(builder := _builder(name, data_dir))
    return builder


def _builder(name: str, data_dir: str | Path | None) -> Any:
    try:
        return _library().builder(name, data_dir=Path(data_dir).expanduser() if data_dir else None)
    except (ValueError, AssertionError) as error:
        raise InputError(f"TensorFlow Datasets cannot open {name}: {str(error).splitlines()[0]}") from error


def _prepare(builder: Any) -> None:
    if builder.is_prepared():
        return
    try:
        # Offline, the downloader itself would retry for minutes.
        for url in itertools.islice(builder.url_infos, 1):
            check_reachable(url)
        builder.download_and_prepare()
    except (OSError, AssertionError, _library().download.DownloadError) as error:
        raise InputError(
            f"{builder.name} is not in {builder.data_dir_root}, and could not be downloaded "
            f"({str(error) or 'no answer'}). Connect to the internet, point --data_dir at a prepared copy, "
            "give --dataset the path of its own files, or use --dataset=mnist_sample, which needs no download."
        ) from error


def check_reachable(url: str) -> None:
    """Raises `OSError` within seconds unless the server answers."""
    answer: concurrent.futures.Future[None] = concurrent.futures.Future()

    def ask() -> None:
        try:
            # Some hosts turn urllib away and serve the downloader, so a refusal is an answer too.
            with contextlib.suppress(urllib.error.HTTPError):
                urllib.request.urlopen(urllib.parse.quote(url, string.punctuation), timeout=_PATIENCE_SECONDS).close()
            answer.set_result(None)
        except OSError as error:
            answer.set_exception(error)

    # A socket's timeout does not cover the name lookup, so wait on a thread that can be left behind.
    threading.Thread(target=ask, daemon=True).start()
    answer.result(_PATIENCE_SECONDS)
