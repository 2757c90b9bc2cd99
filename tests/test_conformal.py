"""The review rule keeps its promise, and intervals cover what they claim to, with and without related images."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from ivvae_tf import InputError
from ivvae_tf.core.decision import Decision, groups_needed, margins_of, measure_margins
from ivvae_tf.metrics.intervals import bootstrap_interval, share_interval
from ivvae_tf.probe.folds import NO_FOLD, assign_folds

# How far each class's own logit leads. The last class is nearly always missed.
LEADS = np.array([3.0, 1.0, -1.0])


def objects(generator, count, shots=1):
    """Logits, labels and groups of `count` objects a class. The shots of one object err together."""
    labels = np.repeat(np.arange(3), count)
    logits = generator.normal(size=(len(labels), 3)) + np.diag(LEADS)[labels]
    groups = np.repeat(np.arange(len(labels)), shots)
    return logits[groups] + generator.normal(0, 0.1, (len(groups), 3)), labels[groups], groups


def passed_wrongly(decision, logits, labels):
    is_wrong = (logits.argmax(1) != labels) & ~decision.is_ambiguous(0, logits)
    return [is_wrong[labels == class_id].mean() for class_id in range(3)]


@pytest.mark.parametrize(("min_recall", "count", "shots"), [(0.9, 9, 1), (0.9, 40, 1), (0.9, 12, 6), (0.8, 25, 3)])
def test_at_most_the_promised_share_of_each_class_passes_wrongly(min_recall, count, shots):
    generator = np.random.default_rng(0)
    logits, labels, _ = objects(generator, 1000)
    shares = []
    for _ in range(400):
        decision = Decision(min_recall, margins=[measure_margins(*objects(generator, count, shots))])
        shares.append(passed_wrongly(decision, logits, labels))
    shares = np.mean(shares, 0)
    assert shares.max() <= 1 - min_recall + 0.015
    assert shares[2] > (1 - min_recall) / 3, "The rule sends more to review than the promise needs."


@given(st.integers(0, 1000), st.integers(19, 80), st.sampled_from([0.5, 0.8, 0.9, 0.95]))
def test_without_groups_a_threshold_is_the_textbook_conformal_quantile(seed, count, min_recall):
    logits, labels, groups = objects(np.random.default_rng(seed), count)
    thresholds = Decision(min_recall, margins=[measure_margins(logits, labels, groups)]).thresholds(0, 3)
    rank = int(np.ceil(round((count + 1) * min_recall, 6)))
    for class_id, threshold in enumerate(thresholds):
        expected = np.sort(margins_of(logits)[labels == class_id, class_id])[::-1][rank - 1]
        assert threshold == (pytest.approx(expected, abs=1e-5) if expected < 0 else np.inf)


@given(st.integers(0, 1000), st.integers(1, 40))
def test_a_higher_min_recall_only_adds_reviews_and_survives_storing(seed, count):
    generator = np.random.default_rng(seed)
    fitted = Decision(margins=[measure_margins(*objects(generator, count, 2))], novelty_limit=1.0)
    decision = Decision.from_config(fitted.get_config())
    logits = objects(generator, 50)[0]
    novelty = generator.exponential(0.4, len(logits))
    flags = [decision.with_min_recall(share).needs_review([logits], novelty) for share in (0, 0.5, 0.8, 0.9, 0.99)]
    np.testing.assert_array_equal(flags[0], novelty > 1)
    np.testing.assert_array_equal(flags[3], fitted.needs_review([logits], novelty))
    assert (np.diff(np.int8(flags), axis=0) >= 0).all()


def test_the_labels_that_a_promise_needs():
    assert [groups_needed(share) for share in (0, 0.5, 0.9, 0.95, 0.99)] == [0, 1, 9, 19, 99]
    for share in (1, 90, -0.1, "0.9", True, float("nan")):
        with pytest.raises(InputError, match="share from 0 to below 1"):
            Decision().with_min_recall(share)


@given(st.integers(1, 300), st.floats(0, 1))
def test_without_groups_the_interval_is_scipy_s_wilson_interval(count, share):
    events = round(share * count)
    expected = stats.binomtest(events, count).proportion_ci(method="wilson")
    assert share_interval(np.arange(count) < events) == pytest.approx(expected, abs=1e-9)


def test_intervals_of_related_images_cover_the_truth_where_those_by_image_do_not():
    generator = np.random.default_rng(0)
    groups = np.repeat(np.arange(30), 6)
    covers = []
    for _ in range(80):
        is_wrong = (generator.random(30) < 0.25)[groups]
        by_bootstrap = bootstrap_interval(lambda drawn, is_wrong=is_wrong: np.average(is_wrong, weights=drawn), groups)
        intervals = (share_interval(is_wrong, groups), by_bootstrap, share_interval(is_wrong))
        covers.append([low <= 0.25 <= high for low, high in intervals])
    by_group, by_bootstrap, by_image = np.mean(covers, 0)
    assert by_group >= 0.9 and by_bootstrap >= 0.85 and by_image < 0.75


@given(st.integers(0, 1000), st.integers(2, 60), st.integers(2, 10))
def test_no_group_lies_in_two_folds_and_every_class_with_two_groups_is_scored(seed, count, fold_count):
    generator = np.random.default_rng(seed)
    labels = generator.integers(-1, 3, count)
    groups = generator.integers(count // 2 + 1, size=count)
    folds = assign_folds(labels, groups, fold_count)
    for row, label in enumerate(labels):
        is_scored = label >= 0 and len(set(groups[labels == label])) > 1
        assert (folds[row] != NO_FOLD) == is_scored
    for group in set(groups):
        assert len(set(folds[groups == group]) - {NO_FOLD}) <= 1
    assert folds.max() < fold_count
