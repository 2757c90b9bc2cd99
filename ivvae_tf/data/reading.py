"""Reads the images that a source's records name into a table, whose splits are still those that the source gave."""

import itertools

import numpy as np

from ivvae_tf.data.findings import some
from ivvae_tf.data.images import decoding, storage
from ivvae_tf.data.images.image_arrays import resized
from ivvae_tf.data.images.originals import ArrayOriginals, Originals
from ivvae_tf.data.images.pixel_ranges import PixelRange
from ivvae_tf.data.images.shapes import choose_shape
from ivvae_tf.data.options import Options
from ivvae_tf.data.records import AUTO_PRESET, Records
from ivvae_tf.data.split_names import TEST
from ivvae_tf.data.table import ImageTable, TableInfo, pixel_digests


def read_images(records: Records, options: Options, pixel_range: PixelRange | None = None) -> ImageTable:
    """Files that cannot be read are left out. Without a `pixel_range`, one is chosen from the files."""
    if records.folder is not None:
        return _read_files(records, options, pixel_range)
    if records.preset == AUTO_PRESET:
        return _read_arrays(records, options)
    return _read_benchmark(records)


def with_records(table: ImageTable, records: Records) -> ImageTable:
    """The same images with the labels, splits, groups and sites of other records."""
    relabelled = _table(records, table.names, table.images, table.originals)
    info = {"skipped": table.info.skipped, "pixel_range": table.info.pixel_range}
    return relabelled.replace(file_digests=table.file_digests, thumbnails=table.thumbnails).with_info(**info)


def _read_files(records: Records, options: Options, pixel_range: PixelRange | None) -> ImageTable:
    assert records.folder is not None
    decoded = decoding.decoded(
        records.folder, records.paths, options.image_shape, options.cache_dir, options.bands, pixel_range
    )
    readable = records.keep_files(decoded.is_read)
    readable.findings.add(decoded.findings)
    for head, names in records.value_names.items():
        lost = sorted(set(names) - set(readable.value_names[head]))
        if lost:
            of_head = f" of {head!r}" if len(records.value_names) > 1 else ""
            warning = f"No file of the class {some(lost)}{of_head} can be read, so it is left out."
            readable.findings.warnings.append(warning)
    table = _table(readable, decoded.originals.paths, decoded.images, decoded.originals)
    table = table.replace(file_digests=decoded.originals.digests, thumbnails=decoded.thumbnails)
    return table.with_info(skipped=decoded.reasons, pixel_range=decoded.pixel_range)


def _read_arrays(records: Records, options: Options) -> ImageTable:
    arrays = list(records.arrays.values())
    shape = options.image_shape or choose_shape(storage.sample(arrays[0], 200))
    own_shape = arrays[0][0].shape
    is_small = max(own_shape) <= max(decoding.THUMBNAIL_SHAPE)
    return _array_table(records, _resized_arrays(arrays, shape)).replace(
        file_digests=np.concatenate([pixel_digests(array) for array in arrays]),
        thumbnails=_resized_arrays(arrays, own_shape if is_small else decoding.THUMBNAIL_SHAPE),
    )


def _read_benchmark(records: Records) -> ImageTable:
    """A benchmark keeps its images' size, and its splits are final."""
    arrays = list(records.arrays.values())
    images = arrays[0] if len(arrays) == 1 else np.concatenate([array[:] for array in arrays])
    order = np.arange(len(records.parts)) if records.order is None else records.order
    return _array_table(records, images).take(order[np.argsort(records.parts[order], kind="stable")])


def _array_table(records: Records, images: storage.Images) -> ImageTable:
    originals = ArrayOriginals.from_arrays(*records.arrays.values(), titles=list(records.arrays))
    return _table(records, np.array(originals.names("train"), object), images, originals)


def _table(records: Records, names: np.ndarray, images: storage.Images, originals: Originals) -> ImageTable:
    group_names = None
    if records.groups:
        group_names = np.array([records.groups.get(row, "") for row in range(len(names))], object)
    info = TableInfo(
        records.value_names,
        records.preset,
        all_heads=records.preset == AUTO_PRESET,
        folder=records.folder and records.folder.absolute(),
        findings=records.findings,
    )
    return ImageTable(
        info,
        names,
        images,
        originals,
        split=records.parts,
        held_out=records.parts == TEST,
        factors=records.factors,
        measured=records.measured,
        group_names=group_names,
        sites=records.sites,
    )


def _resized_arrays(arrays: list[storage.Images], shape: tuple[int, ...]) -> np.ndarray:
    images = itertools.chain.from_iterable(array[:] for array in arrays)
    return np.stack([resized(image, shape) for image in images])
