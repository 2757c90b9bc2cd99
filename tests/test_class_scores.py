import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.dummy import DummyClassifier
from sklearn.metrics import f1_score, precision_recall_fscore_support, recall_score

from ivvae_tf.evaluation.classes import class_scores
from ivvae_tf.evaluation.thresholds import Outcomes, confidence_needed


def answers(seed, count=400, classes=5):
    """Calibrated probabilities of uneven classes, with a tenth of the labels hidden."""
    generator = np.random.default_rng(seed)
    probs = generator.dirichlet(np.linspace(0.02, 0.2, classes), count).astype(np.float32)
    labels = (np.log(probs + 1e-30) + generator.gumbel(size=probs.shape)).argmax(1)
    return np.where(generator.random(count) < 0.1, -1, labels), probs


@given(st.integers(0, 1000), st.integers(20, 400))
def test_scores_match_scikit_learns(seed, count):
    labels, probs = answers(seed, count)
    scores = class_scores(labels, probs, match=False)
    assert json.loads(json.dumps(scores, allow_nan=False)) == scores
    true, predicted = labels[labels >= 0], probs.argmax(1)[labels >= 0]
    precision, recall, *_ = precision_recall_fscore_support(true, predicted, labels=range(5), zero_division=np.nan)
    np.testing.assert_allclose(np.array(scores["class_precision"], float), precision)
    np.testing.assert_allclose(np.array(scores["class_recall"], float), recall)
    assert scores["balanced_error"] == pytest.approx(
        1 - recall_score(true, predicted, labels=np.unique(true), average="macro")
    )
    assert scores["macro_f1"] == pytest.approx(f1_score(true, predicted, average="macro"))
    assert scores["majority_error"] == pytest.approx(1 - DummyClassifier().fit(true, true).score(true, true))


@given(st.integers(0, 1000), st.sampled_from([1, 2, 6]))
def test_a_threshold_is_the_lowest_that_other_labels_allow_and_is_measured_on_these(seed, decimals):
    def judged(labels, probs):
        return probs.max(1).astype(float).round(6)[labels >= 0], (probs.argmax(1) == labels)[labels >= 0]

    tested, others = [(labels, probs.round(decimals)) for labels, probs in (answers(seed + 1), answers(seed))]
    (confidence, is_right), (other_confidence, is_other_right) = judged(*tested), judged(*others)
    for needed in confidence_needed(Outcomes.measure(*tested), Outcomes.measure(*others)):
        kept = [is_other_right[other_confidence >= level] for level in other_confidence]
        if sizes := [len(some) for some in kept if (some.sum() - 1) / len(some) >= needed["target"]]:
            assert (other_confidence >= needed["confidence"]).sum() == max(sizes)
            assert (confidence >= needed["confidence"]).sum() == needed["images"]
            assert is_right[confidence >= needed["confidence"]].mean() == needed["precision"]
        else:
            assert (needed["confidence"], needed["images"]) == (None, 0)


def test_thresholds_from_a_hundred_labels_hold_on_new_images_on_average():
    tested = Outcomes.measure(*answers(1000, 5000))
    found = [confidence_needed(tested, Outcomes.measure(*answers(seed, 110)))[0] for seed in range(60)]
    precisions = [needed["precision"] for needed in found if needed["confidence"] is not None]
    assert len(precisions) > 40 and np.mean(precisions) > 0.945


def test_the_worst_pairs_come_first_and_matching_renames_the_answers():
    labels, predicted = np.array([0] * 5 + [1] * 7 + [2]), np.array([0, 0, 0, 0, 1] + [1] * 5 + [2] * 3)
    scores = class_scores(labels, np.eye(3)[predicted], match=False)
    assert scores["confused_pairs"] == [
        {"true": 1, "predicted": 2, "images": 2},
        {"true": 0, "predicted": 1, "images": 1},
    ]
    assert class_scores(labels, np.eye(3)[(predicted + 1) % 3], match=True) == scores


def test_without_labels_there_are_only_counts():
    assert class_scores(np.full(2, -1), np.eye(3)[:2], match=True) == {"predicted_counts": [1, 1, 0]}


def test_a_rare_class_without_a_mistake_leaves_the_balanced_error_uncertain():
    labels = np.repeat([0, 1], [200, 2])
    scores = class_scores(labels, np.eye(2)[labels], match=False)
    lowest_recall = scores["class_recall_interval"][1][0]
    assert scores["balanced_error_interval"] == pytest.approx([0, (1 - lowest_recall) / 2], abs=0.001)
    assert scores["macro_f1_interval"][0] < 0.7
