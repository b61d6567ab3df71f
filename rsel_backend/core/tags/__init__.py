"""The arithmetic of tags: base models, their stacking, and thresholds."""
