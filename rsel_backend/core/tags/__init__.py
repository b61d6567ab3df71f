"""The arithmetic of tags: base models, their stacking, thresholds and picks."""
