"""Streams of batches and their augmentation: the part of the data that needs TensorFlow."""
