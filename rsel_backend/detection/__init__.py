"""The object detector: training it on a project's labels, and running it on the pool."""
