"""Finds near-duplicates and related images, so that none of them leaks from training into a test split."""
