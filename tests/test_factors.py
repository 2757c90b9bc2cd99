"""The user's own factors, and the way between two images."""

import numpy as np
import pandas as pd
import pytest
from helpers import prepared, toy_images, write_folder

import ivvae_tf
from ivvae_tf import InputError, data, figures
from ivvae_tf.runs.results import scoring

IMAGES, LABELS = toy_images(240)
LENGTHS = (IMAGES.max(1) > 0).sum(1)
FILES = [f"{row:03}.png" for row in range(240)]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("photos"))


def measured(dataset):
    rows = np.concatenate([[int(path[-7:-4]) for path in split.paths] for split in dataset.splits.values()])
    columns = {
        name: np.concatenate([s.measured[name] for s in dataset.splits.values()]) for name in dataset.test.measured
    }
    return pd.DataFrame(columns, rows).sort_index()


@pytest.mark.parametrize("options", [{}, {"sep": ";", "decimal": ",", "na_rep": "N/A", "encoding": "utf-8-sig"}])
def test_numbers_names_and_gaps_reach_their_images(photos, tmp_path, options):
    table = pd.DataFrame({"y": LENGTHS / 8, "label": LABELS, "light": ["Day", "night", "day"] * 80, "File": FILES})
    table.loc[5, ["y", "light"]] = None
    table[:200].sample(frac=1, random_state=0).to_csv(tmp_path / "f.csv", index=False, **options)
    found = measured(data.load(photos, factors=tmp_path / "f.csv"))
    is_known = (np.arange(240) < 200) & (np.arange(240) != 5)
    assert list(found.columns) == ["y", "light"]
    np.testing.assert_array_equal(found["y"], np.where(is_known, LENGTHS / 8, np.nan))
    np.testing.assert_array_equal(found["light"], np.where(is_known, LABELS == 1, np.nan))


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"angle": ["1", "2", "3o", "4"]}, "row 2, has '3o' among the numbers"),
        ({"angle": [1, 1, 1, None]}, "fewer than two different values"),
        ({"angle": range(4), "file": [*FILES[:3], FILES[0]]}, "Keep one"),
        ({"angle": range(4), "file": [*FILES[:3], "absent.png"]}, "absent.png"),
        ({"weight": ["950", "1,200", "2,400", None]}, "'1,200', whose comma may mark thousands or decimals"),
        ({"label": range(4)}, "no column of a factor"),
    ],
)
def test_mistakes_in_the_table_are_named(photos, columns, message):
    with pytest.raises(InputError, match=message):
        data.load(photos, factors=pd.DataFrame({"file": FILES[:4]} | columns))


def test_commas_are_decimals_where_one_cell_cannot_be_thousands(photos):
    table = pd.DataFrame({"file": FILES[:3], "weight": ["1,200", "0,125", "3"]})
    np.testing.assert_allclose(measured(data.load(photos, factors=table))["weight"][:3], [1.2, 0.125, 3])


def test_the_file_column_is_chosen_as_for_labels(photos):
    table = pd.DataFrame({"before": FILES[:4], "after": FILES[4:8], "angle": range(4)})
    found = measured(data.load(photos, factors=table, file_column="after"))
    assert found["angle"].dropna().to_dict() == {4: 0, 5: 1, 6: 2, 7: 3}


def test_a_lopsided_factor_is_scored_or_named_however_it_is_coded(photos, trained):
    rare, rarer = np.arange(240) < 12, np.arange(240) < 3
    table = pd.DataFrame(
        {"file": FILES, "rare": 1 * rare, "usual": 1 * ~rare, "rarer": 1 * rarer, "always": 1 * ~rarer}
    )
    config, images = prepared(photos, factors=table, settings={"evaluation.labels_only": False})
    with pytest.warns(UserWarning, match="is not scored") as caught:
        scores = scoring.score_model(config, trained, images)
    assert scores["information"]["factors"] == ["class", "rare", "usual"]
    assert [str(w.message).split("'")[1] for w in caught if "not scored" in str(w.message)] == ["always", "rarer"]


@pytest.mark.slow
def test_a_few_values_put_a_factor_in_its_dimension_and_the_rest_score_it(photos, tmp_path):
    table = pd.DataFrame({"length": LENGTHS + np.linspace(0, 0.01, 240)}, pd.Index(FILES, name="file"))
    settings = {"model.image_shape": [8, 8, 1], "model.style": 3, "training.batch_size": 40}
    settings |= {
        "data.supervised_factors": {"length": 2},
        "data.supervised_images": 20,
        "evaluation.labels_only": False,
    }
    run = ivvae_tf.run(photos, factors=table, workdir=tmp_path, epochs=25, settings=settings)
    scores = ivvae_tf.Run.open(tmp_path).evaluate()["test"]
    assert scores["information"]["factors"] == ["class", "length"]
    assert np.argmax(scores["information"]["normalised"][1]) == 1 + 2
    assert min(scores["mig_style"], scores["dci_completeness"]) > 0.3
    assert np.corrcoef(run.model.encode(IMAGES).style_mean[:, 2], LENGTHS)[0, 1] > 0.9
    assert (tmp_path / "figures/information.png").exists()


def test_an_interpolation_moves_only_what_it_is_asked_to(trained):
    first, second = IMAGES[LABELS == 0][0], IMAGES[(LABELS == 2) & (LENGTHS == 8)][0]
    style = trained.encode(np.stack([first, second])).style_mean
    ends = {"style": (0, style[1]), "class": (2, style[0]), "both": (2, style[1])}
    for along, end in ends.items():
        drawn = trained.interpolate(first, second / 255, 3, along)
        np.testing.assert_allclose(
            drawn[[0, 2]], [trained.generate(0, style[0])[0], trained.generate(*end)[0]], atol=1e-4
        )
    np.testing.assert_allclose(drawn[1], trained.generate([0.5, 0, 0.5], style.mean(0))[0], atol=1e-4)
    ticks = figures.interpolation(trained, first, second, 3).axes[0].get_xticklabels()
    assert [tick.get_text() for tick in ticks] == ["first", "0%", "50%", "100%", "second"]
