"""Decodes the file formats that a graph can, each to the samples that Pillow gives."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ivvae_tf.data.images import bands, image_files

_HEADER_BYTES, _METADATA_BYTES = 70, 2**18
_ORIENTATION_TAG, _SHORT, _LONG = 0x0112, 3, 4


class Header(NamedTuple):
    """What a file says of itself, in scalars. Transparency is a band, and 0 `bands` mean that it cannot be read."""

    height: tf.Tensor
    width: tf.Tensor
    bands: tf.Tensor
    is_deep: tf.Tensor = False


class Format(NamedTuple):
    """`samples` gives uint8 [H, W, 3 or 4] from a file and the place of its reduction in `REDUCTIONS`."""

    start: bytes
    header: Callable[[tf.Tensor], Header]
    samples: Callable[[tf.Tensor, tf.Tensor], tf.Tensor]


def _png_header(file: tf.Tensor) -> Header:
    width, height, depth, kind = _numbers(file, (16, -4), (20, -4), (bands.PNG_DEPTH, 1), (bands.PNG_COLOUR_TYPE, 1))
    count = tf.gather(np.array([bands.PNG_BANDS.get(own, 3) for own in range(7)]), kind)
    has_clear_colour = (count % 2 == 1) & (_after(file, b"tRNS") != b"") & (depth < 16)
    return Header(height, width, tf.where(has_clear_colour, np.int64(4), count), depth == 16)


def _jpeg_header(file: tf.Tensor) -> Header:
    height, width, count = tf.unstack(tf.io.extract_jpeg_shape(file, tf.int64), 3)
    return Header(height, width, tf.minimum(count, 3))


def _jpeg_samples(file: tf.Tensor, reduction: tf.Tensor) -> tf.Tensor:
    def reduced(ratio: int) -> Callable[[], tf.Tensor]:
        # The default method is faster, and differs from every viewer's by a few levels.
        return lambda: tf.io.decode_jpeg(file, 3, ratio, dct_method="INTEGER_ACCURATE")

    return tf.switch_case(reduction, list(map(reduced, image_files.REDUCTIONS)))


def _bmp_header(file: tf.Tensor) -> Header:
    size, width, height, bits, packing, red, alpha = _numbers(
        file, (14, 4), (18, 4), (22, 4), (28, 2), (30, 4), (54, 4), (66, 4)
    )
    is_masked = (packing == 3) & (bits == 32) & (red == 0xFF0000)
    is_known = (size >= 40) & (is_masked | ((packing == 0) & tf.reduce_any(bits == [1, 4, 8, 24, 32])))
    count = tf.cast(is_known, tf.int64) * (3 + tf.cast(is_masked & (size >= 56) & (alpha > 0), tf.int64))
    # A negative height puts the top row first.
    return Header(tf.minimum(height, 2**32 - height), width, count)


def _bmp_samples(file: tf.Tensor, _: tf.Tensor) -> tf.Tensor:
    """TensorFlow's own decoder ignores a palette."""
    start, size, width, stated, bits = _numbers(file, (10, 4), (14, 4), (18, 4), (22, 4), (28, 2))
    content, height = tf.io.decode_raw(file, tf.uint8), tf.minimum(stated, 2**32 - stated)
    stride = (width * bits + 31) // 32 * 4
    rows = tf.reshape(content[start : start + height * stride], [height, stride])

    def by_palette() -> tf.Tensor:
        palette = tf.reshape(tf.pad(content[14 + size : start], [[0, 1024]])[:1024], [256, 4])
        shifts = tf.cast(tf.range(8 - bits, -1, -bits), tf.int32)
        indices = tf.bitwise.right_shift(tf.cast(rows, tf.int32)[..., None], shifts) % tf.cast(2**bits, tf.int32)
        return tf.gather(palette, tf.reshape(indices, [height, -1])[:, :width])

    pixels = tf.cond(bits <= 8, by_palette, lambda: tf.reshape(rows[:, : width * bits // 8], [height, width, -1]))
    pixels = tf.concat([tf.reverse(pixels[..., :3], [2]), pixels[..., 3:]], -1)
    return tf.reverse(pixels, tf.where([stated == height])[:, 0])


def _webp_header(file: tf.Tensor) -> Header:
    kind = tf.strings.substr(file, 12, 4)
    flags, packed, width, height, *lossy = _numbers(file, (20, 1), (21, 4), (24, 3), (27, 3), (28, 2), (26, 2))
    # An animation counts as unreadable, since its header does not limit its frames.
    extended = [height + 1, width + 1, (1 - flags // 2 % 2) * (3 + flags // 16 % 2)]
    lossless = [packed // 2**14 % 2**14 + 1, packed % 2**14 + 1, 3 + packed // 2**28 % 2]
    lossy = [*(size % 2**14 for size in lossy), 3 * tf.cast(kind == b"VP8 ", tf.int64)]
    return Header(*tf.unstack(tf.where(kind == b"VP8X", extended, tf.where(kind == b"VP8L", lossless, lossy))))


FORMATS = {
    "PNG": Format(b"\x89PNG", _png_header, lambda file, _: tf.io.decode_png(file, 4)),
    "JPEG": Format(b"\xff\xd8\xff", _jpeg_header, _jpeg_samples),
    "BMP": Format(b"BM", _bmp_header, _bmp_samples),
    "WebP": Format(b"RIFF", _webp_header, lambda file, _: tf.io.decode_webp(file, 0)[0]),
}


def orientation(file: tf.Tensor) -> tf.Tensor:
    """The value in EXIF's first directory, which is the picture's and not its thumbnail's, or else that in XMP."""
    is_png, is_webp = (starts_as(file, name) for name in ("PNG", "WebP"))
    # A WebP file keeps its metadata at the end, where the marker is followed by a length.
    file = tf.where(is_webp, tf.strings.substr(file, -tf.minimum(tf.strings.length(file), _METADATA_BYTES), -1), file)
    in_webp = tf.strings.substr(tf.strings.join([_after(file, b"EXIF"), b"    "]), 4, -1)
    usual = _after(file, b"Exif\0\0")
    exif = _bytes(tf.where(is_png, _after(file, b"eXIf"), tf.where(is_webp & (usual == b""), in_webp, usual)), 2**16)

    def numbers(starts: tf.Tensor | int, size: int) -> tf.Tensor:
        digits = tf.gather(exif, tf.minimum(tf.cast(starts, tf.int64)[..., None] + list(range(size)), 2**16 - 1))
        weights = tf.constant([256**place for place in range(size)], tf.int64)
        return tf.reduce_sum(digits * tf.where(exif[0] == ord("I"), weights, tf.reverse(weights, [0])), -1)

    directory = numbers(4, 4)
    entries = directory + 2 + 12 * tf.range(numbers(directory, 2))
    kinds = numbers(entries + 2, 2)
    values = tf.where(kinds == _LONG, numbers(entries + 8, 4), numbers(entries + 8, 2))
    in_exif = values[(numbers(entries, 2) == _ORIENTATION_TAG) & ((kinds == _SHORT) | (kinds == _LONG))]
    in_xmp = tf.maximum(*(_bytes(_after(file, b"tiff:Orientation" + end), 1) for end in (b'="', b">"))) - ord("0")
    return tf.concat([in_exif, in_xmp], 0)[0]


def starts_as(file: tf.Tensor, name: str) -> tf.Tensor:
    return tf.strings.substr(file, 0, len(FORMATS[name].start)) == FORMATS[name].start


def _numbers(file: tf.Tensor, *places: tuple[int, int]) -> list[tf.Tensor]:
    """The int64 in the header at each start and of each size. A negative size has its highest byte first."""
    weights = np.zeros((len(places), _HEADER_BYTES), np.int64)
    for row, (start, size) in zip(weights, places, strict=True):
        row[start : start + abs(size)] = 256 ** np.arange(abs(size))[:: np.sign(size)]
    return tf.unstack(tf.reduce_sum(_bytes(file, _HEADER_BYTES) * weights, 1), len(places))


def _after(file: tf.Tensor, marker: bytes) -> tf.Tensor:
    """What follows the first `marker` near the start of the file, or nothing."""
    parts = tf.raw_ops.StringSplitV2(input=[tf.strings.substr(file, 0, _METADATA_BYTES)], sep=marker, maxsplit=1)
    return tf.concat([parts.values, [b"", b""]], 0)[1]


def _bytes(content: tf.Tensor, count: int) -> tf.Tensor:
    """The first bytes as int64 [count], with zeros past the end."""
    return tf.cast(tf.io.decode_raw(content, tf.uint8, fixed_length=count), tf.int64)
