"""Kinds of task. `kind.py` describes the five parts of a kind, and `registry.py` lists the kinds."""
