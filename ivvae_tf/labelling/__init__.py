"""Active learning and label errors: which images to label next, and which labels to check."""

from ivvae_tf.analysis.acquisition import choose
from ivvae_tf.analysis.label_errors import doubts
from ivvae_tf.labelling.suggestions import suggestion_table

__all__ = ["choose", "doubts", "suggestion_table"]
