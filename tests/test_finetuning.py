"""Fine-tuning: the blend, the patch head, a trainable backbone in `fit`, and whole runs."""

import importlib
import itertools
import shutil

import hypothesis
import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import tiny_backbone
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage, signal, special
from sklearn.metrics import roc_auc_score

import ivvae_tf
from ivvae_tf import IVVAE, Run, backbones
from ivvae_tf.config import backbone_trial
from ivvae_tf.config.resolve import resolve
from ivvae_tf.core.errors import InputError
from ivvae_tf.data.images.originals import ArrayOriginals
from ivvae_tf.data.split_names import TRAIN
from ivvae_tf.features.extractor import FeatureExtractor
from ivvae_tf.features.tuned import PatchHead, SmallConvNet, convnet
from ivvae_tf.probe.blending import choose_blend
from ivvae_tf.probe.pooled import Fusion
from ivvae_tf.probe.probe import CrossValidated, Probe
from ivvae_tf.training import best_checkpoint
from ivvae_tf.training.checkpoints import Progress
from ivvae_tf.training.finetuning import depths, search, tuner
from ivvae_tf.training.finetuning.recipes import RECIPES
from ivvae_tf.training.finetuning.result import FinetuningResult, Trial
from ivvae_tf.training.finetuning.subset import choose_subset

SMALL = {"model.image_shape": [12, 12, 3], "model.style": 2, "training.batch_size": 40}
NAMES = ("blue", "free", "red")
SPOTS = {0: (0, 0, 255), 2: (255, 0, 0)}


def spotted(count, seed=0):
    """Blocks of random colours. Two of the three classes have a spot in one. Also the labels and the spots' masks."""
    generator, labels = np.random.default_rng(seed), np.arange(count) % 3
    blocks = generator.integers(70, 186, (count, 4, 4, 3), np.uint8)
    masks = np.zeros((count, 4, 4), bool)
    for row, label in enumerate(labels):
        if label in SPOTS:
            place = (row, *generator.integers(4, size=2))
            blocks[place], masks[place] = SPOTS[label], True
    return blocks.repeat(8, 1).repeat(8, 2), labels, masks.repeat(8, 1).repeat(8, 2)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return tiny_backbone.save(tmp_path_factory.mktemp("backbone"))


def informative(labels, strength, generator):
    return strength * np.eye(3)[labels] + generator.normal(size=(len(labels), 3))


def test_a_blend_follows_how_much_each_classifier_knows():
    generator = np.random.default_rng(0)
    labels, groups = generator.integers(3, size=3000), np.arange(3000)
    weak = informative(labels, 1, generator)
    # With independent noise of one size, Bayes's rule weighs each by its strength.
    assert choose_blend(weak, informative(labels, 1, generator), labels, groups) == (0.5, True)
    assert choose_blend(weak, informative(labels, 1.5, generator), labels, groups) == (0.6, True)
    assert not choose_blend(weak, informative(labels, 0, generator), labels, groups).pays
    assert not choose_blend(weak, 5 * weak, labels, groups).pays


def test_a_far_lower_loss_pays_though_it_saves_no_mistake():
    labels = np.arange(300) % 3
    is_wrong = np.arange(300) < 60
    current = 2.0 * np.eye(3)[np.where(is_wrong, (labels + 1) % 3, labels)]
    knows_its_mistakes = current * np.where(is_wrong, 0.1, 2)[:, None]
    assert choose_blend(current, knows_its_mistakes, labels, np.arange(300)).pays


def test_noise_seldom_pays():
    generator = np.random.default_rng(0)
    labels = np.arange(60) % 3
    trials = [(informative(labels, 1, generator), informative(labels, 0, generator)) for _ in range(40)]
    assert sum(choose_blend(*pair, labels, np.arange(60)).pays for pair in trials) <= 2


def test_a_gain_on_one_object_is_not_clear_however_many_shots_it_has():
    labels = np.arange(90) % 3
    current = informative(labels, 1, np.random.default_rng(0))
    newcomer = current + 4 * np.eye(3)[labels] * (np.arange(90) < 45)[:, None]
    assert choose_blend(current, newcomer, labels, np.arange(90)).pays
    assert not choose_blend(current, newcomer, labels, np.maximum(np.arange(90), 44)).pays


def test_only_labels_that_every_classifier_had_hidden_calibrate_the_blend(tmp_path):
    tuned = np.array([[1, 2, 0, 0], [np.nan] * 4, [3, 4, 0, 0]], np.float32)
    FinetuningResult([Trial("head", True, 0.4, 2, 0.5, 0.0, 1.0)], np.array([0.25, 0.25, 1, 1]), tuned).save(
        tmp_path / "o.npz"
    )
    of_probe = CrossValidated(np.arange(3), np.full((3, 2), 4.0))
    first, second = FinetuningResult.load(tmp_path / "o.npz").cross_validated([of_probe, of_probe])
    assert first.rows.tolist() == [0, 2]
    assert first.logits.tolist() == [[2, 3], [4, 5]]
    np.testing.assert_array_equal(second.logits, of_probe.logits)


@hypothesis.given(st.integers(0, 1000), st.integers(8, 80))
def test_the_pool_fits_its_memory_keeps_rare_classes_and_splits_no_group(seed, capacity):
    generator = np.random.default_rng(seed)
    labels = generator.permutation([0] * 40 + [1, 1, 2, 2] + [-1] * 16)
    images = generator.integers(256, size=(60, 4, 4, 1), dtype=np.uint8)
    table = ivvae_tf.data.load((images, labels), holdout=0).table
    train = table.replace(groups=generator.integers(25, size=60), split=np.full(60, TRAIN))
    rows, folds, affordable_count = choose_subset(train, 600_000_000 // capacity, seed)
    assert len(set(rows)) == len(rows)
    assert affordable_count <= capacity
    assert (train.training_labels[rows[affordable_count:]] < 0).all()
    assert np.isin(np.flatnonzero(train.training_labels[:, 0] > 0), rows).all()
    assert pd.Series(folds).groupby(train.groups[rows]).nunique().max() == 1


def test_the_patch_head_is_its_formula_and_its_patches_sum_to_it(tiny):
    backbone, generator = backbones.load(tiny), np.random.default_rng(0)
    head = PatchHead(backbone, 3)
    hidden = backbone.trunk(backbone.resize(spotted(6)[0])).numpy()
    head.adapt(hidden)
    for weight in head.tuned_weights:
        weight.assign(generator.normal(0, 0.3, weight.shape))
    tokens = head.prepare(hidden).numpy()
    np.testing.assert_allclose([np.abs(tokens.mean((0, 1))).max(), tokens.std()], [0, 1], atol=1e-4)

    kernel, bias, class_kernel, class_bias = (weight.numpy() for weight in head.tuned_weights)
    units = tokens @ kernel + bias
    units *= special.ndtr(units)
    rarity = np.sqrt(np.mean(tokens**2, 2, keepdims=True))
    attended = np.sum(special.softmax(1.5 * rarity / rarity.std(), 1) * units, 1)
    expected = np.hstack([units.mean(1), units.max(1), attended]) @ class_kernel + class_bias
    np.testing.assert_allclose(head.logits(tokens), expected, atol=1e-3)
    np.testing.assert_allclose(np.sum(head.patch_logits(tokens), 1) + class_bias, expected, atol=1e-3)


def local_mean(images):
    def box(grey, side):
        window = {"size": (1, side, side, 1), "mode": "constant"}
        return ndimage.uniform_filter(grey, **window) / ndimage.uniform_filter(np.ones_like(grey), **window)

    return box(box(images.mean(3, keepdims=True), 7), 3)


def test_the_convnet_is_its_formula_and_classifies_each_image_alone(tiny):
    generator = np.random.default_rng(0)
    images = generator.random((2, 32, 32, 3), np.float32)
    network = SmallConvNet(backbones.load(tiny), 3)
    network.class_kernel.assign(generator.normal(0, 0.1, network.class_kernel.shape))
    network.training_logits(images)

    hidden = np.log(images + 0.03) - local_mean(np.log(images + 0.03))
    contrast = np.sqrt(local_mean(hidden**2))
    hidden = (hidden / (contrast + contrast.mean((1, 2), keepdims=True) / 2 + 1e-3))[0]
    for block in network.blocks:
        kernel, scale, offset, mean, variance = block.get_weights()
        assert mean.any()
        padded = np.pad(hidden, [(1, 1), (1, 1), (0, 0)])
        hidden = np.dstack([signal.correlate(padded, own, "valid") for own in np.moveaxis(kernel, 3, 0)])
        hidden = np.maximum((hidden - mean) / np.sqrt(variance + 1e-5) * scale + offset, 0)
        if block.halves:
            hidden = hidden.reshape(len(hidden) // 2, 2, len(hidden) // 2, 2, -1).max((1, 3))
    expected = hidden.ravel() @ network.class_kernel.numpy() / 4
    np.testing.assert_allclose(network.logits(images)[0], expected, atol=1e-3)


@hypothesis.given(st.integers(0, 1000), st.floats(0.3, 1))
def test_contrast_normalisation_undoes_dim_light_and_takes_blank_images(seed, light):
    images = np.random.default_rng(seed).uniform(0.3, 1, (2, 16, 16, 3)).astype(np.float32)
    np.testing.assert_allclose(convnet.normalise_contrast(light * images), convnet.normalise_contrast(images), atol=0.3)
    blank = tf.zeros((1, 16, 16, 3))
    with tf.GradientTape() as tape:
        tape.watch(blank)
        detail = convnet.normalise_contrast(blank)
    assert np.abs(detail).max() < 0.01
    assert np.isfinite(tape.gradient(detail, blank)).all()


def test_a_copy_at_another_side_is_the_network_loaded_at_that_side(tiny):
    images = spotted(2)[0] / np.float32(255)
    np.testing.assert_allclose(backbones.load(tiny).copy(16)(images), backbones.load(tiny, size=16)(images), atol=1e-4)


def stop_with(losses, swaps):
    """The epoch that is kept, and the one at which training stops or 0. An epoch's state is its number."""
    progress = Progress()
    for epoch, loss in enumerate(losses, 1):
        progress.history.append({"val_loss": loss})
        kept = best_checkpoint.by_patience(progress, {"epoch": epoch}, 2, 99, lambda state: swaps[state["epoch"] - 1])
        assert progress.best_variables == {"epoch": kept}
        if progress.stopped_of:
            break
    return kept, progress.stopped_epoch


def test_the_decoder_stops_once_neither_its_loss_nor_its_swap_improves():
    assert stop_with([5, 4, 3, 2, 1], [0] * 5) == (5, 0)
    assert stop_with([5, 4, 6, 6, 1], [0.2] * 5) == (2, 4)
    assert stop_with([5, 4, 6, 7, 8, 9], [0.2, 0.2, 0.2, 0.5, 0.5, 0.5]) == (4, 6)


def test_proportions_tell_classes_that_stretching_makes_alike(tiny):
    labels = np.arange(60) % 2
    pictures = [Image.fromarray(image) for image in spotted(60)[0]]
    images = [
        np.asarray(picture.resize((32 + 24 * label, 32))) for picture, label in zip(pictures, labels, strict=True)
    ]
    extractor = FeatureExtractor.load(tiny)
    table = ivvae_tf.data.load((spotted(60)[0], labels), holdout=0).table.replace(drawn_labels=labels[:, None])
    probe = Probe.fit(extractor(ArrayOriginals.from_arrays(images)), table, rows=slice(None))
    assert probe.fusion.view_shares["proportions"] > 0.5
    (hidden,) = probe.cross_validated
    assert (hidden.logits.argmax(1) == labels[hidden.rows]).all()
    in_a_graph = extractor.replace(fusion=probe.fusion).tensors.observe(images[1][None] / np.float32(255)).features
    np.testing.assert_allclose(in_a_graph[0], probe.table_features[1], atol=1e-3)

    all_square = Probe.fit(extractor(table.originals), table, rows=slice(None))
    assert "proportions" not in all_square.fusion.view_shares


@pytest.mark.parametrize(("backbone_knows", "chosen"), [(True, "dinov2_small"), (False, "none")])
def test_the_labels_decide_whether_drawings_get_a_backbone(backbone_knows, chosen, monkeypatch):
    generator, labels = np.random.default_rng(0), np.arange(90) % 3
    drawings = np.uint8(255 * (generator.random((90, 4, 4, 1)) < 0.4)).repeat(8, 1).repeat(8, 2)
    table = ivvae_tf.data.load((drawings, labels)).table
    assert not backbones.suits(drawings)
    label_of = {table.originals.key(row): table.labels[row, 0] for row in range(len(table))}

    def features(originals, *_):
        known = np.array([label_of[originals.key(row)] for row in range(len(originals))])
        return informative(known, 9 * backbone_knows, generator).astype(np.float32)

    monkeypatch.setattr(backbone_trial, "_backbone_features", features)
    monkeypatch.setattr(backbone_trial, "second_backbone_pays", lambda *_: False)
    assert resolve({"dataset": "drawings"}, table).model.backbone == chosen


def keras_network():
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Conv2D(8, 8, 8), keras.layers.BatchNormalization(), keras.layers.ReLU()]
    network = keras.Sequential([keras.Input((32, 32, 3)), *layers, keras.layers.GlobalAveragePooling2D()])
    return backbones.load(network, input_range=(0, 1))


def test_nothing_but_labels_shapes_a_trainable_backbone():
    images, labels, _ = spotted(30)
    model = IVVAE((12, 12, 3), 3, 2, backbone=keras_network(), decoder="components", seed=0)
    model.adapt(images, labels)
    model.backbone.trainable = True
    model.compile(keras.optimizers.SGD(1e-4), run_eagerly=True)
    kernel = model.backbone.trainable_weights[0]
    start = kernel.numpy()
    model.train_on_batch(images, np.full(30, -1))
    np.testing.assert_array_equal(kernel.numpy(), start)
    model.train_on_batch(images, labels)
    assert (kernel.numpy() != start).any()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["dinov2", "keras"])
def test_fit_trains_a_trainable_backbone_and_no_stale_feature_survives(kind, tiny, tmp_path):
    images, labels, _ = spotted(90)
    backbone = backbones.load(tiny) if kind == "dinov2" else keras_network()
    settings = {"backbone": backbone, "decoder": "components", "augmentation": {"shift": 0.02}, "seed": 0}
    model = IVVAE((12, 12, 3), 3, 2, labelled_share=0.5, **settings)
    model.adapt(images, labels)
    new_images, new_labels, _ = spotted(300, seed=1)
    error_before = np.mean(model.predict(new_images, verbose=0).argmax(1) != new_labels)
    weights_before = model.backbone.get_weights()

    model.backbone.trainable = True
    model.compile(keras.optimizers.Adam(3e-3))
    batches = itertools.cycle(zip(np.split(images, 3), np.split(labels, 3), strict=True))
    given = {"x": images, "y": labels, "batch_size": 30} if kind == "dinov2" else {"x": batches, "steps_per_epoch": 3}
    model.fit(**given, epochs=30, verbose=0)
    after = model.predict(images, verbose=0)
    assert np.abs(model.backbone.get_weights()[0] - weights_before[0]).max() > 1e-3
    assert np.mean(model.predict(new_images, verbose=0).argmax(1) != new_labels) < 0.8 * error_before
    np.testing.assert_allclose(after, model(images), atol=1e-4)

    model.backbone.trainable = False
    np.testing.assert_allclose(model.predict(images, verbose=0), after, atol=1e-4)
    model.save(tmp_path / "model.keras")
    np.testing.assert_allclose(keras.saving.load_model(tmp_path / "model.keras").predict(images), after, atol=1e-4)
    fresh = IVVAE((12, 12, 3), 3, 2, **settings | {"backbone": tiny if kind == "dinov2" else keras_network()})
    fresh.predict(images, verbose=0)
    fresh.load_weights(tmp_path / "model.keras")
    np.testing.assert_allclose(fresh.predict(images, verbose=0), after, atol=1e-4)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spotted")
    images, labels, _ = spotted(300)
    for row, (image, label) in enumerate(zip(images, labels, strict=True)):
        place = folder / ("test" if row >= 210 else "train") / ("unlabelled" if 120 <= row < 210 else NAMES[label])
        place.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(place / f"{row:03}.png")
    return folder


@pytest.fixture(scope="module")
def tuned(folder, tiny, tmp_path_factory):
    """The options of a run with a patch head and a whole backbone, which has finished."""
    settings = SMALL | {"model.decoder": "components", "model.views": {"edges": 1, "proportions": 0.01}}
    settings |= {"training.finetune_steps": 90}
    options = {"workdir": tmp_path_factory.mktemp("runs") / "run", "backbone": tiny, "settings": settings}
    ivvae_tf.run(folder, finetune="all", epochs=1, **options)
    return options


@pytest.mark.slow
def test_a_run_learns_what_the_probe_cannot_and_stays_calibrated(tuned):
    run = Run.open(tuned["workdir"])
    scores = run.metrics["test"]
    assert [trial["depth"] for trial in run.metrics["finetuning"]["trials"] if trial["kept"]] == ["head", "all"]
    assert scores["error"] < scores["start_error"] / 3
    assert "Fine-tuning a patch head took the cross-validated error" in run.summary()

    images, labels, masks = spotted(150, seed=1)
    predicted = run.predict(images)
    is_right = predicted["class"] == np.array(NAMES)[labels]
    assert abs(predicted["confidence"].mean() - is_right.mean()) < 0.1
    assert np.mean(~is_right & ~predicted["needs_review"]) <= 0.1
    np.testing.assert_allclose(run.embed(images[:5]), run.model.extractor.embed_drawings(images[:5]), atol=1e-5)

    red = np.flatnonzero(labels == 2)[:8]
    assert roc_auc_score(masks[red].ravel(), run.evidence(images[red], "red").ravel()) > 0.9
    redrawn = run.redraw(images[labels == 1][:3], "red")
    assert redrawn["reached"].sum() >= 2
    assert redrawn["changed"][redrawn["reached"]].max() < 0.3
    assert run.evaluate()["test"]["review"] == scores["review"]


@pytest.fixture(scope="module")
def with_convnet(folder, tiny, tmp_path_factory):
    settings = SMALL | {"model.views": {"edges": 1, "proportions": 0.01}, "training.finetune_steps": 60}
    options = {"workdir": tmp_path_factory.mktemp("runs") / "run", "backbone": tiny, "settings": settings}
    ivvae_tf.run(folder, finetune="convnet", classifier_only=True, **options)
    return options


@pytest.mark.slow
def test_a_convnet_learns_what_the_probe_cannot_and_shows_where(with_convnet):
    run = Run.open(with_convnet["workdir"])
    assert run.metrics["test"]["error"] < run.metrics["test"]["start_error"] * 0.7
    assert "Training a small convnet took the cross-validated error" in run.summary()
    images, labels, masks = spotted(24, seed=1)
    assert roc_auc_score(masks[labels == 2].ravel(), run.evidence(images[labels == 2], "red").ravel()) > 0.7


@pytest.mark.slow
@pytest.mark.parametrize("fixture", ["tuned", "with_convnet"])
def test_all_three_exports_hold_the_tuned_classifiers(fixture, request, folder, monkeypatch):
    tuned = request.getfixturevalue(fixture)
    run = Run.open(tuned["workdir"])
    files = sorted(folder.glob("test/*/21?.png"))
    images = np.stack([Image.open(file) for file in files])
    expected = run.model.predict(images, verbose=0)

    served = tf.saved_model.load(tuned["workdir"] / "serving/1").signatures
    contents = tf.constant([file.read_bytes() for file in files])
    np.testing.assert_allclose(served["encode_bytes"](image_bytes=contents)["class_probs"], expected, atol=0.01)
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    session = importlib.import_module("onnxruntime").InferenceSession(run.export(format="onnx"))
    np.testing.assert_allclose(session.run(["class_probs"], {"images": images})[0], expected, atol=0.01)
    classify = tf.lite.Interpreter(str(run.export(format="litert"))).get_signature_runner()
    answer = classify(args_0=images[:1] / np.float32(255), aspect_ratio=np.ones(1, np.float32))
    np.testing.assert_allclose(answer["output_0"], expected[:1], atol=0.01)


@pytest.mark.slow
def test_a_run_goes_on_without_tuning_again(tuned, folder, tmp_path, monkeypatch):
    monkeypatch.setattr(tuner.Tuner, "train", None)
    workdir = shutil.copytree(tuned["workdir"], tmp_path / "run")
    longer = ivvae_tf.run(folder, finetune="all", epochs=2, **tuned | {"workdir": workdir})
    assert len(longer.history) == 2
    earlier = Run.open(tuned["workdir"]).model
    assert [own.digest() for own in longer.model.tuned_classifiers] == [
        own.digest() for own in earlier.tuned_classifiers
    ]
    earlier.save_weights(tmp_path / "tuned.weights.h5")
    untuned = IVVAE.from_config(earlier.get_config() | {"backbone": earlier.get_config()["backbone"] | {"tuned": []}})
    with pytest.raises(InputError, match="other fine-tuned classifiers"):
        untuned.load_weights(tmp_path / "tuned.weights.h5")
    with pytest.warns(UserWarning, match="Only the linear probe learns"):
        earlier.adapt(*spotted(30)[:2])
    earlier.backbone.trainable = True
    with pytest.raises(InputError, match="read its frozen backbone"):
        earlier.compile("adam")


def probed(tiny, labels, **training):
    """What `finetune` takes."""
    table = ivvae_tf.data.load((spotted(len(labels))[0], labels), holdout=0).table
    tables = {"model": {"backbone": str(tiny), "image_shape": [12, 12, 3], "style": 2}, "training": training}
    extractor = FeatureExtractor.load(tiny)
    probe = Probe.fit(extractor(table.originals), table)
    train = table.replace(features=probe.table_features).in_split(TRAIN)
    return resolve({"dataset": "spots"} | tables, table), train, extractor.replace(fusion=probe.fusion), probe


@pytest.mark.slow
def test_auto_keeps_nothing_that_only_memorises(tiny):
    random_labels = np.random.default_rng(0).integers(3, size=90)
    extractor, result = search.finetune(*probed(tiny, random_labels))
    assert not extractor.tuned
    assert [(trial.depth, trial.kept) for trial in result.trials] == [("head", False)]


def test_auto_tries_a_convnet_where_edges_count_and_goes_on_by_the_gain(tiny, monkeypatch):
    config, _, extractor, _ = probed(tiny, np.arange(30) % 3)

    def candidates(edges_share):
        fusion = Fusion(extractor.fusion.weights, {"edges": edges_share})
        return depths.candidate_depths(config, extractor.replace(fusion=fusion))

    monkeypatch.setattr(depths, "has_gpu", lambda: False)
    assert (candidates(0.1), candidates(0.9)) == (["head"], ["convnet", "head"])
    monkeypatch.setattr(depths, "has_gpu", lambda: True)
    assert candidates(0.1) == ["head", "all"]
    small_gain, large_gain = (Trial("convnet", True, 0.5, 100, 0.3, error, 1.0) for error in (0.28, 0.1))
    assert [depths.is_worth_trying(depth, [small_gain]) for depth in ("head", "all")] == [True, False]
    assert [depths.is_worth_trying(depth, [large_gain]) for depth in ("head", "all")] == [False, True]


def test_the_convnet_leans_on_pseudo_labels_by_the_share_of_unlabelled_images():
    all_labels, few_labels = (RECIPES["convnet"](None, None, share) for share in (0.0, 0.8))
    assert (all_labels.labelled_size, all_labels.unlabelled_size, all_labels.pseudo_label_factor) == (28, 4, 0)
    assert (few_labels.labelled_size, few_labels.unlabelled_size, few_labels.pseudo_label_factor) == (20, 12, 3.2)


def test_with_sites_no_fold_is_scored_by_a_correction_that_saw_its_labels(tiny):
    images, labels, _ = spotted(60)
    table = ivvae_tf.data.load((images, labels), holdout=0).table.replace(sites=np.repeat(["a", "b"], 30))
    table = table.with_info(site_names=("a", "b"))
    extractor = FeatureExtractor.load(tiny)
    config = resolve({"dataset": "spots", "model": {"backbone": str(tiny)}}, table)

    def fold_logits(given_labels):
        own = table.replace(drawn_labels=given_labels)
        probe = Probe.fit(extractor(own.originals), own, extractor.fusion)
        # The folds stay those of the true labels.
        found = search._Search(config, table.replace(features=probe.table_features), extractor, probe, 1)
        rows, folds, _ = found._subset
        return rows[folds == 0], found._probe_logits[folds == 0]

    hidden, logits = fold_logits(table.labels)
    changed = table.labels.copy()
    changed[hidden] = (changed[hidden] + 1) % 3
    np.testing.assert_allclose(fold_logits(changed)[1], logits, atol=1e-4)


def test_auto_does_not_try_with_two_labels_a_class(tiny):
    _, result = search.finetune(*probed(tiny, np.where(np.arange(30) < 6, np.arange(30) % 3, -1)))
    assert (list(result.trials), result.skipped) == ([], "the labels are too few to test it")


@pytest.mark.slow
@pytest.mark.parametrize("depth", ["convnet", "head", "tail", "all"])
def test_the_step_lowers_to_static_xla_repeats_exactly_and_moves_only_its_own_weights(depth, tiny):
    config, train, extractor, probe = probed(tiny, np.arange(30) % 3, finetune=depth)
    classifier = depths.new_classifier(depth, config, train, extractor)
    recipe = RECIPES[depth](classifier, config.model.augmentation)
    prepared = recipe.prepare(extractor.frozen_outputs(classifier, train.originals))
    own_tuner = tuner.Tuner(recipe, config, train, extractor, probe, np.arange(len(train)), prepared)
    weights = [*classifier.weights, *extractor.backbones[0].weights]
    before = [weight.numpy() for weight in weights]

    everything = np.ones(len(train), bool)
    own_tuner.train(probe, everything, 3)
    first = classifier.digest()
    own_tuner.train(probe, everything, 3)
    assert classifier.digest() == first
    moved = {id(weight) for weight, old in zip(weights, before, strict=True) if (weight.numpy() != old).any()}
    assert id(classifier.tuned_weights[0]) in moved
    statistics = [weight for block in getattr(classifier, "blocks", ()) for weight in (block.mean, block.variance)]
    assert moved <= set(map(id, [*classifier.tuned_weights, *statistics]))

    batch = own_tuner._batch(0, np.int32(probe.labels), everything / len(train), everything)
    program = tf.function(own_tuner.model.train_step, jit_compile=True).experimental_get_compiler_ir(batch)("stablehlo")
    assert "tensor<?" not in program


def test_mistaken_options_are_refused_before_any_work(folder, tiny, tmp_path):
    with pytest.raises(InputError, match="--finetune=head needs a backbone"):
        ivvae_tf.run(folder, workdir=tmp_path / "run", backbone="none", finetune="head")
    with pytest.raises(InputError, match="has no such blocks"):
        ivvae_tf.run(folder, workdir=tmp_path / "run", backbone=keras_network, finetune="tail", settings=SMALL)
    with pytest.raises(InputError, match="add --finetune=all"):
        ivvae_tf.run(folder, workdir=tmp_path / "run", backbone=tiny, settings={"model.augmentation.rotation": 10})
    assert not (tmp_path / "run").exists()
