"""Prepare a pool without labels: adapt its features, and build its neighbour graph."""
