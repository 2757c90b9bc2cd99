"""Reads many files as one set of images: chooses their shape and their range, and says what it found."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ivvae_tf.core.errors import InputError
from ivvae_tf.data.findings import Findings, counted, some
from ivvae_tf.data.images import cache, image_files, pixel_ranges
from ivvae_tf.data.images.originals import FileOriginals
from ivvae_tf.data.images.shapes import choose_shape
from ivvae_tf.data.images.storage import Images

THUMBNAIL_SHAPE = (48, 48, 3)
_SHAPE_EXAMPLES = 48


@dataclasses.dataclass(frozen=True)
class Decoded:
    """What became of N files, of which M can be read.

    Attributes:
        is_read: bool [N].
        images: M images of the model's shape.
        thumbnails: the same at `THUMBNAIL_SHAPE`, whatever the model's shape is.
        originals: the same at their own size, with their paths and the digests of their bytes.
        pixel_range: how the files became 8-bit pixels, or None if as usual.
        reasons: a sentence for each file that cannot be read.
        findings: what else the user should know.
    """

    is_read: np.ndarray
    images: Images
    thumbnails: Images
    originals: FileOriginals
    pixel_range: pixel_ranges.PixelRange | None
    reasons: list[str]
    findings: Findings


def decoded(
    folder: Path,
    paths: Sequence[str],
    image_shape: Sequence[int] | None = None,
    cache_dir: str | Path | None = None,
    bands: Sequence[int] = (),
    pixel_range: pixel_ranges.PixelRange | None = None,
) -> Decoded:
    """The files at `paths` within `folder`. Without a shape or a range, those are chosen from the files."""
    shape = tuple(image_shape or choose_shape(_examples(folder, paths)))
    chosen = pixel_range or cache.decoded(folder, paths, shape, cache_dir).survey.pixel_range()
    chosen = None if chosen == pixel_ranges.USUAL else chosen
    found, small = (cache.decoded(folder, paths, own, cache_dir, chosen) for own in (shape, THUMBNAIL_SHAPE))
    is_read, findings = found.formats != "", Findings()
    if not is_read.any():
        raise _nothing_read(folder, found.reasons)
    if found.paged:
        findings.warnings.append(
            f"Only the first page or frame is read of {counted(len(found.paged), 'file')}: {some(found.paged)}."
        )
    originals = FileOriginals(folder.absolute(), np.array(paths, object)[is_read], found.digests[is_read], chosen)
    return Decoded(is_read, found.images, small.images, originals, chosen, found.reasons, findings)


def _examples(folder: Path, paths: Sequence[str]) -> Iterator[np.ndarray]:
    found, reasons = 0, []
    for row in np.random.default_rng(0).permutation(len(paths)):
        if isinstance(image := image_files.read_or_reason(folder / paths[row]), str):
            reasons.append(image)
            continue
        yield image
        if (found := found + 1) == _SHAPE_EXAMPLES:
            return
    if not found:
        raise _nothing_read(folder, reasons)


def _nothing_read(folder: Path, reasons: Sequence[str]) -> InputError:
    return InputError(f"None of the {len(reasons):,} files in {folder} can be read. {min(reasons, default='')}")
