import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats
from sklearn.ensemble import GradientBoostingClassifier

from ivvae_tf import InputError, metrics
from ivvae_tf.metrics import arrays

GENERATOR = np.random.default_rng(0)
FACTORS = GENERATOR.integers([3, 4, 6], size=(3000, 3))
NOISE = GENERATOR.standard_normal((3000, 3))
PERFECT = FACTORS + 0.001 * NOISE
CODES = {"perfect": PERFECT, "noise": NOISE, "duplicated": np.tile(PERFECT, 2)}


def sampled(factors, codes):
    return metrics.sampled_information(factors, codes, np.full_like(codes, 0.1))


@pytest.mark.parametrize("protocol", [sampled, metrics.binned_information])
@pytest.mark.parametrize(("code", "expected"), [("perfect", 1), ("noise", 0), ("duplicated", 0)])
def test_mig_of_known_codes_in_any_order(protocol, code, expected):
    mig = protocol(FACTORS, CODES[code]).mig
    assert mig == pytest.approx(expected, abs=0.02)
    order = GENERATOR.permutation(len(FACTORS))
    assert protocol(FACTORS[order], CODES[code][order]).mig == pytest.approx(mig, abs=1e-5)


@given(st.floats(0.3, 3))
def test_sampled_information_matches_numerical_integration(stddev):
    factor = np.arange(600) % 2

    def mixture_entropy(z):
        density = stats.norm.pdf(z, [-1, 1], stddev).mean()
        return -density * math.log(density)

    expected = integrate.quad(mixture_entropy, -1 - 8 * stddev, 1 + 8 * stddev)[0] - stats.norm.entropy(0, stddev)
    found = metrics.sampled_information(factor, 2.0 * factor - 1, np.full(600, stddev)).matrix[0, 0]
    assert found == pytest.approx(expected, abs=0.005)


def test_a_class_head_is_one_variable():
    factor = np.arange(600) % 2
    probs = np.where(np.eye(2)[factor], 0.9, 0.1)
    information = metrics.sampled_information(factor, np.zeros(600), np.ones(600), probs)
    np.testing.assert_allclose(information.matrix, [[math.log(2) - stats.entropy([0.9, 0.1]), 0]], atol=1e-6)
    assert metrics.binned_information(factor, NOISE[:600], class_ids=1 - factor).mig > 0.95


def test_few_images_draw_a_warning():
    with pytest.warns(UserWarning, match="only 20 images is unreliable"):
        metrics.binned_information(FACTORS[:20], PERFECT[:20])


@pytest.mark.parametrize("draw", [GENERATOR.uniform, GENERATOR.normal])
def test_continuous_factors_are_binned(draw):
    factors = draw(size=(3000, 2))
    assert metrics.binned_information(factors, factors).mig > 0.95
    assert metrics.sampled_information(factors, factors, np.full_like(factors, factors.std() / 40)).mig > 0.8
    assert metrics.binned_information(factors, NOISE).mig < 0.02
    assert metrics.factor_vae_score(factors, factors) == 1
    assert metrics.sap(factors, factors) > metrics.sap(factors, NOISE)


@pytest.mark.parametrize("values", [np.linspace(0, 6.3, 40), np.arange(100), [-1, 1], [-2, -1, 0, 1]])
def test_steps_of_a_grid_and_signed_values_stay_categories(values):
    factor = np.resize(values, 3000)
    assert metrics.binned_information(factor, NOISE).entropies == pytest.approx([math.log(len(values))])


def test_a_whole_number_for_nearly_every_image_draws_a_warning():
    with pytest.warns(UserWarning, match="Factor 0 has 3,000 whole values.*scale it to 0-1"):
        metrics.binned_information(np.arange(3000), NOISE)


@pytest.mark.parametrize("protocol", [sampled, metrics.binned_information])
@pytest.mark.parametrize("unknown", [-1, np.nan])
def test_an_unknown_value_leaves_the_image_out_of_that_factor_alone(protocol, unknown):
    code = np.clip(FACTORS + 0.3 * NOISE, 0, [2, 3, 5])
    is_known = (NOISE[:, 1] > 0) | (FACTORS[:, 0] == 0)
    found = protocol(np.column_stack([np.where(is_known, FACTORS[:, 0], unknown), FACTORS[:, 1:]]), code).normalised
    np.testing.assert_allclose(found[0], protocol(FACTORS[is_known, 0], code[is_known]).normalised[0], atol=1e-6)
    np.testing.assert_allclose(found[1:], protocol(FACTORS[:, 1:], code).normalised, atol=1e-6)


def test_predictors_leave_unknown_values_out():
    partly = np.where(GENERATOR.random(FACTORS.shape) < 0.4, -1, FACTORS)
    np.testing.assert_allclose(metrics.dci(partly[:1000, :2], PERFECT[:1000]), 1, atol=0.01)
    assert metrics.sap(partly[:, 0], PERFECT) == metrics.sap(partly[partly[:, 0] >= 0, 0], PERFECT[partly[:, 0] >= 0])
    assert metrics.factor_vae_score(partly, PERFECT) == 1


def test_dci_is_that_of_default_gradient_boosting():
    factors = FACTORS[:500, :2] % [3, 2]
    code = np.column_stack([factors, NOISE[:500, 0]]) @ stats.ortho_group.rvs(3, random_state=3) + 0.2 * NOISE[500:1000]
    known, asked = arrays.held_out(500, seed=0)
    fitted = [GradientBoostingClassifier(random_state=1).fit(code[known], factor[known]) for factor in factors.T]
    shares = np.array([trees.feature_importances_ for trees in fitted])
    expected = [
        sum(column.sum() / 2 * (1 - stats.entropy(column, base=2)) for column in shares.T),
        np.mean([1 - stats.entropy(row, base=3) for row in shares]),
        np.mean([trees.score(code[asked], factor[asked]) for trees, factor in zip(fitted, factors.T, strict=True)]),
    ]
    np.testing.assert_allclose(metrics.dci(factors, code), expected, atol=0.005)


def test_dci_of_known_codes():
    factors = FACTORS[:600, 1:] % 2
    perfect = factors + 0.001 * NOISE[:600, :2]
    np.testing.assert_allclose(metrics.dci(factors, perfect), 1, atol=0.01)
    of_noise = metrics.dci(factors, NOISE[:600])
    assert of_noise.disentanglement < 0.02
    assert of_noise.informativeness < 0.6
    assert metrics.dci(factors, np.tile(perfect, 2)).completeness < 0.6


def test_predictor_scores_of_known_codes():
    assert metrics.sap(FACTORS, PERFECT) > 0.2
    assert metrics.sap(FACTORS, NOISE) < 0.05
    assert metrics.sap(FACTORS, CODES["duplicated"]) == 0
    assert metrics.factor_vae_score(FACTORS, PERFECT) == 1
    assert metrics.factor_vae_score(FACTORS, PERFECT[:, 1:], class_ids=FACTORS[:, 0]) == 1
    assert metrics.factor_vae_score(FACTORS, NOISE) < 0.5
    assert metrics.factor_vae_score(FACTORS, 0 * NOISE) == 0


def test_error_and_confusion_leave_out_unlabelled_images():
    labels, predicted = [0, 0, 1, 2, -1], [0, 1, 1, 1, 2]
    assert metrics.error(labels, predicted) == 0.5
    np.testing.assert_array_equal(metrics.confusion(labels, predicted, 3), [[1, 1, 0], [0, 1, 0], [0, 1, 0]])
    np.testing.assert_allclose(metrics.error_interval([0] * 100, [1] * 10 + [0] * 90), (0.0552, 0.1744), atol=1e-4)


@given(st.permutations(range(6)))
def test_matching_undoes_any_renaming_of_classes(names):
    labels = FACTORS[:, 2]
    predicted = np.array(names)[labels]
    np.testing.assert_array_equal(metrics.match_classes(labels, predicted, 6)[predicted], labels)


def test_leakage_runs_from_chance_to_certainty():
    assert metrics.leakage(FACTORS[:, 1], NOISE) == pytest.approx(0.25, abs=0.05)
    assert metrics.leakage(FACTORS[:, 1], PERFECT) == 1


@pytest.mark.parametrize(
    ("factors", "codes", "message"),
    [
        (FACTORS[:10], PERFECT, r"received \(10, 3\)"),
        (FACTORS, PERFECT * [1, np.nan, 1], "received nan"),
        (FACTORS * [1, 0, 1], PERFECT, "Factor 1 has only one value"),
        (FACTORS * [1, 0, 1] - [0, 1, 0], PERFECT, "Factor 1 has no known value"),
        (FACTORS + np.array([0, np.inf, 0]), PERFECT, "received inf"),
    ],
)
def test_bad_arrays_are_named(factors, codes, message):
    with pytest.raises(InputError, match=message):
        metrics.binned_information(factors, codes)


@pytest.mark.filterwarnings("error")
def test_leakage_among_hundreds_of_classes_draws_no_warning():
    labels = np.arange(400) % 300
    assert metrics.leakage(labels, np.random.default_rng(0).normal(size=(400, 2))) < 0.05
