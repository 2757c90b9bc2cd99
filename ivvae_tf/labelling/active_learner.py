"""The labelling page's active learning loop: refits the probe to the labels so far, and says what to show next."""

import collections
import threading
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.stats

from ivvae_tf.analysis.acquisition import acquire
from ivvae_tf.analysis.label_errors import find_label_errors
from ivvae_tf.data.split_names import TRAIN
from ivvae_tf.data.table import ImageTable
from ivvae_tf.labelling.loading import ProbeFitter
from ivvae_tf.labelling.store import State
from ivvae_tf.probe.probe import Probe

TABS = ("label", "grid", "review", "measure", "none")
_QUEUE_LENGTH = 6
_GRID_SIZE = 24
_REVIEW_CARDS = 12
_LABELS_COMPARED = 10
# Fitting the fusion takes a second or two, and waits until the labels have grown by this factor.
_GROWTH = 1.3


class Offer(NamedTuple):
    """Rows of the table, best first, and the class id that the probe predicts for each, or -1."""

    rows: Sequence[int]
    guesses: Sequence[int]


class _Fit(NamedTuple):
    """The `probe` for the learnable `labels` [N], and its `guesses` [N], which are -1 until it can learn."""

    classes: list[str]
    labels: np.ndarray
    probe: Probe
    guesses: np.ndarray

    @property
    def probs(self) -> np.ndarray:
        return self.probe.quick_probs[0]


class ActiveLearner:
    """Labels of held-out images never reach the probe whose guesses it offers and scores."""

    def __init__(self, table: ImageTable, fit_probe: ProbeFitter, seed: int = 0) -> None:
        self._table = table
        self._fit_probe = fit_probe
        self._seed = seed
        self._probe = fit_probe(table.learnable_labels)
        self._labels_at_last_fusion = int(np.sum(table.learnable_labels >= 0))
        self.row_of = {path: row for row, path in enumerate(table.names)}
        # The images of an unlabelled test folder may be of another kind than those that were held out.
        drawn_for_testing = table.held_out & (table.split == TRAIN)
        self._measurable = drawn_for_testing if drawn_for_testing.any() else table.held_out
        self._shuffled = np.random.default_rng(seed).permutation(len(table))
        self._lock = threading.Lock()
        self._fit: _Fit | None = None
        self._earlier: collections.deque[tuple[int, np.ndarray]] = collections.deque(maxlen=3 * _LABELS_COMPARED)

    def ids(self, state: State) -> np.ndarray:
        """Each image's position in the classes, or -1; [N]."""
        ids = {name: number for number, name in enumerate(state.notes.classes)}
        return np.array([ids.get(state.labels.get(path, ""), -1) for path in self._table.names])

    def advice(self, state: State, view: str, name: str | None = None) -> tuple[Offer, dict[str, Any]]:
        """What one of `TABS` should show, and the signs of progress. `name` is the class of the grid."""
        labels = self.ids(state)
        classes = state.notes.classes
        is_open = (labels < 0) & ~self._marked(state.notes.skipped)
        is_rejected = self._marked(state.notes.rejected)
        with self._lock:
            fit = self._refit(np.where(self._table.learnable, labels, -1), classes)
            progress = {"change": self._change(fit), "error": self._error(fit, labels, is_open)}
            if view == "review":
                return self._likely_errors(state, labels), progress
            rows = np.zeros(0, int)
            if view == "label":
                rows = self._next_to_label(fit, is_open & self._table.learnable, is_rejected)
            elif view == "grid" and name in classes:
                # In another class's grid a second refusal would take the place of the first.
                rows = self._surest(fit, is_open & self._table.learnable & ~is_rejected, classes.index(name))
            elif view == "measure":
                rows = self._shuffled[(is_open & self._measurable)[self._shuffled]][:_QUEUE_LENGTH]
        return Offer(rows.tolist(), [self._guess(fit, row, state) for row in rows]), progress

    def _guess(self, fit: _Fit, row: int, state: State) -> int:
        # A guess in view would pull the answers that measure it toward itself.
        if not self._table.learnable[row] or fit.guesses[row] < 0:
            return -1
        rejected_class = state.notes.rejected.get(self._table.names[row])
        if rejected_class is None:
            return int(fit.guesses[row])
        # A rejected class that is gone may have any name now.
        if rejected_class not in fit.classes:
            return -1
        return int(np.where(np.array(fit.classes) == rejected_class, -1, fit.probs[row]).argmax())

    def _marked(self, paths: Iterable[str]) -> np.ndarray:
        marks = np.zeros(len(self.row_of), bool)
        marks[[self.row_of[path] for path in paths if path in self.row_of]] = True
        return marks

    def _refit(self, labels: np.ndarray, classes: list[str]) -> _Fit:
        last = self._fit
        if last and last.classes == classes and np.array_equal(last.labels, labels):
            return last
        if last and last.classes != classes[: len(last.classes)]:
            self._earlier.clear()
        count = int(np.sum(labels >= 0))
        if count >= _GROWTH * self._labels_at_last_fusion + _LABELS_COMPARED:
            self._probe = self._fit_probe(labels[:, None])
            self._labels_at_last_fusion = count
        if last and last.classes == classes and last.probe.space is self._probe.space:
            name_scores = last.probe.name_scores
        else:
            name_scores = self._fit_probe.name_scores(self._probe, [classes])
        probe = self._probe.with_labels(labels[:, None], [len(classes)]).with_names(name_scores)

        while self._earlier and self._earlier[-1][0] >= count:
            self._earlier.pop()
        guesses = np.full(len(labels), -1)
        if probe.can_guess(0):
            guesses = probe.quick_probs[0].argmax(1)
            self._earlier.append((count, guesses))
        self._fit = _Fit(classes, labels, probe, guesses)
        return self._fit

    def _next_to_label(self, fit: _Fit, among: np.ndarray, is_rejected: np.ndarray) -> np.ndarray:
        # The probe was sure of these and wrong, so each is a correction.
        corrections = np.flatnonzero(among & is_rejected)
        if len(corrections) >= _QUEUE_LENGTH:
            return corrections[:_QUEUE_LENGTH]
        chosen = acquire(fit.probe, among & ~is_rejected, _QUEUE_LENGTH, seed=self._seed, sites=self._table.site_ids)
        return np.concatenate([corrections, chosen])

    def _surest(self, fit: _Fit, among: np.ndarray, class_id: int) -> np.ndarray:
        rows = np.flatnonzero(among & (fit.guesses == class_id))
        return rows[np.argsort(-fit.probs[rows, class_id], kind="stable")[:_GRID_SIZE]]

    def _likely_errors(self, state: State, labels: np.ndarray) -> Offer:
        errors = find_label_errors(self._probe.space, labels, len(labels), self._table.held_out, self._probe.groups)
        confirmed = [path for path, label in state.notes.confirmed.items() if state.labels.get(path) == label]
        shown = np.flatnonzero((errors.doubt > 0.5) & ~self._marked(confirmed)[errors.rows])[:_REVIEW_CARDS]
        return Offer(errors.rows[shown].tolist(), errors.classes[shown].tolist())

    def _change(self, fit: _Fit) -> dict[str, Any] | None:
        """The share of the guesses that the latest labels have changed."""
        count = int(np.sum(fit.labels >= 0))
        is_unlabelled = fit.labels < 0
        for earlier_count, guesses in reversed(self._earlier):
            if count - earlier_count >= _LABELS_COMPARED and is_unlabelled.any():
                changed = float(np.mean(guesses[is_unlabelled] != fit.guesses[is_unlabelled]))
                return {"share": changed, "labels": count - earlier_count}
        return None

    def _error(self, fit: _Fit, labels: np.ndarray, is_open: np.ndarray) -> dict[str, Any] | None:
        is_tested = self._table.held_out & (labels >= 0)
        if not (is_tested.any() and fit.probe.can_guess(0)):
            return None
        wrong = int(np.sum(fit.guesses[is_tested] != labels[is_tested]))
        count = int(is_tested.sum())
        low, high = scipy.stats.binomtest(wrong, count).proportion_ci(0.95, "wilson")
        skipped = int(np.sum(self._table.held_out & (labels < 0) & ~is_open))
        return {"share": wrong / count, "low": low, "high": high, "wrong": wrong, "count": count, "skipped": skipped}
