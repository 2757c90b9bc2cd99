"""Weighs several views of the same images by how well their mix predicts each label from the others."""

from collections.abc import Sequence

import numpy as np
import scipy.optimize

from ivvae_tf.linear.space import Graph

MOST_LABELS = 600
# A labelled image is moved this far toward its neighbours, so a view counts for more if those agree with it.
_SMOOTHING = 0.5
_LOG_RIDGE, _STEPS = -2.5, 25
# A view with a smaller share is not worth computing.
_LEAST_SHARE = 0.05


class Weigher:
    """For N images in V views. Each view's `points` [N, D] are centred, and have a mean squared length of about 1.

    `prior` [V] holds the shares to lean toward.
    """

    def __init__(self, points: Sequence[np.ndarray], prior: Sequence[float]) -> None:
        self._prior, self._points = np.array(prior) / sum(prior), []
        for own in points:
            graph, smoothed = Graph.of(own), own.copy()
            smoothed[graph.rows] += _SMOOTHING * graph.pulls[:, :-1]
            self._points.append(smoothed / (np.sqrt(np.mean(np.sum(smoothed**2, 1))) + 1e-12))

    def shares(self, labels: np.ndarray) -> np.ndarray:
        """Each view's share [V] of the features' variance, from labels [N, heads] with -1 for none."""
        problems = []
        for ids in labels.T:
            if len(np.unique(ids[rows := telling_rows(ids)])) > 1:
                chosen = [own[rows].astype(float) for own in self._points]
                targets = (ids[rows, None] == np.unique(ids[rows])).astype(float)
                kernels = np.array([*(own @ own.T for own in chosen), np.eye(len(rows))])
                problems.append((kernels, targets - targets.mean(0)))
        if not problems:
            return np.eye(len(self._prior))[self._prior.argmax()]
        start = np.log([*(self._prior + 0.1), 0.1])
        limits = {"bounds": [(-7, 3)] * len(start), "options": {"maxiter": _STEPS}}
        best = scipy.optimize.minimize(self._cost, start, (problems,), "L-BFGS-B", jac=True, **limits).x
        # Labels of one object or one place make a poor view look better than it is on others. Squaring offsets that.
        shares = np.exp(2 * best[:-1])
        shares[shares < _LEAST_SHARE * shares.sum()] = 0
        return shares / shares.sum()

    def _cost(self, logs: np.ndarray, problems: list[tuple[np.ndarray, np.ndarray]]) -> tuple[float, np.ndarray]:
        """In nats, with its gradient, for the logarithms [V + 1] of each view's weight and of the ridge."""
        weights = np.exp(logs)
        shares, gap = weights[:-1] / weights[:-1].sum(), logs[-1] - np.log(weights[:-1].sum()) - _LOG_RIDGE
        cost = gap**2 - self._prior @ np.log(shares)
        gradient = np.append(shares - self._prior - 2 * gap * shares, 2 * gap)
        for kernels, targets in problems:
            own, slopes = left_out_cost(np.tensordot(weights, kernels, 1) + 1, targets)
            cost, gradient = cost + own, gradient + np.tensordot(kernels, slopes, 2) * weights
        return cost, gradient


def left_out_cost(kernel: np.ndarray, targets: np.ndarray) -> tuple[float, np.ndarray]:
    """K/2 times the log of a kernel regression's squared error, with each of K rows left out in turn.

    Also its gradient [K, K] by the `kernel` [K, K], which holds the ridge. `targets` are [K, C].
    """
    inverse = np.linalg.inv(kernel)
    solved, diagonal = inverse @ targets, np.diag(inverse)
    errors = solved / diagonal[:, None]
    total = np.sum(errors**2)
    slopes = (inverse * (np.sum(errors**2, 1) / diagonal)) @ inverse - inverse @ (errors / diagonal[:, None]) @ solved.T
    return len(targets) * np.log(total) / 2, len(targets) / total * slopes


def telling_rows(ids: np.ndarray) -> np.ndarray:
    """Up to `MOST_LABELS` of the labelled rows, each with another of its class to be predicted from."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(ids >= 0))
    by_class = [own for own in (rows[ids[rows] == class_id] for class_id in np.unique(ids[rows])) if len(own) > 1]
    each = max(MOST_LABELS // max(len(by_class), 1), 4)
    return np.sort(np.concatenate([rows[:0], *(own[:each] for own in by_class)])[:MOST_LABELS])
