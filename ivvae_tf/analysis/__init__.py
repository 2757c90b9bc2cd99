"""What reads a trained model or a probe: predictions, active learning, label errors, saliency and counterfactuals."""
