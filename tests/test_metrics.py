import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from ivvae_tf import InputError, metrics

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


def test_predictor_scores_of_known_codes():
    mixed = PERFECT @ stats.ortho_group.rvs(3, random_state=3)
    np.testing.assert_allclose(metrics.dci(FACTORS, PERFECT), 1, atol=0.01)
    assert metrics.dci(FACTORS, NOISE).disentanglement < 0.02
    assert metrics.dci(FACTORS, NOISE).informativeness < 0.3
    assert metrics.dci(FACTORS, mixed).disentanglement < 0.7
    assert metrics.dci(FACTORS, CODES["duplicated"]).completeness < 0.8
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
    ],
)
def test_bad_arrays_are_named(factors, codes, message):
    with pytest.raises(InputError, match=message):
        metrics.binned_information(factors, codes)
