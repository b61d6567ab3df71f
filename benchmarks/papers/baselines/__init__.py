"""The methods that the two papers compare themselves with, for benchmarks only.

Each selector takes float32 features of shape (n, d) and a `k` of at most n, and returns `k` distinct rows.
They check no input, and all hold an n x n table.
"""
