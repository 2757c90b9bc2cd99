"""The near-duplicates of `data.related`, under the name that the hold-out imports."""

from ivvae_tf.data.related.duplicates import find_duplicates as groups

__all__ = ["groups"]
