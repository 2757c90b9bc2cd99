import base64
import html
import io
import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import new_model, toy_images
from PIL import Image

from ivvae_tf import IVVAE, evaluation, figures, report
from ivvae_tf.analysis.label_errors import Doubts
from ivvae_tf.core.decision import Decision
from ivvae_tf.core.latents import Latents, head_key
from ivvae_tf.core.predictions import Predictions
from ivvae_tf.data import Dataset, Split
from ivvae_tf.evaluation.classes import class_scores
from ivvae_tf.figures import canvas
from ivvae_tf.report import galleries, image_map

RUN = {"recipe": "paper", "train_seconds": 1, "held_out": False, "labels_used": {"train": 1, "validation": 0}}
NAMES = ["<script>window.attacked = 1</script>", 'R&D "é"', "</option><img src=x>"]


def opened(browser, file, **options):
    page, trouble = browser.new_page(**options), []
    page.on("pageerror", trouble.append)
    page.on("request", lambda request: request.url.startswith(("data:", file.as_uri())) or trouble.append(request.url))
    page.goto(file.as_uri())
    page.wait_for_function("sheets.every((sheet) => sheet.naturalWidth)")
    return page, trouble


def answered(pixels, names, labels, probs, novelty):
    split = Split(pixels[..., None], {"class": labels}, np.array(names))
    nothing = Split(split.images[:0], {"class": labels[:0]})
    table = Dataset(nothing, nothing, split, {"class": list(map(str, range(probs.shape[1])))}).table
    return table.replace(
        predictions=Predictions([1], Decision(), [np.log(probs + 1e-30)], probs, probs, novelty, probs, 0 * labels - 1)
    )


def drawn(page):
    url = page.evaluate("document.getElementById('drawn').toDataURL()")
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).convert("L")) / 255


@pytest.fixture(scope="module")
def model(trained):
    renamed = IVVAE((8, 8, 1), NAMES, 2)
    renamed.set_weights(trained.get_weights())
    return renamed


@pytest.fixture(scope="module")
def file(model, tmp_path_factory):
    """A report with every part, of images whose second has the wrong label."""
    file = tmp_path_factory.mktemp("report") / "report.html"
    images, labels = toy_images(600)
    labels[1] = 0
    scores = evaluation.evaluate(model, images, labels) | {"predicted_counts": [0, 1, 1], "regression_error": 0.125}
    metrics = RUN | {"test": scores, "version": "9.8.7", "notices": ["No hub."], "skipped_files": NAMES}
    metrics["data"] = {"text": NAMES[0], "warnings": [NAMES[2]]}
    names, probs = [f"{NAMES[0]}{row}.png" for row in range(600)], model.encode(images).class_probs
    shown = galleries.for_test_images(model.latents, answered(images, names, labels, probs, labels))
    figures.confusion_matrix(scores["confusion"], NAMES).savefig(file.with_name("confusion.png"))
    pictures = [report.Picture.from_file(file.with_name("confusion.png"))]
    history = {"loss": [3, 2, np.nan], "val_loss": [np.nan, 3, 1], "error": [np.nan] * 3}
    page = report.render(NAMES[0], model, metrics, NAMES[2], images[:3], pictures, shown, labels[:3], history)
    file.write_text(page, "utf-8")
    return file


def test_the_explorer_shows_what_the_model_draws_and_names_stay_text(browser, model, file):
    images = toy_images(600)[0]
    page, trouble = opened(browser, file)
    assert page.locator("#class option").all_text_contents() == NAMES
    assert NAMES[0] in page.locator("#warnings").text_content()

    page.locator("#images img").nth(1).click()
    assert page.locator("#answer").text_content() == f"Labelled {NAMES[0]}, predicted {NAMES[1]}"
    assert np.abs(drawn(page) - model.reconstruct(images[1:2])[0, ..., 0]).mean() < 0.02
    page.select_option("#class", index=2)
    unmoved = drawn(page)
    assert np.abs(unmoved - model.reconstruct(images[1:2], 2)[0, ..., 0]).mean() < 0.02

    slider = page.get_by_role("slider", name="Style value")
    slider.drag_to(slider, target_position={"x": slider.bounding_box()["width"] - 1, "y": 5})
    style = model.encode(images[1:2]).style_mean
    style[0, model.latents.dimension_names.index(page.input_value("#dimension"))] += 3
    expected = model.generate(2, style)[0, ..., 0]
    assert np.abs(drawn(page) - expected).mean() < min(0.02, np.abs(unmoved - expected).mean())
    value = style[0, model.latents.dimension_names.index(page.input_value("#dimension"))]
    assert float(slider.get_attribute("aria-valuetext")) == pytest.approx(value, abs=0.011)
    assert not trouble
    assert page.evaluate("[...document.querySelectorAll('nav a')].every((link) => byId(link.hash.slice(1)))")
    assert page.evaluate("window.attacked") is None


def test_the_page_names_the_mistakes_and_links_the_full_table(browser, file):
    page, _ = opened(browser, file)
    wrong = page.locator(".gallery", has_text="Misclassified test images").text_content()
    assert f"{NAMES[0]}1.png" in wrong
    assert f"Labelled {NAMES[0]}, predicted {NAMES[1]} (" in wrong
    assert f"{NAMES[0]!r} taken for {NAMES[1]!r}" in page.locator("#classifier").text_content()
    assert page.locator(".errors .value").all_text_contents()[-2:] == ["66.50%", "12.50%"]
    assert page.locator("#classifier").get_by_role("link").get_attribute("href") == "test_predictions.csv"
    assert "No hub." in page.locator("#warnings").text_content()
    assert "9.8.7" in page.locator("#settings").text_content()


def test_the_picture_agrees_with_the_controls_after_back(browser, file):
    page, _ = opened(browser, file)
    first = drawn(page)
    page.locator("#images img").nth(2).click()
    page.select_option("#class", index=1)
    page.locator("#shift").press("End")
    changed = drawn(page)
    page.goto("about:blank")
    page.go_back()
    page.wait_for_function("byId('shift').value == 8 && byId('value').textContent && sheets[2].naturalWidth")
    assert not np.array_equal(changed, first)
    np.testing.assert_array_equal(drawn(page), changed)


def test_a_dark_phone_with_enlarged_text_needs_no_sideways_scrolling(browser, file):
    page, _ = opened(browser, file, viewport={"width": 360, "height": 700}, color_scheme="dark")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(20, 23, 29)"
    page.add_style_tag(content="html { font-size: 200% }")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_the_page_works_in_a_notebooks_frame(browser, file):
    page, trouble = browser.new_page(), []
    page.on("pageerror", trouble.append)
    page.set_content(f'<iframe sandbox="allow-scripts" srcdoc="{html.escape(file.read_text("utf-8"))}"></iframe>')
    frame = page.frames[1]
    frame.select_option("#class", index=2)
    assert frame.locator("#drawn-as").text_content() == f"Redrawn as {NAMES[2]}"
    assert frame.locator("a.file[href]").count() == 0
    frame.get_by_role("link", name="Settings").click()
    assert frame.evaluate("scrollY > 1000 && location.hash === ''")
    assert not trouble


def test_several_heads_and_a_hundred_classes(browser, tmp_path):
    model = new_model(classes={"kind": 100, "side": ["left", "right"]})
    labels, scores = np.arange(600)[:, None] % [100, 2], {"images": 600}
    for head, own in zip(model.latents.heads, labels.T, strict=True):
        predicted = np.where(own == 77, 93, own)
        found = class_scores(own, np.eye(head.size)[predicted], match=False)
        scores |= {head_key(name, head): value for name, value in found.items()}
    text = report.render("", model, RUN | {"test": scores}, "", toy_images(2)[0], [], labels=labels[77:79])
    (tmp_path / "report.html").write_text(text, "utf-8")
    page, trouble = opened(browser, tmp_path / "report.html")
    assert page.locator("#classifier h2").all_text_contents() == ["Error of kind", "Error of side"]
    assert page.locator(".pairs li").all_text_contents() == ["'77' taken for '93': 6 of 6"]
    assert page.locator("tbody th").all_text_contents()[:2] == ["77", "93"]
    assert page.locator("tbody tr").count() == 102
    assert "kind 77" in page.locator("#class option").all_text_contents()
    assert "kind: labelled 77" in page.locator("#answer").text_content()
    assert not trouble
    figure = figures.confusion_matrix(scores["confusion_kind"], model.class_names["kind"])
    assert {"77", "93"} < {tick.get_text() for tick in figure.axes[0].get_yticklabels()}


@pytest.mark.parametrize("name", ["run_v1", "run_v1_two_heads"])
def test_the_first_releases_metrics_render(name):
    run = Path(__file__).with_name("fixtures") / name
    stored = json.loads((run / "metrics.json").read_text())
    page = report.render("", keras.models.load_model(run / "model.keras"), stored, "", toy_images(2)[0], [])
    assert "Majority-class baseline" in page
    assert "Classes, weakest first" in page


def test_each_gallery_picks_its_own_images():
    latents, pixels = Latents.parse(["cat", "dog"], 1), np.arange(4, dtype=np.uint8).reshape(4, 1, 1)
    probs = np.array([[0.9, 0.1], [0.3, 0.7], [0.45, 0.55], [0.004, 0.996]])
    images = answered(pixels, [*"abcd"], np.array([0, 0, -1, 0]), probs, np.array([3.0, 1, 2, 0]))
    wrong, unsure, novel = galleries.for_test_images(latents, images)
    assert ["".join(card.name for card in one.cards) for one in (wrong, unsure, novel)] == ["db", "cbad", "acbd"]
    assert "2 of 3 labelled" in wrong.caption
    assert (wrong.cards[0].note, wrong.cards[0].image[0, 0, 0]) == ("Labelled cat, predicted dog (99%)", 3)
    assert [card.note for card in galleries.to_label(latents, images, [2]).cards] == ["Predicted dog (55%)"]
    (card,) = galleries.to_check(latents, images, 0, Doubts([3, 1], [1, 1], [0.8, 0.4])).cards
    assert card.note == "Labelled cat, looks like dog (doubt 80%)"


def test_a_model_without_labels_is_not_wrong_for_numbering_its_classes_otherwise():
    images, labels = toy_images(9)
    both = answered(images, [*"abcdefghi"], labels, np.eye(3)[(labels + 1) % 3], labels)
    wrong = [galleries.for_test_images(Latents.parse(3, 1), both, match)[0] for match in (False, True)]
    assert [len(gallery.cards) for gallery in wrong] == [9, 0]


def test_figures_are_captioned_by_name():
    names = ["nearest_styles.png", "traversals.png", "traversals.gif", "confusion_my_head.png"]
    titles = [report.Picture.from_file(Path(name)).title for name in names]
    assert len(set(titles)) == len(names)
    assert titles[-1] == "Confusion matrix: my_head"


@pytest.mark.filterwarnings("error:Glyph")
@pytest.mark.parametrize("has_fonts", [True, False])
def test_a_name_in_any_script_is_drawn_or_numbered(has_fonts, monkeypatch):
    if not has_fonts:
        monkeypatch.setattr(canvas, "_font_family_with", {"é": "DejaVu Sans"}.get)
    figure = figures.confusion_matrix(np.eye(3, dtype=int), ["猫", "é", "犬" * 40])
    figure.savefig(io.BytesIO())
    ticks = [tick.get_text() for tick in figure.axes[0].get_yticklabels()]
    assert ticks[1] == "é"
    assert (ticks[0] == "猫" and has_fonts) or f"{ticks[0]} is 猫" in figure.key


def test_a_runs_report_stands_alone(browser, finished_run, tmp_path):
    page, trouble = opened(browser, shutil.copy(finished_run / "report.html", tmp_path / "report.html"))
    assert page.locator("#figures img").count() == len(list((finished_run / "figures").iterdir())) - 1
    assert page.locator("#curves polyline").count() > 10
    assert page.evaluate("[...document.querySelectorAll('main img')].every((image) => image.naturalWidth)")
    assert "20-bin MIG all" in page.locator("#scores").text_content()
    assert page.locator("#settings pre").text_content() == (finished_run / "config.toml").read_text("utf-8")
    assert not trouble


def small_report(model, file, scores=None, metrics=None, **parts):
    images, labels = toy_images(30)
    scores = class_scores(labels, np.eye(3)[labels], match=False) | {"images": 30} | (scores or {})
    page = report.render("", model, RUN | {"test": scores} | (metrics or {}), "", images[:2], [], **parts)
    file.write_text(page, "utf-8")
    return file


@pytest.fixture(scope="module")
def map_file(model, tmp_path_factory):
    """Of 300 images, 60 are shown. The first is a mistake, and the last is the most novel and has no label."""
    generator = np.random.default_rng(0)
    audit = pd.DataFrame({"path": [f"{row}.png" for row in range(300)], "label": NAMES[1], "class": NAMES[1]})
    audit = audit.assign(confidence=0.9, doubt=np.nan, novelty=np.arange(300.0), far_from_labels=False)
    audit.loc[0, "class"] = NAMES[2]
    audit.loc[299, "label"] = None
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(image_map, "MOST_IMAGES", 60)
        pixels = toy_images(300)[0][..., None]
        data = image_map.from_audit(audit, model.latents.heads, generator.normal(size=(300, 4)), pixels.__getitem__)
    return small_report(model, tmp_path_factory.mktemp("map") / "report.html", image_map=data)


def dots_of(page, colouring, group):
    page.select_option("#map-colouring", colouring)
    return page.evaluate(
        """(group) => {
          const colour = getComputedStyle([...byId("map-legend").children].find((li) => li.textContent === group));
          const dots = [...document.querySelectorAll("#map circle")];
          return [...dots.keys()].filter((index) => getComputedStyle(dots[index]).fill === colour.borderLeftColor);
        }""",
        group,
    )


@pytest.mark.parametrize("action", ["click", "tap"])
def test_the_map_shows_mistakes_and_novelty_and_a_dot_stays_chosen(browser, map_file, action):
    page, trouble = opened(browser, map_file, has_touch=True)
    dots, words = page.locator("#map circle"), page.locator("#map-words")
    (mistake,) = dots_of(page, "Mistakes", "mistake")
    getattr(dots.nth(mistake), action)(force=True)
    dots.nth(5).hover(force=True)
    assert words.text_content().startswith(f"0.png\nPredicted class: {NAMES[2]}\nLabel: {NAMES[1]}\n")

    page.get_by_role("button", name="Clear the choice").click()
    hovered = {}
    for index in dots_of(page, "Novelty", "most novel 1%"):
        dots.nth(index).hover(force=True)
        hovered[words.locator("b").text_content()] = words.text_content()
    assert set(hovered) == {"297.png", "298.png", "299.png"} and "Label: no label" in hovered["299.png"]
    assert dots.count() == 60 and not trouble


def test_sites_have_intervals_and_a_place_in_the_verdict(browser, model, tmp_path):
    counts = {"images": 50, "labels": 3, "test_labels": 20}
    sites = {
        "north": counts | {"error": 0.4, "error_interval": [0.219, 0.613]},
        "south": counts | {"error": 0.05, "error_interval": [0.009, 0.236]},
        "west": counts | {"test_labels": 0},
    }
    metrics = {"sites": sites, "site_reliance": 0.0}
    page, _ = opened(browser, small_report(model, tmp_path / "report.html", metrics=metrics))
    assert page.locator("#sites tbody tr").first.locator("td").all_text_contents()[:2] == ["40.0%", "21.9% to 61.3%"]
    verdict = page.locator("#warnings ul").text_content()
    assert "from 5.0% at 'south' (95% interval 0.9% to 23.6%) to 40.0% at 'north'" in verdict
    assert "not measured at 1 site: 'west'" in verdict
    scores = class_scores(np.arange(3), np.eye(3), match=False) | {"images": 3}
    assert "40.0%  21.9% to 61.3%" in report.summary(RUN | metrics | {"test": scores, "class_names": NAMES})


def test_labels_to_check_says_how_many_it_leaves_out():
    pixels, labels = toy_images(20)
    images = answered(pixels, list(map(str, range(20))), labels, np.eye(3)[labels], labels)
    doubts = Doubts(np.arange(20), (labels + 1) % 3, np.where(np.arange(20) < 15, 0.9, 0.1))
    gallery = galleries.to_check(Latents.parse(3, 1), images, 0, doubts)
    assert len(gallery.cards) == 12 and "12 likeliest of 15" in gallery.caption


@pytest.mark.parametrize(("swap", "is_open"), [(0.34, False), (0.9, True)])
def test_the_explorer_is_folded_where_photos_are_drawn_no_better_than_chance(browser, model, tmp_path, swap, is_open):
    file = small_report(model, tmp_path / "report.html", {"swap": swap, "swap_real": 0.9}, {"backbone": "b"})
    page, _ = opened(browser, file)
    assert page.locator("#drawn").is_visible() == is_open
    assert ("where chance is 33%" in page.locator("#explorer").text_content()) != is_open


def test_a_link_unfolds_its_section(browser, file):
    page = browser.new_page()
    page.goto(f"{file.as_uri()}#scores")
    page.locator("#scores h3").first.wait_for(timeout=5000)
    page.goto(f"{file.as_uri()}#settings")
    page.locator("#settings pre").wait_for(timeout=5000)


@pytest.mark.parametrize("viewport", [{"width": 1200, "height": 400}, {"width": 360, "height": 640}])
@pytest.mark.parametrize("picture", ["#gallery-1 img", "#figures img"])
def test_an_enlarged_picture_shows_its_caption_and_stays_open(browser, file, viewport, picture):
    page, _ = opened(browser, file, viewport=viewport)
    page.get_by_role("link", name="Figures").click()
    page.locator(picture).first.click()
    caption = page.locator("#enlarged p")
    box = caption.bounding_box()
    assert (
        box["y"] >= 0
        and box["y"] + box["height"] <= viewport["height"]
        and box["x"] + box["width"] <= viewport["width"]
    )
    assert ("1.png" if "gallery" in picture else "Right predictions are blue") in caption.text_content()
    caption.dblclick()
    page.locator("#enlarged div").click()
    assert caption.is_visible()
    page.mouse.click(1, 1)
    assert not caption.is_visible()
