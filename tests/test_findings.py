"""What the warnings and the terminal's summary say of given scores."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from ivvae_tf import report
from ivvae_tf.evaluation import catalogue
from ivvae_tf.evaluation.classes import class_scores
from ivvae_tf.evaluation.thresholds import Outcomes, confidence_needed
from ivvae_tf.report import diagnostics, heads

TESTS = Path(__file__).parent
LABELS = np.arange(1000) % 10


def classifier(mistakes, labels=LABELS):
    predicted = np.where(np.arange(len(labels)) < mistakes, (labels + 1) % 10, labels)
    return class_scores(labels, np.eye(10)[predicted], match=False)


def metrics(**changes):
    scores = {"images": 1000, "kl_style": 9.0, "active_dimensions": 5, "leakage": 0.11, "leakage_chance": 0.1}
    scores |= classifier(25) | {"regression_error": 0.024, "class_effect": 0.8, "psnr": 21.3} | changes
    return {"recipe": "tuned", "train_seconds": 9, "held_out": False, "class_names": [*"abcdefghij"], "test": scores}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"predicted_counts": [5, 0, *[5] * 8]}, "never predicted: 'b'"),
        ({"kl_style": 0.01}, "collapsed: it holds 0.01 nats"),
        ({"kl_style": 11.43, "active_dimensions": 0}, "not been learnt yet: it lies 11.43 nats"),
        ({"leakage": 0.9}, "class information in the style"),
        ({"classes_matched": True}, "no labels"),
        ({"class_effect": 0.02}, "drawings ignore the class"),
        (
            {"swap": 0.2, "swap_real": 0.7},
            "often do not change the class: an independent classifier sees the asked class in 20%",
        ),
        ({"swap": 0.2, "swap_real": 0.2}, "can hardly be told apart"),
        ({"swap": 0.17, "swap_real": 0.6, "swap_chance": 1 / 6}, "17% of the decoder's drawings, where chance is 17%"),
        (
            {"swap": 0.9, "class_swaps": [1, 0.1, None, *[1] * 7]},
            "cannot draw every class. An independent classifier sees too few",
        ),
        (
            {"own_class_swaps": [1, 0.6, None, *[1] * 7]},
            "own classifier sees too few of the drawings of these as asked: 'b'",
        ),
        (
            {"swap": 0.9, "class_swaps": [0, *[1] * 9], "own_class_swaps": [0, *[1] * 9]},
            "An independent classifier sees too few",
        ),
        ({"class_effect": 0.02, "own_class_swaps": [0] * 10}, "drawings ignore the class"),
        ({"redrawn": 12, "redrawn_reached": 7}, "only 7 of 12 reached"),
        ({"redrawn": 12, "redrawn_reached": 12, "redrawn_whole": 9}, "9 of 12 were replaced almost whole"),
        ({"regression_error": 0.005}, "worse than a logistic regression"),
        ({"labels_only_error": 0.005}, "worse than the same encoder"),
        (classifier(600) | {"regression_error": None}, "wrong for most images"),
        (classifier(850) | {"regression_error": None}, "near chance: its error is 85.0%"),
        (classifier(950) | {"regression_error": None}, "no better than chance"),
    ],
)
def test_each_fault_draws_its_own_warning(changes, message):
    assert report.warnings_of(metrics()) == []
    warning, *others = report.warnings_of(metrics(**changes))
    assert all("recall under 50%" in other for other in others)
    assert message in warning
    assert f"Warning: {warning}" in report.summary(metrics(**changes)).splitlines()


def test_a_low_error_is_no_better_than_chance_when_one_class_has_most_images():
    labels = (np.arange(1000) < 50).astype(int)
    scores = class_scores(labels, np.eye(10)[0 * labels], match=False)
    assert "no better than chance: its error is 5.0%" in report.warnings_of(metrics(**scores))[0]


@pytest.mark.parametrize(
    ("images", "leakage", "words"),
    [(1000, 0.11, "little or none"), (1000, 0.285, "some of"), (1000, 0.6, "much of"), (20, 0.25, "too few")],
)
def test_the_words_for_leakage_follow_its_figure(images, leakage, words):
    (head,) = heads.scores_by_head(metrics(leakage=leakage, **classifier(0, LABELS[:images])))
    assert words in diagnostics.describe_class_in_style(head)


def test_the_summary_gives_the_error_its_company_and_says_each_notice_once():
    tested = Outcomes.measure(LABELS, np.eye(10)[np.roll(LABELS, 1)[::-1]])
    needed = confidence_needed(tested, Outcomes.measure(LABELS[:60], np.eye(10)[LABELS[:60]]))
    run = metrics(confidence_needed=needed, confidence_labels={"validation": 1, "left_out": 59}) | {"calibration": [2]}
    run |= {"backbone": "dinov2_small", "notices": ["No hub."], "data": {"text": "", "warnings": ["Twins."]}}
    text = report.summary(run | {"warnings": report.warnings_of(run)})
    for pattern in (
        r"dinov2_small backbone",
        r"Error +2\.50% +\(95% interval 1\.70% to 3\.66%\)",
        r"Majority-class baseline +90\.00%",
        catalogue.SCORES["regression_error"].title + r" +2\.40%",
        r"'a' taken for 'b': 3 of 100",
        r"98\.0% +97\.0% +91\.5% to 99\.0% +100 +a\n",
        r"and 16 other mistakes",
        r"confidence and its thresholds were fitted to 1 validation label and 59 cross-validated training labels",
        r"95% accuracy of the accepted predictions, take a confidence of 1 or more\. "
        r"1,000 of 1,000 test images reach it \(100%\), and 20\.0% of",
        r"99% accuracy of the accepted predictions, no threshold: it takes 100 such labels",
        r"PSNR +21\.3 dB",
        r"Warning: No hub\.",
        r"Warning: Twins\.",
    ):
        assert len(re.findall(pattern, text)) == 1, pattern


def review_scores(reviewed, min_recall=0.9):
    classes = [{"passed_wrongly": 0.01, "passed_wrongly_interval": [0, 0.05], "reviewed": reviewed}] * 10
    scores = {"min_recall": min_recall, "reviewed": reviewed, "passed_wrongly": 0.01, "classes": classes}
    return scores | {"class_labels": [20] * 10, "labels_needed": 9}


def test_the_summary_leads_with_the_error_the_baseline_the_review_rate_and_the_next_steps():
    text = report.summary(metrics(review=review_scores(0.6), class_effect=0.02))
    parts = ["  Error", "Linear-probe baseline", "60.0% of the test", "Next steps:", "Commonest mistakes", "Warning:"]
    assert sorted(parts, key=text.index) == parts
    assert "Read the 1 warning below" in text


@pytest.mark.parametrize(
    ("reviewed", "min_recall", "is_advised"), [(0.6, 0.9, True), (0.1, 0.9, False), (0.6, 0, False)]
)
def test_a_lower_min_recall_is_advised_only_where_it_would_save_many_reviews(reviewed, min_recall, is_advised):
    text = report.summary(metrics(review=review_scores(reviewed, min_recall)))
    assert ("a lower --min_recall" in text) == is_advised
    assert "warning" not in text


@pytest.mark.parametrize("recipe", ["tuned", "paper"])
def test_the_terminal_has_the_information_terms_only_under_the_paper_s_recipe(recipe):
    information = {"elbo": -150.0, "leakage": 0.11, "mi_class_label": 2.0, "mi_style_label": 0.1, "mig_all": 0.5}
    text = report.summary(metrics(swap=0.99, **information) | {"recipe": recipe})
    assert "Swap score" in text
    for key in information:
        assert (catalogue.SCORES[key].title in text) == (recipe == "paper")


def test_a_run_without_labels_to_spare_says_why_it_has_no_threshold():
    text = report.summary(metrics(confidence_labels={"validation": 4, "left_out": 0}))
    assert re.search(r"not calibrated, and there is no threshold.* takes 30 labels.* this run has 4\.", text)


def test_thresholds_that_a_stored_run_chose_on_its_test_labels_are_not_repeated():
    stored = json.loads((TESTS / "fixtures/run_v2/metrics.json").read_text())
    assert "confidence_needed" in str(stored) and "% accuracy" not in report.summary(stored)


@pytest.mark.parametrize("leakage", [0.0, 1.0])
def test_a_leakage_from_seven_images_is_not_stated(leakage):
    text = report.summary(metrics(leakage=leakage, **classifier(0, LABELS[:35])) | {"recipe": "paper"})
    assert re.search(catalogue.SCORES["leakage"].title + " +unknown", text) and "Warning" not in text
    assert "1,000 test images (35 with a label)" in text


def test_a_class_that_is_predicted_for_other_images_is_not_called_never_predicted():
    assert not report.warnings_of(metrics(predicted_counts=[5, 0, *[5] * 8], all_predicted_counts=[50] * 10))


def test_nearly_all_is_not_all():
    assert [heads.whole_percent(share) for share in (0.5, 0.995, 0.99999, 1)] == ["50%", "99%", "99%", "100%"]


@pytest.mark.parametrize("name", ["run_v1", "run_v1_two_heads"])
def test_the_first_releases_metrics_are_summed_up(name):
    stored = json.loads((TESTS / "fixtures" / name / "metrics.json").read_text())
    text = report.summary(stored)
    errors = [stored["test"][key.replace("confusion", "error")] for key in stored["test"] if "confusion" in key]
    assert re.findall(r"  Error.*? ([\d.]+%)", text) == [f"{error:.2%}" for error in errors]
    assert text.count("Majority-class baseline") == len(errors) > 0


def test_every_score_is_in_the_manual():
    manual = (TESTS.parent / "docs/metrics.md").read_text("utf-8")
    assert [key for key in catalogue.SCORES if f"`{key}`" not in manual] == []
