"""Leaves out the files that the user has named by a pattern, and the masks."""

import fnmatch
import itertools
import re
from collections.abc import Sequence
from pathlib import Path

from ivvae_tf.core.errors import InputError
from ivvae_tf.data import split_names
from ivvae_tf.data.findings import Findings, counted, some
from ivvae_tf.data.layout import masks
from ivvae_tf.data.options import Options
from ivvae_tf.data.tables.file_index import normal


def kept_images(folder: Path, paths: Sequence[str], options: Options, findings: Findings) -> list[str]:
    kept = without_excluded(paths, options)
    if not kept:
        raise InputError(f"--exclude and --split_names leave out every image in {folder}.")
    if options.exclude or len(kept) < len(paths):
        findings.notices.append(f"--exclude and --split_names leave out {counted(len(paths) - len(kept), 'image')}.")
    if options.keep_masks:
        return kept
    is_mask = masks.among(folder, kept)
    if not is_mask.any():
        return kept
    findings.notices.append(
        f"Left out {counted(is_mask.sum(), 'mask')} of other images: {some(itertools.compress(kept, is_mask), 2)}. "
        "To use them as images: --keep_masks."
    )
    return list(itertools.compress(kept, ~is_mask))


def without_excluded(paths: Sequence[str], options: Options) -> list[str]:
    """A pattern may fit a file's name, a folder's name, or any run of the names in a path. Letter case is free."""
    ignored = [name for name, role in split_names.given(options.split_names).items() if role == split_names.IGNORED]
    patterns = [f"{_glob_to_regex(pattern)}(/|$)" for pattern in options.exclude]
    patterns += [f"{re.escape(name)}/" for name in ignored]
    if not patterns:
        return list(paths)
    excluded = re.compile(f"(^|/)({'|'.join(patterns)})", re.IGNORECASE)
    return [path for path in paths if not excluded.search(normal(path))]


def _glob_to_regex(pattern: str) -> str:
    plain = normal(pattern).replace("\\", "/").removeprefix("./").removeprefix("**/").strip("/")
    return re.sub(r"\\[Zz]$", "", fnmatch.translate(plain))
