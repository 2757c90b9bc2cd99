"""Refits the quick learner to the answers so far, and says what to show next and how far the work has come."""

import collections
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.stats

from ivvae_tf.labelling import choice, doubt
from ivvae_tf.labelling.pool import Pool
from ivvae_tf.labelling.store import State
from ivvae_tf.linear.learner import Learner, can_learn

TABS = ("label", "grid", "review", "measure", "none")
_AHEAD, _GRID, _CARDS = 6, 24, 12
_LABELS_COMPARED = 10
# Weighing the views takes a second or so, and waits until the labels have grown by this factor.
_GROWTH = 1.3


class Offer(NamedTuple):
    """Rows of the pool, best first, and the class id that the learner guesses for each, or -1."""

    rows: Sequence[int]
    guesses: Sequence[int]


class _Fit(NamedTuple):
    classes: list[str]
    learnt: np.ndarray
    probs: np.ndarray
    guesses: np.ndarray


class Adviser:
    """Labels of held-out images never reach the learner whose guesses it offers and scores."""

    def __init__(self, pool: Pool, seed: int = 0) -> None:
        self._pool, self._seed = pool, seed
        self._learner, self._weighed_at = Learner(pool.weighed(pool.learnt_labels)), (pool.learnt_labels >= 0).sum()
        self.row_of = {path: row for row, path in enumerate(pool.paths)}
        self._shuffled = np.random.default_rng(seed).permutation(len(pool.paths))
        self._lock = threading.Lock()
        self._fit: _Fit | None = None
        self._earlier: collections.deque[tuple[int, np.ndarray]] = collections.deque(maxlen=3 * _LABELS_COMPARED)

    def ids(self, state: State) -> np.ndarray:
        """Each image's position in the classes, or -1; [N]."""
        ids = {name: number for number, name in enumerate(state.notes.classes)}
        return np.array([ids.get(state.labels.get(path, ""), -1) for path in self._pool.paths])

    def advice(self, state: State, view: str, name: str | None = None) -> tuple[Offer, dict[str, Any]]:
        """What one of `TABS` should show, and the signs of progress. `name` is the class of the grid."""
        labels, classes = self.ids(state), state.notes.classes
        is_open = (labels < 0) & ~self._marked(state.notes.skipped)
        with self._lock:
            fit = self._refitted(np.where(self._pool.learnable, labels, -1), classes)
            progress = {"change": self._change(fit), "error": self._error(fit, labels, is_open)}
            if view == "review":
                return self._doubted(state, labels), progress
            rows = np.zeros(0, int)
            if view == "label":
                rows = self._worthwhile(fit, is_open & self._pool.learnable, state)
            elif view == "grid" and name in classes:
                # In another class's grid a second refusal would take the place of the first.
                refused = self._marked(list(state.notes.rejected))
                rows = self._likely(fit, is_open & self._pool.learnable & ~refused, classes.index(name))
            elif view == "measure":
                rows = self._shuffled[(is_open & self._pool.measurable)[self._shuffled]][:_AHEAD]
        return Offer(rows.tolist(), [self._guess(fit, row, state) for row in rows]), progress

    def _guess(self, fit: _Fit, row: int, state: State) -> int:
        # A guess in view would pull the answers that measure it toward itself.
        if not self._pool.learnable[row] or fit.guesses[row] < 0:
            return -1
        if (refused := state.notes.rejected.get(self._pool.paths[row])) is None:
            return int(fit.guesses[row])
        # A refused class that is gone may have any name now.
        if refused not in fit.classes:
            return -1
        return int(np.where(np.array(fit.classes) == refused, -1, fit.probs[row]).argmax())

    def _marked(self, paths: Sequence[str]) -> np.ndarray:
        marks = np.zeros(len(self.row_of), bool)
        marks[[self.row_of[path] for path in paths if path in self.row_of]] = True
        return marks

    def _refitted(self, learnt: np.ndarray, classes: list[str]) -> _Fit:
        last = self._fit
        if last and last.classes == classes and np.array_equal(last.learnt, learnt):
            return last
        if last and last.classes != classes[: len(last.classes)]:
            self._earlier.clear()
        if (count := int((learnt >= 0).sum())) >= _GROWTH * self._weighed_at + _LABELS_COMPARED and self._pool.views:
            self._learner, self._weighed_at = Learner(self._pool.weighed(learnt[:, None])), count
        probs = self._learner.probs(learnt, len(classes), quick=True)
        self._fit = _Fit(classes, learnt, probs, probs.argmax(1) if can_learn(learnt) else np.full(len(learnt), -1))
        while self._earlier and self._earlier[-1][0] >= count:
            self._earlier.pop()
        if can_learn(learnt):
            self._earlier.append((count, self._fit.guesses))
        return self._fit

    def _worthwhile(self, fit: _Fit, among: np.ndarray, state: State) -> np.ndarray:
        # The learner was sure of these and wrong, so each is a correction.
        rejected = np.flatnonzero(among & self._marked(list(state.notes.rejected)))
        if len(rejected) >= _AHEAD:
            return rejected[:_AHEAD]
        among = among & ~self._marked(list(state.notes.rejected))
        chosen = choice.worthwhile(
            self._learner.points, [fit.probs], fit.learnt[:, None], among, _AHEAD, self._seed, self._pool.sites
        )
        return np.concatenate([rejected, chosen])

    def _likely(self, fit: _Fit, among: np.ndarray, class_id: int) -> np.ndarray:
        rows = np.flatnonzero(among & (fit.guesses == class_id))
        return rows[np.argsort(-fit.probs[rows, class_id], kind="stable")[:_GRID]]

    def _doubted(self, state: State, labels: np.ndarray) -> Offer:
        found = doubt.judged(self._learner, labels, len(labels), self._pool.reserved)
        confirmed = self._marked([path for path, own in state.notes.confirmed.items() if state.labels.get(path) == own])
        shown = np.flatnonzero((found.doubt > 0.5) & ~confirmed[found.rows])[:_CARDS]
        return Offer(found.rows[shown].tolist(), found.classes[shown].tolist())

    def _change(self, fit: _Fit) -> dict[str, Any] | None:
        count, unlabelled = int((fit.learnt >= 0).sum()), fit.learnt < 0
        for earlier, guesses in reversed(self._earlier):
            if count - earlier >= _LABELS_COMPARED and unlabelled.any():
                return {"share": float((guesses != fit.guesses)[unlabelled].mean()), "labels": count - earlier}
        return None

    def _error(self, fit: _Fit, labels: np.ndarray, is_open: np.ndarray) -> dict[str, Any] | None:
        tested = self._pool.reserved & (labels >= 0)
        if not (tested.any() and can_learn(fit.learnt)):
            return None
        wrong, count = int((fit.guesses != labels)[tested].sum()), int(tested.sum())
        low, high = scipy.stats.binomtest(wrong, count).proportion_ci(0.95, "wilson")
        skipped = int((self._pool.reserved & (labels < 0) & ~is_open).sum())
        return {"share": wrong / count, "low": low, "high": high, "wrong": wrong, "count": count, "skipped": skipped}
