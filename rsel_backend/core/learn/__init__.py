"""Learn from labels: the feature map, the transfer of labels to the pool, and the confidence of each pre-label."""
