"""Says where a person's labelling time is best spent: which images to label next, and which labels to check."""

from ivvae_tf.labelling.choice import choose
from ivvae_tf.labelling.doubt import doubts
from ivvae_tf.labelling.suggestions import suggestion_table

__all__ = ["choose", "doubts", "suggestion_table"]
