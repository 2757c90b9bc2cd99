"""The manual's examples run, and its links lead somewhere."""

import re
import runpy
import tomllib
from pathlib import Path

import nbclient
import nbformat
import pytest
import tiny_backbone
from helpers import DISCS, disc_photos, write_photos

from ivvae_tf.config.resolve import resolve

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text(encoding="utf-8") for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])}
SEARCH_TERMS = [
    "active learning",
    "conformal prediction",
    "counterfactual",
    "domain shift",
    "embedding",
    "fine-tuning",
    "label noise",
    "linear probe",
    "near-duplicate",
    "out-of-distribution",
    "saliency map",
    "semi-supervised",
]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page], re.DOTALL | re.MULTILINE)


def name(page):
    return page.name


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=name)
def test_a_page_s_python_runs_and_leaves_a_model_that_trains(page, tmp_path, monkeypatch, toy):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": __name__}
    for block in blocks(page, "python"):
        exec(block, namespace)
    model = namespace["model"]
    model.compile(optimizer="adam")
    assert model.fit(toy[0][:8], batch_size=8, verbose=0).history["gradient_norm"][0] > 0


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_to_files_and_headings(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (page.parent / file).resolve() if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", PAGES[target], re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_readme_links_to_every_page():
    linked = {ROOT / file for file in re.findall(r"\]\(([^)#]+\.md)", PAGES[ROOT / "README.md"])}
    assert set(PAGES) - linked == {ROOT / "README.md"}


@pytest.mark.parametrize("term", SEARCH_TERMS)
def test_the_readme_has_the_terms_that_readers_search_for(term):
    assert term in PAGES[ROOT / "README.md"].lower()


def test_the_settings_page_has_a_valid_example_and_the_tables_of_today_s_code():
    page = ROOT / "docs/settings.md"
    (example,) = blocks(page, "toml")
    assert resolve(tomllib.loads(example)).objective["vector_independence"] == 2
    assert runpy.run_path(ROOT / "docs/settings_tables.py")["page"]() == PAGES[page]


def test_the_reference_is_that_of_today_s_code():
    assert runpy.run_path(ROOT / "docs/reference_page.py")["page"]() == PAGES[ROOT / "docs/reference.md"]


@pytest.mark.slow
def test_the_notebook_learns_draws_and_exports(tmp_path, monkeypatch):
    # It trains at full size, where optimised code pays.
    monkeypatch.delenv("XLA_FLAGS")
    notebook = nbformat.read(ROOT / "examples/digits.ipynb", nbformat.NO_CONVERT)
    (training,) = [cell for cell in notebook.cells if "EPOCHS, STEPS_PER_EPOCH = 10, 40" in cell.source]
    training.source = training.source.replace("= 10, 40", "= 3, 40")
    notebook.cells.append(nbformat.v4.new_code_cell("print(scores['error'])"))
    nbclient.execute(notebook, cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 3
    assert float(outputs[-1].text) < 0.15
    assert (tmp_path / "serving/1/saved_model.pb").exists()


# Stands in for the download.
SMALL_FLOWERS = """
import types
from pathlib import Path

import tensorflow as tf
import tensorflow_datasets as tfds

files, label = sorted(Path("discs").glob("*/*")), tfds.features.ClassLabel(names=["blue", "green", "red"])
columns = {"image": [file.read_bytes() for file in files], "label": [label.str2int(file.parent.name) for file in files]}
about = types.SimpleNamespace(features={"label": label})
tfds.load = lambda *_, **__: (tf.data.Dataset.from_tensor_slices(columns), about)
BACKBONE, SETTINGS = "backbone", {"training.epochs": 2, "model.image_shape": [16, 16, 3], "evaluation.redrawings": 0}
"""


@pytest.mark.slow
def test_the_photo_notebook_labels_trains_audits_redraws_and_serves(tmp_path):
    photos, names, _ = disc_photos(120)
    write_photos(photos, [tmp_path / f"discs/{name}/{row}.jpg" for row, name in enumerate(names)])
    tiny_backbone.save(tmp_path / "backbone")
    notebook = nbformat.read(ROOT / "examples/photos.ipynb", nbformat.NO_CONVERT)
    notebook.cells[1].source += SMALL_FLOWERS
    nbclient.execute(notebook, cwd=tmp_path)
    outputs = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output for output in outputs) == 2
    assert outputs[-1]["text/plain"] == repr(list(DISCS))
    assert len((tmp_path / "flowers/labels.csv").read_text().splitlines()) == 51
    assert (tmp_path / "redrawn.png").exists()
