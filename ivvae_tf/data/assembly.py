"""Makes a dataset of records: reads their images, finds the copies among them, and divides them."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np

from ivvae_tf.core.errors import InputError
from ivvae_tf.data import checks, class_names, splits
from ivvae_tf.data.dataset import Dataset, Split, digests_of
from ivvae_tf.data.findings import Findings, counted, some
from ivvae_tf.data.images import copies, decoding, image_files, storage
from ivvae_tf.data.images.image_arrays import resized
from ivvae_tf.data.images.originals import ArrayOriginals
from ivvae_tf.data.images.pixel_ranges import PixelRange
from ivvae_tf.data.images.shapes import choose_shape
from ivvae_tf.data.options import Options
from ivvae_tf.data.records import AUTO_PRESET, Records
from ivvae_tf.data.split_names import TEST, TRAIN, VALIDATION


@dataclasses.dataclass(frozen=True)
class Undivided:
    """The `records` of the images that can be read, and those images as one `whole`, in the same order."""

    records: Records
    whole: Split
    options: Options
    thumbnails: storage.Images | None = None
    pixel_range: PixelRange | None = None
    skipped: Sequence[str] = ()

    @classmethod
    def of(cls, records: Records, options: Options, pixel_range: PixelRange | None = None) -> Self:
        """Without a `pixel_range`, one is chosen from the files."""
        if records.folder is None:
            return cls(records, _of_arrays(records, options), options)
        reading = options.image_shape, options.cache_dir, options.bands, pixel_range
        found = decoding.decoded(records.folder, records.paths, *reading)
        read, originals = records.of_files(found.is_read), found.originals
        read.findings.add(found.findings)
        for head, names in records.value_names.items():
            if lost := sorted(set(names) - set(read.value_names[head])):
                read.findings.warnings.append(f"No file of the class {some(lost)} can be read, so it is left out.")
        whole = Split(found.images, read.factors, originals.paths, originals, None, read.measured, originals.digests)
        return cls(
            read,
            dataclasses.replace(whole, sites=read.sites),
            options,
            found.thumbnails,
            found.pixel_range,
            found.reasons,
        )

    def dataset(self, earlier: Mapping[bytes, bool] | None = None) -> Dataset:
        """`earlier` says by digest whether an earlier run held an image out. Such images keep their side."""
        if self.records.preset != AUTO_PRESET:
            return self.divided(self.whole, self.records.parts, False, self.records.findings)
        try:
            return self._with_holdout(earlier or {})
        except InputError as error:
            if not self.skipped:
                raise
            raise InputError(f"{error}\n{image_files.describe_skipped(self.skipped)}") from error

    def divided(self, whole: Split, parts: np.ndarray, held_out: bool, findings: Findings) -> Dataset:
        """The dataset, once every image has its last part."""
        records, value_names, count = self.records, self.records.value_names, self.options.classes
        if count and all((ids < 0).all() for ids in whole.factors.values()):
            class_names.check_count("data.classes", count)
            value_names = {head: [str(index) for index in range(count)] for head in value_names}
        order = np.arange(len(parts)) if records.order is None else records.order
        train, validation, test = (whole.take(order[parts[order] == part]) for part in (TRAIN, VALIDATION, TEST))
        folder, is_own = records.folder and records.folder.absolute(), records.preset == AUTO_PRESET
        facts = records.preset, is_own, held_out, self.skipped, folder, self.pixel_range, findings
        return Dataset(train, validation, test, value_names, *facts)

    @functools.cached_property
    def _copies(self) -> np.ndarray:
        thumbnails = self.thumbnails
        if thumbnails is None:
            own_shape = next(iter(self.records.arrays.values()))[0].shape
            is_small = max(own_shape) <= max(decoding.THUMBNAIL_SHAPE)
            thumbnails = _stacked(self.records, own_shape if is_small else decoding.THUMBNAIL_SHAPE)
        return np.unique(copies.groups(thumbnails), return_inverse=True)[1]

    def _with_holdout(self, earlier: Mapping[bytes, bool]) -> Dataset:
        records, options, findings = self.records, self.options, Findings()
        findings.add(records.findings)
        labels = np.stack(list(records.factors.values()), 1)
        checks.check_images(self.whole.images, records.parts, labels.max(1) >= 0, findings)
        if not options.allow_unlabelled:
            checks.check_labels(records.factors, records.parts, records.value_names, options, findings)
        digests = digests_of(self.whole)
        sides = splits.divide(records.parts, labels, digests, self._copies, records.groups, options.holdout, earlier)
        factors = {head: np.where(sides.unscored, -1, ids) for head, ids in records.factors.items()}
        whole = dataclasses.replace(self.whole, factors=factors, reserved=sides.reserved, copies=self._copies)
        is_labelled = np.max(list(factors.values()), 0) >= 0
        checks.note_copies(records, whole.names("train"), self._copies, sides.parts, findings)
        _note_sides(records, sides, is_labelled, options.holdout, findings)
        return self.divided(whole, sides.parts, sides.is_made, findings)


def _of_arrays(records: Records, options: Options) -> Split:
    arrays = list(records.arrays.values())
    originals = ArrayOriginals.of(*arrays, titles=list(records.arrays))
    if records.preset != AUTO_PRESET:
        images = np.concatenate([own[:] for own in arrays]) if arrays[1:] else arrays[0]
        return Split(images, records.factors, originals=originals)
    shape = options.image_shape or choose_shape(storage.sample(arrays[0], 200))
    digests = np.concatenate([digests_of(Split(own, {})) for own in arrays])
    return Split(_stacked(records, shape), records.factors, originals=originals, digests=digests)


def _stacked(records: Records, shape: tuple[int, ...]) -> np.ndarray:
    images = itertools.chain.from_iterable(own[:] for own in records.arrays.values())
    return np.stack([resized(image, shape) for image in images])


def _note_sides(
    records: Records, sides: splits.Sides, is_labelled: np.ndarray, holdout: float, findings: Findings
) -> None:
    if is_labelled.any() and (count := ((records.parts == TEST) & ~is_labelled & ~sides.unscored).sum()):
        findings.notices.append(f"The test split has {counted(count, 'image')} with no label, which training uses.")
    if sides.lent.any():
        lent = sorted(set(records.labels(next(iter(records.factors)))[sides.lent]) - {""})
        findings.warnings.append(
            f"Training borrows {counted(sides.lent.sum(), 'label')} from the held-out side, where all the labels of a "
            f"class lie ({some(lent)}). They go back once the class has a label on the training side."
        )
    if is_labelled.any() and holdout and not is_labelled[sides.parts == TEST].any():
        findings.warnings.append("No label lies on the held-out side, so no error is measured. Label more images.")
    if not records.groups:
        return
    trained, tested = (
        {group for row, group in records.groups.items() if is_labelled[row] and sides.parts[row] == part}
        for part in (TRAIN, TEST)
    )
    findings.notices.append(
        f"Labels come from {counted(len(trained), 'group')} in training and {len(tested):,} in test."
    )
    if both := trained & tested:
        findings.warnings.append(
            f"Both training and test have labels from {counted(len(both), 'group')}: {some(sorted(both))}. "
            "That flatters the test scores."
        )
