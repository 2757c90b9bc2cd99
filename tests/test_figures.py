import io

import numpy as np
import pytest
from helpers import new_model, toy_images
from PIL import Image

from ivvae_tf import figures
from ivvae_tf.data.images.provenance import Mark, read_mark
from ivvae_tf.figures import photos

IMAGES = toy_images(4)[0]


def tiles(figure):
    """The figure's images, [rows, columns, 8, 8] in 0-1."""
    pixels = figure.axes[0].images[0].get_array()[..., 0] / 255
    return pixels.reshape(-1, 10, pixels.shape[1] // 10, 10).swapaxes(1, 2)[..., 1:-1, 1:-1]


def assert_shows(found, expected):
    np.testing.assert_allclose(found, expected.reshape(found.shape), atol=1 / 255)


def test_styles_shows_each_image_as_each_chosen_class(trained):
    grid = tiles(figures.styles(trained, IMAGES, ["bottom", "top"]))
    assert_shows(grid[:, 0], IMAGES / 255)
    assert_shows(grid[:, 1], trained.reconstruct(IMAGES, 2))
    assert_shows(grid[:, 2], trained.reconstruct(IMAGES, 0))


def test_reconstructions_show_the_soft_and_the_hard_class(trained):
    _, soft, hard = tiles(figures.reconstructions(trained, IMAGES))
    assert_shows(soft, trained.reconstruct(IMAGES, soft=True))
    assert_shows(hard, trained.reconstruct(IMAGES))


def test_a_traversal_moves_one_dimension(trained):
    figure = figures.traversals(trained, IMAGES[1], steps=3)
    dimension = trained.latents.dimension_names.index(figure.axes[0].get_yticklabels()[0].get_text())
    style = np.repeat(trained.encode(IMAGES[1:2]).style_mean, 3, 0)
    style[:, dimension] = [-2.5, 0, 2.5]
    assert_shows(tiles(figure)[0], trained.generate(1, style))


def test_the_animation_goes_there_and_back(trained):
    file = io.BytesIO()
    figures.animated_traversals(trained, IMAGES[:2], steps=4).savefig(file)
    assert Image.open(file).n_frames == 6


def test_the_information_matrix_marks_each_factors_top_two():
    figure = figures.information_matrix([[0.1, 0.9, 0.3], [0.8, 0.2, 0.0]], ["a", "b"], ["x", "y", "z"])
    marks = [tuple(np.round(mark.get_center())) for mark in figure.axes[0].patches]
    assert marks == [(1, 0), (2, 0), (0, 1), (1, 1)]


def test_learning_curves_draw_a_true_zero_but_no_term_that_cannot_vary():
    history = {"loss": [2, 1], "val_loss": [3, 2], "tc_class": [0, 0], "error": [0.5, 0], "val_error": [0, 0]}
    curves = {axes.get_title(): len(axes.lines) for axes in figures.learning_curves(history).axes}
    assert curves == {"loss": 2, "error": 2}


def test_names_that_look_like_formulas_are_drawn_as_text():
    names = [r"$\nonsense{$", "a$b$", "<b>"]
    for figure in (
        figures.samples(new_model(classes=names), count=2),
        figures.confusion_matrix(np.eye(3, dtype=int), names),
    ):
        assert figure._repr_png_().startswith(b"\x89PNG")
        assert [tick.get_text() for tick in figure.axes[0].get_xticklabels()] == names


@pytest.mark.parametrize("shape", [(90, 160), (160, 160), (160, 70)])
def test_a_long_note_keeps_its_end_and_stays_on_its_photo(shape):
    name = "00fca0da-2db3-481b-b98a-9b67bb7b105c___RS_HL_7708.JPG"
    figure = photos.contact_sheet([[photos.Tile(np.full(shape, 90, np.uint8), name)] * 3], "Names")
    figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in figure.axes[0].texts]
    assert boxes[0].x1 < boxes[1].x0 and boxes[0].y1 < figure.axes[0].get_window_extent().y1
    shown = figure.axes[0].texts[0].get_text().replace("\n", "")
    assert shown.startswith("…") and name.endswith(shown[1:])


@pytest.mark.parametrize("suffix", ["png", "PNG", "pdf", "svg", "jpg", "webp", "tiff"])
def test_a_saved_figure_carries_the_mark(suffix, tmp_path):
    figures.confusion_matrix(np.eye(2, dtype=int), ["a", "b"]).savefig(tmp_path / f"figure.{suffix}")
    assert read_mark(tmp_path / f"figure.{suffix}") == Mark()
