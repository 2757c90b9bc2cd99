import types
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from ivvae_tf import InputError, data, labelling
from ivvae_tf.core import files
from ivvae_tf.core.decision import Decision
from ivvae_tf.core.latents import Latents
from ivvae_tf.core.predictions import Predictions
from ivvae_tf.labelling import suggestions
from ivvae_tf.labelling.active_learner import ActiveLearner
from ivvae_tf.probe.probe import Probe


def blobs(sizes=(60, 60, 60), spread=0.15):
    generator, classes = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    return np.eye(8)[classes] + generator.normal(0, spread, (len(classes), 8)), classes


def test_the_first_images_cover_even_a_small_class():
    features, classes = blobs((120, 50, 10), 0.05)
    assert set(classes[labelling.choose(features, np.full(180, -1), [3], 3)]) == {0, 1, 2}


def test_one_at_a_time_the_choice_reaches_every_group_that_has_no_label():
    features, classes = blobs((60,) * 5, 0.05)
    labels = np.full(300, -1)
    for _ in range(6):
        rows = labelling.choose(features, labels, [5], 1)
        labels[rows] = classes[rows]
    assert set(labels) == {-1, 0, 1, 2, 3, 4}


def test_only_unlabelled_images_among_the_allowed_are_chosen():
    features, classes = blobs()
    labels, among = np.where(np.arange(180) % 10, -1, classes), np.arange(180) % 3 > 0
    assert sorted(labelling.choose(features, labels, [3], 500, among=among)) == list(
        np.flatnonzero(among & (labels < 0))
    )
    rows = labelling.choose(features, labels, [3], 20, among=among)
    assert len(set(rows)) == 20 and among[rows].all() and (labels[rows] < 0).all()


def test_copies_of_one_image_still_give_distinct_rows():
    assert len(set(labelling.choose(np.ones((30, 4)), [0, 1] + [-1] * 28, [2], 5))) == 5


def test_flipped_labels_are_doubted_first_whatever_the_index():
    features, classes = blobs()
    labels, flipped = np.where(np.arange(180) % 3, -1, classes), [0, 63, 150]
    labels[flipped] = (classes[flipped] + 1) % 3
    found = labelling.doubts(features, pd.Series(labels, index=np.arange(180)[::-1]), 3, 4)
    assert sorted(found.rows[:3]) == flipped
    assert list(found.classes[:3]) == list(classes[found.rows[:3]])
    assert found.doubt[2] > 0.5 > found.doubt[3]


def test_a_table_has_a_label_column_for_each_head_and_no_formula():
    features, classes = blobs()
    labels = np.stack([np.where(np.arange(180) % 10, -1, classes), np.full(180, -1)], 1)
    heads = {"kind": ["=a", "=b", "=c"], "size": ["small", "large"]}
    table = labelling.suggestion_table([f"={row}.png" for row in range(180)], features, labels, heads, 4)
    assert list(table)[:3] == ["path", "kind", "size"]
    assert table.path.str.startswith("./=").all() and table.predicted_kind.str.startswith("'=").all()
    assert set(table.predicted_size) == {""}


@pytest.mark.parametrize(
    "labels,cause", [([0, 1], "must have shape"), ([3] * 180, "0 to 2"), (["a"] * 180, "class ids")]
)
def test_bad_labels_are_named(labels, cause):
    with pytest.raises(InputError, match=cause):
        labelling.choose(blobs()[0], labels, [3], 5)


def test_right_labels_of_a_rare_class_are_not_doubted():
    features, classes = blobs((200, 200, 3))
    assert labelling.doubts(features, classes, 3, 1).doubt[0] < 0.5


def advised(labels, rejected=None):
    """What the active learner offers in a view, for 180 images of which every fifth is held out."""
    held_out = np.arange(180) % 5 == 0
    split = data.Split(np.zeros((180, 1, 1, 1), np.uint8), {"class": labels}, np.arange(180).astype(str))
    nothing = data.Split(split.images[:0], {"class": labels[:0]})
    table = data.Dataset(split, nothing, nothing, {"class": [*"abc"]}).table.replace(held_out=held_out)
    probe = Probe.from_features(blobs()[0], table.labels, [3])
    notes = types.SimpleNamespace(classes=[*"abc"], skipped=[], confirmed={}, rejected=rejected or {})
    given = {str(row): "abc"[label] for row, label in enumerate(labels) if label >= 0}
    return lambda *view: ActiveLearner(table, mock.Mock(wraps=probe.with_labels, name_scores=lambda *_: None)).advice(
        types.SimpleNamespace(labels=given, notes=notes), *view
    )[0]


def test_review_never_offers_a_test_label():
    labels = blobs()[1]
    labels[[5, 6]] = 2
    assert advised(labels)("review") == ([6], [0])


def test_a_refused_guess_does_not_come_back():
    labels = np.where(np.arange(180) % 7, -1, blobs()[1])
    offered = advised(labels, {"1": "a", "61": "since renamed"})
    rows, guesses = offered("label")
    assert rows[:2] == [1, 61] and guesses[0] in (1, 2) and guesses[1] == -1
    assert not {1, 61} & {row for name in "abc" for row in offered("grid", name).rows}


def predictions_of(classes, count=20):
    latents, generator = Latents.parse(classes, 2), np.random.default_rng(0)
    logits, style = [generator.normal(size=(count, size)) for size in latents.class_sizes], np.ones((count, 2))
    answers = Predictions(
        [2] * len(logits), Decision(), logits, style, style, np.ones(count), style, np.full(count, -1)
    )
    return answers.to_frame(latents, [f"{row}.png" for row in range(count)]), logits


def test_each_class_has_its_calibrated_probability_and_its_name_stays_text(tmp_path):
    table, (logits,) = predictions_of(["=1+1", "-", 'a,"b"\r\n'])
    files.write_table(tmp_path / "p.csv", table)
    read = pd.read_csv(tmp_path / "p.csv")
    assert list(read)[:6] == ["path", "class", "confidence", "novelty", "style_0", "style_1"]
    assert list(read)[6:] == ["p_=1+1", "p_-", 'p_a,"b"\r\n', "needs_review"]
    np.testing.assert_allclose(read.iloc[:, 6:-1], np.exp(logits / 2) / np.exp(logits / 2).sum(1)[:, None], atol=1e-6)
    assert set(read["class"]) == {"'=1+1", "'-", 'a,"b"\r\n'}


@pytest.mark.parametrize("classes", [["=a", "007", "None"], {"kind": ["a", "b"], "label": 3}, 1000])
def test_predictions_are_replaced_only_while_nobody_has_changed_them(classes, tmp_path):
    table, file = predictions_of(classes)[0], tmp_path / "p.csv"
    files.write_table(file, table)
    suggestions.check_output(file)
    column = table.columns[1]
    corrected = table.assign(**{column: [*table[column][:-1], min(set(table[column]) - {table[column][19]})]})
    noted = table.assign(note_1=["", "blurred"] * 10)
    for changed in (corrected, noted, table.assign(label=1), table.iloc[:, :3]):
        files.write_table(file, changed)
        with pytest.raises(InputError, match="would be lost"):
            suggestions.check_output(file)


@pytest.mark.parametrize("names", [["class"], ["kind"], ["kind", "size"]])
def test_suggestions_are_replaced_only_until_they_are_filled_in(names, tmp_path):
    heads, file = dict.fromkeys(names, "ab"), tmp_path / "next.csv"
    table = suggestions.to_fill_in(["0.png", "1.png"], heads, [np.eye(2)] * len(names))
    suggestions.write(table, file)
    suggestions.check_output(file)
    for column in (table.columns[len(names)], "note"):
        suggestions.write(table.assign(**{column: ["", "a"]}), file)
        with pytest.raises(InputError, match="would be lost"):
            suggestions.check_output(file)


@pytest.mark.parametrize(
    "content",
    [b"file,label,confidence\na.png,cat,0.9\n", b"path,class,confidence\na.png,cat,1\n", b"a,b\n", b"\xff\xfe", b"\n1"],
)
def test_no_other_file_is_replaced(content, tmp_path):
    (file := tmp_path / "mine.csv").write_bytes(content)
    with pytest.raises(InputError, match="would be lost"):
        suggestions.check_output(file)
