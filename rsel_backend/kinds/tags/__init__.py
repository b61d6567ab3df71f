"""Several tags for each image, from one control or from many."""
