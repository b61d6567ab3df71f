"""From pixels to embeddings, with a cache so that no image is embedded twice."""
