"""File formats and pixel ranges, in training and in the served graph."""

import base64
import functools
import hashlib
import io
import os
import resource
import sqlite3
import struct
import sys

import hypothesis
import imagecodecs
import numpy as np
import pytest
import tensorflow as tf
import tifffile
import tiny_backbone
from helpers import new_model
from hypothesis import strategies as st
from layouts import fill, labels_of, load, picture, warned
from PIL import Image, ImageOps

from ivvae_tf import InputError
from ivvae_tf.data.images import cache, decoding, image_arrays, image_files, pixel_ranges
from ivvae_tf.features.extractor import FeatureExtractor
from ivvae_tf.serving import image_bytes
from ivvae_tf.vae.reading import Reader

pytestmark = pytest.mark.filterwarnings("ignore::ivvae_tf.data.DataWarning")
RAMP = np.add.outer(np.arange(16) * 4, np.arange(24) * 8).astype(np.uint8)
# The ramp. The decoder that the package depends on cannot write one.
HEIC = base64.b64decode("""
AAAAHGZ0eXBoZWljAAAAAG1pZjFoZWljbWlhZgAAAXxtZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAAAAAAAAAAACJpbG9jAAAAAERA
AAEAAQAAAAABoAABAAAAAAAAAF8AAAAjaWluZgAAAAAAAQAAABVpbmZlAgAAAAABAABodmMxAAAAAA5waXRtAAAAAAABAAAA/GlwcnAAAADcaXBjbwAA
AHVodmNDAQNwAAAAkAAAAAAAHvAA/P34+AAADwNgAAEAGEABDAH//wNwAAADAJAAAAMAAAMAHroCQGEAAQApQgEBA3AAAAMAkAAAAwAAAwAeoCCBBZbq
rprm4CGgwIAAAAyAAAADAIRiAAEABkQBwXPBiQAAABNjb2xybmNseAABAA0ABoAAAAAUaXNwZQAAAAAAAABAAAAAQAAAAChjbGFwAAAAGAAAAAEAAAAQ
AAAAAf///9gAAAAC////0AAAAAIAAAAQcGl4aQAAAAADCAgIAAAAGGlwbWEAAAAAAAAAAQABBYECAwWEAAAAZ21kYXQAAABbKAGvCchqFSI/D9cfrDjP
sbVK+FKObi/LpOXDqjismggKkiu5Nm/8cO4/bnmzZRUS0P4fPX5yj6cmNxcy6k7OoxsJY/w5k3TKuYkEXjLCXlBZ0adTHbEwkdCOwA==
""")


def saved(image, form, **options):
    image.save(content := io.BytesIO(), form, **options)
    return content.getvalue()


def scene(bands, seed=0, size=(30, 40)):
    """Floats [H, W, bands] that fill 0-1, with slopes and grain."""
    generator = np.random.default_rng(seed)
    coarse = tf.image.resize(generator.random((4, 5, bands)), size).numpy() + generator.normal(0, 0.02, (*size, bands))
    return (coarse - coarse.min()) / np.ptp(coarse)


PHOTO = Image.fromarray(np.uint8(255 * scene(3)))
CUTOUT = Image.fromarray(np.dstack([PHOTO, np.uint8(np.clip(3000 * scene(1, 1) - 1400, 0, 255))]))


def decoded(folder, shape=None, **options):
    paths = sorted(file.name for file in folder.iterdir() if file.is_file())
    return decoding.decoded(folder, paths, shape, folder / ".cache", **options)


@pytest.mark.parametrize(
    ("name", "form"),
    [("a.ppm", "PPM"), ("a.pgm", "PPM"), ("a.jp2", "JPEG2000"), ("a", "PNG"), ("a.heic", "HEIF"), ("a.avif", "AVIF")],
)
def test_every_format_of_pillow_s_is_read(tmp_path, name, form):
    image = Image.fromarray(RAMP).convert("L" if name == "a.pgm" else "RGB")
    (fill(tmp_path, "cat", "dog") / "cat" / name).write_bytes(HEIC if form == "HEIF" else saved(image, form))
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


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_turned_tiff_of_any_depth_reads_as_a_viewer_shows_it(tmp_path, orientation):
    tagged = PHOTO.convert("L")
    tagged.getexif()[274] = orientation
    tagged.save(tmp_path / "a.tif", tiffinfo={274: orientation})
    deep = np.asarray(tagged.convert("RGB"), np.uint16) * 257
    tifffile.imwrite(tmp_path / "b.tif", deep, extratags=[(274, 3, 1, orientation)], compression="lzw")
    originals = decoded(tmp_path).originals
    for row in range(2):
        np.testing.assert_array_equal(originals.read(row)[..., 0], ImageOps.exif_transpose(tagged))


def turned(orientation):
    return exif((0x112, 3, 1, orientation))


def upside_down_bmp():
    content = bytearray(saved(PHOTO, "BMP"))
    content[22:26] = struct.pack("<i", -PHOTO.height)
    return bytes(content)


@pytest.mark.parametrize("shape", [(9, 7, 3), (12, 12, 1)])
def test_training_predict_and_the_served_graph_have_the_same_bits(tmp_path, shape):
    large = PHOTO.resize((1100, 903), Image.Resampling.NEAREST)
    contents = [
        *(saved(large.resize((side, side + 9)), "JPEG", exif=turned(side % 9)) for side in (35, 72, 150, 400, 903)),
        *(saved(PHOTO.convert(mode), form) for mode in ("1", "L", "P", "RGB") for form in ("PNG", "BMP")),
        *(saved(CUTOUT, form) for form in ("PNG", "BMP", "WEBP")),
        saved(PHOTO.convert("L"), "JPEG", progressive=True),
        saved(CUTOUT.convert("LA"), "PNG", exif=turned(7)),
        saved(PHOTO.quantize(8), "PNG", transparency=2),
        saved(PHOTO, "WEBP"),
        saved(PHOTO, "WEBP", exif=turned(6)),
        saved(CUTOUT, "WEBP", lossless=True),
        saved(PHOTO.resize((3, 2)), "PNG"),
        imagecodecs.png_encode(np.asarray(CUTOUT, np.uint16) * 257),
        upside_down_bmp(),
    ]
    files = [tmp_path / f"{row:02}" for row in range(len(contents))]
    for file, content in zip(files, contents, strict=True):
        file.write_bytes(content)
    found = decoded(tmp_path, shape)
    backbone = FeatureExtractor.load(tiny_backbone.save(tmp_path / "backbone")) if shape[2] == 3 else None
    predicted = Reader(new_model(image_shape=shape, backbone=backbone, pixel_range=found.pixel_range)).files(files)[1]
    served, _ = image_bytes.read_files(tf.constant(contents), shape, found.pixel_range, backbone)
    np.testing.assert_array_equal(predicted.pixels, found.images[:])
    np.testing.assert_array_equal(np.round(255 * served.pixels), found.images[:])
    if backbone:
        trained = backbone.embed(found.originals)
        np.testing.assert_allclose(predicted.features, trained, atol=1e-6)
        np.testing.assert_allclose(served.features, trained, atol=1e-5)


@hypothesis.given(st.tuples(*[st.integers(1, 90)] * 4), st.sampled_from([1, 3]))
@hypothesis.example((2, 2, 1, 4), 3)
def test_the_graph_resizes_as_pillow_does(sizes, channels):
    image, shape = np.random.default_rng(0).integers(256, size=(*sizes[:2], 3), dtype=np.uint8), (*sizes[2:], channels)
    np.testing.assert_array_equal(image_bytes.resized(image, shape), image_arrays.resized(image, shape))


def test_the_cached_pixels_are_pillow_s_and_a_thumbnail_owes_nothing_to_the_model_s_shape(tmp_path):
    PHOTO.resize((800, 600)).save(tmp_path / "a.jpg")
    with Image.open(tmp_path / "a.jpg") as image:
        image.draft(None, (64, 64))
        expected = image.resize((16, 12), Image.Resampling.BILINEAR)
    found = decoded(tmp_path, (12, 16, 3))
    np.testing.assert_array_equal(found.images[0], expected)
    np.testing.assert_array_equal(found.thumbnails[:], decoded(tmp_path, (64, 64, 1)).thumbnails[:])
    assert found.originals.digests[0].tobytes() == hashlib.sha256((tmp_path / "a.jpg").read_bytes()).digest()[:16]


@functools.cache
def served_by_an_8_bit_run():
    pixel_range = pixel_ranges.USUAL._replace(depths=1)
    observe = tf.function(lambda files: image_bytes.read_files(files, (4, 4, 3), pixel_range, None)[1], autograph=False)
    return observe.get_concrete_function(tf.TensorSpec([None], tf.string))


def claiming(content, place, size):
    return content[:place] + size + content[place + len(size) :]


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        (b"", "is no PNG, JPEG"),
        (saved(PHOTO, "TIFF"), "is no PNG, JPEG"),
        (saved(PHOTO, "WEBP", save_all=True, append_images=[CUTOUT]), "is no PNG, JPEG"),
        *((saved(PHOTO, form)[:-200], "is damaged") for form in ("PNG", "JPEG", "BMP", "WEBP")),
        (claiming(saved(PHOTO, "PNG"), 300, bytes(50)), "is damaged"),
        (b"\xff\xd8\xff and no more", "is damaged"),
        (claiming(saved(PHOTO, "PNG"), 16, struct.pack(">II", 5001, 5000)), "has more than the limit of 25,000,000"),
        (claiming(saved(PHOTO, "BMP"), 18, struct.pack("<ii", 2**31 - 1, 1 - 2**31)), "has more than the limit"),
        (claiming(saved(PHOTO, "JPEG"), 163, struct.pack(">HH", 9000, 9000)), "has more than the limit"),
        (saved(Image.fromarray(RAMP * np.uint16(16)), "PNG"), "is a 16-bit file, but the model was trained on 8-bit"),
    ],
    ids=lambda value: value if isinstance(value, str) else len(value),
)
def test_serving_refuses_a_file_by_its_row(content, fault):
    good = saved(PHOTO, "PNG")
    for before in (0, 2):
        faults = served_by_an_8_bit_run()(tf.constant([good] * before + [content, good])).numpy().tolist()
        assert faults.pop(before).decode().startswith(f"The file in image_bytes {fault}")
        assert not any(faults)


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


@hypothesis.given(
    st.sampled_from(
        [(np.float32, 40, -9999), (np.float64, 0.3, -3e38), (np.int16, 1000, -32768), (np.uint16, 2000, 65535)]
    ),
    st.sampled_from([0.001, 0.1, 0.7]),
    st.sampled_from([1, 3]),
)
def test_no_data_values_and_hot_pixels_do_not_set_the_range(tmp_path_factory, kind, share, bands):
    (dtype, scale, outlier), folder = kind, tmp_path_factory.mktemp("outliers")
    is_out = np.random.default_rng(0).random((30, 40)) < share
    for number in range(4):
        values = np.where(is_out[..., None] | (number == 3), outlier, scale * scene(bands, number))
        values[0, :2] = [[outlier * 0.9], [outlier * 0.5]] if number < 3 else outlier
        tifffile.imwrite(folder / f"{number}.tif", np.squeeze(values).astype(dtype))
    is_out[0, :2] = True
    found = decoded(folder, (30, 40, bands))
    np.testing.assert_allclose(found.images[1][~is_out], 255 * scene(bands, 1)[~is_out], atol=12)
    assert "no-data values" in found.findings.notices[0]


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_twelve_bits_of_colour_keep_their_levels_and_a_run_without_depths_reads_them_as_it_did(tmp_path, suffix):
    values, file = np.uint16(4095 * scene(3)), tmp_path / f"a.{suffix}"
    (imagecodecs if suffix == "png" else tifffile).imwrite(file, values)
    found = decoded(tmp_path)
    assert found.images.image_shape[2] == 3
    np.testing.assert_allclose(found.originals.read(0), values / 4095 * 255, atol=0.5)
    if suffix == "png":
        np.testing.assert_array_equal(image_bytes.decode(file.read_bytes(), found.pixel_range), found.originals.read(0))
    stored = decoded(tmp_path, (30, 40, 3), pixel_range=pixel_ranges.restored([0, 15, 8, 255]))
    np.testing.assert_array_equal(stored.images[0], 17 * (values >> 8))


@pytest.mark.parametrize(
    ("count", "write", "said"),
    [
        (4, tifffile.imwrite, "4 bands.*infrared"),
        (4, functools.partial(tifffile.imwrite, photometric="rgb", extrasamples=[0]), "4 bands"),
        (4, lambda file, values: file.write_bytes(imagecodecs.png_encode(values)), "infrared"),
        (13, functools.partial(tifffile.imwrite, planarconfig="contig", photometric="minisblack"), "13 bands"),
        (13, tifffile.imwrite, "13 bands"),
        (5, lambda file, values: tifffile.imwrite(file, np.moveaxis(values, 2, 0), planarconfig="separate"), "5 bands"),
        (3, lambda file, values: tifffile.imwrite(file, np.moveaxis(values, 2, 0), imagej=True), "3 bands"),
        (5, lambda file, values: tifffile.imwrite(file, np.moveaxis(values, 2, 0), metadata=None), "several pages"),
    ],
)
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_bands_are_asked_about_and_one_or_three_can_be_chosen(tmp_path, count, write, said, dtype):
    levels, file = np.uint8(255 * scene(count)), tmp_path / "a.tif"
    write(file, levels.astype(dtype) * (np.iinfo(dtype).max // 255))
    with pytest.raises(InputError, match=f"{said}.*--bands=1,2,3"):
        decoded(tmp_path)
    for bands in ([count, 1, 2], [2]):
        found, expected = decoded(tmp_path, bands=bands), levels[..., [band - 1 for band in (3 * bands)[:3]]]
        np.testing.assert_array_equal(image_files.read(file, None, list(found.pixel_range)), expected)
        if file.read_bytes().startswith(b"\x89PNG"):
            np.testing.assert_array_equal(image_bytes.decode(file.read_bytes(), found.pixel_range), expected)
    with pytest.raises(InputError, match=f"asks for band 14, and it has {count}"):
        decoded(tmp_path, bands=[14])


def test_true_transparency_in_a_tiff_gets_no_question(tmp_path):
    CUTOUT.save(tmp_path / "a.png")
    CUTOUT.save(tmp_path / "b.tif")
    tifffile.imwrite(tmp_path / "c.tif", np.asarray(CUTOUT.convert("RGBa")), extrasamples=["assocalpha"])
    png, *tiffs = decoded(tmp_path, (30, 40, 3)).images[:].astype(int)
    assert (png == 255).mean() > 0.2
    np.testing.assert_allclose(tiffs, [png, png], atol=2)


def test_deep_files_are_refused_by_a_run_of_8_bit_files(tmp_path):
    PHOTO.save(tmp_path / "a.png")
    pixel_range = decoded(tmp_path).pixel_range
    Image.fromarray(RAMP * np.uint16(16)).save(tmp_path / "b.png")
    refusal = r"b\.png is a 16-bit or deeper file, but the model was trained on 8-bit files"
    for stored in (pixel_range, None):
        with pytest.raises(InputError, match=refusal):
            new_model(pixel_range=stored).encode([tmp_path / "a.png", tmp_path / "b.png"])
    with pytest.raises(InputError, match=refusal):
        decoded(tmp_path, (8, 8, 1), pixel_range=pixel_range)


def test_pillow_s_images_in_memory_read_as_their_files_do(tmp_path):
    images = [PHOTO.quantize(16), PHOTO.convert("L"), CUTOUT, PHOTO.convert("CMYK"), PHOTO.convert("1")]
    for image, pixels in zip(images, image_arrays.as_batch(images, (8, 8, 1)), strict=True):
        image.save(tmp_path / "a.tif")
        np.testing.assert_array_equal(pixels, image_files.read(tmp_path / "a.tif"))
    assert image_arrays.as_batch(images[1:2], (8, 8, 3)).shape == (1, 30, 40, 1)


def write_pictures(folder, count=5):
    for number in range(count):
        Image.fromarray(picture(str(number))).save(folder / f"{number}.png")
    return [picture(str(number))[..., None] for number in range(count)]


@pytest.fixture
def opened(monkeypatch):
    names, made = [], image_files.ImageFile
    monkeypatch.setattr(image_files, "ImageFile", lambda path, *rest: names.append(path.name) or made(path, *rest))
    return names


def test_each_file_is_read_once_and_again_only_when_it_has_changed(tmp_path, opened):
    write_pictures(tmp_path)
    before = decoded(tmp_path, (8, 8, 1))
    times = (tmp_path / "2.png").stat()
    Image.new("L", (8, 8), 77).save(tmp_path / "2.png")
    os.utime(tmp_path / "2.png", ns=(times.st_atime_ns, times.st_mtime_ns))
    after = decoded(tmp_path, (8, 8, 1), pixel_range=before.pixel_range)
    assert sorted(opened) == ["0.png", "1.png", "2.png", "2.png", "3.png", "4.png"]
    assert (after.images[2] == 77).all() and (after.thumbnails[2] == 77).all() and (before.images[2] != 77).any()


def test_a_file_that_changes_before_its_feature_pass_gets_no_features(tmp_path):
    write_pictures(tmp_path)
    originals, backbone = decoded(tmp_path).originals, FeatureExtractor.load(tiny_backbone.save(tmp_path / "backbone"))
    PHOTO.save(tmp_path / "2.png")
    with pytest.raises(InputError, match=r"2\.png has changed"):
        backbone.replace(cache_dir=tmp_path / ".cache").embed(originals)
    expected = backbone.embed_drawings(write_pictures(tmp_path))
    np.testing.assert_allclose(backbone.replace(cache_dir=tmp_path / ".cache").embed(originals), expected, atol=1e-5)


@pytest.mark.parametrize("suffix", ["pixels", "sqlite"])
@pytest.mark.parametrize("damage", [lambda _: b"", lambda content: content[::-1], lambda content: content[:5000]])
def test_a_damaged_cache_is_rebuilt_even_if_that_is_interrupted(tmp_path, monkeypatch, suffix, damage):
    write_pictures(tmp_path)
    decoded(tmp_path, (8, 8, 1))
    (file,) = tmp_path.glob(f".cache/*.{suffix}")
    file.write_bytes(damage(file.read_bytes()))
    Image.fromarray(picture("5")).save(tmp_path / "5.png")
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(cache.Table, "put", lambda *_: sys.exit())
        decoded(tmp_path, (8, 8, 1))
    np.testing.assert_array_equal(decoded(tmp_path, (8, 8, 1)).images[:][..., 0], [picture(n) for n in "012345"])


def test_a_full_disk_is_named_with_the_remedy(tmp_path):
    expected, limits = write_pictures(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(OSError) as refusal:
            decoded(tmp_path, (8, 8, 1))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    refusal.match(r"\.cache/\w+\.pixels cannot be written.*too large.*data\.cache_dir")
    np.testing.assert_array_equal(decoded(tmp_path, (8, 8, 1)).images[:], expected)


def test_a_lock_that_fails_is_not_taken_for_damage(tmp_path, monkeypatch):
    table, connect = cache.Table(tmp_path / "table"), sqlite3.connect
    table.put({b"key": b"value"})
    monkeypatch.setattr(sqlite3, "connect", functools.partial(connect, timeout=0))
    (other := connect(table.file)).execute("BEGIN EXCLUSIVE")
    with pytest.raises(OSError, match=r"database is locked.*local disk"):
        table.get([b"key"])
    other.close()
    assert table.get([b"key", b"other"]) == {b"key": b"value"}
