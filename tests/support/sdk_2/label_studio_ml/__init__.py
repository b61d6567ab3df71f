"""A stand-in for the official SDK 2.x, which is not on PyPI. It does what that one's source does to a model class."""
