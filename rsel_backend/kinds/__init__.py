"""Kinds of task. To add one, see docs/how-to/add-a-kind.md."""
