"""The names by which settings choose networks."""

NETWORKS = ("paper", "deep")
