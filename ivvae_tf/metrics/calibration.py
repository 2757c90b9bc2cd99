"""Temperature scaling (Guo et al. 2017), so that a confidence of 0.9 is right nine times in ten."""

import numpy as np
from scipy import optimize, special

# With fewer labels the temperature would be mostly noise.
FEWEST_LABELS = 30
_LIMITS = (0.25, 20.0)


def temperature(logits: np.ndarray, labels: np.ndarray, spread: float = np.inf) -> float:
    """What to divide logits [N, C] by, to fit held-out class ids [N] best. It is 1 with too few labels.

    `spread` is the standard deviation of a normal prior on its logarithm, for logits whose scale is about right.
    """
    logits, labels = logits[labels >= 0].astype(float), labels[labels >= 0]
    if len(labels) < FEWEST_LABELS:
        return 1.0
    rows = np.arange(len(labels))
    rivals = np.where(labels[:, None] == np.arange(logits.shape[1]), -np.inf, logits).argmax(1)
    # Laplace's rule of succession: no mistake among N images is no reason to be certain.
    doubt = 1 / (len(labels) + 2)

    def loss(log_temperature: float) -> float:
        log_probs = special.log_softmax(logits / np.exp(log_temperature), 1)
        fit = np.sum((1 - doubt) * log_probs[rows, labels] + doubt * log_probs[rows, rivals])
        return (log_temperature / spread) ** 2 / 2 - fit

    return float(np.exp(optimize.minimize_scalar(loss, bounds=np.log(_LIMITS), method="bounded").x))
