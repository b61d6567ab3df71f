"""Simulated annotators, and the metrics that score a selection or a model."""
