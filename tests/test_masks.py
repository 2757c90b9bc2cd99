"""Masks are told by their content and their pairing with photos, and other flat pictures are left alone."""

import hashlib
from importlib import resources

import numpy as np
import pytest
from PIL import Image, ImageDraw

from ivvae_tf.data.layout import masks

SIZE = (64, 48)
COUNT = 24


def shape(i, size=SIZE):
    x, y, width, height = np.random.default_rng(i).uniform([0, 0, 0.3, 0.3], [0.6, 0.6, 0.4, 0.4]) * (size * 2)
    image = Image.new("L", size)
    ImageDraw.Draw(image).ellipse((x, y, x + width, y + height), 255)
    return image


def photo(i, size=SIZE):
    """A bright thing of `shape(i)` on a mottled ground."""
    rng = np.random.default_rng(i)
    ground = np.asarray(Image.fromarray(rng.integers(0, 160, (9, 12, 3), np.uint8)).resize(size))
    return Image.fromarray((ground + np.asarray(shape(i, size))[..., None] // 3 + rng.integers(0, 9, 3)).astype("u1"))


def other_shape(i):
    return shape(1000 + i)


def coloured(i):
    colours = np.array([[70, 70, 70], [220, 20, 60], [0, 0, 142], [107, 142, 35]], np.uint8)
    return Image.fromarray(colours[np.asarray(shape(i)) // 255 + 2 * (np.asarray(other_shape(i)) // 255)])


def hashed(i):
    return hashlib.md5(bytes([i])).hexdigest()


def write(folder, pattern, make, count=COUNT):
    names = [pattern.format(i=i, kind=["cat", "dog"][i % 2], n=i // 2, hash=hashed(i)) for i in range(count)]
    for i, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        make(i).save(folder / name)
    return names


def found(folder, names):
    names = sorted(names)
    return {name for name, is_mask in zip(names, masks.among(folder, names), strict=True) if is_mask}


LAYOUTS = [
    ("images/{kind}_{n}.jpg", "annotations/trimaps/{kind}_{n}.png"),
    ("{kind}/{kind} ({n}).png", "{kind}/{kind} ({n})_x.png"),
    ("{kind}/{kind} ({n}).png", "{kind}/{kind} ({n})_x_1.png"),
    ("{kind}/{n}.png", "{kind}/maps/{n}-map.png"),
    ("{kind}/{n}.jpg", "{kind}/{n}.png"),
    ("{kind}/scan{n}.png", "{kind}/outline{n:03}.bmp"),
    ("a/test/{kind}/{n:03}.png", "a/truth/{kind}/{n:03}_t.png"),
    ("one/{hash}.jpg", "two/{hash}_segmentation.gif"),
    ("{hash}.jpg", "m_{hash}.tif"),
    ("case{i}/picture.png", "case{i}/regions.png"),
    ("left/ulm_{i:06}_000019_leftImg8bit.png", "fine/deep/ulm_{i:06}_000019_gtFine_color.png"),
]


@pytest.mark.parametrize(("photos", "theirs"), LAYOUTS)
def test_masks_are_found_wherever_they_lie(tmp_path, photos, theirs):
    expected = write(tmp_path, theirs, shape)
    assert found(tmp_path, write(tmp_path, photos, photo) + expected) == set(expected)


@pytest.mark.parametrize(("photos", "theirs"), LAYOUTS[:10])
def test_masks_need_not_follow_what_the_photo_shows_where_names_or_places_pair_them(tmp_path, photos, theirs):
    expected = write(tmp_path, theirs, other_shape)
    assert found(tmp_path, write(tmp_path, photos, photo) + expected) == set(expected)


@pytest.mark.parametrize(
    ("suffix", "make"),
    [
        ("png", shape),
        ("jpg", shape),
        ("png", coloured),
        ("jpg", lambda i: coloured(i).resize((256, 192), Image.Resampling.NEAREST)),
        ("png", lambda i: coloured(i).quantize(4)),
        ("png", lambda i: shape(i).convert("1")),
        ("png", lambda i: shape(i, (256, 192)).resize(SIZE)),
        ("png", lambda i: shape(i, (80, 80))),
        ("png", lambda i: Image.merge("LA", [Image.new("L", SIZE), shape(i)])),
        ("png", lambda i: other_shape(i).point(lambda level: 1 + level // 255)),
        ("png", lambda i: Image.fromarray(np.asarray(shape(i), "u2") * 7)),
        ("tif", lambda i: Image.fromarray(np.asarray(shape(i), "f4") / 255)),
        ("png", lambda i: shape(i) if i % 3 == 0 else Image.new("L", SIZE)),
    ],
)
def test_masks_are_found_however_they_are_stored(tmp_path, suffix, make):
    expected = write(tmp_path, "b/{i}." + suffix, make)
    assert found(tmp_path, write(tmp_path, "a/{i}.jpg", photo) + expected) == set(expected)


def test_a_few_masks_in_each_of_many_classes_are_judged_together(tmp_path):
    photos, expected = [], []
    for k in range(8):
        photos += write(tmp_path, f"kind{k}/x/{{i}}.png", lambda i, k=k: photo(3 * k + i), 3)
        expected += write(tmp_path, f"kind{k}/y/{{i}}.png", lambda i, k=k: shape(3 * k + i), 3)
    assert found(tmp_path, photos + expected) == set(expected)


def test_a_class_whose_masks_are_all_empty_loses_them_too_and_so_does_a_missing_photo(tmp_path):
    expected = write(tmp_path, "{kind}/{n}_m.png", lambda i: shape(i) if i % 2 else Image.new("L", SIZE))
    assert found(tmp_path, write(tmp_path, "{kind}/{n}.png", photo)[2:] + expected) == set(expected)


@pytest.mark.parametrize(
    "series",
    [
        {"with_mask/{i}.png": photo, "without_mask/{i}.png": lambda i: photo(100 + i)},
        {"a/{i}.png": photo, "a/{i}_mask.png": lambda i: photo(i).convert("L")},
        {"a/{i}.png": shape, "a/{i}_bold.png": shape, "b/{i}.png": coloured},
        {"photos/{i}.jpg": photo, "silhouettes/{i}.png": other_shape},
        {"x/cat/img_{i}.png": photo, "x/dog/img_{i}.png": photo, "y/sprite/img_{i}.png": lambda i: coloured(99 + i)},
        {"cat_{i}.png": photo, "glyph_{i}.png": other_shape},
        {"full/{i}.png": photo, "empty/{i}.png": lambda i: Image.new("L", SIZE)},
        {"a/{hash}.png": photo, "a/{i}.png": shape},
    ],
)
def test_other_pictures_stay(tmp_path, series):
    assert not found(tmp_path, [name for pattern, make in series.items() for name in write(tmp_path, pattern, make)])


def test_digits_stay(tmp_path):
    with resources.files("ivvae_tf.data.sources").joinpath("mnist_sample.npz").open("rb") as file:
        digits = np.load(file)["train_images"].reshape(-1, 28, 28)
    names = []
    for k, place in enumerate(["train/0", "train/1", "test/0", "test/1"]):
        names += write(tmp_path, place + "/{i}.png", lambda i, k=k: Image.fromarray(digits[COUNT * k + i]))
    assert not found(tmp_path, names)
    assert not found(tmp_path, names + write(tmp_path, "street/0/{i}.png", lambda i: photo(i, (28, 28))))


def test_few_files_of_an_ordinary_folder_are_read_and_bad_ones_do_no_harm(tmp_path, monkeypatch):
    read, look = [], masks._look
    (tmp_path / "bad.png").write_bytes(b"no image")
    photo(0).save(tmp_path / "good.png")
    monkeypatch.setattr(masks, "_look", lambda path: read.append(path) or look(tmp_path / "good.png"))
    assert not masks.among(tmp_path, [f"{i % 500}/{i // 500}.png" for i in range(20_000)]).any()
    assert len(read) < 200
    monkeypatch.undo()
    assert not masks.among(tmp_path, ["bad.png", "gone.png", "good.png"]).any()
    assert masks.among(tmp_path, []).shape == (0,)
