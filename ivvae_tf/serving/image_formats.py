"""Decodes the file formats that a graph can, each to the samples that Pillow gives. A file is a string scalar."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ivvae_tf.data.images import bands, image_files

_HEADER_BYTES = 70
# Metadata is searched for in this many bytes.
_METADATA_BYTES = 2**18

_BMP_UNCOMPRESSED = 0
_BMP_BIT_FIELDS = 3

_EXIF_BYTES = 2**16
_EXIF_ENTRY_BYTES = 12
_EXIF_ORIENTATION_TAG = 0x0112
_EXIF_SHORT = 3
_EXIF_LONG = 4


class Header(NamedTuple):
    """What a file says of itself, in scalars. Transparency is a band, and 0 `bands` mean that it cannot be read."""

    height: tf.Tensor
    width: tf.Tensor
    bands: tf.Tensor
    is_16_bit: tf.Tensor = False


class Format(NamedTuple):
    """`decode` gives uint8 [H, W, 3 or 4] from a file and the place of its reduction in `REDUCTIONS`."""

    magic_bytes: bytes
    read_header: Callable[[tf.Tensor], Header]
    decode: Callable[[tf.Tensor, tf.Tensor], tf.Tensor]

    def matches(self, file: tf.Tensor) -> tf.Tensor:
        return tf.strings.substr(file, 0, len(self.magic_bytes)) == self.magic_bytes


class _Field(NamedTuple):
    """Where a header holds an unsigned integer, in bytes."""

    offset: int
    size: int
    is_big_endian: bool = False


def identify(file: tf.Tensor) -> tf.Tensor:
    """The int32 place of the file's format in `FORMATS`, or their number if it has none of them."""
    matches = [file_format.matches(file) for file_format in FORMATS]
    return tf.argmax([*matches, True], output_type=tf.int32)


def read_header(file: tf.Tensor, format_id: tf.Tensor) -> Header:
    zero = tf.constant(0, tf.int64)
    readers = [functools.partial(file_format.read_header, file) for file_format in FORMATS]
    return tf.switch_case(format_id, readers, default=lambda: Header(zero, zero, zero))


def decode(file: tf.Tensor, format_id: tf.Tensor, reduction: tf.Tensor) -> tf.Tensor:
    decoders = [functools.partial(file_format.decode, file, reduction) for file_format in FORMATS]
    return tf.switch_case(format_id, decoders)


def read_orientation(file: tf.Tensor) -> tf.Tensor:
    """The value in EXIF's first directory, which is the picture's and not its thumbnail's, or else that in XMP."""
    # A WebP file keeps its metadata at the end.
    is_webp = WEBP.matches(file)
    tail = tf.strings.substr(file, -tf.minimum(tf.strings.length(file), _METADATA_BYTES), -1)
    metadata = tf.where(is_webp, tail, file)

    exif = _after_marker(metadata, b"Exif\0\0")
    # There the marker is followed by four bytes of length.
    webp_chunk = tf.strings.substr(tf.strings.join([_after_marker(metadata, b"EXIF"), b"    "]), 4, -1)
    exif = tf.where(is_webp & (exif == b""), webp_chunk, exif)
    exif = tf.where(PNG.matches(file), _after_marker(metadata, b"eXIf"), exif)
    return tf.concat([_exif_orientations(exif), _xmp_orientation(metadata)], 0)[0]


def _read_png_header(file: tf.Tensor) -> Header:
    fields = _read_fields(
        file,
        width=_Field(16, 4, is_big_endian=True),
        height=_Field(20, 4, is_big_endian=True),
        depth=_Field(bands.PNG_DEPTH, 1),
        colour_type=_Field(bands.PNG_COLOUR_TYPE, 1),
    )
    bands_by_colour_type = np.array([bands.PNG_BANDS.get(colour_type, 3) for colour_type in range(7)])
    band_count = tf.gather(bands_by_colour_type, fields["colour_type"])
    has_no_alpha = band_count % 2 == 1
    has_transparent_colour = has_no_alpha & (_after_marker(file, b"tRNS") != b"") & (fields["depth"] < 16)
    band_count = tf.where(has_transparent_colour, np.int64(4), band_count)
    return Header(fields["height"], fields["width"], band_count, fields["depth"] == 16)


def _decode_png(file: tf.Tensor, _reduction: tf.Tensor) -> tf.Tensor:
    return tf.io.decode_png(file, 4)


def _read_jpeg_header(file: tf.Tensor) -> Header:
    height, width, band_count = tf.unstack(tf.io.extract_jpeg_shape(file, tf.int64), 3)
    return Header(height, width, tf.minimum(band_count, 3))


def _decode_jpeg(file: tf.Tensor, reduction: tf.Tensor) -> tf.Tensor:
    # The default method is faster, and differs from every viewer's by a few levels.
    decoders = [
        functools.partial(tf.io.decode_jpeg, file, 3, ratio, dct_method="INTEGER_ACCURATE")
        for ratio in image_files.REDUCTIONS
    ]
    return tf.switch_case(reduction, decoders)


def _read_bmp_fields(file: tf.Tensor) -> dict[str, tf.Tensor]:
    fields = _read_fields(
        file,
        pixels_offset=_Field(10, 4),
        header_size=_Field(14, 4),
        width=_Field(18, 4),
        signed_height=_Field(22, 4),
        bits=_Field(28, 2),
        compression=_Field(30, 4),
        red_mask=_Field(54, 4),
        alpha_mask=_Field(66, 4),
    )
    # A negative height puts the top row first.
    fields["height"] = tf.minimum(fields["signed_height"], 2**32 - fields["signed_height"])
    return fields


def _read_bmp_header(file: tf.Tensor) -> Header:
    fields = _read_bmp_fields(file)
    bits = fields["bits"]
    is_plain = (fields["compression"] == _BMP_UNCOMPRESSED) & tf.reduce_any(bits == [1, 4, 8, 24, 32])
    is_bgra = (fields["compression"] == _BMP_BIT_FIELDS) & (bits == 32) & (fields["red_mask"] == 0xFF0000)
    is_readable = (fields["header_size"] >= 40) & (is_plain | is_bgra)
    has_alpha = is_bgra & (fields["header_size"] >= 56) & (fields["alpha_mask"] > 0)
    return Header(fields["height"], fields["width"], _band_count(is_readable, has_alpha))


def _decode_bmp(file: tf.Tensor, _reduction: tf.Tensor) -> tf.Tensor:
    """TensorFlow's own decoder ignores a palette."""
    fields = _read_bmp_fields(file)
    height = fields["height"]
    width = fields["width"]
    bits = fields["bits"]
    start = fields["pixels_offset"]
    content = tf.io.decode_raw(file, tf.uint8)
    # Each row is padded to a multiple of four bytes.
    row_bytes = (width * bits + 31) // 32 * 4
    rows = tf.reshape(content[start : start + height * row_bytes], [height, row_bytes])

    def from_palette() -> tf.Tensor:
        stored_palette = content[14 + fields["header_size"] : start]
        palette = tf.reshape(tf.pad(stored_palette, [[0, 1024]])[:1024], [256, 4])
        shifts = tf.cast(tf.range(8 - bits, -1, -bits), tf.int32)
        indices = tf.bitwise.right_shift(tf.cast(rows, tf.int32)[..., None], shifts) % tf.cast(2**bits, tf.int32)
        return tf.gather(palette, tf.reshape(indices, [height, -1])[:, :width])

    def from_colours() -> tf.Tensor:
        return tf.reshape(rows[:, : width * bits // 8], [height, width, -1])

    bgra = tf.cond(bits <= 8, from_palette, from_colours)
    rgba = tf.concat([tf.reverse(bgra[..., :3], [2]), bgra[..., 3:]], -1)
    is_bottom_up = fields["signed_height"] == height
    flipped_axes = tf.where([is_bottom_up])[:, 0]
    return tf.reverse(rgba, flipped_axes)


def _read_webp_header(file: tf.Tensor) -> Header:
    fields = _read_fields(
        file,
        extended_flags=_Field(20, 1),
        extended_width=_Field(24, 3),
        extended_height=_Field(27, 3),
        lossless=_Field(21, 4),
        lossy_width=_Field(26, 2),
        lossy_height=_Field(28, 2),
    )
    chunk = tf.strings.substr(file, 12, 4)

    # An animation counts as unreadable, since its header does not limit its frames.
    is_still = _bits(fields["extended_flags"], first=1, count=1) == 0
    has_alpha = _bits(fields["extended_flags"], first=4, count=1) == 1
    extended = [fields["extended_height"] + 1, fields["extended_width"] + 1, _band_count(is_still, has_alpha)]
    lossless = [
        _bits(fields["lossless"], first=14, count=14) + 1,
        _bits(fields["lossless"], first=0, count=14) + 1,
        _band_count(True, has_alpha=_bits(fields["lossless"], first=28, count=1) == 1),
    ]
    lossy = [
        _bits(fields["lossy_height"], first=0, count=14),
        _bits(fields["lossy_width"], first=0, count=14),
        _band_count(chunk == b"VP8 ", has_alpha=False),
    ]
    simple = tf.where(chunk == b"VP8L", lossless, lossy)
    height, width, band_count = tf.unstack(tf.where(chunk == b"VP8X", extended, simple))
    return Header(height, width, band_count)


def _decode_webp(file: tf.Tensor, _reduction: tf.Tensor) -> tf.Tensor:
    return tf.io.decode_webp(file, 0)[0]


PNG = Format(b"\x89PNG", _read_png_header, _decode_png)
JPEG = Format(b"\xff\xd8\xff", _read_jpeg_header, _decode_jpeg)
BMP = Format(b"BM", _read_bmp_header, _decode_bmp)
WEBP = Format(b"RIFF", _read_webp_header, _decode_webp)
FORMATS = (PNG, JPEG, BMP, WEBP)


def _exif_orientations(exif: tf.Tensor) -> tf.Tensor:
    """The value of each orientation tag in the first directory, int64 [0 or more]."""
    content = _first_bytes(exif, _EXIF_BYTES)
    is_little_endian = content[0] == ord("I")

    def read_integers(offsets: tf.Tensor | int, size: int) -> tf.Tensor:
        places = tf.cast(offsets, tf.int64)[..., None] + list(range(size))
        digits = tf.gather(content, tf.minimum(places, _EXIF_BYTES - 1))
        weights = 256 ** np.arange(size)
        return tf.reduce_sum(digits * tf.where(is_little_endian, weights, weights[::-1]), -1)

    directory = read_integers(4, 4)
    entry_count = read_integers(directory, 2)
    entries = directory + 2 + _EXIF_ENTRY_BYTES * tf.range(entry_count)
    tags = read_integers(entries, 2)
    types = read_integers(entries + 2, 2)
    values = tf.where(types == _EXIF_LONG, read_integers(entries + 8, 4), read_integers(entries + 8, 2))
    is_integer = (types == _EXIF_SHORT) | (types == _EXIF_LONG)
    return values[(tags == _EXIF_ORIENTATION_TAG) & is_integer]


def _xmp_orientation(metadata: tf.Tensor) -> tf.Tensor:
    """Int64 [1], which is negative if there is none."""
    in_attribute = _first_bytes(_after_marker(metadata, b'tiff:Orientation="'), 1)
    in_element = _first_bytes(_after_marker(metadata, b"tiff:Orientation>"), 1)
    return tf.maximum(in_attribute, in_element) - ord("0")


def _band_count(is_readable: tf.Tensor | bool, has_alpha: tf.Tensor | bool) -> tf.Tensor:
    return tf.cast(tf.where(is_readable, tf.where(has_alpha, 4, 3), 0), tf.int64)


def _bits(number: tf.Tensor, first: int, count: int) -> tf.Tensor:
    """The integer in `count` bits of the number, where the lowest bit is bit 0."""
    return number // 2**first % 2**count


def _read_fields(file: tf.Tensor, **fields: _Field) -> dict[str, tf.Tensor]:
    """Each field's value as an int64 scalar. One weighted sum reads them all, which keeps the graph small."""
    weights = np.zeros((len(fields), _HEADER_BYTES), np.int64)
    for row, field in zip(weights, fields.values(), strict=True):
        powers = 256 ** np.arange(field.size)
        row[field.offset : field.offset + field.size] = powers[::-1] if field.is_big_endian else powers
    values = tf.reduce_sum(_first_bytes(file, _HEADER_BYTES) * weights, 1)
    return dict(zip(fields, tf.unstack(values, len(fields)), strict=True))


def _after_marker(file: tf.Tensor, marker: bytes) -> tf.Tensor:
    """What follows the first `marker` near the start of the file, or nothing."""
    parts = tf.raw_ops.StringSplitV2(input=[tf.strings.substr(file, 0, _METADATA_BYTES)], sep=marker, maxsplit=1)
    return tf.concat([parts.values, [b"", b""]], 0)[1]


def _first_bytes(content: tf.Tensor, count: int) -> tf.Tensor:
    """Int64 [count], with zeros past the end."""
    return tf.cast(tf.io.decode_raw(content, tf.uint8, fixed_length=count), tf.int64)
