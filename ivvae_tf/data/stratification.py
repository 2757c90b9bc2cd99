"""Stratifies a grouped hold-out by class, and moves as few groups as it can.

scikit-learn's splitters draw a new split whenever an image is added, and cannot keep the sides of an earlier run.
"""

import numpy as np
import scipy.sparse
import scipy.stats

# Labels that are less likely than this to lie as they do by chance were given with the sides in view.
_LEAST_LIKELIHOOD = 0.002


def stratify(
    held_out: np.ndarray, labels: np.ndarray, groups: np.ndarray, draws: np.ndarray, is_fixed: np.ndarray, share: float
) -> np.ndarray:
    """Bool [N]: `held_out`, with about `share` of each class's labels in it.

    Args:
        held_out: as drawn, the same throughout a group; [N].
        labels: class ids [N, heads], with -1 for none.
        groups: a number below N for each image's group, [N].
        draws: each image's group's. The groups whose draws lie nearest to `share` move first.
        is_fixed: whether the image's group must stay on its side, [N].
        share: that is to be held out.
    """
    _, first_rows, group_of_row = np.unique(groups, return_index=True, return_inverse=True)
    counts = _class_counts(labels, group_of_row, len(first_rows))
    is_held = held_out[first_rows]
    if not counts.nnz or _were_labelled_by_side(is_held[counts.sum(1) > 0], share):
        return held_out

    class_sizes = counts.sum(0)
    targets = share * class_sizes
    excess = counts[is_held].sum(0) - targets
    by_class = counts.tocsc()
    distances = np.abs(draws[first_rows] - share)
    # A rare class has the fewest ways to get its share.
    for column in np.argsort(class_sizes, kind="stable"):
        members = by_class.indices[by_class.indptr[column] : by_class.indptr[column + 1]]
        movable = members[~is_fixed[first_rows[members]] & (is_held[members] == (excess[column] > 0))]
        for group in movable[np.argsort(distances[movable], kind="stable")]:
            if abs(excess[column]) <= 0.5:
                break
            change = counts[[group]].toarray()[0] * (-1 if is_held[group] else 1)
            if _imbalance(excess + change, targets) < _imbalance(excess, targets):
                is_held[group] = not is_held[group]
                excess += change
    return is_held[group_of_row]


def _class_counts(labels: np.ndarray, group_of_row: np.ndarray, group_count: int) -> scipy.sparse.csr_array:
    """[groups, the classes of all heads side by side]."""
    class_counts = labels.max(0) + 1
    rows, heads = np.nonzero(labels >= 0)
    columns = labels[rows, heads] + (np.cumsum(class_counts) - class_counts)[heads]
    shape = (group_count, max(class_counts.sum(), 1))
    return scipy.sparse.csr_array((np.ones(len(rows)), (group_of_row[rows], columns)), shape)


def _were_labelled_by_side(is_held: np.ndarray, share: float) -> bool:
    """Active learning asks only about images that are learnt from. Its labels must stay on that side."""
    return (
        not is_held.any() or scipy.stats.binomtest(int(is_held.sum()), len(is_held), share).pvalue < _LEAST_LIKELIHOOD
    )


def _imbalance(excess: np.ndarray, targets: np.ndarray) -> float:
    return float(np.sum(excess**2 / np.maximum(targets, 0.5)))
