"""A page for each project."""
