"""TIFF files of every compression, byte order and kind of colour."""

import numpy as np
import pytest
import tifffile
from PIL import Image

from ivvae_tf import data

pytestmark = pytest.mark.filterwarnings("ignore::ivvae_tf.data.DataWarning")
GREY = np.linspace(0, 255, 32 * 32).round().astype(np.uint8).reshape(32, 32)
COLOUR = np.dstack([GREY, GREY.T, 255 - GREY])


def read_back(folder, write):
    """The pixels [32, 32, 3] of a dataset whose every file `write` has written."""
    for number in range(5):
        write(folder / f"{number}.tif")
    dataset = data.load(folder, image_shape=(32, 32, 3), classes=2)
    assert sum(len(split.paths) for split in dataset.splits.values()) == 5
    return next(split for split in dataset.splits.values() if len(split.paths)).images[0]


@pytest.mark.parametrize("bigtiff", [False, True])
@pytest.mark.parametrize("values", [np.float32(GREY / 255), GREY.astype("i2") * 9 - 900, GREY.astype("i4") - 99])
def test_compressed_big_endian_values_are_not_byte_swapped(tmp_path, values, bigtiff):
    options = {"byteorder": ">", "compression": "zlib", "bigtiff": bigtiff}
    pixels = read_back(tmp_path, lambda file: tifffile.imwrite(file, values, **options))
    np.testing.assert_allclose(pixels[..., 0], GREY, atol=1)


@pytest.mark.parametrize("compression", ["lerc", "jpeg2000", "webp", "png", "zstd", "jpeg"])
def test_every_compression_is_read(tmp_path, compression):
    pixels = read_back(tmp_path, lambda file: tifffile.imwrite(file, COLOUR, compression=compression))
    np.testing.assert_array_equal(pixels, tifffile.imread(tmp_path / "0.tif"))


@pytest.mark.parametrize("values", [255 - GREY, (255 - GREY).astype("u2") * 257, np.float32(1 - GREY / 255)])
def test_min_is_white_is_no_negative(tmp_path, values):
    pixels = read_back(tmp_path, lambda file: tifffile.imwrite(file, values, photometric="miniswhite"))
    np.testing.assert_allclose(pixels[..., 0], GREY, atol=1)


@pytest.mark.parametrize(
    ("mode", "compression"),
    [("1", "group4"), ("1", "raw"), ("L", "tiff_lzw"), ("P", "packbits"), ("RGB", "jpeg"), ("CMYK", "tiff_lzw")],
)
def test_ordinary_files_have_pillow_s_pixels_to_the_bit(tmp_path, mode, compression):
    pixels = read_back(tmp_path, lambda file: Image.fromarray(COLOUR).convert(mode).save(file, compression=compression))
    with Image.open(tmp_path / "0.tif") as image:
        np.testing.assert_array_equal(pixels, image.convert("RGB"))


def test_a_compressed_file_that_is_cut_short_is_skipped_and_named(tmp_path):
    for number in range(6):
        tifffile.imwrite(tmp_path / f"{number}.tif", np.roll(COLOUR, number, 0), compression="jpeg")
    (tmp_path / "0.tif").write_bytes((tmp_path / "0.tif").read_bytes()[:-50])
    assert "0.tif cannot be read: it is cut short" in repr(data.load(tmp_path, classes=2))
