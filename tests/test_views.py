"""The views of a photo, and their weighing."""

import dataclasses

import numpy as np
import pytest
import scipy.optimize
import tensorflow as tf
import tiny_backbone
from ai_edge_litert.interpreter import Interpreter
from helpers import experiment_of
from PIL import Image, ImageDraw

from ivvae_tf import IVVAE, InputError, backbones
from ivvae_tf.backbones import edges, pooling
from ivvae_tf.linear import weighing
from ivvae_tf.linear.learner import Learner
from ivvae_tf.model import view_choice
from ivvae_tf.runs import planning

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
    found = edges.histograms(np.concatenate([ramp, ramp.swapaxes(1, 2), 1 - ramp, 0.3 + ramp / 2])).numpy()
    assert [set(own.argmax(1)) for own in found[:3]] == [{0}, {3}, {6}]
    np.testing.assert_allclose(found[3], found[0], atol=0.01)


def test_the_coarse_grid_and_the_spread_are_those_of_numpy():
    patches = np.random.default_rng(0).normal(size=(2, 6, 6, 5)).astype(np.float32)
    tokens = pooling.Tokens(None, tf.constant(patches.reshape(2, 36, 5)))
    cells = patches.repeat(2, 1).repeat(2, 2).reshape(2, 4, 3, 4, 3, 5).sum((2, 4)) / 4
    np.testing.assert_allclose(pooling.POOLINGS["coarse_grid"](tokens), cells.reshape(2, -1), atol=1e-5)
    np.testing.assert_allclose(pooling.POOLINGS["patch_spread"](tokens), patches.std((1, 2)), atol=1e-5)


def test_the_left_out_cost_is_that_of_fitting_without_each_row_and_has_its_gradient():
    generator = np.random.default_rng(0)
    points, targets = generator.normal(size=(9, 4)), generator.normal(size=(9, 2))
    kernel = points @ points.T + np.eye(9)
    others = [np.delete(np.arange(9), row) for row in range(9)]
    guesses = [kernel[row, o] @ np.linalg.solve(kernel[np.ix_(o, o)], targets[o]) for row, o in enumerate(others)]
    cost, slopes = weighing.left_out_cost(kernel, targets)
    assert cost == pytest.approx(4.5 * np.log(np.sum((guesses - targets) ** 2)))
    step = np.outer(points[:, 0], points[:, 0])
    (slope,) = scipy.optimize.approx_fprime([0.0], lambda t: weighing.left_out_cost(kernel + t * step, targets)[0])
    assert np.sum(slopes * step) == pytest.approx(slope, rel=1e-3)


@pytest.mark.parametrize("telling", range(3))
def test_the_view_that_holds_the_class_gets_the_weight_unless_the_labels_cannot_tell(telling):
    generator, truth = np.random.default_rng(telling), np.arange(200) % 4
    points = generator.normal(size=(3, 200, 20)).astype(np.float32)
    points[telling, :, :4] += 4 * np.eye(4)[truth]
    weigher = weighing.Weigher(list(points - points.mean(1, keepdims=True)), [0.7, 0.3, 0])
    assert weigher.shares(np.where(np.arange(200) < 40, truth, -1)[:, None])[telling] > 0.8
    assert weigher.shares(np.where(np.arange(200) < 4, truth, -1)[:, None]).tolist() == [1, 0, 0]


def test_a_run_finds_the_view_that_its_images_need_from_its_training_labels_alone(folder):
    images, truth = strokes(150)
    planned = experiment_of((images, np.where(np.arange(150) < 45, truth, -1)), model={"backbone": folder})
    weighed, test = planning.with_views(planned), planned.dataset.test
    assert weighed.config.model.views["edges"] > 0.6

    def error(experiment):
        learnt = Learner(experiment.images_of("train").features).fit(experiment.training_labels()[:, 0], 3)
        return np.mean(learnt.logits(experiment.backbone.features(images)).argmax(1) != truth)

    assert error(weighed) < 0.02 < 0.2 < error(planned)
    np.testing.assert_allclose(
        weighed.images_of("test").features[0], weighed.backbone(test.originals.read(0)[None])[0], atol=1e-4
    )
    shuffled = dataclasses.replace(test, factors={"class": np.roll(test.labels, 1)})
    other = dataclasses.replace(planned, dataset=dataclasses.replace(planned.dataset, test=shuffled))
    assert planning.with_views(other).backbone.parts == weighed.backbone.parts
    with pytest.raises(InputError, match="Did you mean 'edges'"):
        view_choice.check(planned.backbone, {"edge": 1})


def test_an_export_computes_only_the_views_in_use_and_litert_has_them_all(folder, tmp_path):
    backbone, (images, labels) = backbones.load(folder), strokes(30)

    def operations(name):
        graph = tf.function(backbone.changed(parts=backbone.offered[name])).get_concrete_function(images[:1]).graph
        return [operation.type for operation in graph.get_operations()]

    assert [operations(name).count("Softmax") for name in ("last_layer", "middle_layers", "edges")] == [2, 1, 0]
    assert "MirrorPad" in operations("edges") and "MirrorPad" not in operations("last_layer")

    model = IVVAE((8, 8, 3), 3, 2, backbone=backbone.widest(), seed=0)
    model.adapt(images, labels)
    model.export(tmp_path / "all.tflite", "litert")
    image = tf.image.resize(images[:1] / 255, backbone.size).numpy()
    (answer,) = Interpreter(str(tmp_path / "all.tflite")).get_signature_runner()(args_0=image).values()
    np.testing.assert_allclose(answer, model(image), atol=1e-3)
