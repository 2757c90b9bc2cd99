"""The linear probe: everything that learns from fixed features. It is NumPy and SciPy, with no TensorFlow."""
