"""The twin of `data.images.image_files` inside a graph: from a file's bytes to the same pixels, bit for bit."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

from ivvae_tf.batches.observed import Observed
from ivvae_tf.data.images import image_files, pixel_ranges
from ivvae_tf.serving import image_formats
from ivvae_tf.serving.image_formats import FORMATS

# A JPEG is decoded at a fraction of its size, so it has the higher limit that training has.
MOST_PIXELS = 25_000_000
# Pillow resizes in fixed point, with so many bits after it.
_PRECISION = 22


def observe(files: tf.Tensor, image_shape: Sequence[int], pixel_range: Any, backbone: Any) -> Observed:
    """What `Reader.files` gives for N files' bytes. The first that cannot be read is refused, with its row."""
    sides = [image_files.MODEL_MARGIN * max(image_shape)] + ([backbone.detailed_side] if backbone else [])
    blanks = [tf.zeros(image_shape, tf.uint8)] + ([tf.zeros((*backbone.size, 3))] if backbone else [])

    def read(row: tf.Tensor, file: tf.Tensor) -> tuple[tf.Tensor, ...]:
        def parts() -> list[tf.Tensor]:
            image, *detailed = graph.images(sides)
            return [resized(image, image_shape), *(backbone.resized(own) for own in detailed)]

        graph = _File(file, pixel_ranges.restored(pixel_range))
        return row, graph.fault, *tf.cond(graph.fault == b"", parts, lambda: blanks)

    # Only a dataset lets a graph go on after a decoder has failed, and so tell which file that was.
    count = tf.size(files, tf.int64)
    readable = (
        tf.data.Dataset.from_tensor_slices(files).enumerate().map(tf.autograph.experimental.do_not_convert(read), 2)
    )
    ended = readable.ignore_errors().concatenate(tf.data.Dataset.from_tensors((count, b"", *blanks)))
    rows, faults, *parts = ended.batch(count + 1).get_single_element()
    faults = tf.where(rows == tf.range(tf.size(rows, tf.int64)), faults, b"is damaged, and cannot be decoded.")
    row = tf.argmax(faults != b"")
    refusal = tf.strings.join(["Row", tf.as_string(row), "of image_bytes", faults[row]], " ")
    with tf.control_dependencies([tf.debugging.Assert(faults[row] == b"", [refusal])]):
        pixels, *squares = (part[:-1] for part in parts)
    return Observed(tf.cast(pixels, tf.float32) / 255, *(backbone(own) for own in squares))


def decode(file: tf.Tensor, pixel_range: Sequence[float] | None = None) -> tf.Tensor:
    """Uint8 [H, W, 3] from a string scalar, as `image_files.read` gives it."""
    graph = _File(tf.convert_to_tensor(file), pixel_ranges.restored(pixel_range))
    with tf.control_dependencies([tf.debugging.Assert(graph.fault == b"", ["The file", graph.fault])]):
        return graph.images([0])[0]


def resized(image: tf.Tensor, image_shape: Sequence[int]) -> tf.Tensor:
    """Uint8 [*image_shape] from uint8 [H, W, 3], in Pillow's own integer arithmetic."""
    if image_shape[2] == 1:
        luma = tf.reduce_sum(tf.cast(image, tf.int32) * [19595, 38470, 7471], -1, keepdims=True)
        image = tf.cast((luma + 2**15) // 2**16, tf.uint8)
    height, width, _ = image_shape
    # Each pass rounds, so their order shows in the last bit.
    if _pillow_takes_tall_images_by_rows_first():
        excess = tf.shape(image)[:2] - [height, width]
        is_tall = excess[0] > tf.maximum(2 * excess[1], 0)
        image = tf.cond(is_tall, lambda: _resampled(image, height, 0), lambda: image)
    return tf.ensure_shape(_resampled(_resampled(image, width, 1), height, 0), image_shape)


def _resampled(image: tf.Tensor, size: int, axis: int) -> tf.Tensor:
    given = tf.shape(image, tf.int64)[axis]
    # Distances are in units that make every centre a whole number.
    reach, centres = 2 * tf.maximum(given, size), (2 * np.arange(size)[:, None] + 1) * given
    sources = tf.maximum((centres - reach + size) // (2 * size), 0) + tf.range(reach // size + 1)
    heights = tf.maximum(reach - tf.abs((2 * sources + 1) * size - centres), 0) * tf.cast(sources < given, tf.int64)
    total = tf.reduce_sum(heights, 1, keepdims=True)
    weights = tf.cast((heights * 2 ** (_PRECISION + 1) + total) // (2 * total), tf.int32)
    lines = tf.cast(tf.gather(image, tf.minimum(sources, given - 1), axis=axis), tf.int32)
    sums = tf.reduce_sum(lines * tf.reshape(weights, [size, -1] + [1] * (2 - axis)), axis + 1)
    return tf.cast(tf.minimum((sums + 2 ** (_PRECISION - 1)) // 2**_PRECISION, 255), tf.uint8)


def _pillow_takes_tall_images_by_rows_first() -> bool:
    """Newer releases do, and older ones never."""
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(60, 9), dtype=np.uint8))
    narrowed = image.resize((8, 60), Image.Resampling.BILINEAR)
    return image.resize((8, 8), Image.Resampling.BILINEAR) != narrowed.resize((8, 8), Image.Resampling.BILINEAR)


class _File:
    """A string scalar that holds a file. `fault` ends a sentence on why it is refused, or is empty."""

    def __init__(self, file: tf.Tensor, pixel_range: pixel_ranges.PixelRange) -> None:
        self.file, self.pixel_range = file, pixel_range
        starts = {name: image_formats.starts_as(file, name) for name in FORMATS}
        self.format, self.is_jpeg = tf.argmax([*starts.values(), True], output_type=tf.int32), starts["JPEG"]
        unknown = image_formats.Header(*tf.unstack(tf.zeros(3, tf.int64)))
        headers = [lambda own=own: own.header(file) for own in FORMATS.values()]
        self.height, self.width, self.bands, has_16_bits = tf.switch_case(self.format, [*headers, lambda: unknown])
        self.is_deep = has_16_bits & ((self.bands == 1) | bool(pixel_range.depths))

        limit = tf.where(self.is_jpeg, float(image_files.MOST_PIXELS), float(MOST_PIXELS))
        depths, last_band = pixel_ranges.Depth(pixel_range.depths), max(pixel_range.bands, default=1)
        faults = {
            "is no PNG, JPEG, uncompressed BMP or still WebP file. Convert it, or send its pixels.": self.bands == 0,
            f"has more than the limit of {MOST_PIXELS:,} pixels, or for a JPEG {image_files.MOST_PIXELS:,}.": (
                tf.cast(self.height, tf.float32) * tf.cast(self.width, tf.float32) > limit
            ),
            f"is a 16-bit file, but the model was trained on {depths!s} files. Convert it as those were converted.": (
                self.is_deep & bool(depths and pixel_ranges.Depth.INTEGER not in depths)
            ),
            f"has no band {last_band}, which the model reads. Send its pixels.": self.bands < last_band,
        }
        self.fault = tf.constant([*faults, ""])[tf.argmax([*faults.values(), True])]

    def images(self, least_sides: Sequence[int]) -> list[tf.Tensor]:
        """Uint8 [H, W, 3] for each side, as `ImageFile.at_own_size` gives it."""
        first, *others = map(self._reduction, least_sides)
        orientation = image_formats.orientation(self.file)
        decoders = [lambda own=own: own.samples(self.file, first) for own in FORMATS.values()]
        image = self._shown(lambda: tf.switch_case(self.format, decoders), orientation)

        def again(reduction: tf.Tensor) -> tf.Tensor:
            jpeg = FORMATS["JPEG"].samples
            return tf.cond(
                reduction == first, lambda: image, lambda: self._shown(lambda: jpeg(self.file, reduction), orientation)
            )

        return [image, *map(again, others)]

    def _reduction(self, least_side: int) -> tf.Tensor:
        most = tf.minimum(self.height, self.width) // (least_side or 2**31)
        return tf.reduce_sum(tf.cast(self.is_jpeg & (most >= image_files.REDUCTIONS[1:]), tf.int32))

    def _shown(self, samples: Callable[[], tf.Tensor], orientation: tf.Tensor) -> tf.Tensor:
        """What `pixel_ranges.as_8_bit` does, to grey that has been spread over three bands."""
        black, white, bits, background = self.pixel_range[:4]
        chosen = [band - 1 for band in self.pixel_range.bands]

        def stretched(values: tf.Tensor) -> tf.Tensor:
            table = pixel_ranges.stretched(np.arange(2**bits), black, white).astype(np.uint8)
            return tf.gather(table, tf.cast(values, tf.int32))

        def deep() -> tf.Tensor:
            values = tf.io.decode_png(self.file, 4, tf.uint16)
            alpha = (
                stretched(values[..., 3:]) if chosen else tf.cast(tf.bitwise.right_shift(values[..., 3:], 8), tf.uint8)
            )
            return tf.concat([stretched(values[..., :3]), alpha], -1)

        def opaque() -> tf.Tensor:
            colour, alpha = (tf.cast(part, tf.int32) for part in (image[..., :3], image[..., -1:]))
            return tf.cast((background * 255 + (colour - background) * alpha + 127) // 255, tf.uint8)

        image = tf.cond(self.is_deep, deep, samples) if bits == 16 else samples()
        if chosen:
            places = tf.constant((3 * chosen)[:3])
            shown = tf.gather(image, tf.where(self.bands == 2, 3 * places, places), axis=2)
        else:
            shown = tf.cond(self.bands % 2 == 0, opaque, lambda: image[..., :3])
        if bits == 8 and (black, white) != (0, 255):
            shown = tf.cond(self.is_deep, lambda: shown, lambda: stretched(shown))
        return _upright(tf.ensure_shape(shown, (None, None, 3)), orientation)


def _upright(image: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    orientations = (image_files.TRANSPOSED, image_files.UPSIDE_DOWN, image_files.MIRRORED)
    is_transposed, *flips = (tf.reduce_any(orientation == list(own)) for own in orientations)
    turned = tf.cond(is_transposed, lambda: tf.transpose(image, [1, 0, 2]), lambda: image)
    return tf.ensure_shape(tf.reverse(turned, tf.where(flips)[:, 0]), (None, None, 3))
