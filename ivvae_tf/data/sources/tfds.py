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
    match = re.fullmatch(r"(\w+)(/[\w.-]+)?(:[\d.*]+)?", name)
    if not match:
        return False
    tfds = _library()
    folders = [data_dir] if data_dir else tfds.core.utils.file_utils.list_data_dirs()
    is_prepared = any((Path(folder).expanduser() / match[1]).is_dir() for folder in folders)
    return is_prepared or match[1] in tfds.list_builders(with_community_datasets=False)


def classification(name: str, options: Options) -> Records:
    """Any dataset with an image and a class label. Others are refused before they are downloaded."""
    builder = _builder(name, options.data_dir)
    image_key, label_key = _image_and_label_keys(builder)
    _prepare(builder)
    splits = _split_roles(list(builder.info.splits), options)
    if not splits:
        raise InputError(f"--split_names leaves out all of {name}.")
    shape = builder.info.features[image_key].shape
    # Photos stay in their own files, so that a backbone sees them at their own size.
    is_small = None not in shape and max(shape) <= _LARGEST_IN_MEMORY
    decoders = None if is_small else {image_key: _library().decode.SkipDecoding()}

    def examples(split: str) -> Iterator[dict[str, Any]]:
        return builder.as_dataset(split, decoders=decoders).as_numpy_iterator()

    def write_files(folder: Path) -> None:
        for split in splits:
            (folder / split).mkdir()
            for row, example in enumerate(examples(split)):
                (folder / split / f"{row:06}").write_bytes(example[image_key])

    labels = []
    parts = []
    paths = []
    arrays = {}
    for split, role in splits.items():
        images = []
        for row, example in enumerate(examples(split)):
            is_unlabelled = role == split_names.UNLABELLED
            labels.append(-1 if is_unlabelled else example[label_key])
            parts.append(split_names.TRAIN if is_unlabelled else role)
            if is_small:
                images.append(example[image_key])
            else:
                paths.append(f"{split}/{row:06}")
        if is_small:
            # EMNIST is published with its rows and columns exchanged.
            arrays[split] = np.stack(images).swapaxes(1, 2) if builder.name == "emnist" else np.stack(images)
    folder = None if is_small else archives.cached(options.cache_dir, (builder.data_dir, list(splits)), write_files)

    # Some datasets learn the names of their classes only from the download.
    names = builder.info.features[label_key].names
    class_names.check_count(ONLY_HEAD, len(names))
    findings = Findings()
    for split in builder.info.splits:
        if split not in splits and split.casefold() not in split_names.given(options.split_names):
            findings.warnings.append(f"The split {split!r} is left out. {split_names.how_to_say(split)}")
    factors = {ONLY_HEAD: np.array(labels, np.int32)}
    return Records(
        {ONLY_HEAD: names}, factors, np.array(parts), folder=folder, paths=paths, arrays=arrays, findings=findings
    )


def _image_and_label_keys(builder: Any) -> tuple[str, str]:
    features = builder.info.features
    keys = builder.info.supervised_keys or ("image", "label")
    types = [type(features[key]) for key in keys if isinstance(key, str) and key in features]
    if types != [_library().features.Image, _library().features.ClassLabel]:
        raise InputError(f"{builder.name} is not an image classification dataset: its features are {list(features)}.")
    return keys[0], keys[1]


def _split_roles(available: list[str], options: Options) -> dict[str, int]:
    """The role of each split that is to be read."""
    roles = {split: role for split, role in split_names.PLAIN_NAMES.items() if split in available}
    if split_names.TRAIN not in roles.values():
        roles = {available[0]: split_names.TRAIN}
    stated = split_names.given(options.split_names)
    for split in available:
        if split.casefold() in stated:
            roles[split] = stated[split.casefold()]
    return {split: role for split, role in roles.items() if role != split_names.IGNORED}


def prepared(name: str, data_dir: str | Path | None) -> Any:
    """The builder of that dataset, downloaded first if need be."""
    builder = _builder(name, data_dir)
    _prepare(builder)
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
