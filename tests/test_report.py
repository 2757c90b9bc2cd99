import base64
import io
import shutil

import numpy as np
import pytest
from helpers import toy_images
from PIL import Image
from playwright.sync_api import sync_playwright

from ivvae_tf import IVVAE, evaluation, report

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
NAMES = ["<script>window.attacked = 1</script>", 'R&D "é"', "</option><img src=x>"]


@pytest.fixture(scope="module")
def browser():
    executable = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not executable:
        pytest.skip("Chromium is not on PATH.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=QUIET)


def opened(browser, file):
    page, trouble = browser.new_page(), []
    page.on("pageerror", trouble.append)
    page.on("request", lambda request: request.url.startswith(("data:", file.as_uri())) or trouble.append(request.url))
    page.goto(file.as_uri())
    page.wait_for_function("sheets.every((sheet) => sheet.naturalWidth)")
    return page, trouble


def drawn(page):
    url = page.evaluate("document.getElementById('drawn').toDataURL()")
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).convert("L")) / 255


def test_the_explorer_shows_what_the_model_draws_and_names_stay_text(browser, trained, tmp_path):
    model = IVVAE((8, 8, 1), NAMES, 2)
    model.set_weights(trained.get_weights())
    images, labels = toy_images(600)
    metrics = {"recipe": "paper", "train_seconds": 1, "held_out": False, "labels_used": {"train": 1, "validation": 0}}
    metrics["skipped_files"] = []
    metrics["test"] = evaluation.evaluate(model, images, labels) | {"predicted_counts": [0, 1, 1]}
    (tmp_path / "report.html").write_text(report.render(NAMES[0], model, metrics, NAMES[2], images[:3], []), "utf-8")
    page, trouble = opened(browser, tmp_path / "report.html")
    assert page.locator("#class option").all_text_contents() == NAMES
    assert NAMES[0] in page.locator("#warnings").text_content()

    page.locator("#images img").nth(1).click()
    assert page.locator("#predicted").text_content() == NAMES[1]
    assert np.abs(drawn(page) - model.reconstruct(images[1:2])[0, ..., 0]).mean() < 0.02
    page.select_option("#class", index=2)
    unmoved = drawn(page)
    assert np.abs(unmoved - model.reconstruct(images[1:2], 2)[0, ..., 0]).mean() < 0.02

    slider = page.locator("#shift")
    slider.drag_to(slider, target_position={"x": slider.bounding_box()["width"] - 1, "y": 5})
    style = model.encode(images[1:2]).style_mean
    style[0, model.latents.dimension_names.index(page.input_value("#dimension"))] += 3
    expected = model.generate(2, style)[0, ..., 0]
    assert np.abs(drawn(page) - expected).mean() < min(0.02, np.abs(unmoved - expected).mean())
    assert not trouble
    assert page.evaluate("window.attacked") is None


def test_a_runs_report_stands_alone(browser, finished_run, tmp_path):
    page, trouble = opened(browser, shutil.copy(finished_run / "report.html", tmp_path / "report.html"))
    assert page.locator("#figures img").count() == len(list((finished_run / "figures").iterdir())) == 8
    assert page.evaluate("[...document.images].every((image) => image.naturalWidth)")
    assert "20-bin MIG all" in page.locator("#scores").text_content()
    assert 'recipe = "paper"' in page.locator("#settings").text_content()
    assert not trouble
