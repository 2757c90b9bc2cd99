import tomllib
from pathlib import Path

import pytest
from helpers import prepared

from ivvae_tf import InputError, presets
from ivvae_tf.config import sources
from ivvae_tf.config.resolve import resolve
from ivvae_tf.sweeps import Sweep


def resolved(*assignments):
    return resolve(
        sources.combine(map(sources.parse_assignment, ["dataset=mnist", "preset=mnist", "recipe=paper", *assignments]))
    )


@pytest.mark.parametrize(
    ("preset", "expected"),
    [
        ("mnist", (8, 32, 1, 2, 5.1, 0.67, 10, 512, 200)),
        ("fashion_mnist", (4, 96, 1, 2, 40.8, 0.75, 10, 512, 200)),
        ("dsprites", (4, 4, 1, 2, 51, 0.75, 6, 2048, 100)),
    ],
)
def test_the_paper_recipe_has_the_papers_settings(preset, expected):
    found = resolved(f"preset={preset}")
    objective, model, training = found.objective, found.model, found.training
    assert expected == (
        *(objective[name] for name in ("vector_independence", "tc_style", "reg_style", "reg_class")),
        *(model.classification_weight, model.temperature, model.style, training.batch_size, training.epochs),
    )
    assert (found.data.label_fraction, training.learning_rate) == (0.02, 0.001)


@pytest.mark.parametrize("recipe", presets.RECIPES)
@pytest.mark.parametrize("preset", presets.names())
def test_a_resolved_config_reads_back_the_same(preset, recipe):
    first = resolved(f"preset={preset}", f"recipe={recipe}", "objective=joint_vae", "model.style={a=1, b=2}")
    assert resolve(tomllib.loads(first.to_toml())) == first


def test_later_settings_win_over_earlier_ones_and_over_the_preset():
    found = resolved("preset=fashion_mnist", "objective.tc_style=5", "training.epochs=3", "training.epochs=4")
    assert (found.objective["tc_style"], found.objective["vector_independence"], found.training.epochs) == (5, 4, 4)
    assert resolved("preset=mnist_sample", "data.label_fraction=0.5").data.labels_per_class is None


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("training.epoch=3", "Did you mean 'training.epochs'"),
        ("epochs=3", "Did you mean 'training.epochs'"),
        ("training.epochs=2.5", "whole number of at least 1; received 2.5"),
        ("training.epochs=0", "at least 1"),
        ("training.learning_rate=0,001", "a number above 0; received '0,001'"),
        ("model.conditional_style=yes", "true or false"),
        ("objective.beta=2", "is called 'tc_style'"),
        ("preset=mnsit", "Did you mean 'mnist'"),
        ("training=3", "a table"),
        ("seed=-1", "received -1"),
        ("epochs", "key=value"),
    ],
)
def test_mistakes_are_named(assignment, message):
    with pytest.raises(InputError, match=message):
        resolved(assignment)


def test_a_file_from_windows_reads_the_same_and_a_broken_one_is_named(tmp_path):
    file = tmp_path / "c.toml"
    file.write_bytes(b'\xef\xbb\xbfdataset = "mnist"\r\n[training]\r\nepochs = 3\r\n')
    assert sources.read_toml(file) == {"dataset": "mnist", "training": {"epochs": 3}}
    for content, message in {b"seed = 1\nx = \n": "line 2", "seed = 1".encode("utf-16"): "not UTF-8"}.items():
        file.write_bytes(content)
        with pytest.raises(InputError, match=message):
            sources.read_toml(file)


@pytest.mark.parametrize("file", sorted((Path(__file__).parents[1] / "configs").glob("*.toml")), ids=lambda f: f.name)
def test_every_shipped_config_is_valid(file):
    settings = {"dataset": "mnist_sample"} | sources.read_toml(file)
    assert Sweep.parse(settings).trials if "sweep" in settings else resolve(settings).dataset


@pytest.mark.parametrize(("data", "is_standardised"), [({}, True), ({"heads": ["shape", "scale"]}, False)])
def test_two_heads_get_their_own_default(data, is_standardised):
    config = resolve({"dataset": "dsprites", "preset": "dsprites", "data": data})
    assert config.model.leakage_standardised is is_standardised


@pytest.mark.parametrize(
    ("preset", "settings", "alpha"),
    [
        ("mnist", {"data.labels_per_class": 8}, 0.1 * (24 + 720) / 24),
        ("mnist", {"data.labels_per_class": 2}, 0.1 * (6 + 720) / 6),
        ("fashion_mnist", {"data.labels_per_class": 8}, 0.8 * (24 + 720) / 24),
        ("mnist", {"data.labels_per_class": 0}, 5.1),
        ("mnist", {"data.labels_per_class": 2, "model.classification_weight": 9.0}, 9),
        ("mnist", {"data.labels_per_class": 2, "recipe": "tuned"}, 150),
        ("dsprites", {"data.labels_per_class": 2}, 51),
    ],
)
def test_the_paper_s_alpha_follows_the_number_of_labels(sprites, preset, settings, alpha):
    config, table = prepared(sprites, **{"preset": preset, "recipe": "paper"} | settings)
    assert len(table.in_split(0)) == 720
    assert config.model.classification_weight == pytest.approx(alpha)
