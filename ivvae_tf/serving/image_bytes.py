"""Decodes a PNG or JPEG file inside the graph, to the pixels that `data.image_files.read` gives."""

from collections.abc import Sequence

import tensorflow as tf

from ivvae_tf.data.images import pixel_ranges

_METADATA_BYTES = 2**18
_ORIENTATION_TAG, _SHORT, _LONG = 0x0112, 3, 4
# Places in a PNG's header.
_BIT_DEPTH, _COLOUR_TYPE = 24, 25


def decode(file: tf.Tensor, pixel_range: Sequence[float] | None = None, row: tf.Tensor | None = None) -> tf.Tensor:
    """Returns uint8 [H, W, 3] from a string scalar: upright, and white where it is transparent.

    `pixel_range` is a `Dataset.pixel_range`. `row` is the file's place in a batch, which a refusal then names.
    """
    black, white, bits, background = pixel_ranges.restored(pixel_range)

    def stretched(values: tf.Tensor) -> tf.Tensor:
        levels = tf.round((tf.cast(values, tf.float64) - black) * (255 / (white - black)))
        return tf.cast(tf.clip_by_value(levels, 0, 255), tf.uint8)

    def deep() -> tf.Tensor:
        return tf.repeat(stretched(tf.io.decode_png(file, 1, tf.uint16)), 3, -1)

    def png() -> tf.Tensor:
        colour, alpha = tf.split(tf.cast(tf.io.decode_png(file, 4), tf.float32), [3, 1], -1)
        # Where a file of under 8 bits a pixel has no transparency, TensorFlow fills in a wrong alpha.
        has_alpha = (header[_COLOUR_TYPE] >= 4) | ((_after(file, b"tRNS") != b"") & ~is_deep)
        alpha = tf.where(has_alpha, alpha, 255.0)
        return tf.cast(tf.round(background + (colour - background) * alpha / 255), tf.uint8)

    def jpeg() -> tf.Tensor:
        # The default method is faster, and differs from every viewer's by a few levels.
        return tf.io.decode_jpeg(file, 3, dct_method="INTEGER_ACCURATE")

    def usual() -> tf.Tensor:
        return tf.cond(is_png, png, jpeg)

    is_png, is_jpeg = (tf.strings.substr(file, 0, len(start)) == start for start in (b"\x89PNG", b"\xff\xd8\xff"))
    subject = "The file" if row is None else tf.strings.join(["Row", tf.as_string(row), "of image_bytes"], " ")
    refusal = tf.strings.join([subject, "is neither a PNG nor a JPEG file. Convert it, or send its pixels."], " ")
    with tf.control_dependencies([tf.debugging.Assert(is_png | is_jpeg, [refusal])]):
        file = tf.identity(file)
    header = _bytes(file, _COLOUR_TYPE + 1)
    is_deep = is_png & (header[_BIT_DEPTH] == 16) & (header[_COLOUR_TYPE] == 0)
    if bits == 16:
        image = tf.cond(is_deep, deep, usual)
    elif (black, white) != (0, 255):
        image = tf.cond(is_deep, usual, lambda: stretched(usual()))
    else:
        image = usual()
    return _upright(tf.ensure_shape(image, (None, None, 3)), _orientation(file, is_png))


def _upright(image: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    def is_among(*values: int) -> tf.Tensor:
        return tf.reduce_any(orientation == list(values))

    turned = tf.cond(is_among(5, 6, 7, 8), lambda: tf.transpose(image, [1, 0, 2]), lambda: image)
    flipped_axes = tf.where([is_among(3, 4, 7, 8), is_among(2, 3, 6, 7)])[:, 0]
    return tf.ensure_shape(tf.reverse(turned, flipped_axes), (None, None, 3))


def _orientation(file: tf.Tensor, is_png: tf.Tensor) -> tf.Tensor:
    """The value in EXIF's first directory, which is the picture's and not its thumbnail's, or else that in XMP."""
    exif = _bytes(tf.where(is_png, _after(file, b"eXIf"), _after(file, b"Exif\0\0")), 2**16)

    def numbers(starts: tf.Tensor | int, size: int) -> tf.Tensor:
        digits = tf.gather(exif, tf.minimum(tf.cast(starts, tf.int64)[..., None] + list(range(size)), 2**16 - 1))
        weights = tf.constant([256**place for place in range(size)], tf.int64)
        return tf.reduce_sum(digits * tf.where(exif[0] == ord("I"), weights, weights[::-1]), -1)

    directory = numbers(4, 4)
    entries = directory + 2 + 12 * tf.range(numbers(directory, 2))
    kinds = numbers(entries + 2, 2)
    values = tf.where(kinds == _LONG, numbers(entries + 8, 4), numbers(entries + 8, 2))
    in_exif = values[(numbers(entries, 2) == _ORIENTATION_TAG) & ((kinds == _SHORT) | (kinds == _LONG))]
    in_xmp = tf.maximum(*(_bytes(_after(file, b"tiff:Orientation" + end), 1) for end in (b'="', b">"))) - ord("0")
    return tf.concat([in_exif, in_xmp], 0)[0]


def _after(file: tf.Tensor, marker: bytes) -> tf.Tensor:
    """What follows the first `marker` near the start of the file, or nothing."""
    parts = tf.strings.split(tf.strings.substr(file, 0, _METADATA_BYTES), marker, maxsplit=1)
    return tf.concat([parts, [b""]], 0)[1]


def _bytes(content: tf.Tensor, count: int) -> tf.Tensor:
    """The first bytes as int64 [count], with zeros past the end."""
    start = tf.io.decode_raw(tf.strings.substr(content, 0, count), tf.uint8)
    return tf.cast(tf.pad(start, [[0, count - tf.size(start)]]), tf.int64)
