"""Reads many files as one set of images: chooses their shape and their range, and says what it found."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ivvae_tf.core.errors import InputError
from ivvae_tf.data.findings import Findings, counted, some
from ivvae_tf.data.images import image_files, pixel_ranges
from ivvae_tf.data.images.bands import HOW_TO_CHOOSE
from ivvae_tf.data.images.file_digests import DIGEST_SIZE
from ivvae_tf.data.images.originals import FileOriginals
from ivvae_tf.data.images.pixel_cache import THUMBNAIL_SHAPE as THUMBNAIL_SHAPE
from ivvae_tf.data.images.pixel_cache import Entry, PixelCache
from ivvae_tf.data.images.pixel_ranges import PixelRange
from ivvae_tf.data.images.shapes import choose_shape
from ivvae_tf.data.images.storage import Images

_SHAPE_EXAMPLES = 48
# A few odd files are named. When more than this share are odd alike, they are what the user means to learn from.
_MOST_ODD = 1 / 4


@dataclasses.dataclass(frozen=True)
class Decoded:
    """What became of N files, of which M can be read.

    Attributes:
        is_read: bool [N].
        images: M images of the model's shape.
        thumbnails: the same at `THUMBNAIL_SHAPE`, whatever the model's shape is.
        originals: the same at their own size, with their paths and the digests of their bytes.
        pixel_range: how the files became 8-bit pixels, or None for a stored run that kept no range.
        reasons: a sentence for each file that cannot be read.
        findings: what else the user should know.
    """

    is_read: np.ndarray
    images: Images
    thumbnails: Images
    originals: FileOriginals
    pixel_range: PixelRange | None
    reasons: list[str]
    findings: Findings


def decoded(
    folder: Path,
    paths: Sequence[str],
    image_shape: Sequence[int] | None = None,
    cache_dir: str | Path | None = None,
    bands: Sequence[int] = (),
    pixel_range: PixelRange | None = None,
) -> Decoded:
    """The files at `paths` within `folder`. Without a shape or a range, those are chosen from the files.

    `bands` are numbered from 1. A `pixel_range` has its own.
    """

    def scan_with(reading: PixelRange) -> _Scan:
        shape = tuple(image_shape or choose_shape(_examples(folder, paths, reading)))
        return _Scan(PixelCache(folder, shape, reading.for_any_depth, cache_dir), paths, reading)

    if pixel_range is not None:
        scan = scan_with(pixel_range)
    else:
        survey_range = PixelRange.for_survey(bands)
        scan = scan_with(survey_range)
        scan.check_bands()
        pixel_range = scan.levels.pixel_range(survey_range)
        # Only files that the usual reading does not show are decoded twice.
        if pixel_range.for_any_depth != survey_range:
            scan = scan_with(pixel_range)

    is_read = scan.offsets >= 0
    stored_range = None if pixel_range == pixel_ranges.USUAL else pixel_range
    images, thumbnails = scan.cache.images(scan.offsets[is_read])
    originals = FileOriginals(folder.absolute(), np.array(paths, object)[is_read], scan.digests[is_read], stored_range)
    return Decoded(is_read, images, thumbnails, originals, stored_range, scan.reasons, scan.findings())


class _Scan:
    """One pass over N files, which keeps of each only its offset in the cache, or -1, and its digest."""

    def __init__(self, cache: PixelCache, paths: Sequence[str], pixel_range: PixelRange) -> None:
        self.cache = cache
        self.levels = pixel_ranges.LevelTally()
        self.offsets = np.full(len(paths), -1)
        self.digests = np.zeros((len(paths), DIGEST_SIZE), np.uint8)
        self.reasons: list[str] = []
        self._with_more_pages: list[str] = []
        self._stacks: list[str] = []
        self._with_band_as_alpha: list[str] = []
        self._with_outliers: list[str] = []
        with contextlib.closing(cache.entries(paths)) as entries:
            for row, entry in enumerate(entries):
                if isinstance(entry, str):
                    self.reasons.append(entry)
                    continue
                if entry.levels.depth != pixel_ranges.Depth.BYTE:
                    pixel_range.check_depth(cache.folder / paths[row], entry.levels.depth)
                self._add(row, paths[row], entry)
        if len(self.reasons) == len(paths):
            raise _nothing_read(cache.folder, self.reasons)

    def _add(self, row: int, path: str, entry: Entry) -> None:
        self.offsets[row] = entry.offset
        self.digests[row] = np.frombuffer(bytes.fromhex(entry.digest), np.uint8)
        self.levels.add(entry.levels)
        if entry.has_more_pages:
            self._with_more_pages.append(path)
        if entry.is_stack:
            self._stacks.append(path)
        if entry.levels.ink == "band":
            self._with_band_as_alpha.append(path)
        if entry.levels.kind == "outliers":
            self._with_outliers.append(path)

    def check_bands(self) -> None:
        """Asks where the files do not say what their pages or their last band are."""
        if self.cache.pixel_range.bands:
            return
        unclear = {
            "several pages, which may be the bands of one image. The first page is band 1": self._stacks,
            "a transparency that looks like a band of its own, such as infrared": self._with_band_as_alpha,
        }
        for what, files in unclear.items():
            if len(files) > _MOST_ODD * len(self.offsets):
                raise InputError(f"{counted(len(files), 'file')}, such as {files[0]!r}, hold {what}. {HOW_TO_CHOOSE}")

    def findings(self) -> Findings:
        findings = Findings()
        if self._with_more_pages:
            files = self._with_more_pages
            findings.warnings.append(
                f"Only the first page or frame is read of {counted(len(files), 'file')}: {some(files)}."
            )
        if self._with_outliers:
            files = self._with_outliers
            findings.notices.append(
                f"Values far from all the others, such as no-data values or hot pixels, do not set the range of "
                f"{counted(len(files), 'file')}: {some(files, 3)}."
            )
        return findings


def _examples(folder: Path, paths: Sequence[str], pixel_range: PixelRange) -> Iterator[np.ndarray]:
    found = 0
    reasons = []
    for row in np.random.default_rng(0).permutation(len(paths)):
        try:
            yield image_files.read(folder / paths[row], None, pixel_range)
        except image_files.UnreadableImage as error:
            reasons.append(str(error))
            continue
        found += 1
        if found == _SHAPE_EXAMPLES:
            return
    if not found:
        raise _nothing_read(folder, reasons)


def _nothing_read(folder: Path, reasons: Sequence[str]) -> InputError:
    return InputError(f"None of the {len(reasons):,} files in {folder} can be read. {min(reasons, default='')}")
