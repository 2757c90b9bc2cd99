"""A run's settings: their schema, where they come from, and the one function that resolves them."""
