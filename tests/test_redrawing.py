"""The layered decoder, redrawing from real pixels, and the evidence for a class."""

import contextlib
import itertools
import re
import resource
import shlex
import shutil
import tracemalloc
from pathlib import Path

import hypothesis
import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import tiny_backbone
from helpers import DISCS, command, disc_photos, folder_content, python, toy_images, write_photos
from hypothesis import strategies as st
from PIL import Image, ImageCms
from scipy import ndimage, stats

import ivvae_tf
from ivvae_tf import IVVAE, InputError, Run
from ivvae_tf.analysis.counterfactuals import alignment, appearance, seams
from ivvae_tf.data.images.provenance import Mark, read_mark
from ivvae_tf.losses.likelihoods import LIKELIHOODS
from ivvae_tf.networks.convolutions import Up

pytestmark = pytest.mark.slow

PHOTOS, NAMES, PLACES = disc_photos(6, seed=1)
SETTINGS = {"model.image_shape": [16, 16, 3], "model.style": 6, "evaluation.redrawings": 3}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    home, (photos, names, _) = tmp_path_factory.mktemp("discs") / "it's $(here)", disc_photos(150)
    folders = [f"test/{n}" if row >= 120 else f"train/{n if row < 12 else 'unlabelled'}" for row, n in enumerate(names)]
    # One test label is wrong, so that the report has a mistake to explain.
    folders[120] = "test/red"
    write_photos(photos, [home / "photos" / folder / f"{row}.png" for row, folder in enumerate(folders)])
    backbone = tiny_backbone.save(home / "backbone")
    return Run.open(
        ivvae_tf.run(home / "photos", workdir=home / "run", backbone=backbone, epochs=100, settings=SETTINGS).workdir
    )


def test_the_decoder_changes_the_class_and_keeps_the_ground(run):
    drawn = 255 * run.model.reconstruct(PHOTOS, "red")
    reddest = [image[np.unravel_index((image[..., 0] - image[..., 1]).argmax(), (16, 16))] for image in drawn]
    np.testing.assert_allclose(np.mean(reddest, 0), DISCS["red"], atol=45)
    grounds = [np.median(own, (1, 2, 3)) for own in (drawn, PHOTOS)]
    assert np.corrcoef(*grounds)[0, 1] > 0.8
    scores = run.metrics["test"]
    assert (scores["swap_judge"], scores["error"]) == ("test", scores["start_error"])
    assert scores["swap"] > 0.8
    assert not any("drawings" in warning for warning in run.metrics["warnings"])


def test_a_redrawing_replaces_the_whole_object_and_nothing_outside_its_mask(run):
    table = run.redraw(PHOTOS[:2])
    assert table[["path", "class"]].to_numpy().tolist() == [["0", "green"], ["0", "red"], ["1", "blue"], ["1", "red"]]
    assert table["reached"].all()
    again = run.predict(np.stack(table["image"]))
    for row, own in table.iterrows():
        photo, image, mask = PHOTOS[int(own["path"])], np.asarray(own["image"]), np.asarray(own["mask"])
        np.testing.assert_array_equal(image[mask == 0], photo[mask == 0])
        assert 0.1 < own["changed"] == pytest.approx(mask.mean() / 255, abs=1e-5) and own["changed"] < 0.7
        assert own["confidence"] == pytest.approx(again[f"p_{own['class']}"][row], abs=1e-4)
        remnant = np.abs(image - np.array(DISCS[NAMES[int(own["path"])]])).max(2) < 40
        assert remnant.sum() < 10
        (source,) = own["sources"]
        assert source.startswith("train/") and run.predict(source)["class"][0] == own["class"]


def test_any_size_is_kept_and_a_photo_of_the_asked_class_is_left_alone(run):
    large = Image.fromarray(PHOTOS[0]).resize((301, 170))
    table = run.redraw([large, PHOTOS[2], large.convert("L").resize((3, 2))], "red")
    assert [image.size for image in table["image"]] == [(301, 170), (48, 48), (3, 2)] == [m.size for m in table["mask"]]
    assert (table["changed"][1], table["sources"][1], table["image"][2].mode) == (0, [], "L")
    np.testing.assert_array_equal(table["image"][1], PHOTOS[2])
    with pytest.raises(InputError, match="'pink'"):
        run.redraw(PHOTOS, "pink")


def test_the_evidence_lies_on_the_object_and_speaks_against_another_class(run):
    evidence = run.evidence(PHOTOS)
    assert evidence.shape == (6, 48, 48)
    np.testing.assert_array_equal(evidence, run.evidence(PHOTOS, NAMES))
    near = ndimage.binary_dilation(PLACES, np.ones((1, 9, 9)))
    assert np.abs(evidence[near]).mean() > 3 * np.abs(evidence[~near]).mean()
    assert not np.allclose(evidence, run.evidence(PHOTOS, np.roll(NAMES, 1)), atol=0.01)


def test_the_commands_write_marked_files_and_follow_moved_photos(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_photos(PHOTOS[:2], [Path("new/a/=same.png"), Path("new/b/=same.png")])
    Path("new/broken.png").write_text("no image")
    flags = (f"--workdir={run.workdir}", "--redraw", "--images=new", "--classes=red")
    home = run.data_folder.rename(tmp_path / "moved")
    try:
        with pytest.raises(InputError, match=r"no longer in .*--dataset=FOLDER"):
            command("generate", *flags, "--output=out")
        with pytest.raises(InputError, match="would train on the drawings"):
            command("generate", *flags, "--dataset=moved", "--output=moved/out")
        with pytest.warns(UserWarning, match="broken.png"):
            command("generate", *flags, "--dataset=moved", "--output=out")
    finally:
        home.rename(run.settings["dataset"])
    table = pd.read_csv("out/redrawings.csv")
    assert table["file"].tolist() == ["red/=same.png", "red/=same-2.png"]
    with Image.open("out/red/=same.png") as written:
        assert "not a real photo" in written.info["Description"] and b"compositeSynthetic" in written.info["xmp"]
    with pytest.raises(InputError, match="in use"):
        command("generate", *flags, "--output=new")
    with pytest.raises(InputError, match="in use for the redrawings of another model, or as other classes"):
        command("generate", *flags, "--classes=green", "--output=out")
    for figure in ("class_changes", "evidence"):
        command("generate", flags[0], f"--figure={figure}", "--count=1", f"--output={figure}.png")
        assert Image.open(f"{figure}.png").width > 300


@contextlib.contextmanager
def files_limited_to(size):
    """As on a full disk, a write that crosses the limit is cut short, and the next one fails."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_full_disk_is_an_error_that_names_the_file(run, tmp_path, monkeypatch):
    monkeypatch.setattr("ivvae_tf.shell.cli.opened_run", lambda _: run)
    write_photos(disc_photos(300)[0][:, ::8, ::8], [tmp_path / f"new/{row}.png" for row in range(300)])
    flags = (f"--workdir={run.workdir}", f"--images={tmp_path}/new")
    command("predict", *flags, f"--output={tmp_path}/whole.csv")
    with pytest.raises(OSError, match=r"short\.csv"), files_limited_to((tmp_path / "whole.csv").stat().st_size - 99):
        command("predict", *flags, f"--output={tmp_path}/short.csv")
    # These are red already, and so are quick to redraw.
    write_photos([PHOTOS[2, ::6, ::6]] * 9, [tmp_path / f"red/{row}{'_' * 99}.png" for row in range(9)])
    run.redraw(tmp_path / "red", "red")
    with pytest.raises(OSError, match=r"redrawings\.csv"), files_limited_to(1500):
        command(
            "generate", flags[0], "--redraw", f"--images={tmp_path}/red", f"--output={tmp_path}/out", "--classes=red"
        )
    assert pd.read_csv(tmp_path / "out/redrawings.csv")["reached"].notna().all()


def test_redrawing_skips_what_it_cannot_use_and_resumes(run, tmp_path):
    new, out = tmp_path / "new", tmp_path / "out"
    write_photos(PHOTOS[:3], [new / "a.png", new / "A.jpg", new / "c.png"])
    Image.fromarray(np.full((9, 9), 300, np.uint16)).save(new / "b_deep.png")
    (new / "broken.png").write_text("no image")
    assert run.redraw_to_folder([new / "A.jpg", new / "a.png"], out, "red") == 2
    # The job was killed between a picture and its row, and someone has since added a column.
    table = pd.read_csv(out / "redrawings.csv")
    table[:1].assign(note="mine").to_csv(out / "redrawings.csv", index=False)
    first = (out / "red/A.png").stat()
    with pytest.warns(UserWarning, match=r"(?s)Skipped 2 files.*b_deep\.png.*broken\.png"):
        assert run.redraw_to_folder(new, out, "red") == 2
    table = pd.read_csv(out / "redrawings.csv").fillna("")
    assert table["file"].tolist() == ["red/A.png", "red/a-2.png", "red/c.png"]
    assert table["note"].tolist() == ["mine", "", ""] and len(list(out.glob("red/*"))) == 3
    assert (out / "red/A.png").stat().st_ino == first.st_ino

    before = folder_content(out)
    assert run.redraw_to_folder(new / "c.png", out, "red") == 0 and folder_content(out) == before
    shutil.copy(new / "a.png", out / "red/c.png")
    assert run.redraw_to_folder(new / "c.png", out, "red") == 1
    assert (out / "red/c.png").read_bytes() == (new / "a.png").read_bytes()


def test_a_redrawing_names_its_source_as_the_run_does(run, tmp_path):
    path, digest = run.images[["path", "digest"]].iloc[-1]
    run.redraw_to_folder(path, tmp_path / "out", "red")
    (file,) = tmp_path.glob("out/red/*")
    assert read_mark(file) == Mark(Path(path).name, digest)
    assert read_mark(run.data_folder / path) is None
    assert {read_mark(figure) for figure in (run.workdir / "figures").iterdir()} == {Mark()}


def test_each_class_gets_one_portable_folder(run, tmp_path):
    names = [
        "a/b",
        "a:b",
        "a_b",
        "CON",
        "बिल्ली",
        "बल्ला",
        "..",
        "Cat",
        "cat",
        "redrawings.csv",
        "=x",
        "é" * 200,
        "é" * 201,
    ]
    renamed = Run.open(run.workdir)
    renamed._model = IVVAE((8, 8, 1), names, 2, seed=0)
    write_photos(PHOTOS[:1], [tmp_path / "nul.png"])
    renamed.redraw_to_folder(tmp_path / "nul.png", tmp_path / "out", names)
    files = [tmp_path / "out" / file for file in pd.read_csv(tmp_path / "out/redrawings.csv")["file"]]
    assert all(file.is_file() and file.parent.parent == tmp_path / "out" and file.name == "nul_.png" for file in files)
    folders = [file.parent.name for file in files]
    assert folders[:11] == [
        *("a_b-2", "a_b-3", "a_b", "CON_", "बिल्ली", "बल्ला", "__", "Cat", "cat-2", "redrawings.csv-2", "=x")
    ]
    assert len(set(folders)) == len(names)


def test_transparency_and_the_colour_profile_are_kept(run, tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    alpha = np.full((48, 48), 255, np.uint8)
    alpha[0, 0], alpha[-2:] = 0, 240
    photo, exif = np.dstack([PHOTOS[0], alpha]), Image.Exif()
    # The file lies on its side.
    exif[274] = 6
    Image.fromarray(np.rot90(photo)).save(tmp_path / "cut.png", icc_profile=profile, exif=exif)
    Image.fromarray(PHOTOS[0]).convert("L").convert("RGB").save(tmp_path / "grey.jpg", icc_profile=profile)
    run.redraw_to_folder([tmp_path / "cut.png", tmp_path / "grey.jpg"], tmp_path / "out", "red")
    written = [Image.open(tmp_path / "out/red" / name) for name in ("cut.png", "grey.png")]
    assert [(image.mode, image.info["icc_profile"]) for image in written] == [("RGBA", profile), ("RGB", profile)]

    (row,) = run.redraw(Image.fromarray(photo), "red").itertuples()
    pixels, is_unedited = np.asarray(row.image), np.asarray(row.mask) == 0
    np.testing.assert_array_equal(pixels, written[0])
    np.testing.assert_array_equal(pixels[..., 3], alpha)
    assert is_unedited[-2:].any() and not is_unedited.all()
    np.testing.assert_array_equal(pixels[is_unedited], photo[is_unedited])
    assert row.confidence == pytest.approx(run.predict(tmp_path / "out/red/cut.png")["p_red"][0], abs=1e-3)


def peak_bytes(function):
    """Of NumPy's arrays. Pillow's images are not counted."""
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_large_photo_and_many_maps_take_little_working_memory(run):
    run.redraw(PHOTOS[:1], "red")
    large = np.asarray(Image.fromarray(PHOTOS[0]).resize((3600, 3600)))
    table, peak = peak_bytes(lambda: run.redraw(large[None], "red"))
    assert peak < 1.5 * large.nbytes and table["reached"][0]
    small = np.asarray(table["image"][0].resize((48, 48)))
    areas = {name: np.sum(np.abs(small - np.array(colour)).max(2) < 40) for name, colour in DISCS.items()}
    assert areas["blue"] < 10 and areas["red"] > 0.6 * PLACES[0].sum()
    many = np.broadcast_to(large[::4, ::4], (12, 900, 900, 3))
    maps, peak = peak_bytes(lambda: run.evidence(many))
    assert maps.shape == (12, 900, 900) and peak < 1.5 * maps.nbytes


@pytest.mark.parametrize("suffix", ["png", "gif", "pdf", "svg"])
def test_generate_replaces_only_its_own_pictures(run, tmp_path, monkeypatch, suffix):
    monkeypatch.setattr("ivvae_tf.shell.cli.opened_run", lambda _: run)
    output = tmp_path / f"picture.{suffix}"
    flags = (f"--workdir={run.workdir}", f"--output={output}", "--count=1")
    if suffix == "svg":
        output.write_text('<svg xmlns="http://www.w3.org/2000/svg"><text>ivvae_tf</text></svg>')
    else:
        Image.fromarray(PHOTOS[0]).save(output)
    before = output.read_bytes()
    with pytest.raises(InputError, match="was not written by ivvae_tf"):
        command("generate", *flags)
    assert output.read_bytes() == before
    output.unlink()
    for _ in range(2):
        command("generate", *flags)
    if suffix == "png":
        with pytest.raises(InputError, match="one of the images to draw"):
            command("generate", *flags, f"--images={tmp_path}")


def test_export_replaces_no_foreign_model(run, tmp_path):
    (tmp_path / "theirs.tflite").write_bytes(b"\0\0\0\0TFL3")
    with pytest.raises(InputError, match="was not written by ivvae_tf"):
        run.export(tmp_path / "theirs.tflite", "litert")
    assert run.export(tmp_path / "ours.tflite", "litert") == run.export(tmp_path / "ours.tflite", "litert")


def test_the_report_says_labelled_or_predicted_and_its_commands_run(run, browser, tmp_path, monkeypatch):
    page = browser.new_page()
    page.goto((run.workdir / "report.html").as_uri())
    audit = run.audit().set_index("path")
    for caption in page.locator(".gallery", has_text="counterfactuals").locator("figcaption").all_inner_texts():
        row = audit.loc[re.search(r"test/\S+png", caption)[0]]
        assert caption.startswith(f"Labelled {row['label']}, predicted {row['class']}\nRedrawn as")
    monkeypatch.chdir(tmp_path)
    commands = page.locator("code.command").all_text_contents()
    for _, _, module, *flags in map(shlex.split, commands):
        # To train again would take too long, so that command only reads its settings and its data.
        command(module.removeprefix("ivvae_tf."), *flags, *["--dry_run"] if module.endswith("train") else [])
    assert len(commands) == 3 and len(pd.read_csv("next.csv")) == 50 and read_mark(Path("class_changes.png"))


def test_the_report_shows_and_enlarges_redrawings_and_evidence(run, browser):
    page, trouble = browser.new_page(), []
    page.on("pageerror", trouble.append)
    page.goto((run.workdir / "report.html").as_uri())
    assert "the model takes 3 for that class" in page.locator("#warnings").text_content()
    assert page.locator(".gallery", has_text="Saliency maps and counterfactuals").locator("img").count() == 9
    picture = page.locator(".gallery", has_text="Misclassified test images").locator("img").nth(1)
    picture.press("Enter")
    assert page.locator("#enlarged img").bounding_box()["width"] > 2 * picture.bounding_box()["width"]
    assert (
        page.locator("#enlarged p").text_content().startswith("The saliency map for the predicted class\nLabelled red")
    )
    page.keyboard.press("Escape")
    page.get_by_role("link", name="Figures").click()
    assert page.locator("#figures img").first.is_visible() and not trouble


def test_a_stored_run_of_two_heads_without_a_backbone_answers_too(tmp_path):
    run = Run.open(shutil.copytree(Path(__file__).with_name("fixtures") / "run_v1_two_heads", tmp_path / "run"))
    (_, head), images = run.model.class_names, toy_images(2)[0]
    with pytest.raises(InputError, match="several heads"):
        run.evidence(images)
    assert run.evidence(images, head=head).any()
    table = run.redraw(images, run.model.class_names[head], head=head)
    assert set(table["head"]) == {head} and table["changed"].max() == 1


@pytest.mark.parametrize("shape", [(64, 40, 3), (9, 30, 1), (4, 4, 3), (100, 100, 1)])
def test_the_layered_decoder_draws_any_shape_and_is_saved(shape, tmp_path):
    model = IVVAE(shape, 3, 2, decoder="layered", likelihood="detailed_laplace", seed=0)
    model.save(tmp_path / "m.keras")
    drawn = model.generate([0, 1], np.zeros(2))
    assert drawn.shape == (2, *shape) and not np.allclose(*drawn)
    np.testing.assert_array_equal(keras.models.load_model(tmp_path / "m.keras").generate([0, 1], np.zeros(2)), drawn)


def test_the_likelihood_is_a_tempered_laplace_that_also_minds_edges():
    likelihood, even = LIKELIHOODS["detailed_laplace"](tf.zeros((1, 4, 4, 1)), 0.2), np.full((1, 4, 4, 1), 0.6, "f")
    expected = 300 * stats.laplace(0.5, 0.2).logpdf(0.6)
    assert np.sum(likelihood.log_prob(even)) == pytest.approx(expected, rel=1e-4)
    even[:, 2:] = 0.4
    # Two steps of 0.2 among four blocks, at twice the weight.
    assert np.sum(likelihood.log_prob(even)) == pytest.approx(expected - 300 * 2 * (0.4 / 4) / 0.2, rel=1e-4)


def test_the_gradient_of_a_kernel_with_few_outputs_is_the_stock_one():
    own, small = Up(4, None), tf.random.stateless_normal((3, 5, 6, 7), [0, 1])
    own.build(small.shape)
    with tf.GradientTape(persistent=True) as tape:
        losses = [tf.reduce_sum(out**2) for out in (own(small), keras.layers.Conv2DTranspose.call(own, small))]
    np.testing.assert_allclose(*(tape.gradient(loss, own.kernel) for loss in losses), atol=1e-3)


# Further out, the blob would run over the edge.
@hypothesis.given(st.floats(-0.08, 0.08), st.floats(-0.08, 0.08), st.floats(0.85, 1.1))
def test_alignment_undoes_a_shift_and_a_zoom_in_maps_and_in_pixels(down, across, zoom):
    def blob(side, centre, radius):
        places = (np.indices((side, side)).T.swapaxes(0, 1) + 0.5) / side
        return np.exp(-np.sum((places - centre) ** 2, -1, keepdims=True) / radius**2)

    moved = np.array([0.5 + down, 0.5 + across]), 0.2 * zoom
    target, donor = blob(alignment.SIDE, 0.5, 0.2), blob(alignment.SIDE, *moved)
    warp = alignment.Warp.fit(target, donor, 1.0, stiffness=0.1)
    assert np.abs(warp.apply_to_maps(donor, alignment.SIDE) - target).max() < 0.05
    photo = warp.apply_to_photo(Image.fromarray(np.uint8(255 * blob(90, *moved).repeat(3, 2))), (70, 70))
    # Near the edge, the donor's mirror image comes into view.
    assert np.abs(np.asarray(photo) / 255 - blob(70, 0.5, 0.2))[15:-15, 15:-15].max() < 0.06
    enlarged = np.vstack(
        [strip for _, strip in warp.warped_strips(np.uint8(255 * blob(30, *moved).repeat(3, 2)), (70, 70))]
    )
    assert np.abs(enlarged / 255 - blob(70, 0.5, 0.2))[15:-15, 15:-15].max() < 0.06


def test_the_seam_is_the_cheapest_of_all(monkeypatch):
    monkeypatch.setattr(seams, "SIDE", 4)
    monkeypatch.setattr(seams, "_neighbour_pairs", seams._neighbour_pairs.__wrapped__)
    seeds, regions = np.arange(16).reshape(4, 4) == 0, np.array(list(itertools.product([0, 1], repeat=16)), bool)
    first, second = seams._neighbour_pairs()
    areas = seams._AREA_COST + np.pad(np.zeros((2, 2)), 1, constant_values=seams._BORDER_COST).ravel()
    for gaps in np.random.default_rng(0).uniform(0, seams._LARGE_GAP, (5, 16)):
        edges = seams._EDGE_COST + seams._GAP_COST * ((gaps[first] + gaps[second]) / 2) ** 2
        costs = regions @ areas + (regions[:, first] != regions[:, second]) @ edges
        found = (regions == seams.min_cut_region(seeds, gaps.reshape(4, 4)).ravel()).all(1)
        assert costs[found] == pytest.approx(costs[regions[:, 0]].min(), abs=0.004)


def test_a_thin_part_goes_with_its_object_and_a_donor_is_relit():
    gaps = np.zeros((seams.SIDE,) * 2)
    gaps[10:20, 10:20] = gaps[20:40, 15] = gaps[30:34, 35:39] = 0.4
    inside = seams.min_cut_region(np.arange(gaps.size).reshape(gaps.shape) == 15 * seams.SIDE + 15, gaps)
    assert inside[10:40, 15].all() and not inside[30:34, 35:39].any()
    donor = np.full((*gaps.shape, 3), 0.45)
    np.testing.assert_allclose(
        seams.lighting_gains(1.2 * (donor + seams.BLACK_OFFSET) - seams.BLACK_OFFSET, donor, inside, 0), 1.2, atol=0.01
    )


def test_a_look_brings_a_site_s_cast_and_blur():
    photos = np.uint8(
        ndimage.gaussian_filter(np.random.default_rng(0).uniform(0, 255, (5, 160, 160, 3)), (0, 0.7, 0.7, 0))
    )
    others = np.uint8(ndimage.gaussian_filter(photos * [1, 0.8, 0.6] + 20, (0, 1, 1, 0)))
    changed = Image.fromarray(photos[0])
    appearance.transfer(changed, appearance.Appearance.measure(photos[1:]), appearance.Appearance.measure(others[1:]))
    assert np.abs(np.float32(changed) - others[0]).mean() < 4 < np.abs(np.float32(photos[0]) - others[0]).mean() / 5


def test_a_model_with_a_backbone_loads_after_importing_only_the_package(run):
    loaded = python(
        "-c", "import sys, ivvae_tf, keras; keras.models.load_model(sys.argv[1])", run.workdir / "model.keras"
    )
    assert loaded.returncode == 0, loaded.stderr


def test_grey_thumbnails_are_drawn_at_64_pixels_and_redrawn_on_a_backbone_without_patches(tmp_path):
    photos, names, _ = disc_photos(90)
    grey, layers = photos[:, ::2, ::2, 1:2], keras.layers
    network = keras.Sequential(
        [
            keras.Input((16, 16, 3)),
            layers.Rescaling(1 / 255),
            layers.Conv2D(8, 3, activation="relu"),
            layers.GlobalMaxPooling2D(),
        ]
    )
    network.save(tmp_path / "network.keras")
    settings = {"evaluation.redrawings": 1}
    run = ivvae_tf.run(
        (grey, names), backbone=tmp_path / "network.keras", workdir=tmp_path / "run", epochs=1, settings=settings
    )
    assert run.model.reconstruct(grey[:1]).shape == (1, 64, 64, 1)
    (row,) = run.redraw(grey[:1], "green").itertuples()
    assert (row.image.mode, row.image.size, row.reached) == ("L", (24, 24), True)
    assert run.evidence(grey[:2]).shape == (2, 24, 24)
