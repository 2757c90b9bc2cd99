"""What `fit` and `from_preset` do with a backbone's linear probe."""

import logging

import numpy as np
import pytest
import tiny_backbone
from helpers import DISCS, disc_photos, write_photos

from ivvae_tf import IVVAE
from ivvae_tf.core.progress import log

PHOTOS, NAMES, _ = disc_photos(120)


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return tiny_backbone.save(tmp_path_factory.mktemp("backbone"))


def new_model(backbone):
    model = IVVAE((8, 8, 3), list(DISCS), 2, backbone=backbone, decoder="components", seed=0)
    model.compile("adam")
    return model


def predicted(model):
    return np.array(model.class_names)[model.classify(PHOTOS)]


@pytest.mark.parametrize(
    ("first", "second"), [(DISCS, ["blue", "green"]), (DISCS, ["red"]), (["blue", "green"], ["red"])]
)
def test_a_second_fit_on_data_that_lack_a_class_goes_on_from_what_was_learnt(backbone, first, second):
    model = new_model(backbone)
    for classes in (first, second):
        rows = np.isin(NAMES, list(classes))
        model.adapt(PHOTOS[rows], NAMES[rows])
    assert np.mean(predicted(model) == NAMES) > 0.95


def test_class_weight_multiplies_the_odds_of_the_probe_and_does_not_pile_up(backbone):
    model = new_model(backbone)
    model.adapt(PHOTOS, NAMES)
    before = model.encode(PHOTOS).class_probs
    for _ in range(2):
        model.fit(PHOTOS, NAMES, class_weight={"red": 50}, batch_size=240, verbose=0)
        after = model.encode(PHOTOS).class_probs
        np.testing.assert_allclose((after[:, 2] / after[:, 0]) / (before[:, 2] / before[:, 0]), 50, rtol=0.1)


@pytest.mark.parametrize("as_ids", [False, True])
def test_from_preset_takes_the_file_names_and_labels_that_fit_takes(backbone, tmp_path, as_ids):
    files = [tmp_path / f"{row}.png" for row in range(len(PHOTOS))]
    write_photos(PHOTOS, files)
    labels = [(row % 3 if as_ids else NAMES[row]) if row < 60 else None for row in range(len(PHOTOS))]
    model = IVVAE.from_preset("auto", data=(files, labels), backbone=backbone, decoder="components")
    assert model.class_names == (["0", "1", "2"] if as_ids else list(DISCS))
    model.adapt(files, labels)
    assert np.mean(model.classify(files) == np.arange(len(PHOTOS)) % 3) > 0.95


def test_the_logger_silences_progress(capsys):
    log.info("shown")
    logging.getLogger("ivvae_tf").setLevel(logging.WARNING)
    log.info("hidden")
    log.setLevel(logging.INFO)
    assert capsys.readouterr().err == "shown\n"
