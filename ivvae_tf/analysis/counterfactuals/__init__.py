"""Explains a classifier: saliency maps, and counterfactuals that are composited from the pixels of real photos."""
