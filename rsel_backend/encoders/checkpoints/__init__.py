"""A published model's files: their download, their configs, and the PyTorch modules that run their weights."""
