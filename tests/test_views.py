"""The views of a photo, and their weighing."""

import numpy as np
import pytest
import scipy.optimize
import tensorflow as tf
import tiny_backbone
from ai_edge_litert.interpreter import Interpreter
from helpers import prepared
from PIL import Image, ImageDraw

from ivvae_tf import IVVAE, InputError
from ivvae_tf.features import hog, pooling
from ivvae_tf.features.extractor import FeatureExtractor
from ivvae_tf.probe import fusion
from ivvae_tf.probe.pooled import Fusion
from ivvae_tf.probe.probe import Probe

pytestmark = pytest.mark.filterwarnings("ignore::ivvae_tf.data.DataWarning")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_backbone.save(tmp_path_factory.mktemp("backbone"))


def strokes(count):
    """A stroke whose direction is the class, on a ground of any colour."""
    generator, images = np.random.default_rng(0), []
    for row in range(count):
        ground = generator.integers(0, 170, 3)
        image, (x, y) = Image.new("RGB", (48, 48), tuple(ground)), generator.uniform(22, 26, 2)
        dx, dy = 18 * np.cos(turn := row % 3 + generator.normal(0, 0.1)), 18 * np.sin(turn)
        ImageDraw.Draw(image).line([x - dx, y - dy, x + dx, y + dy], tuple(ground + 40), 3)
        images.append(np.asarray(image))
    return np.stack(images), np.arange(count) % 3


def test_edges_point_up_a_ramp_whatever_its_contrast():
    ramp = np.linspace(0, 1, 48, dtype=np.float32)[None, None, :, None] + np.zeros((1, 48, 1, 3), np.float32)
    found = hog.histograms(np.concatenate([ramp, ramp.swapaxes(1, 2), 1 - ramp, 0.3 + ramp / 2])).numpy()
    assert [set(own.argmax(1)) for own in found[:3]] == [{0}, {3}, {6}]
    np.testing.assert_allclose(found[3], found[0], atol=0.01)


def test_the_coarse_grid_and_the_spread_are_those_of_numpy():
    patches = np.random.default_rng(0).normal(size=(2, 6, 6, 5)).astype(np.float32)
    tokens = pooling.Tokens(None, tf.constant(patches.reshape(2, 36, 5)))
    cells = patches.repeat(2, 1).repeat(2, 2).reshape(2, 4, 3, 4, 3, 5).sum((2, 4)) / 4
    np.testing.assert_allclose(pooling.POOLINGS["coarse_grid"](tokens), cells.reshape(2, -1), atol=1e-5)
    np.testing.assert_allclose(pooling.POOLINGS["patch_spread"](tokens), patches.std((1, 2)), atol=1e-5)


@pytest.mark.parametrize("groups", [np.arange(9), np.array([0, 1, 0, 2, 2, 3, 2, 4, 1])])
def test_the_cost_is_that_of_fitting_without_each_group_and_has_its_gradient(groups):
    generator = np.random.default_rng(0)
    points, targets = generator.normal(size=(9, 4)), generator.normal(size=(9, 2))
    kernel = points @ points.T + np.eye(9)
    others = [np.flatnonzero(groups != group) for group in groups]
    guesses = [kernel[row, o] @ np.linalg.solve(kernel[np.ix_(o, o)], targets[o]) for row, o in enumerate(others)]
    cost, slopes = fusion.leave_one_out_cost(kernel, targets, groups)
    assert cost == pytest.approx(len(set(groups)) / 2 * np.log(np.sum((guesses - targets) ** 2)))
    step = np.outer(points[:, 0], points[:, 0])
    (slope,) = scipy.optimize.approx_fprime(
        [0.0], lambda t: fusion.leave_one_out_cost(kernel + t * step, targets, groups)[0]
    )
    assert np.sum(slopes * step) == pytest.approx(slope, rel=1e-3)


@pytest.mark.parametrize("telling", range(3))
def test_the_view_that_holds_the_class_gets_the_weight_unless_the_labels_cannot_tell(telling):
    generator, truth = np.random.default_rng(telling), np.arange(200) % 4
    points = generator.normal(size=(3, 200, 20)).astype(np.float32)
    points[telling, :, :4] += 4 * np.eye(4)[truth]
    views = list(points - points.mean(1, keepdims=True))

    def shares(label_count):
        return fusion.fit_view_shares(
            views, np.where(np.arange(200) < label_count, truth, -1)[:, None], [0.7, 0.3, 0], np.arange(200)
        )

    assert shares(40)[telling] > 0.8
    assert shares(4).tolist() == [1, 0, 0]


def test_a_run_finds_the_view_that_its_images_need_from_its_training_labels_alone(folder):
    images, truth = strokes(150)
    _, table = prepared((images, np.where(np.arange(150) < 45, truth, -1)), model={"backbone": folder})
    extractor = FeatureExtractor.load(folder)
    features = extractor(table.originals)
    probe = Probe.fit(features, table)
    assert probe.fusion.view_shares["edges"] > 0.6

    def error(probe):
        fused = extractor.replace(fusion=probe.fusion).embed_drawings(images)
        return np.mean(probe.classifiers[0].logits(fused).argmax(1) != truth)

    assert error(probe) < 0.02 < 0.2 < error(Probe.fit(features, table, extractor.fusion))
    in_a_graph = extractor.replace(fusion=probe.fusion).tensors.observe(table.photo(0)[None] / 255).features
    np.testing.assert_allclose(probe.table_features[0], in_a_graph[0], atol=1e-4)
    other_test_labels = np.where(table.is_test, (table.labels[:, 0] + 1) % 3, table.labels[:, 0])
    assert Probe.choose_fusion(features, table.replace(factors={"class": other_test_labels})) == probe.fusion
    with pytest.raises(InputError, match="Did you mean 'edges'"):
        Probe.fit(features, table, {"edge": 1})


def test_an_export_computes_only_the_views_in_use_and_litert_has_them_all(folder, tmp_path):
    extractor, (images, labels) = FeatureExtractor.load(folder), strokes(30)

    def operations(name):
        one_view = extractor.replace(fusion=Fusion(extractor.views[name].lengths))
        graph = (
            tf.function(lambda batch, own=one_view: own.tensors.observe(batch).features)
            .get_concrete_function(images[:1])
            .graph
        )
        return [operation.type for operation in graph.get_operations()]

    assert [operations(name).count("Softmax") for name in ("last_layer", "middle_layers", "edges")] == [2, 1, 0]
    assert "MirrorPad" in operations("edges") and "MirrorPad" not in operations("last_layer")

    every_part = Fusion(dict.fromkeys(extractor.sources[0].widths, 1.0))
    model = IVVAE((8, 8, 3), 3, 2, backbone=extractor.replace(fusion=every_part), seed=0)
    model.adapt(images, labels)
    model.export(tmp_path / "all.tflite", "litert")
    image = tf.image.resize(images[:1] / 255, extractor.size).numpy()
    classify = Interpreter(str(tmp_path / "all.tflite")).get_signature_runner()
    (answer,) = classify(args_0=image, aspect_ratio=np.ones(1, np.float32)).values()
    np.testing.assert_allclose(answer, model(image), atol=1e-3)
