"""Sites: reading them, taking their effect out, and saying what the labels do not cover."""

import shutil
from pathlib import Path

import hypothesis
import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import tiny_backbone
from helpers import ask_cpp, command, disc_photos, write_photos
from hypothesis import strategies as st

import ivvae_tf
from ivvae_tf import IVVAE, InputError, Run, data, report
from ivvae_tf.analysis.acquisition import acquire
from ivvae_tf.data.options import Options
from ivvae_tf.labelling import start
from ivvae_tf.metrics.classification import share_told
from ivvae_tf.networks.sites import SiteLayer
from ivvae_tf.probe.coverage import far_from_labels
from ivvae_tf.probe.domains import DomainCorrection
from ivvae_tf.probe.probe import Probe
from ivvae_tf.probe.space import FeatureSpace
from ivvae_tf.runs.manifest import Manifest
from ivvae_tf.runs.planning import plan_run
from ivvae_tf.runs.request import Request

pytestmark = pytest.mark.slow

SITES = np.array(["north", "<b>south</b>"])
SETTINGS = {"model.image_shape": [12, 12, 3], "model.style": 4, "model.decoder": "components"}


def clouds(shares, shift, seed=0):
    """Features that are a class's mean, a site's offset and noise. `shares` [S, C] are the cells' sizes."""
    generator, cells = np.random.default_rng(seed), np.repeat(np.arange(np.size(shares)), np.ravel(shares))
    sites, classes = np.divmod(cells, np.shape(shares)[1])
    means, offsets = (generator.normal(size=(size, 48)) for size in np.shape(shares)[::-1])
    return np.float32(means[classes] + shift * offsets[sites] + generator.normal(size=(len(cells), 48))), sites, classes


def some_labels(classes, may_label, each=8):
    labels = np.full(len(classes), -1)
    for class_id in np.unique(classes):
        labels[np.random.default_rng(0).permutation(np.flatnonzero((classes == class_id) & may_label))[:each]] = (
            class_id
        )
    return labels


def errors(features, sites, classes, labels):
    """Without the sites, with them, and with them withheld after learning."""
    probe = Probe.from_features(features, labels[:, None], [classes.max() + 1], None, sites, sites.max() + 1)
    answers = (
        Probe.from_features(features, labels[:, None], probe.class_sizes).probs[0],
        probe.probs[0],
        probe.classifiers[0].probs(probe.domain_correction.apply(features, np.full_like(sites, -1))),
    )
    return [np.mean(own.argmax(1) != classes) for own in answers]


@pytest.mark.parametrize(
    ("shares", "shift"), [(np.full((3, 3), 70), 2), ([[120, 60, 15], [15, 120, 60], [60, 0, 120]], 1)]
)
def test_a_class_labelled_at_one_site_is_found_at_all(shares, shift):
    features, sites, classes = clouds(shares, shift)
    without, known, withheld = errors(features, sites, classes, some_labels(classes, sites == classes))
    assert without > 0.15 and max(known, withheld) < 0.02


@pytest.mark.parametrize(
    "shares", [[[200, 10, 10], [10, 200, 10], [5, 0, 200]], np.full((40, 3), 4), [[99] * 3, [5, 0, 0]]]
)
def test_sites_that_have_no_effect_cost_nothing(shares):
    features, sites, classes = clouds(shares, shift=0)
    without, *others = errors(features, sites, classes, some_labels(classes, True))
    assert max(others) <= without + 0.01


def test_sites_with_classes_of_their_own_and_no_effect_keep_them():
    features, sites, classes = clouds([[150, 150, 0, 0], [0, 0, 150, 150]], shift=0)
    assert max(errors(features, sites, classes, some_labels(classes, True))) < 0.01


def test_the_layer_does_what_the_probe_does_one_image_at_a_time():
    features, sites, classes = clouds(np.full((3, 2), 40), shift=0.5)
    effects, layer = (
        DomainCorrection.fit(features, sites, 3, some_labels(classes, sites == 0)[:, None]),
        SiteLayer(48, 3),
    )
    layer.start(*effects)
    asked = np.where(np.arange(len(sites)) % 2, sites, -1)
    for rows in (slice(None), slice(7, 8)):
        cleaned = layer.removed(features[rows], layer.shares(features[rows], tf.constant(asked[rows], tf.int32)))
        np.testing.assert_allclose(cleaned, effects.apply(features, asked)[rows], atol=1e-4)


@hypothesis.given(st.integers(0, 99), st.sampled_from([2, 10]))
def test_far_marks_a_site_without_labels_and_no_ordinary_set(seed, each):
    features, sites, classes = clouds([[250, 60, 25]] * 2, shift=2, seed=seed)
    space = FeatureSpace.build(features[sites == 0])
    assert not far_from_labels(space, some_labels(classes[sites == 0], True, each)).any()
    far = far_from_labels(FeatureSpace.build(features), some_labels(classes, sites == 0, 10))
    assert far[sites == 1].mean() > 0.9 > 0.3 > far[sites == 0].mean()


def test_far_finds_the_few_labels_of_a_large_set():
    features, sites, classes = clouds(np.full((2, 3), 3000), shift=2)
    far = far_from_labels(FeatureSpace.build(features), some_labels(classes, sites == 0, 10))
    assert far[sites == 1].mean() > 0.9 > 0.3 > far[sites == 0].mean()


def test_the_share_told_runs_from_independent_to_determined():
    ids = np.arange(4000)
    assert share_told(ids % 4, ids % 8) == 1
    assert share_told(ids % 4, ids % 2) == pytest.approx(0.5, abs=0.01)
    assert share_told(ids % 4, np.random.default_rng(0).integers(200, size=4000)) < 0.02
    assert share_told(0 * ids, ids) == 0


def test_suggestions_reach_even_a_site_of_five_images():
    features, sites, _ = clouds([[900, 900], [3, 2], [300, 0]], shift=0)
    none, among = np.full((len(sites), 1), -1), np.ones(len(sites), bool)
    rows = acquire(Probe.from_features(features, none, [2]), among, 4, sites=sites)
    assert set(sites[rows]) == {0, 1, 2} and len(set(rows)) == 4


def site_photos(count, seed=0):
    photos, names, _ = disc_photos(count, seed)
    is_south = np.arange(count) // 3 % 2
    return np.uint8(photos * np.where(is_south[:, None, None, None], [1, 0.75, 0.35], 1)), names, SITES[is_south]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Photos whose labels all come from the north, a table of their sites, and a backbone."""
    home, (photos, names, sites) = tmp_path_factory.mktemp("sites"), site_photos(240)
    folders = np.where((np.arange(240) < 60) & (sites == "north"), names, "unlabelled")
    files = [
        f"train/{own}/{row}.png" if row < 210 else f"test/{names[row]}/{row}.png" for row, own in enumerate(folders)
    ]
    write_photos(photos, [home / "photos" / file for file in files])
    # A few sites are unknown, and a column of notes is no label.
    table = pd.DataFrame({"file": files, "Lab": np.where(np.arange(240) % 50, sites, ""), "notes": "a"})
    table.to_csv(home / "sites.csv", index=False)
    tiny_backbone.save(home / "backbone")
    return home


def arguments(home):
    return {
        "dataset": home / "photos",
        "labels": home / "sites.csv",
        "site_column": "lab",
        "backbone": home / "backbone",
    }


@pytest.fixture(scope="module")
def run(home):
    return Run.open(ivvae_tf.run(**arguments(home), workdir=home / "run", epochs=2, settings=SETTINGS).workdir)


def test_a_run_scores_each_site_and_audits_each_image(run):
    sites = run.metrics["sites"]
    assert {name: (own["labels"] > 0, own["error"]) for name, own in sites.items()} == {
        SITES[0]: (True, 0),
        SITES[1]: (False, 0),
    }
    assert run.metrics["site_reliance"] < 0.05 and "site_reliance" in run.summary()
    audit, stored = run.audit(), pd.read_csv(run.workdir / "audit.csv")
    assert audit["path"].tolist() == run.images["path"].tolist() == stored["path"].tolist()
    np.testing.assert_allclose(
        audit[["doubt", "novelty", "copy_group"]], stored[["doubt", "novelty", "copy_group"]], atol=1e-4
    )
    assert audit["doubt"].notna().tolist() == run.images["learnt"].tolist()
    numbers = audit["path"].str.extract(r"(\d+)\.png")[0].astype(int)
    assert audit["site"].tolist() == SITES[numbers // 3 % 2].tolist()
    assert audit["site_inferred"].tolist() == (numbers % 50 == 0).tolist()
    assert set(audit.set_index("path")["site"][run.suggest(2)["path"]]) == set(SITES)


def test_a_site_is_given_or_inferred_in_python_the_shell_and_the_server(run, tmp_path):
    photos, names, sites = site_photos(6, seed=1)
    inferred, wrong = run.predict(photos), run.predict(photos, sites[::-1])
    assert (inferred["class"].tolist(), inferred["site"].tolist()) == (names.tolist(), sites.tolist())
    assert wrong["site"].tolist() == sites[::-1].tolist() and not np.allclose(
        wrong["confidence"], inferred["confidence"], atol=1e-3
    )
    np.testing.assert_allclose(
        run.model.encoder.class_logits(run.embed(photos)), run.model.posterior(photos).class_logits[0], atol=1e-3
    )
    with pytest.raises(InputError, match=r"not seen the site 'east'.*'north'"):
        run.predict(photos, "east")

    write_photos(photos, files := [tmp_path / f"new/{row}.png" for row in range(6)])
    for _ in range(2):
        command(
            "predict",
            f"--workdir={run.workdir}",
            f"--images={tmp_path}/new",
            f"--output={tmp_path}/p.csv",
            "--site=North",
        )
    assert set(pd.read_csv(tmp_path / "p.csv")["site"]) == {"north"}

    contents, named = [file.read_bytes() for file in files], list(map(str, sites[::-1]))
    requests = [
        ("serving_default", {"images": photos}),
        ("encode_at_site", {"images": photos, "site": [""] * 6}),
        ("encode_bytes_at_site", {"image_bytes": contents, "site": named}),
        ("reconstruct_as_site", {"images": photos, "class_id": np.full(6, -1, np.int32), "site": named}),
    ]
    *answers, drawn = ask_cpp(run.workdir / "serving/1", requests, tmp_path)[-4:]
    for answer, table in zip(answers, (inferred, inferred, wrong), strict=True):
        np.testing.assert_allclose(answer["class_probs"].max(1), table["confidence"], atol=1e-3)
        assert [name.decode() for name in answer["site_name"]] == table["site"].tolist()
    np.testing.assert_allclose(drawn["images"], run.model.reconstruct(photos, sites=named), atol=1e-2)


def test_a_photo_is_redrawn_as_another_site_s(run):
    photos, names, _ = site_photos(3, seed=1)
    expected = np.uint8(photos * [1, 0.75, 0.35])
    table = run.redraw(photos, sites=SITES[1])
    assert table["class"].tolist() == names.tolist() and table["reached"].all()
    assert np.abs(np.stack(table["image"]) - np.float32(expected)).mean() < 6
    np.testing.assert_allclose(
        255 * run.model.reconstruct(photos, sites=SITES[1]).mean((1, 2)), expected.mean((1, 2)), atol=25
    )
    assert run.redraw(photos[:1], "red", sites=SITES)[["class", "site"]].to_numpy().tolist() == [
        ["red", s] for s in SITES
    ]


def test_the_map_names_an_image_on_hover_and_by_keys(run, browser):
    page, trouble = browser.new_page(), []
    page.on("pageerror", trouble.append)
    page.goto((run.workdir / "report.html").as_uri())
    page.select_option("#map-colouring", "Site")
    assert sorted(page.locator("#map-legend li").all_text_contents()) == sorted(SITES)
    assert page.locator("#map circle").count() == 240
    page.locator("#map circle").nth(9).hover(force=True)
    before = page.locator("#map-words").text_content()
    assert before.startswith(f"{run.images['path'][9]}\n")
    seen = {
        page.locator("#map-plot").press(key) or page.locator("#map-words").text_content()
        for key in ("ArrowLeft", "ArrowUp", "ArrowDown")
    }
    assert seen - {before} and not trouble


def test_a_changed_site_trains_a_new_version(run, home, tmp_path):
    table = pd.read_csv(home / "sites.csv")
    request = arguments(home) | {"settings": SETTINGS, "epochs": 2}
    assert plan_run(Request.from_arguments(**request), run.workdir).manifest
    table.loc[1:5, "Lab"] = "east"
    place = plan_run(Request.from_arguments(**request | {"labels": table}), run.workdir)
    assert (place.changes, place.table.info.site_names[-1]) == (["5 changed sites"], "east")


def test_without_a_site_column_the_run_warns_and_names_the_column(home, tmp_path, without_figures):
    table = pd.read_csv(home / "sites.csv")
    table["label"] = table["file"].str.split("/").str[1].replace("unlabelled", "")
    run = ivvae_tf.run(
        home / "photos", labels=table, backbone=home / "backbone", workdir=tmp_path, epochs=1, settings=SETTINGS
    )
    (warning,) = [own for own in run.metrics["warnings"] if "far from every" in own]
    assert "--site_column=Lab" in warning
    assert run.audit()["far_from_labels"].mean() == pytest.approx(0.55, abs=0.1)
    assert "Far from every label" in (tmp_path / "report.html").read_text("utf-8")


def test_confounded_labels_and_untested_sites_are_warned_of(run):
    changed = run.metrics | {"site_confounding": 0.9}
    changed["sites"]["west"] = {"images": 9, "labels": 0, "test_labels": 0}
    text = report.summary(changed)
    assert "site tells 90% of its class" in text and "1 site without test labels: 'west'" in text
    assert "confounded" not in run.summary()


def test_the_page_reads_a_table_of_sites_and_writes_beside_it(home, tmp_path):
    folder, before = shutil.copytree(home / "photos", tmp_path / "photos"), (home / "sites.csv").read_bytes()
    options = Options.from_keywords({"labels": home / "sites.csv", "site_column": "lab"})
    printed = start.open_page(folder, options, backbone=str(home / "backbone")).summary()["command"]
    assert all(part in printed for part in ("sites.csv", "labels.csv", "--site_column=lab"))
    assert (home / "sites.csv").read_bytes() == before
    table = start.suggest_images(folder, options, 12, backbone=str(home / "backbone"))
    numbers = table["path"].str.extract(r"(\d+)\.png")[0].astype(int)
    assert table["predicted"].tolist() == site_photos(240)[1][numbers].tolist() and set(numbers // 3 % 2) == {0, 1}


@pytest.mark.parametrize(
    ("heading", "is_written"), [("label", True), ("Class Name", True), ("target", True), ("notes", False)]
)
def test_the_page_writes_to_a_table_of_sites_whose_header_names_labels(heading, is_written, home, tmp_path):
    folder, table = shutil.copytree(home / "photos", tmp_path / "photos"), tmp_path / "table.csv"
    frame = pd.read_csv(home / "sites.csv").drop(columns="notes")
    frame.assign(**{heading: np.resize(["class", "y", ""], len(frame))}).to_csv(table, index=False)
    start.open_page(
        folder, Options.from_keywords({"labels": table, "site_column": "lab"}), backbone=str(home / "backbone")
    )
    assert (folder / "labels.csv").exists() != is_written


@pytest.mark.parametrize(("pattern", "level"), [("{site}/{name}", 1), ("{name}/{site}", 2), ("train/{site}/{name}", 2)])
def test_a_level_of_the_folders_is_the_site_and_never_the_class(pattern, level, tmp_path):
    photos, names, sites = site_photos(36)
    places = [pattern.format(site=site.strip("<b>/"), name=name) for site, name in zip(sites, names, strict=True)]
    write_photos(photos, [tmp_path / place / f"{row}.png" for row, place in enumerate(places)])
    dataset = data.load(tmp_path, site_level=level, holdout=0)
    assert dataset.value_names["class"] == ["blue", "green", "red"]
    assert [Path(path).parts[level - 1] for path in dataset.train.paths] == dataset.train.sites.tolist()


def test_a_dataframe_s_sites_are_remembered(home):
    frame = pd.read_csv(home / "sites.csv").drop(columns="notes")
    frame = frame.assign(file=f"{home}/photos/" + frame["file"], species=site_photos(240)[1])
    request = Request.from_arguments(frame, site_column="lab")
    table = data.load(frame, site_column="lab").table
    again = Manifest.from_table(table).restore(frame, request.options, ())
    assert again.sites.tolist() == table.sites.tolist() and set(again.info.site_names) == set(SITES)


def test_sites_that_cannot_be_used_are_refused(home):
    for changes, message in [
        ({"site_column": "notes", "label_columns": []}, "gives 1 site"),
        ({"site_column": "camera"}, "'camera'"),
        ({"site_level": 1}, "Give one of them"),
        ({"labels": None}, "Give it with --labels"),
        ({"backbone": "none"}, "--backbone=dinov2_small"),
    ]:
        with pytest.raises(InputError, match=message):
            ivvae_tf.run(**arguments(home) | changes, workdir=home / "refused")
    assert not (home / "refused").exists()


def test_a_keras_model_learns_its_sites_in_adapt_and_keeps_them(home, tmp_path):
    photos, names, sites = site_photos(120)
    labels = np.where((sites == "north") & (np.arange(120) < 40), names, None)
    model = IVVAE((8, 8, 3), sorted(set(names)), 4, backbone=home / "backbone", sites=SITES, seed=0)
    model.compile("adam")
    with pytest.raises(InputError, match=r"model\.adapt"):
        model.fit(photos, labels, verbose=0)
    model.adapt(photos, labels, sites)
    model.fit(photos, labels, 40, verbose=0)
    model.summary()
    model.save(tmp_path / "m.keras")
    loaded = keras.models.load_model(tmp_path / "m.keras")
    np.testing.assert_allclose(loaded.encode(photos).class_probs, model.encode(photos, sites).class_probs, atol=1e-3)
    np.testing.assert_allclose(loaded.generate(0, sites=SITES[1]), model.generate(0, sites=SITES[1]), atol=1e-6)
    assert not np.allclose(loaded.generate(0), loaded.generate(0, sites=SITES[1]))
