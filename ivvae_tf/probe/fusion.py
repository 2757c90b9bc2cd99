"""Feature fusion: weights the views by how well their mix predicts each label from the other labels."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import scipy.optimize
import scipy.sparse.linalg

from ivvae_tf.core.errors import InputError, check_choice, check_number
from ivvae_tf.probe.domains import centre_by_site, labels_cover_sites
from ivvae_tf.probe.folds import has_other_groups
from ivvae_tf.probe.pooled import Fusion, PooledFeatures, View
from ivvae_tf.probe.space import FeatureSpace, NeighbourGraph, principal_axes

_MAX_LABELS = 600
# So many images show how each view spreads them.
_SAMPLE_SIZE = 1500
_COMPONENTS = 192
# A labelled image is moved this far toward its neighbours, so a view counts for more if those agree with it.
_SMOOTHING = 0.5
_PRIOR_LOG_RIDGE = -2.5
_OPTIMIZER_STEPS = 25
# A view with a smaller share is not worth computing.
_MIN_SHARE = 0.05
# Of several backbones, each is computed anyway. Without labels, nothing says that one of them is enough.
_LEAST_BACKBONE_SHARE = 0.1
_LEAST_BACKBONE_SHARE_WITHOUT_LABELS = 0.4
# A part that is the same for all images would otherwise be scaled without bound.
_MIN_SPREAD = 0.01


class _Regression(NamedTuple):
    """One head's: `kernels` [V + 1, K, K] of each view and of the ridge, `targets` [K, C], `groups` [K]."""

    kernels: np.ndarray
    targets: np.ndarray
    groups: np.ndarray


def fit_fusion(
    features: PooledFeatures,
    labels: np.ndarray,
    groups: np.ndarray,
    sites: np.ndarray,
    view_shares: Mapping[str, float] | None = None,
) -> Fusion:
    """The fusion whose features owe `view_shares` of their variance to each view, or the shares that the labels favour.

    Args:
        features: of N images.
        labels: class ids [N, heads], with -1 for none.
        groups: a number [N] that related images share.
        sites: ids [N], with -1 for unknown.
        view_shares: by name, if the user has set them.
    """
    if view_shares is not None:
        check_view_shares(view_shares, features.views)
    labelled = np.unique(np.concatenate([_predictable_rows(class_ids, groups) for class_ids in labels.T]))
    others = np.random.default_rng(0).permutation(np.setdiff1d(np.arange(len(features)), labelled))
    rows = np.concatenate([labelled, others[: max(_SAMPLE_SIZE - len(labelled), _SAMPLE_SIZE // 2)]])
    sample = features.take(rows).to_array()

    if view_shares is None:
        sample_labels = labels[rows]
        sample_labels[len(labelled) :] = -1
        points = np.stack([_view_components(features, sample, name) for name in features.views], 1)
        # Where labels reach only some sites, a view that sees nothing but the site could predict them best.
        if (sites >= 0).any() and not labels_cover_sites(FeatureSpace.build(points[:, 0]), sites[rows], sample_labels):
            points = centre_by_site(points, sites[rows])
        # A view that is the same for all images, as their proportions often are, has no variance to share.
        by_view = dict(zip(features.views, points.swapaxes(0, 1), strict=True))
        names = [name for name, view in features.views.items() if view.prior or _varies(features, sample, name)]
        prior = [features.views[name].prior for name in names]
        shares = fit_view_shares([by_view[name] for name in names], sample_labels, prior, groups[rows])
        least_share = _LEAST_BACKBONE_SHARE if len(labelled) else _LEAST_BACKBONE_SHARE_WITHOUT_LABELS
        shares = _share_with_every_backbone(shares, [features.views[name] for name in names], least_share)
        view_shares = dict(zip(names, shares.round(2).tolist(), strict=True))
    return _fusion_with_shares(features, sample, view_shares)


def check_view_shares(view_shares: Mapping[str, float], names: Mapping[str, object]) -> None:
    for name, share in view_shares.items():
        check_choice("view in model.views", name, names)
        check_number(f"model.views.{name}", share, allow_zero=True)
    if not any(view_shares.values()):
        raise InputError(f"model.views needs a share above 0 for one of: {', '.join(names)}.")


def fit_view_shares(
    points: Sequence[np.ndarray], labels: np.ndarray, prior: Sequence[float], groups: np.ndarray
) -> np.ndarray:
    """Each view's share [V], from its centred `points` [N, D], labels [N, heads] and `prior` shares to lean toward.

    A related image would give another's class away in any view, so each of the `groups` [N] is left out whole.
    """
    prior_shares = np.array(prior) / sum(prior)
    smoothed = [_smooth(view) for view in points]
    regressions = []
    for class_ids in labels.T:
        rows = _predictable_rows(class_ids, groups)
        seen = np.unique(class_ids[rows])
        if len(seen) > 1:
            kernels = [view[rows].astype(float) @ view[rows].astype(float).T for view in smoothed]
            targets = (class_ids[rows, None] == seen).astype(float)
            regressions.append(
                _Regression(np.array([*kernels, np.eye(len(rows))]), targets - targets.mean(0), groups[rows])
            )
    if not regressions:
        return np.eye(len(prior_shares))[prior_shares.argmax()]

    start = np.log([*(prior_shares + 0.1), 0.1])
    optimum = scipy.optimize.minimize(
        _penalised_cost,
        start,
        args=(regressions, prior_shares),
        method="L-BFGS-B",
        jac=True,
        bounds=[(-7, 3)] * len(start),
        options={"maxiter": _OPTIMIZER_STEPS},
    )
    # Labels of one object or one place make a poor view look better than it is on others. Squaring offsets that.
    shares = np.exp(2 * optimum.x[:-1])
    shares[shares < _MIN_SHARE * shares.sum()] = 0
    return shares / shares.sum()


def leave_one_out_cost(kernel: np.ndarray, targets: np.ndarray, groups: np.ndarray) -> tuple[float, np.ndarray]:
    """G/2 times the log of a kernel regression's squared error, with each of G groups left out in turn.

    Also its gradient [K, K] by the `kernel` [K, K], which includes the ridge. `targets` are [K, C], and `groups` [K].
    """
    is_same_group = groups[:, None] == groups
    inverse = np.linalg.inv(kernel)
    coefficients = inverse @ targets
    # The inverse of each group's block turns its coefficients into its errors without it.
    blocks = scipy.sparse.linalg.splu(scipy.sparse.csc_array(inverse * is_same_group))
    errors = blocks.solve(coefficients)
    pulled_back = blocks.solve(errors)
    total = np.sum(errors**2)
    through_blocks = inverse @ ((pulled_back @ errors.T) * is_same_group) @ inverse
    through_coefficients = inverse @ pulled_back @ coefficients.T
    group_count = len(np.unique(groups))
    return group_count * np.log(total) / 2, group_count / total * (through_blocks - through_coefficients)


def _penalised_cost(
    log_weights: np.ndarray, regressions: Sequence[_Regression], prior: np.ndarray
) -> tuple[float, np.ndarray]:
    """In nats, with its gradient, for the logarithms [V + 1] of each view's weight and of the ridge."""
    weights = np.exp(log_weights)
    total = weights[:-1].sum()
    shares = weights[:-1] / total
    ridge_gap = log_weights[-1] - np.log(total) - _PRIOR_LOG_RIDGE
    cost = ridge_gap**2 - prior @ np.log(shares)
    gradient = np.append(shares - prior - 2 * ridge_gap * shares, 2 * ridge_gap)
    for kernels, targets, groups in regressions:
        # The 1 is the kernel of the bias.
        head_cost, by_kernel = leave_one_out_cost(np.tensordot(weights, kernels, 1) + 1, targets, groups)
        cost += head_cost
        gradient += np.tensordot(kernels, by_kernel, 2) * weights
    return cost, gradient


def _share_with_every_backbone(shares: np.ndarray, views: Sequence[View], least_share: float) -> np.ndarray:
    """The shares [V], where a backbone that had less than `least_share` has got the rest for its likeliest view."""
    shares = shares.copy()
    backbones = np.array([view.backbone for view in views])
    priors = np.array([view.prior for view in views])
    for backbone in np.unique(backbones):
        is_own = backbones == backbone
        shares[(priors * is_own).argmax()] += max(least_share - shares[is_own].sum(), 0)
    return shares / shares.sum()


def _fusion_with_shares(features: PooledFeatures, sample: np.ndarray, view_shares: Mapping[str, float]) -> Fusion:
    used = {name: share for name, share in view_shares.items() if share}
    weights = {}
    for name, share in used.items():
        for part, length in features.views[name].lengths.items():
            spread = max(np.sqrt(sample[:, features.columns[part]].var(0).sum()), _MIN_SPREAD)
            # Rounded, so that another processor's last bits give the same model.
            weights[part] = float(f"{share**0.5 * length / spread:.3g}")
    return Fusion(weights, used)


def _varies(features: PooledFeatures, sample: np.ndarray, name: str) -> bool:
    return any(np.ptp(sample[:, features.columns[part]], 0).max() > 1e-4 for part in features.views[name].lengths)


def _view_components(features: PooledFeatures, sample: np.ndarray, name: str) -> np.ndarray:
    """The principal components [M, _COMPONENTS] of one view of the sample."""
    view = _fusion_with_shares(features, sample, {name: 1}).apply(sample, features.columns)
    mean, axes = principal_axes(view, _COMPONENTS)
    return np.pad((view - mean) @ axes, [(0, 0), (0, _COMPONENTS - axes.shape[1])])


def _smooth(points: np.ndarray) -> np.ndarray:
    graph = NeighbourGraph.build(points)
    smoothed = points.copy()
    smoothed[graph.rows] += _SMOOTHING * graph.smoothing_steps[:, :-1]
    return smoothed / (np.sqrt(np.mean(np.sum(smoothed**2, 1))) + 1e-12)


def _predictable_rows(class_ids: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Up to `_MAX_LABELS` of the labelled rows, each with another group of its class to be predicted from."""
    shuffled = np.random.default_rng(0).permutation(np.flatnonzero(has_other_groups(class_ids, groups)))
    classes = np.unique(class_ids[shuffled])
    per_class = max(_MAX_LABELS // max(len(classes), 1), 4)
    chosen = [shuffled[class_ids[shuffled] == class_id][:per_class] for class_id in classes]
    return np.sort(np.concatenate([shuffled[:0], *chosen])[:_MAX_LABELS])
