"""The twin of `data.images.image_files` inside a graph: from a file's bytes to the same pixels, bit for bit."""

from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from ivvae_tf.batches.image_batch import ImageBatch
from ivvae_tf.data.images import image_files, pixel_ranges
from ivvae_tf.data.images.pixel_ranges import Depth, PixelRange
from ivvae_tf.features import proportions
from ivvae_tf.features.extractor import FeatureExtractor
from ivvae_tf.serving import image_formats
from ivvae_tf.serving.pillow_resize import resized
from ivvae_tf.serving.servable import Servable
from ivvae_tf.serving.validation import fault_where, first_fault

# A JPEG is decoded at a fraction of its size, so it has the higher limit that training has.
_MAX_PIXELS = 25_000_000
_MAX_BANDS = 4
_FILES_AT_ONCE = 2
_DAMAGED = "is damaged, and cannot be decoded."


def can_read_files(image_shape: Sequence[int], pixel_range: Sequence[float] | None) -> bool:
    """Whether any file that a graph can decode suits such a model."""
    return image_shape[2] in (1, 3) and highest_band(pixel_range) <= _MAX_BANDS


def highest_band(pixel_range: Sequence[float] | None) -> int:
    """The number of bands that a file must have."""
    return max(pixel_ranges.restored(pixel_range).bands, default=1)


def draft_side(image_shape: Sequence[int]) -> int:
    """For a model of that shape, a large JPEG is decoded at a fraction of its size with sides of at least this."""
    return image_files.MODEL_MARGIN * max(image_shape)


def classifier_draft_side(model: Servable) -> int:
    """The same for a client that decodes a file once, for whichever network classifies it."""
    if model.extractor is None:
        return draft_side(model.image_shape)
    return model.extractor.largest_backbone.detailed_side


def read_files(
    files: tf.Tensor,
    image_shape: Sequence[int],
    pixel_range: Sequence[float] | None,
    extractor: FeatureExtractor | None,
) -> tuple[ImageBatch, tf.Tensor]:
    """What `Reader.files` gives for N files' bytes, and their faults [N]. A file with a fault is read as black."""
    backbones = extractor.tensors.resizers if extractor else []
    least_sides = [draft_side(image_shape)]
    blanks = [tf.zeros(image_shape, tf.uint8), tf.constant(1.0)]
    for backbone in backbones:
        least_sides.append(max(backbone.detailed_side, backbones[0].detailed_side))
        blanks.append(tf.zeros((*backbone.size, 3)))

    def read_file(content: tf.Tensor) -> tuple[tf.Tensor, ...]:
        file = _ImageFile(content, pixel_range)

        def decode_and_resize() -> list[tf.Tensor]:
            small, *detailed = file.decode(least_sides)
            inputs = [backbone.resize_one(image) for backbone, image in zip(backbones, detailed, strict=True)]
            aspect_ratio = proportions.aspect_ratios((detailed or [small])[0][None])[0]
            return [resized(small, image_shape), aspect_ratio, *inputs]

        return file.fault, *tf.cond(file.fault == "", decode_and_resize, lambda: blanks)

    faults, pixels, aspect_ratios, *backbone_inputs = _map_with_fallback(read_file, files, fallback=(_DAMAGED, *blanks))
    images = ImageBatch(tf.cast(pixels, tf.float32) / 255)
    if extractor:
        features, tuned_logits = extractor.tensors.traced_observe_resized(backbone_inputs, aspect_ratios)
        images = ImageBatch(images.pixels, features, tuned_logits=tuned_logits)
    sentences = tf.strings.join(["The file in image_bytes ", faults])
    return images, fault_where(faults != "", sentences)


def decode(content: tf.Tensor | bytes, pixel_range: Sequence[float] | None = None) -> tf.Tensor:
    """Uint8 [H, W, 3] from a string scalar, as `image_files.read` gives it."""
    file = _ImageFile(tf.convert_to_tensor(content), pixel_range)
    with tf.control_dependencies([tf.debugging.Assert(file.fault == "", ["The file", file.fault])]):
        return file.decode([0])[0]


def _map_with_fallback(
    function: Callable[[tf.Tensor], tuple[tf.Tensor, ...]], rows: tf.Tensor, fallback: tuple[tf.Tensor | str, ...]
) -> list[tf.Tensor]:
    """The function's results for each row, stacked. A row on which it raises an error gets the `fallback`."""

    @tf.autograph.experimental.do_not_convert
    def numbered(number: tf.Tensor, row: tf.Tensor) -> tuple[tf.Tensor, ...]:
        return number, *function(row)

    # Only a dataset lets a graph go on after an operation has failed.
    count = tf.size(rows, tf.int64)
    successes = tf.data.Dataset.from_tensor_slices(rows).enumerate().map(numbered, _FILES_AT_ONCE).ignore_errors()
    with_fallback = successes.concatenate(tf.data.Dataset.from_tensors((count, *fallback)))
    numbers, *results = with_fallback.batch(count + 1).get_single_element()

    wanted = tf.range(count)
    places = tf.searchsorted(numbers, wanted)
    fallback_place = tf.size(numbers) - 1
    places = tf.where(tf.gather(numbers, places) == wanted, places, fallback_place)
    return [tf.gather(result, places) for result in results]


class _ImageFile:
    """A string scalar that holds a file. `fault` ends a sentence on why it is refused, or is empty."""

    def __init__(self, content: tf.Tensor, pixel_range: Sequence[float] | None) -> None:
        self.content = content
        self.pixel_range: PixelRange = pixel_ranges.restored(pixel_range)
        self.format_id = image_formats.identify(content)
        self.header = image_formats.read_header(content, self.format_id)
        self.is_jpeg = image_formats.JPEG.matches(content)
        # Without known depths, colour is read by its upper 8 bits, as Pillow reads it.
        keeps_16_bits = (self.header.bands == 1) | bool(self.pixel_range.depths)
        self.is_16_bit = self.header.is_16_bit & keeps_16_bits
        self.fault = self._find_fault()

    def decode(self, least_sides: Sequence[int]) -> list[tf.Tensor]:
        """Uint8 [H, W, 3] for each side, as `ImageFile.at_own_size` gives it."""
        orientation = image_formats.read_orientation(self.content)
        first_reduction = self._reduction(least_sides[0])

        def first_samples() -> tf.Tensor:
            return image_formats.decode(self.content, self.format_id, first_reduction)

        first_image = _turn_upright(self._to_rgb(first_samples), orientation)

        def decode_again(reduction: tf.Tensor) -> tf.Tensor:
            # Only a JPEG is ever reduced.
            def from_jpeg() -> tf.Tensor:
                image = self._to_rgb(lambda: image_formats.JPEG.decode(self.content, reduction))
                return _turn_upright(image, orientation)

            return tf.cond(reduction == first_reduction, lambda: first_image, from_jpeg)

        return [first_image, *(decode_again(self._reduction(side)) for side in least_sides[1:])]

    def _find_fault(self) -> tf.Tensor:
        header = self.header
        pixel_count = tf.cast(header.height, tf.float32) * tf.cast(header.width, tf.float32)
        limit = tf.where(self.is_jpeg, float(image_files.MOST_PIXELS), float(_MAX_PIXELS))
        depths = Depth(self.pixel_range.depths)
        refuses_16_bits = bool(depths) and Depth.INTEGER not in depths
        band = highest_band(self.pixel_range)
        faults = [
            fault_where(
                header.bands == 0,
                "is no PNG, JPEG, uncompressed BMP or still WebP file. Convert it, or send its pixels.",
            ),
            fault_where(pixel_count == 0, "is damaged: its height or its width is 0."),
            fault_where(
                pixel_count > limit,
                f"has more than the limit of {_MAX_PIXELS:,} pixels, or for a JPEG {image_files.MOST_PIXELS:,}.",
            ),
            fault_where(
                self.is_16_bit & refuses_16_bits,
                f"is a 16-bit file, but the model was trained on {depths!s} files. Convert it as those were converted.",
            ),
            fault_where(header.bands < band, f"has no band {band}, which the model reads. Send its pixels."),
        ]
        return first_fault(faults)

    def _reduction(self, least_side: int) -> tf.Tensor:
        """The place in `REDUCTIONS` of the greatest that leaves sides of that length. A side of 0 asks for none."""
        if least_side == 0:
            return tf.constant(0)
        greatest_factor = tf.minimum(self.header.height, self.header.width) // least_side
        is_allowed = self.is_jpeg & (greatest_factor >= image_files.REDUCTIONS[1:])
        return tf.math.count_nonzero(is_allowed, dtype=tf.int32)

    def _to_rgb(self, decode_8_bit: Callable[[], tf.Tensor]) -> tf.Tensor:
        """What `pixel_ranges.as_8_bit` does. The decoders have spread grey over three bands."""
        pixel_range = self.pixel_range
        if pixel_range.bits == 16:
            samples = tf.cond(self.is_16_bit, self._decode_16_bit, decode_8_bit)
        else:
            samples = decode_8_bit()

        if pixel_range.bands:
            image = self._select_bands(samples)
        else:
            has_alpha = self.header.bands % 2 == 0
            image = tf.cond(has_alpha, lambda: self._over_background(samples), lambda: samples[..., :3])

        if pixel_range.bits == 8 and (pixel_range.black, pixel_range.white) != (0, 255):
            image = tf.cond(self.is_16_bit, lambda: image, lambda: self._stretch(image))
        return tf.ensure_shape(image, (None, None, 3))

    def _decode_16_bit(self) -> tf.Tensor:
        samples = tf.io.decode_png(self.content, 4, tf.uint16)
        if self.pixel_range.bands:
            return self._stretch(samples)
        alpha = tf.cast(tf.bitwise.right_shift(samples[..., 3:], 8), tf.uint8)
        return tf.concat([self._stretch(samples[..., :3]), alpha], -1)

    def _stretch(self, samples: tf.Tensor) -> tf.Tensor:
        levels = np.arange(2**self.pixel_range.bits)
        table = pixel_ranges.stretched(levels, self.pixel_range.black, self.pixel_range.white)
        return tf.gather(table.astype(np.uint8), tf.cast(samples, tf.int32))

    def _select_bands(self, samples: tf.Tensor) -> tf.Tensor:
        places = np.resize(self.pixel_range.bands, 3) - 1
        # The second band of a grey file with transparency has been decoded as the fourth.
        return tf.gather(samples, tf.where(self.header.bands == 2, 3 * places, places), axis=2)

    def _over_background(self, samples: tf.Tensor) -> tf.Tensor:
        background = self.pixel_range.background
        colour = tf.cast(samples[..., :3], tf.int32)
        alpha = tf.cast(samples[..., -1:], tf.int32)
        blended = background * 255 + (colour - background) * alpha
        return tf.cast((blended + 127) // 255, tf.uint8)


def _turn_upright(image: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    is_transposed = tf.reduce_any(orientation == list(image_files.TRANSPOSED))
    is_upside_down = tf.reduce_any(orientation == list(image_files.UPSIDE_DOWN))
    is_mirrored = tf.reduce_any(orientation == list(image_files.MIRRORED))
    turned = tf.cond(is_transposed, lambda: tf.transpose(image, [1, 0, 2]), lambda: image)
    flipped_axes = tf.where([is_upside_down, is_mirrored])[:, 0]
    return tf.ensure_shape(tf.reverse(turned, flipped_axes), (None, None, 3))
