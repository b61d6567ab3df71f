"""Kinds of task. Only this package knows what an answer looks like; docs/architecture.md shows how to add one."""
