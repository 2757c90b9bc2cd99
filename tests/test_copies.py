"""Copies share a group, and images that merely look alike do not."""

import io
from importlib import resources

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from ivvae_tf.data.images import copies, likeness


def photo(seed, size=(96, 72)):
    generator = np.random.default_rng(seed)
    layers = [Image.fromarray(generator.integers(256, size=(n, n, 3), dtype=np.uint8)).resize(size) for n in (5, 16)]
    return Image.blend(*layers, 0.5)


def saved(image, quality=75):
    image.save(content := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(content)


def stacked(images, size=(48, 48)):
    return np.stack([np.atleast_3d(image.resize(size, Image.Resampling.BILINEAR)) for image in images])


def grouped(groups):
    """The share of images that are not alone."""
    return np.mean(np.bincount(groups)[groups] > 1)


CHANGES = {
    "re-saved": lambda image: saved(image, 50),
    "resized": lambda image: image.resize((image.width * 2 // 3, image.height * 2 // 3)),
    "mirrored": ImageOps.mirror,
    "upside down": ImageOps.flip,
    "on its side": lambda image: image.transpose(Image.Transpose.ROTATE_90),
    "turned left": lambda image: image.rotate(6),
    "turned right": lambda image: image.rotate(-4, Image.Resampling.BILINEAR, fillcolor="white"),
    "brightened": lambda image: ImageEnhance.Brightness(image).enhance(1.25),
}


@pytest.mark.parametrize(("mode", "size"), [("RGB", (48, 48)), ("L", (32, 32)), ("RGB", (120, 90))])
def test_every_kind_of_copy_joins_its_own_original_alone(mode, size):
    photos = [photo(seed).convert(mode) for seed in range(6)]
    changed = [saved(change(image), 90) for change in CHANGES.values() for image in photos]
    assert copies.groups(stacked(photos + changed, size)).tolist() == [*range(6)] * (1 + len(CHANGES))


@settings(max_examples=15, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.integers(0, 3), st.sets(st.sampled_from(list(CHANGES)), max_size=2)), max_size=12),
    st.randoms(use_true_random=False),
)
def test_mixed_changes_are_grouped_without_their_original_and_in_any_order(recipes, random):
    images = [photo(99)]
    for seed, names in recipes:
        images.append(photo(seed))
        for name in sorted(names):
            images[-1] = CHANGES[name](images[-1])
    truth, order = np.array([99] + [seed for seed, _ in recipes]), random.sample(range(len(images)), len(images))
    groups = copies.groups(stacked(images)[order])
    np.testing.assert_array_equal(np.equal.outer(groups, groups), np.equal.outer(truth[order], truth[order]))


def test_many_copies_of_a_photo_make_one_group():
    turned = [photo(seed).rotate(angle) for seed in (0, 1) for angle in (-6, 0, 6)]
    images = [saved(image, quality) for image in turned for quality in range(60, 95, 2)]
    assert copies.groups(stacked(images)).tolist() == [0] * 54 + [1] * 54


def test_copies_are_found_among_more_images_than_are_compared_with_one_another(monkeypatch):
    monkeypatch.setattr(copies, "_LEAF", 32)
    photos = [photo(seed) for seed in range(300)]
    groups = copies.groups(stacked(photos + [image.rotate(5) for image in photos[:50]] + [photos[7]] * 2000))
    assert groups.tolist() == [*range(300), *range(50), *[7] * 2000]


def test_digits_stay_apart_and_their_copies_do_not():
    with resources.files("ivvae_tf.data.sources").joinpath("mnist_sample.npz").open("rb") as file:
        digits = np.load(file)["train_images"][:2000].reshape(-1, 28, 28, 1)
    resaved = stacked([saved(Image.fromarray(digit[..., 0])) for digit in digits[:100]], (28, 28))
    groups = copies.groups(np.concatenate([digits, resaved]))
    assert grouped(groups[:2000]) < 0.01
    assert np.mean(groups[:100] == groups[2000:]) >= 0.95


def test_plain_images_are_copies_only_if_identical():
    generator, shapes = np.random.default_rng(0), []
    for left in (4, 8, 12, 16):
        shapes.append(Image.new("L", (48, 48)))
        ImageDraw.Draw(shapes[-1]).ellipse((left, 10, left + 27, 30), 255)
    shapes = stacked([*shapes, Image.new("L", (48, 48), 128)])
    noisy = np.repeat(shapes, 4, axis=0) ^ generator.integers(4, size=(20, 48, 48, 1), dtype=np.uint8)
    assert copies.groups(np.concatenate([shapes, noisy, noisy[:2]])).tolist() == [*range(25), 5, 6]
    tiny = stacked([photo(0), saved(photo(0)), photo(0)], (8, 8))
    assert copies.groups(tiny).tolist() == [0, 1, 0]
    assert copies.groups(tiny[:0]).shape == (0,)


@pytest.mark.parametrize("kind", ["scene", "form"])
def test_frames_that_differ_in_one_place_stay_apart(kind):
    generator, ground, frames = np.random.default_rng(0), photo(0, (192, 192)), []
    if kind == "form":
        ground = Image.new("RGB", (192, 192), (245, 245, 240))
        for top in range(15, 170, 28):
            ImageDraw.Draw(ground).rectangle((15, top, 100 + top // 3, top + 20), outline="black", width=2)
    for _ in range(60):
        frames.append(ground.copy())
        stroke = generator.integers(20, 150, 2) + generator.integers(25, size=(4, 2))
        ImageDraw.Draw(frames[-1]).line(stroke.ravel().tolist(), "navy", 2)
    noisy = stacked(frames) + generator.integers(3, size=(60, 48, 48, 3), dtype=np.uint8)
    assert grouped(copies.groups(noisy)) < 0.05


def test_a_slow_change_from_one_photo_to_another_does_not_become_one_group():
    frames = [Image.blend(photo(0), photo(1), share) for share in np.linspace(0, 1, 200)]
    groups = copies.groups(stacked(frames))
    assert np.bincount(groups).max() < 100


def test_a_known_shift_is_measured_and_a_turn_is_not():
    wide = photo(0, (200, 192))
    first, shifted = wide.crop((0, 0, 192, 192)), wide.crop((2, 0, 194, 192))
    ones, others = stacked([first, first]), stacked([shifted, first.rotate(7, Image.Resampling.BICUBIC)])
    pose = likeness.poses(likeness.spectra(ones), likeness.spectra(others))
    assert np.degrees(np.abs(pose.tilt)) == pytest.approx([0, 7], abs=1.01)
    # Half a pixel along one axis, of which edges of all directions see 1 / √2.
    assert likeness.differences(ones, others, pose).slip == pytest.approx([0.5 / np.sqrt(2), 0], abs=0.04)
