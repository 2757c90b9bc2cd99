"""File formats and pixel ranges, in training and in the served graph."""

import io
import struct

import numpy as np
import pytest
import tensorflow as tf
from layouts import fill, labels_of, load, picture, warned
from PIL import Image

from ivvae_tf import InputError
from ivvae_tf.data.images import image_files
from ivvae_tf.serving import image_bytes

pytestmark = pytest.mark.filterwarnings("ignore::ivvae_tf.data.DataWarning")
RAMP = np.add.outer(np.arange(16) * 4, np.arange(24) * 8).astype(np.uint8)


def saved(image, form, **options):
    image.save(content := io.BytesIO(), form, **options)
    return content.getvalue()


@pytest.mark.parametrize(
    ("name", "form"),
    [("a.ppm", "PPM"), ("a.pgm", "PPM"), ("a.jp2", "JPEG2000"), ("a", "PNG"), ("a.heic", "HEIF"), ("a.avif", "AVIF")],
)
def test_every_format_of_pillow_s_is_read(tmp_path, name, form):
    image = Image.fromarray(RAMP).convert("L" if name == "a.pgm" else "RGB")
    (fill(tmp_path, "cat", "dog") / "cat" / name).write_bytes(saved(image, form))
    assert labels_of(load(tmp_path))[f"cat/{name}"] == "cat"
    np.testing.assert_allclose(image_files.read(tmp_path / "cat" / name)[..., 0], RAMP, atol=12)


def test_what_is_not_read_is_named_or_counted(tmp_path):
    folder = fill(tmp_path, "cat", "dog") / "cat"
    (folder / "gone.png").symlink_to(tmp_path / "nowhere")
    (folder / "notes.docx").write_text("x")
    pages = [Image.fromarray(picture(str(page))) for page in range(10)]
    pages[0].save(folder / "stack.tif", save_all=True, append_images=pages[1:])
    (folder / "cut.tif").write_bytes(saved(Image.fromarray(RAMP), "TIFF")[:150])
    text = repr(load(tmp_path))
    for finding in ("gone.png is a link to nothing", ".docx (1)", "1 file: 'cat/stack.tif'", "cut.tif", "Skipped 2"):
        assert finding in text


def exif(*entries, thumbnail=()):
    """Each entry is a tag, a type, a count and a value."""

    def directory(own, following):
        return struct.pack(f"<H{'HHII' * len(own)}I", len(own), *np.ravel(own).tolist(), following)

    return b"Exif\0\0II*\0\x08\0\0\0" + directory(entries, 14 + 12 * len(entries)) + directory(thumbnail, 0)


@pytest.mark.parametrize(
    ("metadata", "turns"),
    [
        ({"exif": exif((0x112, 3, 1, 6), (0x11A, 2, 2, 65))}, -1),
        ({"exif": exif((0x112, 4, 1, 8))}, 1),
        ({"exif": exif((0x128, 3, 1, 2), thumbnail=[(0x112, 3, 1, 6)])}, 0),
        ({"xmp": b'<x tiff:Orientation="6"/>'}, -1),
        ({"xmp": b"<tiff:Orientation>3</tiff:Orientation>"}, 2),
        ({"xmp": b'<x tiff:Orientation="6"/>', "exif": exif((0x112, 3, 1, 1))}, 0),
        ({"exif": b"Exif\0\0II*\0\xff\xff\xff\xff"}, 0),
    ],
    ids=["wrongly typed tag", "long", "thumbnail", "xmp", "xmp element", "exif first", "damaged"],
)
@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_training_and_serving_turn_a_photo_alike(tmp_path, metadata, turns):
    (file := tmp_path / "a.jpg").write_bytes(saved(Image.fromarray(RAMP), "JPEG", quality=95, **metadata))
    np.testing.assert_allclose(image_files.read(file)[..., 0], np.rot90(RAMP, turns), atol=4)
    np.testing.assert_array_equal(image_bytes.decode(file.read_bytes()), image_files.read(file))


@pytest.mark.parametrize(
    "content", [saved(Image.fromarray(RAMP), "WEBP"), saved(Image.fromarray(RAMP), "BMP"), b""], ids=len
)
def test_serving_refuses_other_formats_by_row(content):
    decode = tf.function(lambda file: image_bytes.decode(file, row=tf.constant(3)))
    with pytest.raises(tf.errors.InvalidArgumentError, match="Row 3 of image_bytes is neither a PNG nor a JPEG"):
        decode(tf.constant(content))


def write_stored(root, store, suffix):
    """Returns what each file should look like. The dogs are dim, as a range for each image would not leave them."""
    expected = {
        f"{pet}/{n}.{suffix}": picture(f"{pet}{n}") // dim for pet, dim in (("cat", 1), ("dog", 4)) for n in range(4)
    }
    for path, levels in expected.items():
        (root / path).parent.mkdir(exist_ok=True)
        Image.fromarray(store(levels)).save(root / path)
    return expected


def white_ink(levels):
    return np.dstack([np.full_like(levels, 255)] * 3 + [levels])


@pytest.mark.parametrize(
    ("store", "suffix"),
    [
        (lambda levels: levels.astype(np.uint16) * 16, "png"),
        (lambda levels: levels.astype(np.uint16), "png"),
        (lambda levels: levels.astype(np.uint16) * 257, "png"),
        (lambda levels: levels.astype(np.int32), "tif"),
        (lambda levels: levels.astype(np.int32) * 8 - 1000, "tif"),
        (lambda levels: levels.astype(np.float32), "tif"),
        (lambda levels: levels.astype(np.float32) / 255, "tif"),
        (white_ink, "png"),
    ],
    ids=["12 bits", "8 in 16", "16 bits", "int32", "signed", "float to 255", "float to 1", "white on transparent"],
)
def test_one_range_serves_training_new_files_and_the_served_graph(tmp_path, store, suffix):
    expected = write_stored(tmp_path, store, suffix)
    loaded = load(tmp_path)
    stored = loaded.description.to_dict()["pixel_range"]
    for row, path in enumerate(loaded.train.paths):
        pixels = image_files.read(tmp_path / path, None, stored)
        np.testing.assert_allclose(pixels[..., 0], expected[path], atol=2)
        np.testing.assert_array_equal(loaded.train.images[row], pixels[..., :1])
        np.testing.assert_array_equal(loaded.train.originals.read(row), pixels)
        if suffix == "png":
            np.testing.assert_array_equal(image_bytes.decode((tmp_path / path).read_bytes(), stored), pixels)


def test_a_png_of_0_and_1_is_black_and_white(tmp_path):
    write_stored(tmp_path, lambda levels: levels % 2, "png")
    loaded = load(tmp_path)
    assert np.unique(loaded.train.images[:]).tolist() == [0, 255]
    assert "1 is white" in repr(loaded)
    served = image_bytes.decode((tmp_path / loaded.train.paths[0]).read_bytes(), loaded.pixel_range)
    np.testing.assert_array_equal(served[..., :1], loaded.train.images[0])


@pytest.mark.parametrize("store", [np.zeros_like, lambda levels: np.dstack([levels] * 3 + [0 * levels])])
def test_a_blank_set_is_refused(tmp_path, store):
    write_stored(tmp_path, store, "png")
    with pytest.raises(InputError, match="All 8 images are blank"):
        load(tmp_path)


def test_a_blank_image_is_named(tmp_path):
    Image.new("L", (8, 8), 200).save(fill(tmp_path, "cat", "dog") / "cat" / "wall.png")
    assert "1 blank or nearly blank image: 'cat/wall.png'" in warned(load(tmp_path))
