"""Fine-tuning: trains classifiers on the backbone in the IV-VAE's own step, and blends in those that pay."""
