"""Only the same picture is a duplicate. Images of one object or scene are related, and no set collapses."""

import io
from importlib import resources

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from ivvae_tf import InputError
from ivvae_tf.data.images.storage import DiskImages
from ivvae_tf.data.related import neighbours
from ivvae_tf.data.related.duplicates import find_duplicates
from ivvae_tf.data.related.groups import find_related, groups_by_pattern, merge_groups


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


def related(images, labels=None, names=None):
    labels = np.full(len(images), -1) if labels is None else np.asarray(labels)
    names = names or [f"train[{row}]" for row in range(len(images))]
    return find_related(images, find_duplicates(images), names, labels.reshape(len(images), -1 if len(images) else 1))


def assert_same_groups(groups, truth):
    np.testing.assert_array_equal(np.equal.outer(groups, groups), np.equal.outer(truth, truth))


def shot(scene, generator, left=0, flaw=False):
    """A frame of 192 pixels from a wider scene, with its own exposure and sensor noise."""
    frame = scene.crop((left, 0, left + 192, 192))
    if flaw:
        corner = generator.integers(30, 150, 2)
        ImageDraw.Draw(frame).ellipse([*corner, *corner + 8], fill=(30, 20, 20))
    pixels = stacked([frame])[0] * generator.uniform(0.95, 1.05) + generator.normal(0, 0.7, (48, 48, 3))
    return pixels.clip(0, 255).astype(np.uint8)


def videos(count, frames=40, step=1):
    generator = np.random.default_rng(0)
    scenes = [photo(seed, (300, 192)) for seed in range(count)]
    return np.stack([shot(scene, generator, step * frame) for scene in scenes for frame in range(frames)])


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
    assert find_duplicates(stacked(photos + changed, size)).tolist() == [*range(6)] * (1 + len(CHANGES))


@settings(max_examples=15, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.integers(0, 3), st.sets(st.sampled_from(list(CHANGES)), max_size=2)), max_size=10),
    st.randoms(use_true_random=False),
)
def test_mixed_changes_are_grouped_without_their_original_and_in_any_order(recipes, random):
    images = [photo(99)]
    for seed, names in recipes:
        images.append(photo(seed))
        for name in sorted(names):
            images[-1] = CHANGES[name](images[-1])
    truth, order = np.array([99] + [seed for seed, _ in recipes]), random.sample(range(len(images)), len(images))
    groups = find_duplicates(stacked(images)[order])
    assert_same_groups(groups, truth[order])


def test_copies_are_found_among_more_images_than_are_compared_with_one_another(monkeypatch):
    monkeypatch.setattr(neighbours, "_LEAF_SIZE", 64)
    photos = [photo(seed) for seed in range(300)]
    groups = find_duplicates(stacked(photos + [image.rotate(5) for image in photos[:50]] + [photos[7]] * 2000))
    assert groups.tolist() == [*range(300), *range(50), *[7] * 2000]


def test_digits_stay_apart_and_their_copies_do_not():
    with resources.files("ivvae_tf.data.sources").joinpath("mnist_sample.npz").open("rb") as file:
        digits = np.load(file)["train_images"][:2000].reshape(-1, 28, 28, 1)
    resaved = stacked([saved(Image.fromarray(digit[..., 0])) for digit in digits[:100]], (28, 28))
    groups = find_duplicates(np.concatenate([digits, resaved]))
    assert grouped(groups[:2000]) < 0.01
    assert np.mean(groups[:100] == groups[2000:]) >= 0.85
    assert np.bincount(related(digits).groups).max() < 100


def test_plain_images_are_copies_only_if_identical():
    generator, shapes = np.random.default_rng(0), []
    for left in (4, 8, 12, 16):
        shapes.append(Image.new("L", (48, 48)))
        ImageDraw.Draw(shapes[-1]).ellipse((left, 10, left + 27, 30), 255)
    shapes = stacked([*shapes, Image.new("L", (48, 48), 128)])
    noisy = np.repeat(shapes, 4, axis=0) ^ generator.integers(4, size=(20, 48, 48, 1), dtype=np.uint8)
    assert find_duplicates(np.concatenate([shapes, noisy, noisy[:2]])).tolist() == [*range(25), 5, 6]
    tiny = stacked([photo(0), saved(photo(0)), photo(0)], (8, 8))
    assert find_duplicates(tiny).tolist() == [0, 1, 0]
    assert find_duplicates(tiny[:0]).shape == (0,)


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
    assert grouped(find_duplicates(noisy)) < 0.05


@pytest.mark.parametrize("change", ["flaw", "shift", "colour"])
def test_a_second_shot_is_no_duplicate_even_without_other_look_alikes(change):
    generator = np.random.default_rng(0)
    scenes = [photo(seed, (200, 192)) for seed in range(10)]
    first = np.stack([shot(scene, generator) for scene in scenes])
    second = np.stack([shot(scene, generator, int(change == "shift"), change == "flaw") for scene in scenes])
    if change == "colour":
        second = second[..., ::-1]
    assert grouped(find_duplicates(np.concatenate([first, second]))) == 0


@pytest.mark.parametrize(("count", "products", "jitter"), [(160, 1, 0), (160, 1, 3), (24, 1, 0), (240, 6, 0)])
def test_parts_before_a_fixed_camera_are_no_duplicates_and_can_be_split(count, products, jitter):
    generator = np.random.default_rng(0)
    scenes = [photo(seed, (200, 192)) for seed in range(products)]
    labels = np.arange(count) // products % 2
    images = [
        shot(scenes[row % products], generator, generator.integers(jitter + 1), labels[row]) for row in range(count)
    ]
    assert grouped(find_duplicates(np.stack(images))) == 0
    groups = related(np.stack(images), labels).groups
    for label in (0, 1):
        assert len(set(groups[labels == label])) > count / 6


def test_classes_that_each_have_their_own_fixed_camera_can_be_split():
    labels = np.arange(360) // 30
    assert np.bincount(related(videos(12, frames=30, step=0), labels).groups).max() <= 8


@pytest.mark.parametrize(("count", "step"), [(16, 1), (6, 1), (16, 2), (16, 0)])
def test_each_video_is_one_group_with_all_labels_or_few(count, step):
    images = videos(count, step=step)
    video = np.arange(len(images)) // 40
    assert grouped(find_duplicates(images)) == 0
    for labels in (video % 2, np.where(np.arange(len(images)) % 20, -1, video % 2)):
        result = related(images, labels)
        assert_same_groups(result.groups, video)
        assert f"{count} groups of up to 40" in result.notices[0]


def test_a_video_that_is_a_whole_class_is_cut_up():
    labels = np.arange(200) // 100
    assert np.bincount(related(videos(2, frames=100), labels).groups).max() <= 35


def exposures(count):
    """Four shots of each of some parts, which have one design and their own faint grain."""
    generator = np.random.default_rng(0)
    design = photo(1000, (200, 192))
    parts = [Image.blend(design, photo(seed, (200, 192)), 0.15) for seed in range(count)]
    return np.stack([shot(part, generator, generator.integers(3)) for part in parts for _ in range(4)])


def test_shots_of_one_part_are_related_in_any_order_and_as_parts_are_added(tmp_path):
    images = exposures(60)
    part = np.arange(240) // 4
    assert_same_groups(related(images[:160]).groups, part[:160])
    order = np.random.default_rng(0).permutation(240)
    images.tofile(tmp_path / "pixels")
    with (tmp_path / "pixels").open("rb") as file:
        on_disk = DiskImages(file, order * images[0].size, images.shape[1:])
        assert_same_groups(related(on_disk).groups, part[order])


def test_a_turned_copy_with_a_watermark_is_related_but_no_duplicate():
    photos = [photo(seed) for seed in range(30)]
    marked = ImageOps.mirror(photos[0]).rotate(8)
    ImageDraw.Draw(marked).rectangle((40, 30, 44, 33), "white")
    images = stacked([*photos, marked])
    assert grouped(find_duplicates(images)) == 0
    assert related(images).groups.tolist() == [*range(30), 0]


@pytest.mark.parametrize("count", [0, 1, 2, 3, 40])
def test_unrelated_photos_stay_alone_without_a_notice(count):
    result = related(stacked([photo(seed) for seed in range(40)])[:count])
    assert result.groups.tolist() == [*range(count)]
    assert result.notices == []


def related_by_name(names, labels):
    """The images are too small to be compared."""
    images = np.random.default_rng(0).integers(256, size=(len(names), 4, 4, 3), dtype=np.uint8)
    return related(images, labels, names)


@pytest.mark.parametrize(
    "scheme",
    [
        "{kind}/P{patient:04}-v{visit}.jpg",
        "{kind}/{kind}-{patient}-{visit}.jpeg",
        "{kind}/person{patient}_{kind}_{row}.png",
        "scan {patient} ({visit}).tif",
    ],
)
def test_names_that_start_with_a_patient_are_related(scheme):
    rows = np.arange(120)
    patients = rows // 4
    names = [scheme.format(kind="ab"[row // 4 % 2], patient=row // 4, visit=row % 4, row=row) for row in rows]
    for labels in (patients % 2, np.where(rows % 7, -1, patients % 2)):
        result = related_by_name(names, labels)
        assert_same_groups(result.groups, patients)
        assert "30 stems" in result.notices[0]
        assert "--group_pattern" in result.notices[0]


def test_two_schemes_of_names_in_one_set_are_both_found():
    patients = np.arange(120) // 3
    schemes = ["IM-{:04}-{}.jpeg", "person{}_virus_{}.jpeg"]
    names = [schemes[patient % 2].format(patient, row) for row, patient in enumerate(patients)]
    assert_same_groups(related_by_name(names, patients % 2).groups, patients)


@pytest.mark.parametrize(
    "scheme",
    [
        "{kind}/IMG_{row:04}.jpg",
        "{kind}/IMG_{counter:04}.jpg",
        "{kind}/{kind}_{counter}.jpg",
        "{kind}/{counter}_{kind}.jpg",
        "{kind}/site{site}_{row}.jpg",
        "{kind}/site{site}_{kind}_{row}.jpg",
        "{kind}/{kind}_site{site}_{row}.jpg",
        "{kind}/lab{lab}_{row}.jpg",
        "part{site}/{kind}/{kind}_{restarted}.jpg",
    ],
)
def test_counters_and_the_names_of_classes_and_sites_relate_nothing(scheme):
    rows = np.arange(480)
    classes = rows % 12
    names = []
    for row in rows:
        counter = row // 12
        fields = {"site": counter % 4, "lab": counter % 20, "restarted": counter // 4}
        names.append(scheme.format(kind=f"class{row % 12}", row=row, counter=counter, **fields))
    for labels in (classes, np.where(rows < 120, classes, -1), np.where(rows < 12, classes, -1), np.full(480, -1)):
        assert grouped(related_by_name(names, labels).groups) == 0


def test_a_pattern_names_groups_by_its_captures_or_its_match():
    names = ["7_cat/12_a.jpg", "7_cat/12_b.jpg", "dog/3_a.jpg", "dog/other.jpg"]
    assert groups_by_pattern(names, r"^(\d+)_").tolist() == ["12", "12", "3", ""]
    assert groups_by_pattern(names, r"_[ab]").tolist() == ["_a", "_b", "_a", ""]
    assert groups_by_pattern(names, r"^(\w+)/(\d+)").tolist() == ["7_cat/12", "7_cat/12", "dog/3", ""]


@pytest.mark.parametrize(("pattern", "cause"), [("(", "not a regular expression"), ("^P", "matches no file.*1.jpg")])
def test_a_useless_pattern_is_refused(pattern, cause):
    with pytest.raises(InputError, match=f"--group_pattern.*{cause}"):
        groups_by_pattern(["Photos/1.jpg"], pattern)


def test_groupings_merge_through_chains_and_not_through_empty_names():
    merged = merge_groups(np.array([9, 9, 4, 70, 2, 3]), np.array(["", "a", "a", "", "", "b"]))
    assert merged.tolist() == [0, 0, 0, 1, 2, 3]
