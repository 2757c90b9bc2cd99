"""Reads TensorFlow Datasets, and fails fast without a network."""

import concurrent.futures
import contextlib
import dataclasses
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
from ivvae_tf.data import split_names
from ivvae_tf.data.dataset import Dataset
from ivvae_tf.data.images.shapes import choose_shape
from ivvae_tf.data.options import Options
from ivvae_tf.data.sources import arrays

_PATIENCE_SECONDS = 5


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


def classification(name: str, data_dir: str | Path | None, options: Options) -> Dataset:
    """Any dataset with an image and a class label. Others are refused before they are downloaded."""
    builder = _builder(name, data_dir)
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
    # EMNIST is published with its rows and columns exchanged.
    axes = (1, 0, 2) if builder.name == "emnist" and options.reader > 1 else (0, 1, 2)

    def pairs(split: str) -> Iterator[tuple[np.ndarray, int]]:
        for example in builder.as_dataset(split).as_numpy_iterator():
            yield example[keys[0]].transpose(axes), -1 if splits[split] == split_names.UNLABELLED else example[keys[1]]

    examples = (image for image, _ in itertools.islice(pairs(next(iter(splits))), 200))
    shape, groups = tuple(options.image_shape or choose_shape(examples)), []
    for split, part in splits.items():
        images, labels = zip(*((arrays.resized(image, shape), label) for image, label in pairs(split)), strict=True)
        side = split_names.TRAIN if part == split_names.UNLABELLED else part
        groups.append(arrays.Group(f"{builder.name} {split}", split, side, np.stack(images), np.array(labels)))
    # Some datasets learn the names of their classes only from the download.
    names = builder.info.features[keys[1]].names
    dataset = arrays.assemble(groups, dataclasses.replace(options, image_shape=shape), {ONLY_HEAD: names})
    dataset.findings.warnings += [
        f"The split {split!r} is left out. {split_names.how_to_say(split)}"
        for split in builder.info.splits
        if split not in splits and split.casefold() not in given
    ]
    return dataset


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
