"""Datasets: each source gives a `Dataset` of training, validation and test images with their labels."""

from ivvae_tf.data.dataset import Dataset, Split
from ivvae_tf.data.findings import DataWarning
from ivvae_tf.data.labels import keep_labels
from ivvae_tf.data.loading import load

__all__ = ["DataWarning", "Dataset", "Split", "keep_labels", "load"]
